"""Exact relations between columns, found in a table. Synthesis keeps them; the gate counts them."""

from synthwright.gold.relations.base import Relation, RelationKind
from synthwright.gold.relations.search import find_relations, select_relations

__all__ = ["Relation", "RelationKind", "find_relations", "select_relations"]
