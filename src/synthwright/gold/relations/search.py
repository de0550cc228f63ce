"""The search for all kinds of relation, and the selection of those that a plan keeps."""

from collections.abc import Collection
from dataclasses import replace
from itertools import filterfalse, permutations
from weakref import WeakKeyDictionary

from synthwright.core.column import Role
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_table_units, simplify_units
from synthwright.gold.relations.base import MIN_EVIDENCE, Relation, RelationKind
from synthwright.gold.relations.exclusion import ExclusionRelation, find_exclusions
from synthwright.gold.relations.identity import find_identities
from synthwright.gold.relations.linear import find_linear_relations
from synthwright.gold.relations.order import find_orders
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study

# Every attempt and the gate ask for the relations of the same training table.
_CACHE: WeakKeyDictionary[Table, dict[frozenset[str], tuple[Relation, ...]]] = WeakKeyDictionary()


def find_relations(table: Table, excluded_names: Collection[str] = ()) -> tuple[Relation, ...]:
    """Return the relations that hold in every row of `table` and that many units support.

    Survey weights, which are rescaled after the draw, and `excluded_names` are not searched.
    """
    key = frozenset([*excluded_names, *table.get_names_with_role(Role.WEIGHT)])
    results = _CACHE.setdefault(table, {})
    if key not in results:
        results[key] = _search_table(table.select(n for n in table.names if n not in key))
    return results[key]


def select_relations(table: Table, study: Study, plan: Plan) -> tuple[Relation, ...]:
    """Return the relations of `table` that a synthesis by `plan` keeps."""
    if not plan.find_mappings:
        return ()
    # These are assigned after the draw, or computed whatever the confidential rows hold.
    excluded_names = [name for name, column_plan in plan.columns.items() if column_plan.formula]
    excluded_names += study.cluster_columns
    if households := study.households:
        excluded_names += filter(None, (households.member, *households.pointers.values()))
    return tuple(
        relation
        for relation in find_relations(table, excluded_names)
        if not (
            is_ignored(relation.columns, plan)
            or _cancels_noise(relation, plan)
            or _cancels_cell_protection(relation, study, plan)
            or _links_excluded_predictor(relation, plan)
        )
    )


def is_ignored(names: Collection[str], plan: Plan) -> bool:
    """Whether `plan.ignore_relations` switches off a relation between the columns `names`."""
    return any(set(ignored) <= set(names) for ignored in plan.ignore_relations)


def has_own_noise(name: str, plan: Plan) -> bool:
    """Whether `plan` sets `noise` or `smoothing` for the column `name` in particular."""
    column_plan = plan.columns.get(name)
    return column_plan is not None and bool(column_plan.noise or column_plan.smoothing)


def _cancels_noise(relation: Relation, plan: Plan) -> bool:
    """Whether `relation` would overwrite the noise that `plan` sets for one of its columns."""
    is_noisy = [has_own_noise(name, plan) for name in relation.columns if name not in plan.keep]
    if isinstance(relation, ExclusionRelation):
        return relation.is_mapping and any(is_noisy)
    # With several columns to draw, the solved one inherits the noise of the others.
    is_determined = relation.kind is not RelationKind.ORDER and len(is_noisy) == 1
    return is_determined and bool(is_noisy[0] or plan.noise or plan.smoothing)


def _cancels_cell_protection(relation: Relation, study: Study, plan: Plan) -> bool:
    """Whether `relation` would empty the cells that a setting of `plan` is meant to fill.

    Noise on a panel's time is one, since a unit ends at a time that violates a relation.
    """
    if relation.kind is not RelationKind.EXCLUSION:
        return False
    if (
        study.panel
        and study.panel.time in relation.columns
        and has_own_noise(study.panel.time, plan)
    ):
        return True
    settings = [plan, *(plan.columns[name] for name in relation.columns if name in plan.columns)]
    return any(each.count_noise or (each.min_leaf_values or 1) > 1 for each in settings)


def _links_excluded_predictor(relation: Relation, plan: Plan) -> bool:
    """Whether `relation` restricts a column by one that its explicit `predictors` leave out."""
    if relation.kind in (RelationKind.IDENTITY, RelationKind.SUM):
        return False
    is_listed = [
        other in predictors
        for name, other in permutations(relation.columns)
        if name in plan.columns and (predictors := plan.columns[name].predictors) is not None
    ]
    return bool(is_listed) and not any(is_listed)


def _search_table(table: Table) -> tuple[Relation, ...]:
    if count_table_units(table) < MIN_EVIDENCE:
        return ()
    table = replace(table, units=simplify_units(table.units))
    identities = list(find_identities(table))
    copies = {relation.copy for relation in identities}
    originals = table.select(name for name in table.names if name not in copies)
    sums = find_linear_relations(originals)
    equations = {frozenset(relation.columns) for relation in sums}

    def is_implied(relation: Relation) -> bool:
        """An equation between two columns settles all but their missing values."""
        return frozenset(relation.columns) in equations and (
            relation.kind is RelationKind.ORDER
            or not any(table.frame[name].hasnans for name in relation.columns)
        )

    pair_relations = (*find_orders(originals), *find_exclusions(originals))
    return (*identities, *sums, *filterfalse(is_implied, pair_relations))
