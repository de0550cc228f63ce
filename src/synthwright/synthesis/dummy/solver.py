"""Makes random rows satisfy rules without any model, by min-conflicts local search."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import ColumnType
from synthwright.core.errors import StudyError
from synthwright.core.expression import Expression
from synthwright.core.expression.syntax import Call, Constant, Name, walk_tree
from synthwright.core.table import Table
from synthwright.synthesis.constraints.expression import find_root, list_differences
from synthwright.synthesis.constraints.formulas import convert_to_labels
from synthwright.synthesis.dummy.column_space import Cells, ColumnSpace, build_cells, format_labels

Rows = dict[str, Cells]

_MAX_SWEEPS = 24
_RANDOM_CANDIDATES = 6
_MAX_ENUMERATED_CATEGORIES = 24
_CHUNK_ROWS = 4096
# A missing value leaves most rules unknown, so at first it costs more than a violation.
_UNKNOWN_COSTS = (1.1, 0.5)
_UNCHANGED_COST = 0.3  # Lets the search move between equally good rows.
_RANDOM_COST = 0.05  # Of a random value over a comparison's boundary, where neither succeeds.


def take_rows(rows: Mapping[str, Cells], selection: Ints | Mask | slice) -> Rows:
    """The rows of `rows` that `selection` indexes."""
    return {name: cells[selection] for name, cells in rows.items()}


def concat_cells(parts: Sequence[Rows]) -> Rows:
    """The rows of `parts`, end to end, in the columns of the first."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def count_rows(rows: Rows) -> int:
    """The number of rows in `rows`."""
    return len(next(iter(rows.values())))


def list_compared_constants(rule: Expression, name: str) -> list[float | str]:
    """The numbers and labels that are operands beside the column `name` in `rule`."""
    return [
        operand.value
        for node in walk_tree(rule.tree)
        if isinstance(node, Call) and Name(name) in node.operands
        for operand in node.operands
        if isinstance(operand, Constant) and isinstance(operand.value, float | str)
    ]


