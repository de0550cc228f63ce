"""Sums and differences: the null space of a row sample proposes them, and all rows verify them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import permutations, product

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import MIN_UNITS, Column, ColumnType
from synthwright.core.spill import spill_array
from synthwright.core.string_array import format_number
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units
from synthwright.gold.relations.base import MIN_EVIDENCE, Relation, RelationKind
from synthwright.gold.relations.identity import count_non_modal_units

SAMPLE_ROWS = 1500
NON_MODAL_ROWS = 6  # Added to the sample for each column, so that a sparse part is in it.
MAX_ROW_SUBSETS = 12
MIN_SUBSET_ROWS = 60
MIN_SUBSET_FRACTION = 0.05
# The largest residual of a dependent column, relative to its spread.
EXACT_RESIDUAL, ROUNDED_RESIDUAL = 1e-10, 1e-2
MIN_SPREAD_PER_TOLERANCE = 30
COEFFICIENT_DECIMALS = 4
MAX_REORIENTED_COLUMNS = 4
MAX_MAGNITUDE = 2.0**53

Coefficients = Mapping[str, float]  # Of a linear combination of columns that is constant.


class ZeroPolicy(Enum):
    """The missing parts that count as zero. Any other missing part exempts its row."""

    NONE = auto()
    BLANKS = auto()
    ALL = auto()


@dataclass(frozen=True, repr=False)
class Operand:
    """One column's numbers, NaN where missing, and a mask of its missing codes."""

    numbers: Floats
    is_coded: Mask

    @classmethod
    def from_table(cls, table: Table, column: Column) -> Operand:
        codes = table.missing.get(column.name)
        is_coded = np.zeros(len(table), np.bool_) if codes is None else codes.codes >= 0
        return cls(spill_array(column.to_numbers(table.frame[column.name])), is_coded)


@dataclass(frozen=True, eq=False)
class LinearRelation(Relation):
    """`total` is `constant` plus the sum of each of `parts` times its coefficient."""

    total: str
    parts: Coefficients
    constant: float
    metadata: Mapping[str, Column]  # A date counts in its column's resolution.
    tolerance: float = 0  # Positive if the columns were rounded separately.
    zero_policy: ZeroPolicy = ZeroPolicy.NONE
    needs_a_part: bool = True  # A row in which all parts are missing is exempt.
    requires_total: bool = False  # The total is present wherever the parts determine it.
    requires_parts: bool = False  # The total is missing everywhere else.
    kind = RelationKind.SUM

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.parts, self.total)

    @property
    def coefficients(self) -> Coefficients:
        """The coefficients with which `columns` and `constant` sum to zero."""
        return {**self.parts, self.total: -1.0}

    @property
    def description(self) -> str:
        terms = [
            (factor, name if abs(factor) == 1 else f"{format_number(abs(factor))} * {name}")
            for name, factor in self.parts.items()
        ]
        if self.constant:
            terms.append((self.constant, format_number(abs(self.constant))))
        terms.sort(key=lambda term: term[0] < 0)
        text = " ".join(f"{'-' if factor < 0 else '+'} {term}" for factor, term in terms)
        suffix = "" if self.zero_policy is ZeroPolicy.NONE else ", with blank parts as zero"
        suffix += ", to within rounding" if self.tolerance else ""
        return f"{self.total} == {text.removeprefix('+ ')}{suffix}"

    def find_violations(self, table: Table) -> Mask:
        return self.check_operands(
            {name: Operand.from_table(table, self.metadata[name]) for name in self.columns}
        )

    def check_operands(self, operands: Mapping[str, Operand]) -> Mask:
        """Return a mask of the rows of `operands` that violate the relation."""
        expected, actual = self.compute_total(operands), operands[self.total].numbers
        magnitude = sum(
            np.abs(factor * np.nan_to_num(operands[name].numbers))
            for name, factor in self.coefficients.items()
        )
        tolerance = self.tolerance + np.minimum(1e-9 + 1e-13 * magnitude, 0.5)
        is_violated = np.abs(actual - expected) > tolerance
        if self.requires_total:
            is_violated |= np.isnan(actual) & ~np.isnan(expected)
        if self.requires_parts:
            is_violated |= np.isnan(expected) & ~np.isnan(actual)
        return np.asarray(is_violated)

    def compute_total(self, operands: Mapping[str, Operand]) -> Floats:
        """Return the total that the parts in `operands` imply, or NaN in an exempt row."""
        row_count = len(operands[self.total].numbers)
        total, has_part = np.full(row_count, self.constant), np.zeros(row_count, np.bool_)
        for name, factor in self.parts.items():
            operand = operands[name]
            is_zero = np.isnan(operand.numbers)
            has_part |= ~is_zero
            if self.zero_policy is not ZeroPolicy.ALL:
                is_zero &= ~operand.is_coded & (self.zero_policy is ZeroPolicy.BLANKS)
            total += factor * np.where(is_zero, 0, operand.numbers)
        return np.where(has_part | (not self.needs_a_part), total, np.nan)


