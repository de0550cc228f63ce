"""Soft constraints that keep the relations found in the training table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from synthwright.core.arrays import Ints, Mask
from synthwright.core.column import ColumnType
from synthwright.core.expression import Expression
from synthwright.core.expression.syntax import Call, Constant, Name, Node
from synthwright.core.jit import compile_kernel
from synthwright.core.table import Table
from synthwright.gold.relations import Relation
from synthwright.gold.relations.binning import Binning
from synthwright.gold.relations.exclusion import ExclusionRelation, merge_equivalent_bins
from synthwright.gold.relations.identity import IdentityRelation
from synthwright.gold.relations.linear import LinearRelation, Operand, eliminate_column
from synthwright.gold.relations.order import OrderRelation
from synthwright.gold.relations.search import has_own_noise
from synthwright.schemas.plan import Plan
from synthwright.synthesis.constraints.balance_edits import derive_partial_sum_bounds
from synthwright.synthesis.constraints.base import Constraint, SolvableConstraint
from synthwright.synthesis.constraints.expression import ExpressionConstraint
from synthwright.synthesis.encoding.base import BLANK, EncodedColumn
from synthwright.synthesis.encoding.categories import CategoricalEncoder
from synthwright.synthesis.encoding.tables import encode_column
from synthwright.synthesis.methods.targets import get_numbers, get_numeric_encoder
from synthwright.synthesis.sequential.row_batch import RowBatch

# A total with fewer distinct values than this, relative to a part, is heaped.
MIN_DISTINCT_RATIO = 0.8


class _RelationConstraint[Kind: Relation](Constraint):
    is_hard = False

    def __init__(self, relation: Kind) -> None:
        self._relation = relation
        self.text, self.columns = relation.description, relation.columns


class _IdentityConstraint(_RelationConstraint[IdentityRelation], SolvableConstraint):
    def __init__(self, relation: IdentityRelation, last_column: str) -> None:
        super().__init__(relation)
        self._last_column = last_column

    def is_satisfied(self, batch: RowBatch) -> Mask:
        actual = batch.encoded[self._last_column]
        expected = self.solve_column(self._last_column, batch)
        # A rare label of a kept column cannot be copied.
        is_equal = (actual.codes == expected.codes) | (expected.codes == actual.encoder.rare_code)
        if actual.numbers is not None:
            is_equal &= np.isnan(actual.numbers) | (actual.numbers == expected.numbers)
        return np.asarray(is_equal)

    def solve_column(self, column: str, batch: RowBatch) -> EncodedColumn:
        (other,) = set(self.columns) - {column}
        source, encoder = batch.to_table([other]), batch.encoded[column].encoder
        renamed = Table(
            (replace(encoder.column, name=column),),
            source.frame.rename(columns={other: column}),
            {column: source.missing[other]} if source.missing else {},
        )
        return encode_column(encoder, renamed)


class _LinearConstraint(_RelationConstraint[LinearRelation], SolvableConstraint):
    def is_satisfied(self, batch: RowBatch) -> Mask:
        return ~self._relation.check_operands(self._get_operands(batch))

    def solve_column(self, column: str, batch: RowBatch) -> EncodedColumn:
        relation, operands = self._relation, self._get_operands(batch)
        if column == relation.total:
            numbers = relation.compute_total(operands)
        else:
            zero = Operand(np.zeros(batch.row_count), np.zeros(batch.row_count, np.bool_))
            others = relation.compute_total(operands | {column: zero})
            numbers = (operands[relation.total].numbers - others) / relation.parts[column]
        drawn = batch.encoded[column]
        if not (column == relation.total and relation.requires_parts):
            numbers = np.where(np.isnan(numbers), get_numbers(drawn), numbers)
        missing_codes = np.where(drawn.codes < drawn.encoder.unordered_count, drawn.codes, BLANK)
        return get_numeric_encoder(drawn).from_numbers(numbers, missing_codes)

    def _get_operands(self, batch: RowBatch) -> dict[str, Operand]:
        return {
            name: Operand(numbers, np.isnan(numbers) & (batch.encoded[name].codes != BLANK))
            for name in self.columns
            for numbers in [get_numbers(batch.encoded[name])]
        }


class _OrderConstraint(_RelationConstraint[OrderRelation]):
    def is_satisfied(self, batch: RowBatch) -> Mask:
        if self._relation.lower.kind is ColumnType.NUMBER:  # No conversion is needed.
            numbers = (get_numbers(batch.encoded[name]) for name in self.columns)
            return ~self._relation.compare_values(*numbers)
        lower, upper = (
            encoded.encoder.column.from_numbers(get_numbers(encoded))
            for encoded in map(batch.encoded.__getitem__, self.columns)
        )
        return ~self._relation.compare_values(lower, upper)


class _ExclusionConstraint(Constraint):
    """The exclusions that have the same last column, which is then binned once for all."""

    is_hard = False

    def __init__(self, relations: Sequence[ExclusionRelation]) -> None:
        self._relations = relations = merge_equivalent_bins(relations)
        self._binnings = {
            binning.column.name: binning
            for relation in relations
            for binning in (relation.first, relation.second)
        }
        self._bin_lookups: dict[str, Ints] = {}  # For each column, the bin of each unordered code.
        self.text = "; ".join(relation.description for relation in relations)
        self.columns = tuple(self._binnings)

    def is_satisfied(self, batch: RowBatch) -> Mask:
        bins = {name: self._assign_bins(binning, batch) for name, binning in self._binnings.items()}
        is_violated = np.zeros(batch.row_count, np.bool_)
        for relation in self._relations:
            first, second = relation.columns
            _flag_cells(relation.is_forbidden, bins[first], bins[second], is_violated)
        return ~is_violated

    def _assign_bins(self, binning: Binning, batch: RowBatch) -> Ints:
        name = binning.column.name
        encoded = batch.encoded[name]
        encoder = encoded.encoder
        if batch.kept is not None and name in batch.kept.names:
            is_rare = encoded.codes == encoder.rare_code
            if is_rare.any() or encoder.column.pool_rare_as:  # The code has lost its prefix.
                return binning.assign_bins(batch.to_table([name]))
        if name not in self._bin_lookups:
            labels = (
                (*encoder.levels, "")
                if isinstance(encoder, CategoricalEncoder)
                else get_numeric_encoder(encoded).missing_codes
            )
            self._bin_lookups[name] = binning.bin_labels(labels)
        bins = self._bin_lookups[name].take(encoded.codes, mode="clip")
        return bins if encoded.numbers is None else binning.bin_numbers(encoded.numbers, bins)


@compile_kernel
def _flag_cells(is_forbidden: Mask, first_bins: Ints, second_bins: Ints, is_flagged: Mask) -> None:
    for row in range(len(is_flagged)):
        is_flagged[row] |= is_forbidden[first_bins[row], second_bins[row]]


def list_equations(relations: Sequence[Relation]) -> list[IdentityRelation | LinearRelation]:
    """Return those of `relations` in which the other columns determine the last one."""
    return [each for each in relations if isinstance(each, IdentityRelation | LinearRelation)]


def find_equation_dependencies(
    relations: Sequence[Relation], columns: Mapping[str, EncodedColumn], plan: Plan
) -> dict[str, tuple[str, ...]]:
    """Map the column to solve each equation of `relations` for to the equation's other columns."""
    dependencies: dict[str, tuple[str, ...]] = {}
    for equation in list_equations(relations):
        drawn = [name for name in equation.columns if name not in (*plan.keep, *dependencies)]
        if candidates := [name for name in drawn if not has_own_noise(name, plan)] or drawn:
            solved = _select_solved_column(equation, candidates, columns, plan)
            dependencies[solved] = tuple(name for name in equation.columns if name != solved)
    return dependencies


