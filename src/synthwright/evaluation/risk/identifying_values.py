"""Released labels, numbers and dates that belong to fewer than `MIN_UNITS` real people.

A synthesizer cannot generate an unseen label, so each such label counts, except as
`chance_labels` explains. A number or date may be drawn at random, so it counts only if an
independent sample would be unlikely to contain it.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import pdtrc

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import MIN_UNITS, Column, ColumnType
from synthwright.core.rare_levels import count_units_per_part, list_level_parts
from synthwright.core.spill import compute_by_chunk
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units_per_code
from synthwright.evaluation.context import MetricContext, Scope, Score
from synthwright.evaluation.risk.chance_labels import count_unexplained_labels, get_labels
from synthwright.evaluation.risk.person_linkage import estimate_person_ids
from synthwright.evaluation.risk.targets import get_subgroup_mask
from synthwright.evaluation.row_hashing import hash_rows

_FALSE_POSITIVE_RATE = 0.002  # Family-wise, over all numeric and date columns.
_NEIGHBOR_COUNT = 3
_PROBABILITY_STRATA = (0.001, 0.05)
_MAX_NAMED_COLUMNS = 5
_MIN_IDENTIFIER_LENGTH = 4


def count_identifying_values(context: MetricContext, scope: Scope) -> list[Score]:
    """The number of distinct released values that belong to fewer than `MIN_UNITS` people."""
    reference = context.reference
    real, person_ids = reference.real.table, estimate_person_ids(reference)
    is_target = get_subgroup_mask(reference, scope.subgroup)
    synthetic = _select_synthesized_rows(context)
    names = [n for n in scope.columns or real.names if n not in _find_exempt_names(context)]
    number_count = sum(real.get_column(name).kind is not ColumnType.CATEGORY for name in names)
    alpha = _FALSE_POSITIVE_RATE / max(number_count, 1)
    counts = {name: _count_labels(real, synthetic, name, person_ids, is_target) for name in names}
    if any(counts.values()) and reference.has_holdout and not context.candidate.provenance.methods:
        rare_labels = {
            name: _find_rare_labels(labels, real.get_column(name), person_ids, is_target)
            for name in names
            if (labels := get_labels(real, name)) is not None
            and get_labels(synthetic, name) is not None
        }
        counts = count_unexplained_labels(reference, synthetic, rare_labels)
    for name in names:
        value_count = _count_numbers(real, synthetic, name, person_ids, is_target, alpha)
        counts[name] = counts.get(name, 0) + value_count
    if scope == Scope():
        for name, value_count in _count_excluded_values(context, person_ids, alpha):
            counts[name] = counts.get(name, 0) + value_count
    total = float(sum(counts.values()))
    ranked_names = sorted(filter(counts.__getitem__, counts), key=lambda name: -counts[name])
    return [Score(total, total, total, columns=tuple(ranked_names[:_MAX_NAMED_COLUMNS]))]


def _find_exempt_names(context: MetricContext) -> set[str]:
    """Columns that the study keeps, or computes from other released columns."""
    plan, provenance = context.reference.study.synthesis, context.candidate.provenance
    derived = {name for name, options in plan.columns.items() if options.formula}
    derived |= {name for name, method in provenance.methods.items() if method == "derived"}
    return {*derived, *plan.keep, *(provenance.kept if provenance.methods else ())}


def _select_synthesized_rows(context: MetricContext) -> Table:
    """All implicates, except the real rows that the study retains."""
    synthetic, candidate = context.synthetic, context.candidate
    if not candidate.provenance.some_rows_kept:
        return synthetic.table
    if candidate.replaced is not None:
        return synthetic.table.take(np.tile(candidate.replaced, len(candidate.implicates)))
    columns = context.get_column_indices(Scope())
    real_hashes = hash_rows(context.reference.real.values, columns)
    return synthetic.table.take(~np.isin(hash_rows(synthetic.values, columns), real_hashes))


def _count_excluded_values(
    context: MetricContext, person_ids: Ints, alpha: float
) -> Iterator[tuple[str, int]]:
    """By synthetic column, the values that come from a column which Step 1 excluded."""
    excluded = context.reference.gold.excluded
    if excluded is None:
        return
    person_ids, is_target = person_ids[: len(excluded)], np.ones(len(excluded), bool)
    identifiers = pd.Index([], dtype="str")
    for column in excluded.columns:
        labels = get_labels(excluded, column.name)
        if labels is not None:
            identifiers = identifiers.union(
                _find_rare_labels(labels, column, person_ids, is_target)
            )
    # A short code may be another column's level by coincidence.
    identifiers = identifiers[identifiers.str.len() >= _MIN_IDENTIFIER_LENGTH]
    real = context.reference.real.table
    for implicate in (*context.candidate.implicates, *context.candidate.extra_columns):
        for name in implicate.names:
            if (
                name in excluded.names
                and implicate.get_column(name).kind is excluded.get_column(name).kind
            ):
                yield name, _count_labels(excluded, implicate, name, person_ids, is_target)
                yield name, _count_numbers(excluded, implicate, name, person_ids, is_target, alpha)
            elif (labels := get_labels(implicate, name)) is not None:
                released = labels.remove_unused_categories().categories
                if name in real.names and (real_labels := get_labels(real, name)) is not None:
                    released = released.difference(real_labels.categories)
                yield name, len(released.intersection(identifiers))


def _count_labels(
    real: Table, synthetic: Table, name: str, person_ids: Ints, is_target: Mask
) -> int:
    """The rare real labels of the column `name` that are in `synthetic`."""
    column = real.get_column(name)
    labels, released = get_labels(real, name), get_labels(synthetic, name)
    if labels is None or released is None:
        return 0
    rare_labels = _find_rare_labels(labels, column, person_ids, is_target)
    released_labels = released.remove_unused_categories().categories
    if column.separator is not None:
        released_labels = list_level_parts(column, released_labels)[1]
    return len(rare_labels.intersection(released_labels))


def _count_people_per_code(codes: Ints, code_count: int, person_ids: Ints) -> Ints:
    return count_units_per_code(codes.astype(np.int64) + 1, code_count + 1, person_ids)[1:]


def _find_rare_labels(
    labels: pd.Categorical, column: Column, person_ids: Ints, is_target: Mask
) -> pd.Index:
    """The rare levels. Holding a code means holding its parents, and an answer its options."""
    categories, target_codes = labels.categories, labels.codes[is_target]
    if column.has_hierarchy or column.separator is not None:
        level_indices, parts = list_level_parts(column, categories)
        counts = count_units_per_part(labels, level_indices, parts, person_ids)
        categories, is_rare = counts.index, counts.to_numpy() < MIN_UNITS
        is_rare &= categories.isin(parts[np.isin(level_indices, target_codes)])
    else:
        is_rare = _count_people_per_code(labels.codes, len(categories), person_ids) < MIN_UNITS
        is_rare &= np.isin(np.arange(len(categories)), target_codes)
    return categories[is_rare & ~categories.isin([*column.public, column.pool_rare_as])]


def _count_numbers(
    real: Table, synthetic: Table, name: str, person_ids: Ints, is_target: Mask, alpha: float
) -> int:
    """The rare real numbers in `synthetic`, if a Poisson test at `alpha` is significant."""
    column = real.get_column(name)
    if column.kind is ColumnType.CATEGORY:
        return 0
    released = column.to_numbers(synthetic.frame[name])
    codes, values = pd.factorize(real.get_numbers(name), sort=True)
    sample_ratio = np.count_nonzero(~np.isnan(released)) / max(int((codes >= 0).sum()), 1)
    released = np.unique(released[~np.isnan(released)])
    people_counts = _count_people_per_code(codes, len(values), person_ids)
    is_rare = (people_counts < MIN_UNITS) & ~np.isin(values, _list_public_numbers(column))
    is_rare &= np.bincount(codes[is_target] + 1, minlength=len(values) + 1)[1:] > 0
    is_hit = np.isin(values, released)
    if not (is_rare & is_hit).any():
        return 0
    probabilities = _estimate_hit_probabilities(column, values, released)
    probabilities = _adjust_for_point_masses(probabilities, people_counts, sample_ratio)
    is_repeated = np.bincount(codes + 1)[1:] >= MIN_UNITS
    return max(
        _count_improbable_hits(probabilities[is_tested], is_hit[is_tested], alpha)
        for is_tested in (is_rare, is_rare & is_repeated)
    )


def _list_public_numbers(column: Column) -> Floats:
    public = pd.Series(column.public, dtype="str")
    if column.kind is ColumnType.DATE:
        numbers = column.to_numbers(pd.to_datetime(public, errors="coerce", format="ISO8601"))
    else:
        numbers = column.to_numbers(pd.to_numeric(public, errors="coerce"))
    return np.append(numbers, [b for b in (column.minimum, column.maximum) if b is not None])


def _estimate_hit_probabilities(column: Column, values: Floats, released: Floats) -> Floats:
    """For each of `values`, the density of the other released numbers times its spacing.

    The spacing is the value's roundness, since a round number is the likelier to be drawn.
    """
    padding = np.full(_NEIGHBOR_COUNT, np.inf)
    padded = np.concatenate([-padding, released, padding])

    def estimate_densities(chunk: slice) -> Floats:
        part, offsets = values[chunk, None], np.arange(_NEIGHBOR_COUNT)
        below = np.searchsorted(padded, part, "left") - 1 - offsets
        above = np.searchsorted(padded, part, "right") + offsets
        distances = np.sort(np.abs(padded[np.hstack([below, above])] - part), axis=1)
        return np.asarray(((offsets + 1) / distances[:, :_NEIGHBOR_COUNT])[:, 1:].max(1))

    densities = compute_by_chunk(estimate_densities, len(values), np.float64)
    return np.asarray(np.minimum(densities * _compute_spacings(column, values), 1.0))


def _compute_spacings(column: Column, values: Floats) -> Floats:
    decimals = 0 if column.kind is ColumnType.DATE else column.decimals
    scale = 10.0 ** (8 if decimals is None else decimals)
    ticks = np.rint(values * scale)
    is_exact = (np.abs(ticks) < 2**53) & (ticks / scale == values)
    integers = np.where(is_exact, ticks, 1).astype(np.int64)
    step = max(int(np.gcd.reduce(np.diff(integers))), 1) if is_exact.all() and len(ticks) > 1 else 1
    # Powers of two and five make a number round, and so do the units of time in a timestamp.
    roundness = np.gcd(integers, 86_400_000_000 if column.has_time_of_day else 10**18)
    return np.where(is_exact, np.lcm(roundness, step) / scale, np.spacing(np.abs(values)))


def _adjust_for_point_masses(
    probabilities: Floats, people_counts: Ints, sample_ratio: float
) -> Floats:
    """Raise `probabilities` to the rate at which different real people share such numbers.

    This is Robbins's estimate. It covers columns that are lists of values, such as allowances.
    """
    strata = np.searchsorted(_PROBABILITY_STRATA, probabilities)
    is_shared = (people_counts > 1) & (people_counts < 2 * MIN_UNITS)
    shared_counts, rare_counts = (
        np.bincount(strata, is_counted)[strata]
        for is_counted in (is_shared, people_counts < MIN_UNITS)
    )
    rates = 2 * people_counts * (shared_counts - is_shared) / rare_counts.clip(min=1)
    return np.asarray(np.maximum(probabilities, -np.expm1(-rates * sample_ratio)))


def _count_improbable_hits(probabilities: Floats, is_hit: Mask, alpha: float) -> int:
    """The hits beyond expectation among the least probable values, where that is significant."""
    order = np.argsort(probabilities, kind="stable")
    ends = np.searchsorted(probabilities[order], probabilities[order], "right") - 1
    expected, observed = np.cumsum(probabilities[order])[ends], np.cumsum(is_hit[order])[ends]
    is_significant = (observed > 2 * expected) & (pdtrc(observed - 1, expected) < alpha)
    return int(np.ceil((observed - expected)[is_significant].max(initial=0)))
