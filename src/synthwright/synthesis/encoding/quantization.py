"""The representable values of a numeric column: its precision, sign and declared bounds."""

from dataclasses import dataclass

import numpy as np

from synthwright.core.arrays import Floats
from synthwright.core.column import TIME_OF_DAY, Column, ColumnType, Resolution
from synthwright.core.precision import count_nominal_decimals

_MAX_EXACT_INTEGER = 2.0**53
_MIN_SPACINGS_FOR_STEP = 10  # Fewer values may have a common divisor by coincidence.
_PERIOD_MONTHS, _MINUTE_SECONDS = 6, 60


@dataclass(frozen=True, repr=False)
class QuantizationGrid:
    """Values are `origin` plus multiples of `step`, in ticks of 1 / `ticks_per_unit`."""

    ticks_per_unit: float
    step: float  # 0 at full precision.
    origin: float
    lower_bound: float
    upper_bound: float
    has_round_numbers: bool
    is_date: bool

    @classmethod
    def from_values(cls, column: Column, values: Floats) -> QuantizationGrid:
        """Infer the grid of `column` from its sorted distinct `values`."""
        is_date = column.kind is ColumnType.DATE
        decimals = 0 if is_date else column.decimals
        if decimals is None and len(values) > _MIN_SPACINGS_FOR_STEP:
            decimals = count_nominal_decimals(values)
        ticks_per_unit, step, origin = 1.0, 0.0, 0.0
        if (
            decimals is not None
            and np.abs(values).max(initial=0) * 10.0**decimals < _MAX_EXACT_INTEGER
        ):
            ticks_per_unit, step = 10.0**decimals, 1.0
            ticks = np.rint(values * ticks_per_unit).astype(np.int64)
            if column.time_format.is_duration and decimals == 0:
                step = float(np.gcd.reduce(ticks, initial=_MINUTE_SECONDS))
            elif is_date and column.resolution is Resolution.MONTH:  # Quarters and half years.
                step = float(np.gcd.reduce(ticks, initial=_PERIOD_MONTHS))
            if len(ticks) > _MIN_SPACINGS_FOR_STEP:
                step = float(max(np.gcd.reduce(np.diff(ticks)), 1))
                origin = float(ticks[0] % step)
        lower_bound = -np.inf if column.minimum is None else column.minimum
        upper_bound = np.inf if column.maximum is None else column.maximum
        if column.kind is ColumnType.NUMBER and len(values):
            min_positive = (origin or step) / ticks_per_unit
            if values[0] >= 0:
                lower_bound = max(lower_bound, min(min_positive, values[0]))
            if values[-1] <= 0:
                upper_bound = min(upper_bound, 0)
        if column.date_format == TIME_OF_DAY:
            day_ticks = column.to_numbers(np.array([1], "datetime64[D]"))[0]
            lower_bound, upper_bound = max(lower_bound, 0), min(upper_bound, day_ticks - 1)
        if step:
            # Rounded first, since a bound such as 0.07 is not exact in binary.
            low, high = np.round(
                (np.array([lower_bound, upper_bound]) * ticks_per_unit - origin) / step, 6
            )
            lower_bound = (origin + step * np.ceil(low)) / ticks_per_unit
            upper_bound = (origin + step * np.floor(high)) / ticks_per_unit
        is_round = column.kind is ColumnType.NUMBER and origin == 0
        bounds = float(lower_bound), float(upper_bound)
        return cls(ticks_per_unit, step, origin, *bounds, is_round, is_date)

    def round_to_grid(self, numbers: Floats) -> Floats:
        """Round `numbers` to the nearest grid point, without applying the bounds."""
        if not self.step:
            return numbers
        steps = np.rint((numbers * self.ticks_per_unit - self.origin) / self.step)
        return np.asarray((self.origin + steps * self.step) / self.ticks_per_unit)