def find_linear_relations(table: Table) -> list[LinearRelation]:
    """Return linearly independent relations between the numbers and dates of `table`."""
    operands = {
        column.name: operand
        for column in table.columns
        if column.kind is not ColumnType.CATEGORY
        for operand in [Operand.from_table(table, column)]
        if np.count_nonzero(np.abs(operand.numbers) < MAX_MAGNITUDE) >= MIN_EVIDENCE
        and not (np.abs(operand.numbers) >= MAX_MAGNITUDE).any()
    }
    if len(operands) < 2:
        return []
    # A total follows its parts, so that it is the column found to be dependent.
    names = sorted(operands, key=lambda name: np.nanmean(np.abs(operands[name].numbers)))
    columns = [operands[name].numbers for name in names]
    candidates: dict[object, Coefficients] = {}
    for row_indices in _select_row_subsets(columns):
        sample = np.nan_to_num(np.column_stack([numbers[row_indices] for numbers in columns]))
        candidates |= {tuple(each.items()): each for each in _find_null_vectors(sample, names)}
    verified = (_select_orientation(each, operands, table) for each in candidates.values())
    relations: list[LinearRelation] = []
    for relation in sorted(filter(None, verified), key=lambda r: (r.tolerance, len(r.parts))):
        if _is_independent(relation, relations):
            relations.append(relation)
    return _substitute_subtotals(relations, operands, table)


def eliminate_column(first: Coefficients, second: Coefficients, name: str) -> Coefficients:
    """Return `first` minus the multiple of `second` that cancels the column `name`."""
    ratio = first[name] / second[name]
    combined = {key: first.get(key, 0) - ratio * second.get(key, 0) for key in {**second, **first}}
    return {key: factor for key, factor in combined.items() if abs(factor) > 1e-9}


def _select_row_subsets(columns: Sequence[Floats]) -> Iterator[Ints]:
    """Yield a sample of all rows, then samples of rows that are complete in many `columns`."""
    shuffled_rows = np.random.default_rng(0).permutation(len(columns[0]))
    is_present = np.array([~np.isnan(numbers)[shuffled_rows] for numbers in columns])

    def draw_sample(is_selected: Mask) -> Ints:
        row_indices = shuffled_rows[is_selected]
        parts = [row_indices[: max(SAMPLE_ROWS, 2 * len(columns))]]
        for numbers in columns if len(row_indices) > len(parts[0]) else ():
            head = np.nan_to_num(numbers[parts[0]])
            if np.mean(head == (median := np.median(head))) > 0.95:
                is_non_modal = np.nan_to_num(numbers[row_indices]) != median
                parts.append(row_indices[is_non_modal][:NON_MODAL_ROWS])
        return np.concatenate(parts)

    yield draw_sample(np.ones(len(shuffled_rows), np.bool_))
    present_counts = is_present.sum(axis=1)
    is_covered = present_counts == len(shuffled_rows)
    for _ in range(MAX_ROW_SUBSETS):
        if is_covered.all():
            return
        anchor = np.where(is_covered, -1, present_counts).argmax()
        is_selected, anchor_count = is_present[anchor], present_counts[anchor]
        min_rows = max(
            MIN_SUBSET_ROWS,
            MIN_SUBSET_FRACTION * anchor_count,
            min(2 * len(columns), anchor_count / 2),
        )
        is_covered[anchor] = True
        for index in np.argsort(-(is_present & is_selected).sum(axis=1), kind="stable"):
            if np.count_nonzero(intersection := is_selected & is_present[index]) >= min_rows:
                is_selected, is_covered[index] = intersection, True
        yield draw_sample(is_selected)