def build_relation_constraints(
    relations: Sequence[Relation], order: Sequence[str], table: Table
) -> Iterator[Constraint]:
    """Yield the constraints that keep `relations` when the columns are visited in `order`."""
    exclusions: dict[str, list[ExclusionRelation]] = {}
    sums = [relation for relation in relations if isinstance(relation, LinearRelation)]
    for equation in (*sums, *_derive_triangular_equations(sums, order)):
        yield _LinearConstraint(equation)
        yield from derive_partial_sum_bounds(_build_balance_edits(equation, table), order, table)
    # Each of several identical columns follows the first of them to be visited.
    copies: dict[str, list[str]] = {}
    for relation in relations:
        if isinstance(relation, IdentityRelation):
            copies.setdefault(relation.source, [relation.source]).append(relation.copy)
        elif isinstance(relation, OrderRelation):
            yield _OrderConstraint(relation)
        elif isinstance(relation, ExclusionRelation):
            exclusions.setdefault(max(relation.columns, key=order.index), []).append(relation)
    yield from map(_ExclusionConstraint, exclusions.values())
    for names in copies.values():
        first, *others = sorted(names, key=order.index)
        yield from (_IdentityConstraint(IdentityRelation(first, name), name) for name in others)


def _select_solved_column(
    equation: IdentityRelation | LinearRelation,
    candidates: Sequence[str],
    columns: Mapping[str, EncodedColumn],
    plan: Plan,
) -> str:
    """Return the candidate whose distribution loses least by being computed from the others.

    A computed value has neither the round numbers of an amount nor the weekdays of a date.
    """
    if isinstance(equation, IdentityRelation):
        return candidates[-1]

    # Only the term with the finest step can take up any remainder.
    steps = {
        name: abs(factor) * grid.step / grid.ticks_per_unit
        for name, factor in equation.coefficients.items()
        for grid in [get_numeric_encoder(columns[name]).grid]
    }
    max_step = 1.001 * max(min(steps.values()), 2 * equation.tolerance)

    def compute_priority(name: str) -> tuple[bool, bool, bool, float]:
        distinct_count = len(get_numeric_encoder(columns[name]).values)
        if equation.tolerance and len(equation.parts) == 1:  # One is the other, rounded.
            distinct_count = -distinct_count
        return (
            name in plan.columns and plan.columns[name].formula is not None,
            steps[name] <= max_step,
            equation.metadata[name].kind is ColumnType.NUMBER,
            distinct_count / (MIN_DISTINCT_RATIO if name == equation.total else 1),
        )

    return max(candidates, key=compute_priority)


