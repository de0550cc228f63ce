"""The values that one column of a dummy file may take."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import combinations, islice

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from synthwright.core.arrays import Floats
from synthwright.core.column import TIME_OF_DAY, Column, ColumnType
from synthwright.core.domain import list_categories
from synthwright.core.string_array import format_number

CELL = np.dtype([("value", np.float64), ("code", np.int32)])
"""`value` is a number, or an index into the categories. Where it is NaN, `code` is the index of a
missing code, or -1 for a blank."""

Cells = NDArray[np.void]

_MISSING_FRACTION = 0.1
_DEFAULT_SPAN = 100.0
_DEFAULT_DECIMALS = 2
_DEFAULT_DATES = np.array(["2000-01-01", "2020-12-31"], "datetime64[us]")
_TIMES_OF_DAY = np.array(["1970-01-01T00:00", "1970-01-01T23:59"], "datetime64[us]")
_PLACEHOLDER_COUNT = 3
_MAX_OPTION_PAIRS = 50


def build_cells(values: Floats, codes: NDArray[np.integer] | int = -1) -> Cells:
    """Combine `values` and the indices of missing `codes` into an array of `CELL`."""
    cells = np.empty(np.shape(values), CELL)
    cells["value"], cells["code"] = values, codes
    return cells


def format_labels(constants: Iterable[float | str]) -> list[str]:
    """The category that each of a rule's `constants` names."""
    return [each if isinstance(each, str) else format_number(each) for each in constants]


@dataclass(frozen=True, eq=False)
class ColumnSpace:
    """Values are the multiples of `step` from `low` to `high`, on the scale of `CELL`."""

    column: Column
    low: float
    high: float
    step: float = 1.0
    categories: tuple[str, ...] = ()

    @classmethod
    def from_column(cls, column: Column, constants: Iterable[float | str]) -> ColumnSpace:
        """`constants` are those that rules compare `column` with. They widen a default range."""
        if column.kind is ColumnType.CATEGORY:
            categories = _list_dummy_categories(column, constants)
            return cls(column, 0, len(categories) - 1, categories=categories)
        if column.kind is ColumnType.DATE:
            dates = _TIMES_OF_DAY if column.date_format == TIME_OF_DAY else _DEFAULT_DATES
            defaults = column.to_numbers(pd.Series(dates))
            return cls(column, *_resolve_range(column, defaults))
        numbers = [0, _DEFAULT_SPAN, *(2 * c for c in constants if isinstance(c, float))]
        low, high = _resolve_range(column, np.array(numbers))
        if column.decimals is None:
            magnitude = int(np.floor(np.log10(high - low))) if high > low else 0
            decimals = max(_DEFAULT_DECIMALS, _DEFAULT_DECIMALS - magnitude)
            column = replace(column, decimals=min(decimals, 15))
        step = 10.0 ** -(column.decimals or 0)
        # The tolerance keeps a bound such as 0.07 that division leaves just off the grid.
        low, high = np.ceil(low / step - 1e-6) * step, np.floor(high / step + 1e-6) * step
        return cls(column, low, high, step)

    @property
    def missing_cells(self) -> Cells:
        """A blank unless the column is required, and each missing code of a number or date."""
        code_count = 0 if self.categories else len(self.column.missing_codes)
        codes = np.arange(0 if self.column.required else -1, code_count)
        return build_cells(np.full(len(codes), np.nan), codes)

    @property
    def example_cells(self) -> Cells:
        """What a dummy file should show at least once: each category, code and bound."""
        if self.categories:
            values = np.arange(len(self.categories), dtype=np.float64)
        else:
            labelled = pd.to_numeric(pd.Series(list(self.column.value_labels)), errors="coerce")
            values = np.array([self.low, self.high, *labelled.dropna()])
        cells = np.unique(self.snap_values(values))
        return np.concatenate([cells[~np.isnan(cells["value"])], self.missing_cells])

    def snap_values(self, values: Floats) -> Cells:
        """The allowed cell nearest to each of `values`. One that reads as a missing code moves."""
        snapped = np.clip(np.rint(values / self.step) * self.step, self.low, self.high)
        snapped = snapped.round(self.column.decimals or 0)
        if self.column.kind is ColumnType.NUMBER and self.column.missing_codes:
            codes = pd.to_numeric(pd.Series(self.column.missing_codes), errors="coerce").dropna()
            for direction in (-1, 1):
                for code in sorted(codes, reverse=direction < 0):
                    neighbor = round(code + direction * self.step, self.column.decimals or 0)
                    if self.low <= neighbor <= self.high:
                        snapped[snapped == code] = neighbor
        return build_cells(snapped)

    def draw_values(self, shape: int | tuple[int, int], rng: np.random.Generator) -> Cells:
        """Draw cells uniformly from the values, with no blank or missing code."""
        return self.snap_values(rng.uniform(self.low, self.high + self.step, shape) - self.step / 2)

    def draw_cells(self, row_count: int, rng: np.random.Generator) -> Cells:
        """Draw `row_count` cells, of which about a tenth are missing if the column allows it."""
        cells, missing_cells = self.draw_values(row_count, rng), self.missing_cells
        if len(missing_cells):
            is_missing = rng.random(row_count) < _MISSING_FRACTION
            cells[is_missing] = rng.choice(missing_cells, is_missing.sum())
        return cells

    def decode_cells(self, cells: Cells) -> tuple[pd.Series, pd.Categorical | None]:
        """The entries of `cells` in `Table.frame` and in `Table.missing`."""
        if self.categories:
            indices = np.nan_to_num(cells["value"], nan=-1).astype(np.int64)
            return pd.Series(_build_categorical(indices, self.categories)), None
        codes = self.column.missing_codes
        values = self.column.from_numbers(cells["value"].copy())
        return values, _build_categorical(cells["code"], codes) if codes else None


def _build_categorical(indices: NDArray[np.integer], levels: tuple[str, ...]) -> pd.Categorical:
    return pd.Categorical.from_codes(indices, pd.Index(levels, dtype="str"))


def _resolve_range(column: Column, defaults: Floats) -> tuple[float, float]:
    """The declared bounds. An undeclared one comes from `defaults`, or from their span."""
    low, high, span = column.minimum, column.maximum, float(np.ptp(defaults))
    if low is None:
        low = float(defaults.min()) if high is None or defaults.min() < high else high - span
    if high is None:
        high = float(defaults.max()) if defaults.max() > low else low + span
    return low, high


def _list_dummy_categories(column: Column, constants: Iterable[float | str]) -> tuple[str, ...]:
    declared = list_categories(column)
    if column.levels is not None:
        return tuple(declared)
    named = format_labels(constants)
    levels = [c for c in dict.fromkeys([*declared, *named]) if c not in column.missing_codes]
    if not set(declared) - set(column.missing_codes):
        is_numeric = bool(levels) and all(level.isdecimal() for level in levels)
        prefix = "" if is_numeric else f"{column.name}_"
        levels += [f"{prefix}{number}" for number in range(1, _PLACEHOLDER_COUNT + 1)]
    if column.separator:
        levels += map(column.separator.join, [*islice(combinations(levels, 2), _MAX_OPTION_PAIRS)])
    return tuple(dict.fromkeys([*levels, *column.missing_codes]))
