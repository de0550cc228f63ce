"""Which columns belong to each level of clusters, and which of them the units' histories decide."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints, Mask
from synthwright.core.clusters import (
    MIN_CLUSTERS,
    NO_CLUSTER,
    compute_cluster_codes,
    is_constant_within,
)
from synthwright.core.expression import parse_expression
from synthwright.core.grouping import GroupIndex
from synthwright.core.table import Table
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study
from synthwright.synthesis.relational.random_effects import Partition

BLANK_PREFIX = "cluster.blank"
MAX_KEY_VALUES = 30
MAX_CELLS_PER_CLUSTER = 3  # More keys would split the members too finely to fill clusters.
MIN_PREDICTABILITY = 0.2  # Goodman and Kruskal's tau of a key, given the previous record or time.


@dataclass(frozen=True)
class ClusterLevel:
    """`keys` and `attributes` are constant within a cluster of this level, but not of those above.

    A key, such as a class's grade, follows from its members' histories, and is drawn with them.
    Clusters are then formed of members with equal keys, and `attributes` drawn for each.
    """

    id_column: str
    keys: tuple[str, ...]
    attributes: tuple[str, ...]

    @property
    def size_class_column(self) -> str:
        return f"cluster.size_class.{self.id_column}"

    @property
    def blank_column(self) -> str:
        """A key if some ids are blank: 1 for a stand-in cluster, whose id is not released."""
        return f"{BLANK_PREFIX}.{self.id_column}"


def complete_clusters(table: Table, groups: GroupIndex, study: Study) -> list[Partition]:
    """Return each level's clusters, with stand-ins for the rows that have a blank id.

    A stand-in is one cluster of the level below, or else one household or one row.
    """
    inner = groups.group_ids if study.households else np.arange(len(table))
    levels: list[Ints] = []
    for codes in reversed(compute_cluster_codes(table, study.cluster_columns)):
        inner = np.where(codes == NO_CLUSTER, -1 - pd.factorize(inner)[0], codes)
        levels.insert(0, inner)
    return [Partition.from_keys(*levels[: depth + 1]) for depth in range(len(levels))]


def find_moves(clusters: Ints, groups: GroupIndex) -> Mask:
    """Return a mask of the rows whose cluster differs from that of their unit's previous row."""
    return np.asarray((clusters != np.roll(clusters, 1)) & (groups.positions > 0))


def hash_values(table: Table, names: Sequence[str]) -> Ints:
    """Hash each row's values and missing codes in the columns `names`, equally in every table."""
    hashes = np.zeros(len(table), np.uint64)
    for name in names:
        part = pd.util.hash_pandas_object(table.frame[name], index=False).to_numpy()
        if (codes := table.missing.get(name)) is not None:
            part = np.where(codes.isna(), part, pd.util.hash_array(codes))
        hashes = pd.util.hash_array(hashes + part)
    return hashes.view(np.int64)


def build_levels(
    table: Table,
    groups: GroupIndex,
    partitions: Sequence[Partition],
    candidates: Sequence[str],
    study: Study,
    plan: Plan,
) -> list[ClusterLevel]:
    """Assign each column of `candidates` to the outermost level within which it is constant."""
    time_name = study.panel.time if study.panel else None
    rules = study.grouping.rules if study.grouping else ()
    ruled = {name.rpartition(".")[2] for rule in rules for name in parse_expression(rule).columns}
    unit_constants = groups.find_constant_columns(table.select(candidates))
    levels, assigned, outer_count = [], set[str](), MIN_CLUSTERS
    for id_column, clusters in zip(study.cluster_columns, partitions, strict=True):
        names = [
            name
            for name in candidates
            if name not in assigned and is_constant_within(table, name, clusters.codes)
        ]
        names = [name for name in names if _has_inputs(name, {*names, *assigned}, plan)]
        assigned.update(names)
        required = {time_name, study.survey.strata}
        if (is_move := find_moves(clusters.codes, groups)).any():
            required |= {*ruled, *unit_constants}
        eligible = [name for name in names if name == time_name or _has_inputs(name, (), plan)]
        keys = [name for name in eligible if name in required]
        taus = {n: _measure_predictability(table, n, is_move, time_name) for n in eligible}
        max_combinations = MAX_CELLS_PER_CLUSTER * len(clusters.sizes) / outer_count
        for name in sorted(taus, key=lambda name: -taus[name]):
            if name not in keys and taus[name] >= MIN_PREDICTABILITY:
                combination_count = len(np.unique(hash_values(table, [*keys, name])))
                keys += [name] if combination_count <= max_combinations else []
        outer_count = len(clusters.sizes)
        attributes = tuple(name for name in names if name not in keys)
        keys += [f"{BLANK_PREFIX}.{id_column}"] if table.frame[id_column].hasnans else []
        levels.append(ClusterLevel(id_column, tuple(keys), attributes))
    return levels


def _has_inputs(name: str, available_names: Collection[str], plan: Plan) -> bool:
    """Whether `available_names` has the columns of the `formula` and `within` of column `name`."""
    if (column_plan := plan.columns.get(name)) is None:
        return True
    inputs = parse_expression(column_plan.formula).columns if column_plan.formula else ()
    return all(each in available_names for each in filter(None, (*inputs, column_plan.within)))


def _measure_predictability(table: Table, name: str, is_move: Mask, time_name: str | None) -> float:
    """Return how well a move's origin or the time predicts column `name`, if it has few values."""
    if not is_move.any():
        return 0.0
    values = Partition.from_keys(hash_values(table, [name]))
    if len(values.sizes) > MAX_KEY_VALUES:
        return 0.0
    moves = np.flatnonzero(is_move)
    taus = [_compute_tau(values.codes[moves], values.codes[moves - 1])]
    if time_name is not None:
        ranks = table.frame[time_name].rank(method="dense").to_numpy() - 1
        periods = np.floor(ranks * min(MAX_KEY_VALUES / (ranks.max() + 1), 1))
        taus.append(_compute_tau(values.codes, periods.astype(np.int64)))
    return max(taus)


def _compute_tau(outcomes: Ints, predictors: Ints) -> float:
    """Return the adjusted fraction of the Gini impurity of `outcomes` due to `predictors`."""
    counts = np.zeros((predictors.max() + 1, outcomes.max() + 1))
    np.add.at(counts, (predictors, outcomes), 1)
    totals = counts.sum(axis=1)
    within = np.sum(totals - np.sum(counts**2, axis=1) / totals.clip(1))
    overall = len(outcomes) - np.sum(counts.sum(axis=0) ** 2) / len(outcomes)
    if (degrees := len(outcomes) - np.count_nonzero(totals)) < 1 or overall < 1:
        return 0.0
    return float(1 - within / degrees * (len(outcomes) - 1) / overall)
