"""The values with which a study template declares replicate weights."""

import re
from collections.abc import Sequence
from fnmatch import filter as filter_names
from glob import escape
from typing import Any

from synthwright.core.sample_design import ReplicateSet


def build_replicate_entry(replicate_set: ReplicateSet, names: Sequence[str]) -> dict[str, Any]:
    """The study's entry for `replicate_set`, with a pattern if one selects it from `names`."""
    pattern = re.sub(r"\d+", "[0-9]*", escape(replicate_set.names[0]))
    matches = tuple(n for n in filter_names(names, pattern) if n != replicate_set.weight)
    columns = pattern if matches == replicate_set.names else list(replicate_set.names)
    return {"weight": replicate_set.weight, "columns": columns, "scale": replicate_set.scale}