@dataclass(frozen=True, eq=False)
class RuleSolver:
    """`Rows` hold the columns of `spaces`, except those that `formulas` compute, in that order."""

    spaces: Mapping[str, ColumnSpace]
    formulas: Mapping[str, Expression]
    rules: Sequence[Expression]

    def list_inputs(self, names: Collection[str]) -> list[str]:
        """`names`, with each computed column replaced by the drawn columns behind it."""
        inputs: dict[str, None] = {}
        for name in names:
            formula = self.formulas.get(name)
            inputs |= dict.fromkeys(self.list_inputs(formula.columns) if formula else [name])
        return list(inputs)

    def build_table(self, rows: Rows) -> Table:
        """Decode `rows`, and add the computed columns whose inputs they have."""
        decoded = {name: self.spaces[name].decode_cells(cells) for name, cells in rows.items()}
        table = Table(
            tuple(replace(self.spaces[name].column, name=name) for name in rows),
            pd.DataFrame({name: values for name, (values, _) in decoded.items()}, copy=False),
            {name: codes for name, (_, codes) in decoded.items() if codes is not None},
        )
        for name, formula in self.formulas.items():
            if set(formula.columns) <= set(table.names):
                frame = table.frame.assign(**{name: self._compute_column(name, table)})
                table = Table((*table.columns, self.spaces[name].column), frame, table.missing)
        return table

    def _compute_column(self, name: str, table: Table) -> pd.Series:
        column, formula = self.spaces[name].column, self.formulas[name]
        if column.kind is ColumnType.NUMBER:
            return pd.Series(formula.evaluate_numbers(table).round(column.decimals or 0))
        if column.kind is ColumnType.DATE:
            return column.from_numbers(column.to_numbers(formula.evaluate(table)))
        return pd.Series(convert_to_labels(formula.evaluate(table), self.spaces[name].categories))

    def find_violations(self, rows: Rows) -> Mask:
        """For each rule and each of `rows`, whether the rule is false."""
        table = self.build_table(rows)
        masks = [~rule.evaluate_constraint(table) for rule in self.rules]
        return np.array(masks, np.bool_).reshape(len(self.rules), len(table))

    def repair_rows(self, rows: Rows, fixed: Mapping[str, Mask], rng: np.random.Generator) -> Mask:
        """Change `rows` in place, except the cells in `fixed`, and flag those that end valid."""
        pending = np.arange(count_rows(rows))
        for sweep in range(_MAX_SWEEPS + 1):
            violations = self.find_violations(take_rows(rows, pending))
            is_pending = violations.any(axis=0)
            pending, violations = pending[is_pending], violations[:, is_pending]
            if not len(pending) or sweep == _MAX_SWEEPS:
                break
            unknown_cost = _UNKNOWN_COSTS[sweep >= 2 * _MAX_SWEEPS // 3]
            for rule, is_violated in zip(self.rules, violations, strict=True):
                indices = pending[is_violated]
                for start in range(0, len(indices), _CHUNK_ROWS):
                    chunk = indices[start : start + _CHUNK_ROWS]
                    self._improve_rows(rule, rows, chunk, fixed, unknown_cost, rng)
        return ~np.isin(np.arange(count_rows(rows)), pending)

    def _improve_rows(
        self,
        rule: Expression,
        rows: Rows,
        indices: Ints,
        fixed: Mapping[str, Mask],
        unknown_cost: float,
        rng: np.random.Generator,
    ) -> None:
        """In each row of `indices` that violates `rule`, make the best change to one cell."""
        names = self.list_inputs(rule.columns)
        current = take_rows({name: rows[name] for name in names}, indices)
        indices = indices[~rule.evaluate_constraint(self.build_table(current))]
        moves = []
        for name in names:
            is_fixed = fixed[name][indices] if name in fixed else np.zeros(len(indices), np.bool_)
            if not is_fixed.all():
                cells, costs = self._find_best_cells(rule, name, rows, indices, unknown_cost, rng)
                moves.append((name, cells, np.where(is_fixed, np.inf, costs)))
        if moves:
            best_moves = np.argmin([costs for _, _, costs in moves], axis=0)
            for move_index, (name, cells, costs) in enumerate(moves):
                is_chosen = (best_moves == move_index) & np.isfinite(costs)
                rows[name][indices[is_chosen]] = cells[is_chosen]

    def _find_best_cells(
        self,
        rule: Expression,
        name: str,
        rows: Rows,
        indices: Ints,
        unknown_cost: float,
        rng: np.random.Generator,
    ) -> tuple[Cells, Floats]:
        """For each row of `indices`, the best candidate for `name` and the change in its cost."""
        rules = [each for each in self.rules if name in self.list_inputs(each.columns)]
        inputs = self.list_inputs([column for each in rules for column in each.columns])
        current = take_rows({each: rows[each] for each in inputs}, indices)
        boundaries = list(self._compute_boundaries(rule, name, current))
        candidates = np.stack(
            [current[name], *boundaries, *self._draw_candidates(name, len(indices), rng)]
        )
        trial = take_rows(current, np.tile(np.arange(len(indices)), len(candidates)))
        table = self.build_table(trial | {name: candidates.ravel()})
        costs, is_solved = np.zeros(len(table)), rule.evaluate_constraint(table)
        for each in rules:
            is_allowed = each.evaluate_constraint(table)
            costs += ~is_allowed + unknown_cost * (is_allowed & ~each.evaluate_filter(table))
        costs, is_solved = costs.reshape(candidates.shape), is_solved.reshape(candidates.shape)
        costs = costs - costs[0] + rng.uniform(0, _RANDOM_COST, costs.shape)
        costs += _UNCHANGED_COST * (candidates["value"] == current[name]["value"])
        costs[1 + len(boundaries) :] += (
            np.where(is_solved, -1, 1)[1 + len(boundaries) :] * _RANDOM_COST
        )
        best, row_indices = 1 + costs[1:].argmin(axis=0), np.arange(len(indices))
        return candidates[best, row_indices], costs[best, row_indices]

    def _draw_candidates(self, name: str, row_count: int, rng: np.random.Generator) -> Cells:
        space = self.spaces[name]
        is_enumerated = 0 < len(space.categories) <= _MAX_ENUMERATED_CATEGORIES
        listed = space.example_cells if is_enumerated else space.missing_cells
        drawn = space.draw_values((0 if is_enumerated else _RANDOM_CANDIDATES, row_count), rng)
        return np.concatenate([drawn, np.repeat(listed[:, None], row_count, axis=1)])

    def _compute_boundaries(self, rule: Expression, name: str, current: Rows) -> Iterator[Cells]:
        """Yield the cells of `name` at and beside which a comparison in `rule` changes result."""
        space = self.spaces[name]
        if space.categories:
            labels = format_labels(list_compared_constants(rule, name))
            for index in np.flatnonzero(np.isin(space.categories, labels)):
                yield space.snap_values(np.full(count_rows(current), index))
            return
        for difference, _ in list_differences(rule):
            if name in self.list_inputs(difference.columns):
                # The operands are strings, which cannot be subtracted.
                with suppress(StudyError):
                    root = self._solve_difference(difference, name, current)
                    yield from (space.snap_values(root + k * space.step) for k in (0, -1, 1))

    def _solve_difference(self, difference: Expression, name: str, current: Rows) -> Floats:
        def evaluate_difference(values: Floats) -> Floats:
            return difference.evaluate_numbers(
                self.build_table(current | {name: build_cells(values)})
            )

        start = np.nan_to_num(current[name]["value"], nan=self.spaces[name].low)
        root = find_root(evaluate_difference, start)
        return np.where(np.isnan(root), start, root)
