"""Turns the model's codes into rows that satisfy the rules. It uses only noisy measurements."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import Column, ColumnType
from synthwright.core.domain import Domain
from synthwright.core.errors import StudyError
from synthwright.core.expression import Expression, parse_expression
from synthwright.core.expression.syntax import Call, Constant, Name, walk_tree
from synthwright.core.rare_levels import MAX_REDRAWN_FRACTION, POOLED_LABEL, POOLED_NUMBER
from synthwright.core.table import Table
from synthwright.synthesis.constraints.expression import split_conjuncts
from synthwright.synthesis.dummy.column_space import CELL, Cells, ColumnSpace, build_cells
from synthwright.synthesis.dummy.solver import Rows, RuleSolver, concat_cells, take_rows
from synthwright.synthesis.private.binning import NumberGrid
from synthwright.synthesis.private.encoding import (
    compute_bin_ranges,
    draw_numbers,
    estimate_counts,
)
from synthwright.synthesis.private.histograms import is_binned
from synthwright.synthesis.private.measurements import Histogram, NoisyMeasurements
from synthwright.synthesis.private.random_field import StructuralZeros
from synthwright.synthesis.private.tabulation import create_identity_view
from synthwright.synthesis.private.workload import Workload

_DERIVED_DECIMALS = 10
_MAX_RULE_CELLS = 70_000
_MAX_RULE_COLUMNS = 4
_TRIAL_ROWS = 50_000
_REDRAW_COUNT = 8


@dataclass(frozen=True, eq=False)
class HistogramSpace(ColumnSpace):
    """A column whose values are drawn from `histogram`, with the estimated `counts` of its cells.

    `label_cells` has the value of each cell that is not a bin.
    """

    histogram: Histogram = field(kw_only=True)
    counts: Floats = field(kw_only=True)
    label_cells: Cells = field(kw_only=True)
    redraws_other_cell: bool = field(default=False, kw_only=True)

    @classmethod
    def from_histogram(cls, column: Column, histogram: Histogram, row_count: int) -> HistogramSpace:
        """Levels that were not released are pooled, or if they are few, redrawn from the others."""
        counts, labels = estimate_counts(histogram, row_count), list(histogram.labels)
        if column.kind is not ColumnType.CATEGORY:
            grid, unit = NumberGrid.from_column(column, histogram.decimals), histogram.decimals or 0
            if column.kind is ColumnType.NUMBER:
                column = replace(column, decimals=histogram.decimals)
            codes = [-1 if label is None else column.missing_codes.index(label) for label in labels]
            label_cells = build_cells(np.full(len(labels), np.nan), np.array(codes, np.int32))
            low, high = grid.low / 10.0**unit, grid.high / 10.0**unit
            step = 10.0 ** -(_DERIVED_DECIMALS if histogram.decimals is None else unit)
            return cls(
                column, low, high, step, histogram=histogram, counts=counts, label_cells=label_cells
            )
        is_redrawn = False
        if histogram.has_other_cell:
            is_few = counts[-1] < MAX_REDRAWN_FRACTION * row_count
            is_redrawn = is_few and column.pool_rare_as is None
            default_label = POOLED_NUMBER if column.stored_as_number else POOLED_LABEL
            labels.append(
                labels[counts[:-1].argmax()] if is_redrawn else column.pool_rare_as or default_label
            )
        categories = tuple(dict.fromkeys(label for label in labels if label is not None))
        indices: dict[str | None, int] = {label: index for index, label in enumerate(categories)}
        return cls(
            column,
            0,
            len(categories) - 1,
            categories=categories or (POOLED_LABEL,),
            histogram=histogram,
            counts=counts,
            label_cells=build_cells(np.array([indices.get(label, np.nan) for label in labels])),
            redraws_other_cell=bool(is_redrawn),
        )

    def snap_values(self, values: Floats) -> Cells:
        if self.histogram.decimals is None:
            return build_cells(np.clip(values, self.low, self.high))
        return super().snap_values(values)

    def draw_values(self, shape: int | tuple[int, int], rng: np.random.Generator) -> Cells:
        """Draw cells from the histogram, with no blank or missing code."""
        weights = self.counts + 1e-9
        weights[: len(self.label_cells)] *= ~np.isnan(self.label_cells["value"]) + 1e-15
        cells = rng.choice(len(weights), np.prod(shape), p=weights / weights.sum())
        return self._draw_from_cells(cells, rng).reshape(shape)

    def draw_from_codes(self, codes: Ints, rng: np.random.Generator) -> Cells:
        """Draw a value of each of the model's `codes`."""
        cell_codes = np.array(self.histogram.codes)
        order = np.argsort(cell_codes, kind="stable")
        weights = self.counts[order] + 1e-9
        cumulative = np.cumsum(weights / np.bincount(cell_codes[order], weights)[cell_codes[order]])
        quantiles = codes + rng.uniform(1e-9, 1 - 1e-9, len(codes))
        cells = order[np.searchsorted(cumulative, quantiles)]
        values = self._draw_from_cells(cells, rng)
        if self.redraws_other_cell:
            is_other = cells == len(self.counts) - 1
            values[is_other] = self.draw_values(int(is_other.sum()), rng)
        return values

    def list_extremes(self, rng: np.random.Generator) -> list[Cells]:
        """The least and the greatest value of each code, or for a category one of its values."""
        code_count = max(self.histogram.codes) + 1
        values = self.draw_from_codes(np.arange(code_count), rng)
        if self.categories:
            return [values]
        bin_codes = np.array(self.histogram.codes[len(self.label_cells) :])
        least, greatest = values, values.copy()
        lows, highs = np.divide(
            compute_bin_ranges(self.histogram), 10.0 ** (self.histogram.decimals or 0)
        )
        for code in np.unique(bin_codes):
            least["value"][code] = lows[bin_codes == code].min()
            greatest["value"][code] = highs[bin_codes == code].max()
        return [least, greatest]

    def _draw_from_cells(self, cells: Ints, rng: np.random.Generator) -> Cells:
        values = np.empty(len(cells), self.label_cells.dtype)
        is_label = cells < len(self.label_cells)
        values[is_label] = self.label_cells[cells[is_label]]
        if not self.categories:
            bins = cells[~is_label] - len(self.label_cells)
            values[~is_label] = self.snap_values(draw_numbers(self.histogram, bins, rng))
        return values