def _find_null_vectors(sample: Floats, names: Sequence[str]) -> Iterator[Coefficients]:
    """Yield coefficients for each column of `sample` that is linear in the earlier columns.

    That column is the last key, and has the coefficient -1.
    """
    varying_counts = np.count_nonzero(sample != np.median(sample, axis=0), axis=0)
    # With as many columns as rows, every column would be dependent.
    indices = np.sort(np.argsort(-varying_counts, kind="stable")[: len(sample) * 3 // 4])
    indices = indices[varying_counts[indices] > 0]
    centered = sample[:, indices] - sample[0, indices]
    norms = np.linalg.norm(centered, axis=0)
    triangle = np.linalg.qr(centered / norms, mode="r")
    residuals, previous_count = np.abs(np.diag(triangle)), 0
    for max_residual, decimals in ((EXACT_RESIDUAL, COEFFICIENT_DECIMALS), (ROUNDED_RESIDUAL, 0)):
        is_dependent = residuals < max_residual
        if is_dependent.sum() == previous_count:
            continue
        previous_count = int(is_dependent.sum())
        basis, basis_triangle = np.linalg.qr(triangle[:, ~is_dependent])
        solutions = np.linalg.solve(basis_triangle, basis.T @ triangle[:, is_dependent])
        # A term that explains less than the residual is an artefact of the fit.
        solutions[np.abs(solutions) < residuals[is_dependent]] = 0
        solutions *= norms[is_dependent] / norms[~is_dependent, None]
        for index, solution in zip(indices[is_dependent], solutions.T, strict=True):
            rounded = solution.round(decimals)
            if rounded.any() and np.abs(solution - rounded).max() < 0.1 * 10.0**-decimals:
                parts = zip(indices[~is_dependent], rounded.tolist(), strict=True)
                yield {names[i]: factor for i, factor in parts if factor} | {names[index]: -1.0}


def _select_orientation(
    coefficients: Coefficients, operands: Mapping[str, Operand], table: Table
) -> LinearRelation | None:
    """Verify `coefficients`, and choose the total with which the relation covers most blanks.

    On a tie, a sum is preferred to a difference.
    """
    if (found := _verify_relation(coefficients, operands, table)) is None:
        return None
    relations = [found]
    for name, factor in found.parts.items():
        rescaled = {key: -value / factor for key, value in coefficients.items() if key != name}
        is_sum = min(rescaled.values()) > 0
        if abs(factor) == 1 and (is_sum or len(coefficients) <= MAX_REORIENTED_COLUMNS):
            relations += filter(None, [_verify_relation(rescaled | {name: -1.0}, operands, table)])

    def compute_priority(relation: LinearRelation) -> tuple[int, int, bool]:
        differences = operands[relation.total].numbers - relation.compute_total(operands)
        return (
            int(np.count_nonzero(~np.isnan(differences))),
            relation.requires_total + relation.requires_parts,
            min(relation.parts.values()) > 0,
        )

    return max(relations, key=compute_priority)


def _verify_relation(
    coefficients: Coefficients, operands: Mapping[str, Operand], table: Table
) -> LinearRelation | None:
    """Return the relation with the widest scope that all rows satisfy, if its support is ample."""
    *part_names, total = coefficients
    parts = {name: coefficients[name] for name in table.names if name in part_names}
    metadata = {name: table.get_column(name) for name in coefficients}
    template, actual = LinearRelation(total, parts, 0.0, metadata), operands[total].numbers
    differences = actual - template.compute_total(operands)
    if not np.isnan(differences).all():
        template = replace(template, constant=round(float(np.nanmedian(differences)), 6))
    if template.check_operands(operands).any():
        template = replace(template, tolerance=_compute_rounding_error(coefficients, metadata))
        is_negligible = np.nanstd(actual) > MIN_SPREAD_PER_TOLERANCE * template.tolerance
        if not is_negligible or template.check_operands(operands).any():
            return None
    relation, is_covered = template, ~np.isnan(differences)
    for policy, needs_a_part in product((ZeroPolicy.BLANKS, ZeroPolicy.ALL), (True, False)):
        wider = replace(template, zero_policy=policy, needs_a_part=needs_a_part)
        is_applicable = ~np.isnan(actual - wider.compute_total(operands))
        if (
            count_units(table.units, is_applicable & ~is_covered) >= MIN_UNITS
            and not wider.check_operands(operands).any()
        ):
            relation, is_covered = wider, is_applicable
    if not _has_ample_support(relation, operands, is_covered, table.units):
        return None
    is_missing, is_exempt = np.isnan(actual), np.isnan(relation.compute_total(operands))
    has_pattern = count_units(table.units, is_missing & is_exempt) >= MIN_UNITS
    return replace(
        relation,
        requires_total=has_pattern and not (is_missing & ~is_exempt).any(),
        requires_parts=has_pattern and not (is_exempt & ~is_missing).any(),
    )


def _compute_rounding_error(coefficients: Coefficients, metadata: Mapping[str, Column]) -> float:
    """Return the largest error that rounding each number to its decimals can cause."""
    return sum(
        abs(factor) * 10.0**-column.decimals / 2
        for name, factor in coefficients.items()
        if (column := metadata[name]).kind is ColumnType.NUMBER and column.decimals is not None
    )


def _has_ample_support(
    relation: LinearRelation, operands: Mapping[str, Operand], is_covered: Mask, units: Ints | None
) -> bool:
    def count_informative_units(name: str) -> int:
        numbers = np.nan_to_num(operands[name].numbers[is_covered])
        return count_non_modal_units(numbers, None if units is None else units[is_covered])

    # Each part can fit one unit, and a coefficient that few units determine is their value.
    return count_informative_units(relation.total) >= MIN_EVIDENCE + len(relation.parts) and all(
        abs(factor) == 1 or count_informative_units(name) >= MIN_EVIDENCE
        for name, factor in relation.parts.items()
    )


def _is_independent(relation: LinearRelation, others: Sequence[LinearRelation]) -> bool:
    vectors = [each.coefficients for each in (relation, *others)]
    names = {name for vector in vectors for name in vector}
    matrix = [[vector.get(name, 0) for name in sorted(names)] for vector in vectors]
    return bool(np.linalg.matrix_rank(matrix) == len(vectors))


def _substitute_subtotals(
    relations: list[LinearRelation], operands: Mapping[str, Operand], table: Table
) -> list[LinearRelation]:
    """Shorten each relation by the totals of the others, which may be known when a part is not."""
    for index, other_index in permutations(range(len(relations)), 2):
        relation, other = relations[index], relations[other_index]
        if relation.total in other.columns or not other.parts.keys() <= relation.parts.keys():
            continue
        shorter = eliminate_column(relation.coefficients, other.coefficients, other.columns[0])
        if len(shorter) < len(relation.columns):
            relations[index] = _verify_relation(shorter, operands, table) or relation
    return relations
