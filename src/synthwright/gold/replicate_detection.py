"""Finds the replicate weights of a table: those that the study declares, and others by value.

A replicate is the full-sample weight times a factor. Under every replication method the factors
average 1, take few distinct values before calibration, and vary about equally in every row.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from synthwright.core.arrays import Floats, Mask
from synthwright.core.column import ColumnType, Role
from synthwright.core.column_semantics import is_named_as_measure, is_named_as_weight, split_words
from synthwright.core.errors import StudyError, format_suggestion
from synthwright.core.grouping import concat_columns
from synthwright.core.sample_design import ReplicateSet
from synthwright.core.table import Table
from synthwright.schemas.structure import Replicates
from synthwright.schemas.study import Study

MIN_DETECTED_REPLICATES = 12
_SAMPLE_SIZE = 1000
_MIN_ROWS = 30
_MAX_TOTAL_RATIO = 4  # Between two replicates' totals, which few large PSUs can make unequal.
_MIN_DEVIATION = 0.2  # Of some factor of each replicate from 1.
_MIN_SUM_OF_SQUARES = 0.5  # A row's squared deviations add up to about 1 / scale, or at least 1.
_MAX_RELATIVE_BIAS = 0.15
_MODE_WIDTH = 0.05
_MAX_EXCESS_ENTROPY = 0.6
_MODE_COUNT = 8
_MIN_MODE_FRACTION = 0.72
_FAY_COEFFICIENTS = (0, 0.3, 0.5, 0.7)
_MAX_SCALE_RATIO = 1.3
_REPLICATE_NAME = re.compile(r"rep(?!ay|or|air)|brr|fay|jack|jk|boot|bsw|sdr", re.IGNORECASE)


def find_replicate_sets(table: Table, study: Study) -> tuple[ReplicateSet, ...]:
    """Return the sets of `survey.replicates`, then those detected among the other columns.

    A column with a declared role is not detected as a replicate.
    """
    declared = [_resolve_declaration(table, entry) for entry in study.survey.replicates]
    used_names = [name for each in declared for name in (each.weight, *each.names)]
    if len(set(used_names)) < len(used_names):
        raise StudyError("survey.replicates names a column twice. Give each weight one entry.")
    return (*declared, *detect_replicate_sets(table, study, used_names))


def detect_replicate_sets(
    table: Table, study: Study, skipped_names: list[str]
) -> Iterator[ReplicateSet]:
    """Yield the replicate sets among the columns of `table` that are not in `skipped_names`."""
    names = [
        column.name
        for column in table.columns
        if column.kind is ColumnType.NUMBER
        and column.name not in skipped_names
        and (study.gold.undeclared == "keep" or column.name in study.columns)
    ]
    if len(names) <= MIN_DETECTED_REPLICATES or len(table) < _MIN_ROWS:
        return
    sample = _sample_rows(table.select(names))
    values = {name: np.nan_to_num(sample.get_numbers(name)) for name in names}
    with np.errstate(over="ignore"):
        values = {name: column for name, column in values.items() if 0 < column.mean() < 1e100}
    eligible = [n for n in values if n not in study.columns or study.columns[n].role is None]
    for group in _iterate_candidate_groups(eligible, values):
        group = [name for name in group if name in values]
        if len(group) >= MIN_DETECTED_REPLICATES and (found := _test_group(table, group, values)):
            yield found
            for name in (found.weight, *found.names):
                del values[name]


def restore_replicates(table: Table, source: Table) -> Table:
    """Return `table` with the columns that `drop_replicates` took from `source`, in its order."""
    if len(table.columns) == len(source.columns):
        return table
    return replace(concat_columns([source, table]), units=table.units)


def assign_weight_role(table: Table, sets: tuple[ReplicateSet, ...], study: Study) -> Table:
    """Give `role: weight` to a full-sample weight of `sets`, unless a column has that role."""
    names = [
        each.weight
        for each in sets
        if each.weight not in study.columns or study.columns[each.weight].role is None
    ]
    if not names or table.get_names_with_role(Role.WEIGHT):
        return table
    # A household weight is zero for people in institutions, where the person weight is not.
    name = max(names, key=lambda name: np.count_nonzero(table.get_numbers(name) > 0))
    columns = [replace(c, role=Role.WEIGHT) if c.name == name else c for c in table.columns]
    return replace(table, columns=tuple(columns))


def drop_replicates(table: Table, sets: tuple[ReplicateSet, ...]) -> Table:
    """Return `table` without the replicate columns of `sets`."""
    names = {name for each in sets for name in each.names}
    return table.select(name for name in table.names if name not in names) if names else table


def compute_factors(table: Table, weight: str, names: tuple[str, ...]) -> Floats:
    """Each replicate of `names` over `weight`, by row. It is 1 where either is unusable."""
    weights = table.get_numbers(weight)[:, None]
    replicates = table.frame[list(names)].to_numpy(np.float64)
    is_usable = (weights > 0) & ~np.isnan(replicates)
    return np.asarray(np.divide(replicates, weights, np.ones(replicates.shape), where=is_usable))


def _sample_rows(table: Table) -> Table:
    size = min(len(table), _SAMPLE_SIZE)
    return table.take(np.random.default_rng(0).choice(len(table), size, replace=False))


def _resolve_declaration(table: Table, entry: Replicates) -> ReplicateSet:
    weight = entry.weight or next(iter(table.get_names_with_role(Role.WEIGHT)), None)
    if weight is None:
        raise StudyError("survey.replicates: give `weight`, or give a column `role: weight`.")
    if isinstance(entry.columns, str):
        names = tuple(n for n in table.names if fnmatchcase(n, entry.columns) and n != weight)
        if len(names) < 2:
            raise StudyError(
                f"survey.replicates: {entry.columns!r} matches fewer than two columns. Give a "
                "pattern such as `repwt*`, or a list of names."
            )
    else:
        names = entry.columns
    for name in (weight, *names):
        if name not in table.names:
            hint = format_suggestion(name, table.names)
            raise StudyError(f"survey.replicates: there is no column {name!r}.{hint}")
        if table.get_column(name).kind is not ColumnType.NUMBER:
            raise StudyError(f"survey.replicates: {name} is not numeric. Give it `type: number`.")
    total = np.nansum(table.get_numbers(weight))
    for name in names:
        if not total / _MAX_TOTAL_RATIO < np.nansum(table.get_numbers(name)) < 3 * total:
            raise StudyError(
                f"survey.replicates: the total of {name} is far from that of {weight}, so it is "
                "not its replicate. Correct `columns` or `weight`. If the columns are factors, "
                f"multiply them by {weight} first."
            )
    return ReplicateSet(weight, names, entry.scale or _estimate_scale(table, weight, names))


def _iterate_candidate_groups(
    names: list[str], values: Mapping[str, Floats]
) -> Iterator[list[str]]:
    """Yield columns whose names differ only in digits, and then columns with similar totals."""
    names_by_stem = defaultdict(list)
    for name in names:
        names_by_stem[_get_stem(name)].append(name)
    yield from names_by_stem.values()
    while len(names := [name for name in names if name in values]) >= MIN_DETECTED_REPLICATES:
        log_means = np.log([values[name].mean() for name in names])
        is_near = np.abs(log_means[:, None] - log_means) < np.log(_MAX_TOTAL_RATIO) / 2
        center = np.median(log_means[is_near[is_near.sum(axis=1).argmax()]])
        is_member = np.abs(log_means - center) < np.log(_MAX_TOTAL_RATIO) / 2
        group = [name for name, is_in in zip(names, is_member, strict=True) if is_in]
        yield group
        if all(name in values for name in group):  # No set was found and removed.
            names = [name for name in names if name not in group]


def _test_group(
    table: Table, group: list[str], values: Mapping[str, Floats]
) -> ReplicateSet | None:
    """Return the replicate set among the columns `group`, whose sampled `values` are given."""
    row_means = np.mean([values[name] for name in group], axis=0)
    distances = {name: np.square(column - row_means).sum() for name, column in values.items()}
    weight = min(values, key=lambda name: (distances[name], name in group))
    names = [name for name in group if name != weight]
    weights, replicates = values[weight], np.column_stack([values[name] for name in names])
    is_positive = weights > 0
    if is_positive.sum() < _MIN_ROWS or (weights < 0).any():
        return None
    if np.count_nonzero(replicates[~is_positive].any(axis=1)) > 0.01 * len(weights):
        return None
    deviations = replicates[is_positive] / weights[is_positive, None] - 1
    is_series = len(set(map(_get_stem, names))) == 1
    if not is_series:
        is_member = _flag_typical_columns(deviations)
        names = [name for name, is_in in zip(names, is_member, strict=True) if is_in]
        deviations = deviations[:, is_member]
    if not _is_balanced(deviations):
        return None
    if not all(map(_is_named_as_replicate, names)) and (
        all(map(_is_named_as_amount, names))
        or not (_is_homogeneous(deviations) and _is_discrete(deviations))
    ):
        return None
    if not is_series:
        names = _drop_other_weights(table, weight, names)
    if len(names) < MIN_DETECTED_REPLICATES:
        return None
    return ReplicateSet(weight, tuple(names), _estimate_scale(table, weight, tuple(names)))


def _get_stem(name: str) -> str:
    return re.sub(r"\d+", "0", name.casefold())


def _is_named_as_replicate(name: str) -> bool:
    return is_named_as_weight(name) or bool(_REPLICATE_NAME.search(name))


def _is_named_as_amount(name: str) -> bool:
    return is_named_as_measure(name) and "weight" not in split_words(name)


def _drop_other_weights(table: Table, weight: str, names: list[str]) -> list[str]:
    """Drop the first and last of `names` while they stay near `weight`, as a base weight does.

    All rows are used, since the sample may miss the PSU that a jackknife replicate drops.
    """
    indices = [
        index
        for index, name in enumerate(names)
        if np.abs(compute_factors(table, weight, (name,)) - 1).max() > _MIN_DEVIATION
    ]
    return names[indices[0] : indices[-1] + 1] if indices else []


def _flag_typical_columns(deviations: Floats) -> Mask:
    """Which columns of `deviations` have about the entropy and the magnitude of the others.

    Calibration blurs some replicates, so a column between two typical ones gets more latitude.
    """
    entropies = np.array([_estimate_entropy(column) for column in deviations.T])
    excesses = entropies - np.median(entropies)
    mean_squares = np.square(deviations).mean(axis=0)
    is_bounded = mean_squares <= max(2.5 * np.median(mean_squares), 0.5)
    is_typical = is_bounded & (excesses <= _MAX_EXCESS_ENTROPY)
    is_interior = (np.cumsum(is_typical) > 0) & (np.cumsum(is_typical[::-1])[::-1] > 0)
    return np.asarray(
        is_typical | (is_interior & is_bounded & (excesses <= 1.5 * _MAX_EXCESS_ENTROPY))
    )


def _estimate_entropy(values: Floats) -> float:
    """The entropy of `values` in nats, at a resolution of `_MODE_WIDTH`."""
    ordered = np.sort(values)
    upper, lower = (np.searchsorted(ordered, ordered + sign * _MODE_WIDTH) for sign in (1, -1))
    return float(-np.log((upper - lower).clip(1) / len(values)).mean())


def _is_balanced(deviations: Floats) -> bool:
    """Whether `deviations` average zero overall and by row, and have a replicate's magnitude."""
    sums_of_squares, mean_square = np.square(deviations).sum(axis=1), np.square(deviations).mean()
    # Rows of certainty units have no deviation.
    return bool(
        np.quantile(sums_of_squares, 0.6) >= _MIN_SUM_OF_SQUARES
        and mean_square < 2.5
        and abs(deviations.mean()) < _MAX_RELATIVE_BIAS * np.sqrt(mean_square)
        and np.square(deviations.mean(axis=1)).mean() < 3 * mean_square / deviations.shape[1]
    )


