"""Finds the pairs of rows, real or synthetic, that are equal or differ in few columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.jit import map_on_threads
from synthwright.core.row_hashes import flag_repeats
from synthwright.core.spill import concatenate_arrays, iterate_chunks, spill_array
from synthwright.core.unit_counts import find_shared_rows
from synthwright.evaluation.context import MetricContext, ReferenceData, Scope, memoize
from synthwright.evaluation.encoding import take_rows
from synthwright.evaluation.risk.surprisal import compute_surprisals
from synthwright.evaluation.risk.targets import index_units
from synthwright.evaluation.row_hashing import factorize_hashes, hash_column, hash_rows

MAX_SEARCHED_ROWS = 2_000_000  # Real and synthetic, for each set of ignored columns.
MAX_FREQUENCY_UNITS = 1_000_000
_MAX_COLUMN_GROUPS = 32
_MIN_AMOUNT_VALUES = 20  # A numeric column with more distinct values may have been perturbed.
_MIN_WIDE_COLUMNS, _RANDOM_SUBSET_COUNT = 20, 8
_QUANTILE_SAMPLE_SIZE = 4000


@dataclass(frozen=True, repr=False, eq=False)
class RecordPairs:
    """Pairs in descending order of surprisal. Indices count the real rows, then the synthetic."""

    first: Ints
    second: Ints  # Greater than `first`.
    first_units: Ints
    second_units: Ints
    is_exact: Mask
    quantiles: Floats
    """The fraction of real rows whose copy, exact or with one column changed, is less probable."""


@memoize
def find_record_pairs(context: MetricContext, names: tuple[str, ...]) -> RecordPairs | None:
    """The similar pairs on the columns `names`, or None if no member has a synthetic partner."""
    reference, columns = context.reference, context.get_column_indices(Scope(names))
    real_count, rng = len(reference.real), context.seed.create_rng("record pairs")
    hashes, units = _hash_all_rows(context, columns), _index_all_units(context)
    pair_codes = [_pair_equal_rows(hashes, units, real_count)] + [
        _pair_similar_rows(context, hashes, ignored, units)
        for ignored in _list_ignored_columns(context, columns, rng)
    ]
    pair_codes.append(_pair_linked_duplicates(reference, hashes[:real_count], units))
    first, second = np.divmod(np.unique(np.concatenate(pair_codes)), len(units))
    if not ((first < len(reference.training)) & (second >= real_count)).any():
        return None
    is_agreed = _take_values(context, first) == _take_values(context, second)
    is_exact = is_agreed[columns].all(axis=0)
    counted_values, counted_units, is_counted = _select_frequency_rows(reference, len(units))
    real_unit_counts = 1 * is_counted[first] + (
        is_counted[second] & (units[first] != units[second])
    )
    # Hypothetical copies of sampled real rows: exact ones, then ones with one column changed.
    sample = np.tile(rng.integers(real_count, size=_QUANTILE_SAMPLE_SIZE), 2)
    changed = np.append(np.full(len(sample) // 2, -1), rng.choice(columns, len(sample) // 2))
    all_surprisals = compute_surprisals(
        reference, names, counted_values, counted_units,
        _take_values(context, np.append(sample, first)),
        np.hstack([np.arange(len(is_agreed))[:, None] != changed, is_agreed]),
        np.append(is_counted[sample], real_unit_counts),
    )  # fmt: skip
    exact, inexact, surprisals = np.split(all_surprisals, [len(sample) // 2, len(sample)])
    ranks = (np.searchsorted(np.sort(-part), -surprisals, "right") for part in (exact, inexact))
    quantiles = np.where(is_exact, *ranks) / _QUANTILE_SAMPLE_SIZE
    # Narrow tables have many ties. In index order, the members' pairs would all precede controls.
    order = np.lexsort((rng.random(len(surprisals)), -surprisals.round(9)))
    first, second = first[order], second[order]
    return RecordPairs(
        first, second, units[first], units[second], is_exact[order], quantiles[order]
    )


def _select_frequency_rows(reference: ReferenceData, row_count: int) -> tuple[Ints, Ints, Mask]:
    """The values and unit indices of the real rows that surprisals rest on, and their row mask.

    They are all real rows, or in a large table those of a random sample of units.
    """
    values, units = reference.real.values, index_units(reference)
    is_counted, unit_count = np.arange(row_count) < len(units), int(units.max()) + 1
    if not reference.is_large or unit_count <= MAX_FREQUENCY_UNITS:
        return values, units, is_counted
    draws = reference.seed.create_rng("frequencies").random(unit_count)
    is_counted[: len(units)] = (draws < MAX_FREQUENCY_UNITS / unit_count)[units]
    rows = np.flatnonzero(is_counted)
    return take_rows(values, rows), pd.factorize(units[rows])[0], is_counted


def _hash_all_rows(context: MetricContext, columns: Ints) -> Ints:
    samples = (context.reference.real, context.synthetic)
    return concatenate_arrays([hash_rows(sample.values, columns) for sample in samples])


def _take_values(context: MetricContext, indices: Ints) -> Ints:
    """The value codes of the rows at `indices`, which count the real rows, then the synthetic."""
    real, synthetic = context.reference.real.values, context.synthetic.values
    is_real = indices < real.shape[1]
    values = np.empty((len(real), len(indices)), real.dtype)
    values[:, is_real] = take_rows(real, indices[is_real])
    values[:, ~is_real] = take_rows(synthetic, indices[~is_real] - real.shape[1])
    return values


def _pair_linked_duplicates(reference: ReferenceData, hashes: Ints, units: Ints) -> Ints:
    """One pair, coded as by `_pair_equal_rows`, for each set of equal rows in an inferred unit.

    Step 1 links duplicated rows, including those that are equal by chance. Without these pairs, the
    real rows would understate the chance of a match.
    """
    if reference.units is None or reference.study.unit is not None or reference.study.tables:
        return np.empty(0, np.int64)
    rows = find_shared_rows(reference.units)
    groups = pd.Series(rows).groupby([units[rows], hashes[rows]])
    first, last = groups.min(), groups.max()
    return np.asarray((first * len(units) + last)[last > first])


def _index_all_units(context: MetricContext) -> Ints:
    """A dense unit index for the real rows, then the synthetic rows."""
    parts = [index_units(context.reference)]
    for implicate in context.candidate.implicates:
        units = implicate.units
        ids = np.arange(len(implicate)) if units is None else pd.factorize(units)[0]
        parts.append(spill_array(sum(map(len, parts)) + ids))
    return concatenate_arrays(parts)


def _list_ignored_columns(
    context: MetricContext, columns: Ints, rng: np.random.Generator
) -> Iterator[Ints]:
    """The sets of columns in which the rows of a pair may differ."""
    group_count = min(len(columns), _MAX_COLUMN_GROUPS)
    yield from (columns[group::group_count] for group in range(group_count))
    has_many_values = context.reference.real.values.max(axis=1) > _MIN_AMOUNT_VALUES
    yield columns[(has_many_values & ~context.encoder.is_category)[columns]]
    for _ in range(_RANDOM_SUBSET_COUNT if len(columns) >= _MIN_WIDE_COLUMNS else 0):
        yield rng.choice(columns, len(columns) // 2, replace=False)


def _pair_similar_rows(context: MetricContext, hashes: Ints, ignored: Ints, units: Ints) -> Ints:
    """`_pair_equal_rows` without the columns `ignored`.

    A large table is sampled by the hash of the other columns, so a pair stays or goes as a whole.
    """
    real_count = len(context.reference.real)
    if not context.reference.is_large or len(hashes) <= MAX_SEARCHED_ROWS:
        return _pair_equal_rows(hashes - _hash_all_rows(context, ignored), units, real_count)
    max_hash = np.uint64(2**64 // len(hashes) * MAX_SEARCHED_ROWS)

    def sample_chunk(part: tuple[Ints, int]) -> tuple[Ints, Ints]:
        codes, start = part
        other_hashes = hashes[start : start + codes.shape[1]] - hash_rows(codes, ignored)
        rows = np.flatnonzero(other_hashes <= max_hash)
        return start + rows, other_hashes[rows]

    parts = [
        (sample.values[:, chunk], offset + chunk.start)
        for sample, offset in ((context.reference.real, 0), (context.synthetic, real_count))
        for chunk in iterate_chunks(len(sample))
    ]
    rows, sampled_hashes = map(
        np.concatenate, zip(*map_on_threads(sample_chunk, parts), strict=True)
    )
    pairs = _pair_equal_rows(sampled_hashes, units[rows], int(np.searchsorted(rows, real_count)))
    return np.asarray(rows[pairs // len(rows)] * len(units) + rows[pairs % len(rows)])


def _pair_equal_rows(hashes: Ints, units: Ints, real_count: int) -> Ints:
    """Pairs of rows of different `units` with equal `hashes`, as `first * row count + second`.

    A pair is omitted if a third real unit has its hash, since such a match is not improbable.
    """
    rows = np.flatnonzero(flag_repeats(hashes))
    rows = rows[~pd.Index(hashes[rows] + hash_column(units[rows], -1)).duplicated()]
    (keys,), key_count = factorize_hashes(hashes[rows])
    is_real = rows < real_count
    real_unit_counts = np.bincount(keys[is_real], minlength=key_count)[keys]
    first = rows[np.unique(keys, return_index=True)[1]][keys]
    is_pair = (rows > first) & (real_unit_counts <= 1 + is_real)
    return np.asarray(first[is_pair] * len(units) + rows[is_pair])