def _derive_triangular_equations(
    sums: Sequence[LinearRelation], order: Sequence[str]
) -> Iterator[LinearRelation]:
    """Yield implied equations by Gaussian elimination, where two of `sums` end in one column.

    Enforced at an earlier column, they make the two agree on that column's value.
    """
    by_last_column: dict[str, LinearRelation] = {}
    for equation in sums:
        while other := by_last_column.get(last := max(equation.columns, key=order.index)):
            coefficients = eliminate_column(equation.coefficients, other.coefficients, last)
            ratio = equation.coefficients[last] / other.coefficients[last]
            total = max(coefficients, key=order.index)
            scale = -coefficients[total]
            equation = LinearRelation(
                total,
                {name: factor / scale for name, factor in coefficients.items() if name != total},
                (equation.constant - ratio * other.constant) / scale,
                {**equation.metadata, **other.metadata},
                (equation.tolerance + abs(ratio) * other.tolerance) / abs(scale),
            )
            yield equation
        by_last_column[last] = equation


def _build_balance_edits(equation: LinearRelation, table: Table) -> list[ExpressionConstraint]:
    """Return `equation` as an expression, if it equates a plain sum with a column or a constant."""
    factors = set(equation.parts.values())
    total: Node
    if factors == {1} and not equation.constant:
        total, part_names = Name(equation.total), tuple(equation.parts)
    elif factors == {-1}:
        total, part_names = Constant(equation.constant), equation.columns
    else:
        return []
    if any(table.get_column(name).kind is ColumnType.DATE for name in equation.columns):
        return []
    tree = Call("==", (total, Call("sum", tuple(map(Name, part_names)))))
    return [ExpressionConstraint(Expression(equation.description, tree), table)]