@dataclass(frozen=True, eq=False)
class RowDecoder:
    """`spaces` are the measured columns, in the order of the rows of a code matrix."""

    domain: Domain
    spaces: Mapping[str, HistogramSpace]
    solver: RuleSolver

    @classmethod
    def create(
        cls, measurements: NoisyMeasurements, domain: Domain, workload: Workload
    ) -> RowDecoder:
        """The decoder of the histograms of `measurements`, with the rules of `workload`."""
        spaces = {
            each.name: HistogramSpace.from_histogram(
                domain.get_column(each.name), each, measurements.row_count
            )
            for each in measurements.histograms
        }
        derived = {
            name: _create_derived_space(domain.get_column(name)) for name in workload.formulas
        }
        formulas = {name: parse_expression(text) for name, text in workload.formulas.items()}
        rules = [
            rule for text in workload.rules for rule in split_conjuncts(parse_expression(text))
        ]
        return cls(domain, spaces, RuleSolver({**spaces, **derived}, formulas, rules))

    def find_structural_zeros(self, rng: np.random.Generator) -> list[StructuralZeros]:
        """For each rule on few codes, the combinations in which no trial value satisfies it."""
        zeros, names = [], list(self.spaces)
        for rule in self.solver.rules:
            spaces = {name: self.spaces[name] for name in self.solver.list_inputs(rule.columns)}
            shape = [max(space.histogram.codes) + 1 for space in spaces.values()]
            is_small = 0 < len(shape) <= _MAX_RULE_COLUMNS and math.prod(shape) <= _MAX_RULE_CELLS
            is_exact = not any(is_binned(self.domain.get_column(name)) for name in spaces)
            # Trial values seldom solve an equation, though the cell may hold a solution.
            if not is_small or (_has_equation(rule) and not is_exact):
                continue
            grid = dict(zip(spaces, np.indices(shape).reshape(len(shape), -1), strict=True))
            trials = [
                {name: cells[grid[name]] for name, cells in zip(spaces, corner, strict=True)}
                for corner in product(*(space.list_extremes(rng) for space in spaces.values()))
            ]
            repeat_count = min(max(_TRIAL_ROWS // math.prod(shape), 4), 200)
            repeated = {name: np.tile(codes, repeat_count) for name, codes in grid.items()}
            table = self.solver.build_table(concat_cells([*trials, self._draw_rows(repeated, rng)]))
            is_allowed = rule.evaluate_constraint(table).reshape(-1, math.prod(shape)).any(axis=0)
            if is_allowed.any() and not is_allowed.all():
                views = map(create_identity_view, map(names.index, spaces), shape, strict=True)
                zeros.append(StructuralZeros(tuple(views), ~is_allowed.reshape(shape)))
        return zeros

    def draw_valid_rows(self, codes: Ints, rng: np.random.Generator) -> Rows:
        """A row for each record of the code matrix `codes`.

        A row that breaks a rule is redrawn within its codes, then changed in as few cells as
        possible, and at last replaced. Raises `StudyError` if no row satisfies the rules.
        """
        codes_by_name = dict(zip(self.spaces, codes, strict=True))
        rows = self._draw_rows(codes_by_name, rng)
        if self.solver.rules:
            self._enforce_rules(rows, codes_by_name, rng)
        return rows

    def build_table(self, rows: Rows) -> Table:
        """The table of `rows`, which have every measured column, with the derived columns."""
        table = self.solver.build_table(rows).select(self.domain.names)
        columns = [
            self.spaces[column.name].column if column.name in self.spaces else column
            for column in self.domain.columns
        ]
        return replace(table, columns=tuple(columns))

    def serialize_rows(self, rows: Rows, names: Collection[str]) -> dict[str, str]:
        """The cells of `rows` behind the columns `names`, as `reference_rows` stores them."""
        return {name: rows[name].tobytes().hex() for name in self.solver.list_inputs(names)}

    def deserialize_table(self, document: Mapping[str, str]) -> Table:
        """The table of what `serialize_rows` returned."""
        rows = {name: np.frombuffer(bytes.fromhex(text), CELL) for name, text in document.items()}
        return self.solver.build_table(rows)

    def _draw_rows(self, codes: Mapping[str, Ints], rng: np.random.Generator) -> Rows:
        return {name: self.spaces[name].draw_from_codes(each, rng) for name, each in codes.items()}

    def _find_solved_column(self, rule: Expression) -> str | None:
        """The measured number that `rule` sets equal to a function of other columns, if any."""
        node = rule.tree
        while isinstance(node, Call) and node.operator == "implies":
            node = node.operands[1]
        if isinstance(node, Call) and node.operator == "==":
            for target, source in (node.operands, node.operands[::-1]):
                if (
                    isinstance(target, Name)
                    and target.name in self.spaces
                    and not self.spaces[target.name].categories
                    and rule.get_subexpression(source).columns
                ):
                    return target.name
        return None

    def _enforce_rules(
        self, rows: Rows, codes: Mapping[str, Ints], rng: np.random.Generator
    ) -> None:
        solver, row_count = self.solver, len(next(iter(codes.values())))
        equations = {
            rule: name for rule in solver.rules if (name := self._find_solved_column(rule))
        }
        for rule in (rule for rule in solver.rules if rule not in equations):
            names, pending = solver.list_inputs(rule.columns), np.arange(row_count)
            for _ in range(_REDRAW_COUNT if names else 0):
                inputs = take_rows({name: rows[name] for name in names}, pending)
                pending = pending[~rule.evaluate_constraint(solver.build_table(inputs))]
                if not len(pending):
                    break
                for name in names:
                    rows[name][pending] = self.spaces[name].draw_from_codes(
                        codes[name][pending], rng
                    )
        if equations:
            operands = rows.keys() - equations.values()
            fixed = dict.fromkeys(operands, np.ones(row_count, np.bool_))
            replace(solver, rules=list(equations)).repair_rows(rows, fixed, rng)
        is_valid = solver.repair_rows(rows, {}, rng)
        if not is_valid.any():
            rule = solver.rules[int(solver.find_violations(rows).sum(axis=1).argmax())]
            raise StudyError(
                f"No synthetic row satisfies `{rule.text}` together with the other rules. Correct "
                "the rules, or declare the `levels` that they need."
            )
        donors = rng.choice(np.flatnonzero(is_valid), row_count - int(is_valid.sum()))
        for cells in rows.values():
            cells[~is_valid] = cells[donors]


def _has_equation(rule: Expression) -> bool:
    """Whether `rule` equates two columns, or has arithmetic on a side of an equality."""
    for node in walk_tree(rule.tree):
        if isinstance(node, Call) and node.operator == "==":
            operators = {each.operator for each in node.operands if isinstance(each, Call)}
            has_constant = any(isinstance(each, Constant) for each in node.operands)
            if operators - {"is_missing", "is_blank", "not"} or not (operators or has_constant):
                return True
    return False


def _create_derived_space(column: Column) -> ColumnSpace:
    if column.kind is ColumnType.NUMBER and column.decimals is None:
        column = replace(column, decimals=_DERIVED_DECIMALS)
    return ColumnSpace.from_column(column, ())
