"""The visit order, and the pairwise mutual information of mixed-type columns that guides it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.errors import StudyError
from synthwright.core.jit import compile_kernel
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study
from synthwright.synthesis.encoding.base import EncodedColumn

# Lazy, because the methods package imports this module.
lazy from synthwright.synthesis.methods.targets import count_classes, is_number

MAX_ROWS = 5000
COARSE_GROUP_COUNT = 12

# Every later column's model asks for the groups of the same predictors.
_COARSE_GROUPS: WeakKeyDictionary[EncodedColumn, dict[int, Ints]] = WeakKeyDictionary()


def compute_coarse_groups(training: EncodedColumn, group_count: int) -> Ints:
    """Map each code of `training` to a coarse group.

    The `group_count` most frequent categories stay separate and the others are pooled. Numeric bins
    are merged into `group_count` groups of equal frequency. The result is cached, so neither it nor
    `training` may be modified.
    """
    results = _COARSE_GROUPS.setdefault(training, {})
    if group_count not in results:
        results[group_count] = _merge_codes(training, group_count)
    return results[group_count]


def _merge_codes(training: EncodedColumn, group_count: int) -> Ints:
    encoder = training.encoder
    counts = np.bincount(training.codes, minlength=encoder.size)
    frequency_ranks = np.argsort(np.argsort(-counts[: encoder.unordered_count], kind="stable"))
    bins = counts[encoder.unordered_count :]
    quantiles = (np.cumsum(bins) - bins / 2) / max(float(bins.sum()), 1)
    bin_groups = (
        np.arange(len(bins))
        if len(bins) <= group_count
        else (quantiles * group_count).astype(np.int64)
    )
    merged = np.append(np.minimum(frequency_ranks, group_count), group_count + 1 + bin_groups)
    return np.unique(merged, return_inverse=True)[1].astype(np.uint8)


def compute_mutual_information(columns: Sequence[EncodedColumn]) -> Floats:
    """Return the bias-corrected mutual information of `columns` in nats, with a zero diagonal."""
    stride = 1 + len(columns[0].codes) // MAX_ROWS
    cells = np.stack(
        [
            compute_coarse_groups(encoded, COARSE_GROUP_COUNT)[encoded.codes[::stride]]
            for encoded in columns
        ]
    )
    row_count, sizes = cells.shape[1], cells.max(axis=1).astype(np.int64) + 1
    counts = np.arange(row_count + 1)
    # Negative joint entropy, with the Miller-Madow bias correction.
    terms = counts * np.log(np.maximum(counts, 1)) - 0.5 * (counts > 0)
    joint = np.zeros((len(cells), len(cells)))
    _sum_pair_terms(cells, sizes, terms, np.zeros(sizes.max() ** 2, np.int32), joint)
    joint = (joint + 0.5) / row_count - np.log(row_count)
    information: Floats = np.maximum(joint - joint.diagonal()[:, None] - joint.diagonal(), 0)
    np.fill_diagonal(information, 0)
    return information


def order_by_mutual_information(information: Floats) -> list[int]:
    """Order the columns greedily by their gain in mutual information with the remaining ones.

    `information` is the pairwise matrix. A column such as age, on which many skip patterns depend,
    then precedes all of them.
    """
    explained, is_remaining = np.zeros(len(information)), np.ones(len(information), np.bool_)
    gains, order = information.sum(axis=1), []
    for _ in information:
        best = int(np.argmax(np.where(is_remaining, gains, -1)))
        order.append(best)
        is_remaining[best] = False
        new_explained = np.where(is_remaining, np.maximum(explained, information[best]), np.inf)
        changed = np.flatnonzero(new_explained > explained)
        before, after = (
            np.maximum(information[:, changed] - t[changed], 0) for t in (explained, new_explained)
        )
        gains, explained = gains - (before - after).sum(axis=1), new_explained
    return order


@compile_kernel
def _sum_pair_terms(cells: Ints, sizes: Ints, terms: Floats, table: Ints, sums: Floats) -> None:
    """Fill `sums` with the sum of `terms[count]` over the cells of each pair's cross-tabulation."""
    for a in range(len(cells)):
        for b in range(a + 1):
            for row in range(cells.shape[1]):
                table[cells[a, row] * sizes[b] + cells[b, row]] += 1
            total = 0.0
            for cell in range(sizes[a] * sizes[b]):
                total += terms[table[cell]]
                table[cell] = 0
            sums[a, b] = sums[b, a] = total


