"""Detection of functional dependencies between columns, such as school to district."""

from collections.abc import Mapping, Sequence

import numpy as np

from synthwright.core.arrays import Ints, Mask
from synthwright.core.column import MIN_UNITS
from synthwright.core.jit import compile_kernel
from synthwright.synthesis.constraints.base import Constraint
from synthwright.synthesis.encoding.base import CODE_DTYPE, EncodedColumn
from synthwright.synthesis.encoding.numbers import NumericEncoder
from synthwright.synthesis.sequential.row_batch import RowBatch

SCREENING_ROWS = 10_000
MIN_EVIDENCE = 30  # Expected number of violating rows if the columns were independent.
MAX_UNDETERMINED_FRACTION = (
    0.05  # Maximum fraction of rows that a dependency may leave undetermined.
)
MAX_PARENTS = 3
_RARE_CODE = np.iinfo(CODE_DTYPE).max


class ObservedPairConstraint(Constraint):
    """Restricts two columns to the code pairs observed in the training rows."""

    def __init__(self, fine: EncodedColumn, coarse: EncodedColumn, *, is_hard: bool) -> None:
        self.columns = (fine.encoder.column.name, coarse.encoder.column.name)
        self.text = "{} lies within {}".format(*self.columns)
        self.is_hard = is_hard
        self._pairs = np.unique(_combine_codes(fine, coarse))

    def is_satisfied(self, batch: RowBatch) -> Mask:
        pairs = _combine_codes(*(batch.encoded[name] for name in self.columns))
        return np.asarray(self._pairs[np.searchsorted(self._pairs[:-1], pairs)] == pairs)


def find_functional_dependencies(
    columns: Mapping[str, EncodedColumn],
    order: Sequence[str],
    allowed_predictors: Mapping[str, Sequence[str] | None],
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Return each column's earlier determinant, or else the earlier columns that it determines.

    `allowed_predictors` maps each column to search to its permitted predictors, or to None for all
    columns that precede it in `order`.
    """
    ordered_columns = [columns[name] for name in order]
    stride = 1 + len(ordered_columns[0].codes) // SCREENING_ROWS
    keys = np.stack(
        [_mask_rare_codes(encoded, slice(None, None, stride)) for encoded in ordered_columns]
    )
    values = np.stack([encoded.codes[::stride] for encoded in ordered_columns])
    is_exact = np.array([_is_losslessly_encoded(encoded) for encoded in ordered_columns])
    determines, seen = np.zeros((len(keys), len(keys)), np.bool_), np.zeros(_RARE_CODE, np.int64)
    has_key = (keys != _RARE_CODE).any(axis=1)
    _screen_dependencies(keys, values, has_key, is_exact, seen, determines)
    determinants, parents_by_column = {}, {}
    for index in np.flatnonzero(np.tril(determines | determines.T).any(axis=1)).tolist():
        name, target = order[index], ordered_columns[index]
        if name not in allowed_predictors:
            continue
        predictors = allowed_predictors[name]
        earlier_indices = [
            other for other in range(index) if predictors is None or order[other] in predictors
        ]
        candidates = (
            other
            for other in earlier_indices
            if determines[other, index] and _verify_dependency(ordered_columns[other], target)
        )
        if (key := next(candidates, None)) is not None:
            determinants[name] = order[key]
            continue
        parents = [
            other
            for other in earlier_indices
            if determines[index, other] and _verify_dependency(target, ordered_columns[other])
        ]
        finest = sorted(parents, key=lambda other: -ordered_columns[other].encoder.size)[
            :MAX_PARENTS
        ]
        parents_by_column[name] = [order[other] for other in finest]
    return determinants, parents_by_column


def _verify_dependency(fine: EncodedColumn, coarse: EncodedColumn) -> bool:
    """Whether `fine` determines `coarse` in all rows, with a non-rare key for most codes."""
    key = _mask_rare_codes(fine, slice(None))
    if _compute_evidence(key, coarse.codes, np.zeros(_RARE_CODE, np.int64), 1) < MIN_EVIDENCE:
        return False
    covered = np.bincount(coarse.codes[key != _RARE_CODE], minlength=coarse.encoder.size) > 0
    return bool(covered[coarse.codes].mean() >= 1 - MAX_UNDETERMINED_FRACTION)


def _mask_rare_codes(encoded: EncodedColumn, row_slice: slice) -> Ints:
    """Return the codes with rare values masked. A numeric column with many is fully masked."""
    encoder, codes = encoded.encoder, encoded.codes[row_slice]
    if isinstance(encoder, NumericEncoder):
        ranks = encoder.ranks[row_slice] + 1
        # In a subsample of the rows, a value has no more units than it has rows there.
        unit_counts = np.minimum(
            np.bincount(ranks)[ranks], np.append(0, encoder.unit_counts)[ranks]
        )
        is_rare = (unit_counts < MIN_UNITS) & (ranks > 0)
        is_rare |= is_rare.mean() > MAX_UNDETERMINED_FRACTION
    else:
        is_rare = codes == encoder.rare_code
    return np.where(is_rare, CODE_DTYPE(_RARE_CODE), codes)


def _is_losslessly_encoded(encoded: EncodedColumn) -> bool:
    encoder = encoded.encoder
    return (
        not isinstance(encoder, NumericEncoder)
        or len(encoder.values) == encoder.size - encoder.unordered_count
    )


def _combine_codes(fine: EncodedColumn, coarse: EncodedColumn) -> Ints:
    return fine.codes.astype(np.int64) * coarse.encoder.size + coarse.codes


@compile_kernel
def _screen_dependencies(
    keys: Ints, values: Ints, has_key: Mask, is_exact: Mask, seen: Ints, determines: Mask
) -> None:
    for fine in range(len(keys)):
        for coarse in range(len(keys)):
            if has_key[fine] and is_exact[coarse] and coarse != fine:
                generation = 1 + fine * len(keys) + coarse
                evidence = _compute_evidence(keys[fine], values[coarse], seen, generation)
                determines[fine, coarse] = evidence >= MIN_EVIDENCE


@compile_kernel
def _compute_evidence(keys: Ints, values: Ints, seen: Ints, generation: int) -> float:
    """Return the expected violation count under independence, or 0 if a key has two values.

    `seen` stores generation stamps, so it need not be cleared between calls.
    """
    stamp, repeat_count = generation * (_RARE_CODE + 1), 0
    for row in range(len(keys)):
        if keys[row] != _RARE_CODE:
            if seen[keys[row]] < stamp:
                seen[keys[row]] = stamp + values[row]
            elif seen[keys[row]] == stamp + values[row]:
                repeat_count += 1
            else:
                return 0.0
    if not repeat_count:
        return 0.0
    counts, row_count, sum_of_squares = np.zeros(_RARE_CODE + 1, np.int32), 0, 0
    for row in range(len(keys)):
        if keys[row] != _RARE_CODE:
            row_count, sum_of_squares = row_count + 1, sum_of_squares + 2 * counts[values[row]] + 1
            counts[values[row]] += 1
    return repeat_count * (1 - sum_of_squares / (row_count * row_count))