def _is_homogeneous(deviations: Floats) -> bool:
    """Whether the rows deviate about equally. Those of a bootstrap, which are large, vary more."""
    squares = np.square(deviations)
    low, high = np.quantile(squares.sum(axis=1), [0.2, 0.9])
    return bool(high <= (4 if squares.mean() > 0.5 else 2.2) * low)


def _is_discrete(deviations: Floats) -> bool:
    """Whether a few narrow bins hold most of the sum of squares of `deviations`."""
    squares = np.square(deviations).ravel()
    bin_width = 0.1 * np.sqrt(np.average(squares, weights=squares))
    bins = np.rint(deviations.ravel() / bin_width).astype(np.int64)
    masses = np.sort(np.bincount(bins - bins.min(), squares))
    return bool(masses[-_MODE_COUNT:].sum() >= _MIN_MODE_FRACTION * squares.sum())


def _estimate_scale(table: Table, weight: str, names: tuple[str, ...]) -> float:
    """The multiplier under which a single row's total has its own square as its variance.

    It is that of the nearest standard method, if one is near.
    """
    sample = _sample_rows(table.select([weight, *names]))
    sums_of_squares = np.square(compute_factors(sample, weight, names) - 1).sum(axis=1)
    sums_of_squares = sums_of_squares[sums_of_squares > _MIN_SUM_OF_SQUARES / 2]
    if not len(sums_of_squares):
        raise StudyError(
            f"survey.replicates: the columns hardly differ from {weight}, so they are not its "
            "replicates. Correct `columns`, or give `scale`."
        )
    count, estimate = len(names), 1 / sums_of_squares.mean()
    standard_scales = [(count - 1) / count, 1, 1 / 2]
    standard_scales += [1 / (count * (1 - fay) ** 2) for fay in _FAY_COEFFICIENTS]
    nearest = min(standard_scales, key=lambda scale: abs(np.log(scale / estimate)))
    is_near = abs(np.log(nearest / estimate)) < np.log(_MAX_SCALE_RATIO)
    return float(f"{nearest:.6g}" if is_near else f"{estimate:.2g}")