DependencyGraph = Mapping[str, Sequence[str]]  # For each column, the columns that must precede it.


class ColumnAssociations:
    """Lazily computed mutual information between columns."""

    def __init__(self, columns: Mapping[str, EncodedColumn]) -> None:
        self.columns = columns
        self._column_indices = {name: index for index, name in enumerate(columns)}

    def order_columns(self) -> list[str]:
        names = list(self.columns)
        return [names[index] for index in order_by_mutual_information(self._information)]

    def select_predictors(
        self, name: str, candidates: Sequence[str], max_count: int
    ) -> Sequence[str]:
        """Return the `max_count` `candidates` most associated with `name`, in their input order."""
        if len(candidates) <= max_count:
            return candidates
        strengths = self._information[
            self._column_indices[name],
            [self._column_indices[candidate] for candidate in candidates],
        ]
        return [
            candidates[index] for index in sorted(np.argsort(-strengths, kind="stable")[:max_count])
        ]

    @cached_property
    def _information(self) -> Floats:
        return compute_mutual_information(list(self.columns.values()))


def compute_visit_order(
    study: Study,
    plan: Plan,
    associations: ColumnAssociations,
    dependencies: DependencyGraph,
    soft_dependencies: Sequence[DependencyGraph],
) -> list[str]:
    """Return the visit order: kept columns, strata and start columns first.

    `dependencies` are mandatory, and a cycle in them raises a `StudyError`. `soft_dependencies`, in
    descending priority, are ignored for an explicitly ordered column, or if they create a cycle.
    """
    explicit_order = () if isinstance(plan.order, str) else plan.order
    fixed = list(dict.fromkeys([*plan.keep, *plan.strata, *plan.start, *explicit_order]))
    predecessors = {name: list(dependencies.get(name, ())) for name in associations.columns}
    for earlier, later in pairwise(fixed):
        predecessors[later].append(earlier)
    if cycle := _find_cycle(predecessors):
        raise StudyError(
            f"synthesis: each of {', '.join(cycle)} would have to be drawn before the next. "
            "Change the order, or their predictors, formulas or strata."
        )
    for name, soft_predecessors in (item for graph in soft_dependencies for item in graph.items()):
        if name not in fixed and not _find_cycle(
            predecessors | {name: [*predecessors[name], *soft_predecessors]}
        ):
            predecessors[name] += soft_predecessors
    preferred = list(dict.fromkeys([*fixed, *_compute_preferred_order(study, plan, associations)]))
    return _sort_topologically(preferred, predecessors)


def _compute_preferred_order(
    study: Study, plan: Plan, associations: ColumnAssociations
) -> list[str]:
    columns = associations.columns
    if plan.order == "file":
        return list(columns)
    if plan.order == "complexity":
        return sorted(columns, key=lambda n: (is_number(columns[n]), -count_classes(columns[n])))
    use_case_columns = [
        name for case in study.use_cases for name in case.columns if name in columns
    ]
    return [*(use_case_columns if plan.order == "use_cases" else ()), *associations.order_columns()]


def _find_cycle(predecessors: DependencyGraph) -> list[str]:
    try:
        TopologicalSorter(predecessors).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


def _sort_topologically(preferred: Sequence[str], predecessors: DependencyGraph) -> list[str]:
    """Sort topologically by `predecessors`, otherwise keeping the order of `preferred`."""
    rank = {name: index for index, name in enumerate(preferred)}
    order: dict[str, None] = {}
    stack = list(reversed(preferred))
    while stack:
        if unvisited := [name for name in predecessors[stack[-1]] if name not in order]:
            stack += sorted(unvisited, key=rank.__getitem__, reverse=True)
        else:
            order[stack.pop()] = None
    return list(order)
