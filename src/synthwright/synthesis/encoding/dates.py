"""Numeric encoders that keep dates on the column's calendar, and times in its opening hours."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import MIN_UNITS, TIME_OF_DAY, Column, ColumnType, Resolution
from synthwright.core.spill import spill_array
from synthwright.core.time_format import DatePrecision, TimeFormat
from synthwright.core.time_zones import convert_to_local, convert_to_utc
from synthwright.core.unit_counts import count_units_per_code
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.encoding.categories import CategoricalEncoder
from synthwright.synthesis.encoding.day_calendar import (
    CLOSED,
    ORDINARY,
    WEEKDAY_COUNT,
    DayCalendar,
    compute_month_positions,
    compute_weekdays,
)
from synthwright.synthesis.encoding.numbers import NumericEncoder
from synthwright.synthesis.encoding.opening_hours import OpeningHours, find_nearest

MAX_REDRAWS = 8
MARGIN_DAYS = 366  # Beyond the safe range, plus its length, for methods that extrapolate.
MIN_SMOOTHED_DAYS = 28  # With fewer distinct days, moving the day alone is too little noise.
# A day's type is a weekday, from 0; or one of these plus its class or its precision.
_ANCHOR_TYPES, _PARTIAL_TYPES, _TYPE_COUNT = WEEKDAY_COUNT, 60, 64
_TYPE_DTYPE = pd.CategoricalDtype(pd.RangeIndex(_TYPE_COUNT).astype("str"))


def create_date_encoder(
    column: Column, numbers: Floats, missing: pd.Categorical | None, unit_ids: Ints | None
) -> NumericEncoder:
    """Fit the encoder that suits the resolution of the date `column`."""
    encoder_type: type[NumericEncoder] = DayEncoder
    if column.resolution in (Resolution.YEAR, Resolution.MONTH):
        encoder_type = NumericEncoder
    elif column.has_time_of_day:
        encoder_type = ClockEncoder if column.date_format == TIME_OF_DAY else TimestampEncoder
    return encoder_type(column, numbers, missing, unit_ids)


def _count_ticks_per_day(column: Column) -> int:
    return int(np.datetime64(1, "D").astype(column.resolution.dtype).view(np.int64))


class DayEncoder(NumericEncoder):
    """Dates without a time, also partial ones. A rare date is replaced by one of its own class."""

    def __init__(
        self, column: Column, numbers: Floats, missing: pd.Categorical | None, unit_ids: Ints | None
    ) -> None:
        super().__init__(column, numbers, missing, unit_ids)
        self._unit_ids, self.ticks_per_day = unit_ids, _count_ticks_per_day(column)
        # The open numbers in ascending order, with each one's type.
        self._points, self._types, has_weekday_effect = self._list_points()
        self._is_safe = self._points == self._points.clip(*self.safe_range)
        is_pooled = (self._types < WEEKDAY_COUNT) & (not has_weekday_effect)
        self._classes = np.where(is_pooled, ORDINARY, self._types)
        self.has_heaps = bool(self._types.max(initial=0) >= _ANCHOR_TYPES or has_weekday_effect)
        self._common_values = self.values[self.is_common]

    def restrict_donors(self, rows: slice) -> Self:
        encoder = super().restrict_donors(rows)
        encoder._unit_ids = None if self._unit_ids is None else self._unit_ids[rows]
        return encoder

    def from_donors(self, row_indices: Ints, rng: np.random.Generator) -> EncodedColumn:
        encoded = super().from_donors(row_indices, rng)
        assert encoded.numbers is not None
        ranks = self.ranks[row_indices]
        indices = np.flatnonzero(self._perturber.is_interpolated(ranks))
        if not (len(indices) and self._is_safe.any()):
            return encoded
        donor_numbers = self.values[ranks[indices]]
        donor_classes = self._look_up(self._classes, donor_numbers)
        for day_class in np.unique(donor_classes):
            is_member = donor_classes == day_class
            points = self._points[(self._classes == day_class) & self._is_safe]
            encoded.numbers[indices[is_member]] = _round_stochastically(
                points if len(points) > 1 else self._points[self._is_safe],
                encoded.numbers[indices[is_member]],
                donor_numbers[is_member],
                rng,
            )
        encoded.codes[indices] = self._encode_numbers(encoded.numbers[indices])
        return encoded

    def from_numbers(self, numbers: Floats, encoded_missing: Ints | None = None) -> EncodedColumn:
        numbers = self.grid.round_to_grid(numbers)
        if (is_closed := ~self.is_open(numbers)).any():
            nearest = find_nearest(self._points, numbers)
            if self._is_safe.any():  # A safe number stays safe.
                safe_points = self._points[self._is_safe]
                is_safe = numbers == numbers.clip(*self.safe_range)
                nearest[is_safe] = nearest[is_safe].clip(safe_points[0], safe_points[-1])
            numbers = np.where(is_closed, nearest, numbers)
        return self._encode(numbers, encoded_missing)

    def is_open(self, numbers: Floats) -> Mask:
        low, high = self._points.min(initial=np.inf), self._points.max(initial=-np.inf)
        is_open = ~((numbers >= low) & (numbers <= high))
        is_open |= self._look_up(self._types, numbers) != CLOSED
        is_open[~is_open] = np.isin(numbers[~is_open], self._common_values)
        return np.asarray(is_open)

    def encode_day_types(self, numbers: Floats) -> EncodedColumn:
        """Encode the precision of each of `numbers`, or else its anchor, or else its weekday."""
        return self._type_encoder.from_labels(self._label_day_types(numbers))

    def move_to_day_types(
        self, numbers: Floats, day_types: EncodedColumn, rng: np.random.Generator
    ) -> Floats:
        """Round each of `numbers` to an adjacent day of the type in `day_types`."""
        moved = numbers.copy()
        for code, level in enumerate(self._type_encoder.levels, 1):
            indices = np.flatnonzero((day_types.codes == code) & ~np.isnan(numbers))
            points = self._points[self._types == int(level)]
            moved[indices] = _round_stochastically(points, numbers[indices], np.nan, rng)
        return moved

    def extract_components(self, encoded: EncodedColumn) -> list[EncodedColumn]:
        """The weekday and the position in the month of `encoded`, and any anchor or precision."""
        if encoded is self.training:  # Asked for again by each column that this one predicts.
            return [encoder.training for encoder in self._component_encoders]
        assert encoded.numbers is not None
        pairs = zip(self._component_encoders, self._label_components(encoded.numbers), strict=True)
        return [encoder.from_labels(labels) for encoder, labels in pairs]

    @cached_property
    def _type_encoder(self) -> CategoricalEncoder:
        assert self.training.numbers is not None
        return self._fit_category_encoder(self._label_day_types(self.training.numbers))

    @cached_property
    def _component_encoders(self) -> list[CategoricalEncoder]:
        assert self.training.numbers is not None
        return list(map(self._fit_category_encoder, self._label_components(self.training.numbers)))

    def _fit_category_encoder(self, labels: pd.Categorical) -> CategoricalEncoder:
        column = Column(self.column.name, ColumnType.CATEGORY, stored_as_number=True)
        return CategoricalEncoder(column, labels, self._unit_ids)

    def _label_day_types(self, numbers: Floats) -> pd.Categorical:
        return _to_categorical(self._look_up(self._types, numbers))

    def _label_components(self, numbers: Floats) -> list[pd.Categorical]:
        """The weekday, the position in the month and the day type of each of `numbers`."""
        codes, distinct = pd.factorize(numbers)
        days = (distinct // self.ticks_per_day).astype(np.int64)
        components = [compute_weekdays(days), compute_month_positions(days)]
        if self._types.max(initial=0) >= _ANCHOR_TYPES:
            components.append(self._look_up(self._types, distinct))
        return [_to_categorical(np.append(values, CLOSED)[codes]) for values in components]

    def _look_up(self, per_point: Ints, numbers: Floats) -> Ints:
        """The entry of `per_point` for each of `numbers`, or `CLOSED` if that is not a point."""
        indices = np.searchsorted(self._points, numbers)
        is_point = np.append(self._points, np.nan)[indices] == numbers
        return np.where(is_point, np.append(per_point, CLOSED)[indices], CLOSED)

    def _list_points(self) -> tuple[Floats, Ints, bool]:
        """The open numbers in and near the safe range, their types, and whether weekdays differ."""
        points, types, has_weekday_effect = [np.empty(0)], [np.empty(0, np.int64)], False
        if np.isnan(self.safe_range).any():
            return points[0], types[0], False
        first_day, last_day = (int(limit // self.ticks_per_day) for limit in self.safe_range)
        margin = MARGIN_DAYS + min(last_day - first_day, 50 * MARGIN_DAYS)
        all_days = np.arange(first_day - margin, last_day + margin + 1)
        is_observed = (all_days >= first_day) & (all_days <= last_day)
        days, precisions = np.divmod(self.values.astype(np.int64), self.ticks_per_day)
        for precision in self._list_common_precisions():
            if precision is DatePrecision.DAY:
                is_full = precisions == precision
                calendar = DayCalendar.from_days(
                    all_days, is_observed, days[is_full], self.unit_counts[is_full]
                )
                has_weekday_effect, classes = calendar.has_weekday_effect, calendar.classes
                is_open = classes != CLOSED
                day_types = np.where(
                    classes == ORDINARY, compute_weekdays(all_days), _ANCHOR_TYPES + classes
                )
            else:
                dates = all_days.astype("datetime64[D]")
                is_open = dates == dates.astype(Resolution[precision.name].dtype)
                day_types = np.full(len(all_days), _PARTIAL_TYPES + precision)
            points.append(all_days[is_open] * self.ticks_per_day + precision)
            types.append(day_types[is_open])
        numbers = np.concatenate(points)
        order = np.argsort(numbers)
        return numbers[order], np.concatenate(types)[order], has_weekday_effect

    def _list_common_precisions(self) -> list[DatePrecision]:
        if not self.column.time_format.partial_patterns:
            return [DatePrecision.DAY]
        is_observed = self.ranks >= 0
        precisions = self.values[self.ranks[is_observed]].astype(np.int64) % self.ticks_per_day
        units = None if self._unit_ids is None else self._unit_ids[is_observed]
        counts = count_units_per_code(precisions, self.ticks_per_day, units)
        required_count = min(MIN_UNITS, counts.max())
        return [precision for precision in DatePrecision if counts[precision] >= required_count]


def _to_categorical(codes: Ints) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, dtype=_TYPE_DTYPE)


def _round_stochastically(
    points: Floats, numbers: Floats, excluded: Floats | float, rng: np.random.Generator
) -> Floats:
    """Round each of `numbers` to one of the two adjacent `points`, but not to `excluded`."""
    positions = np.interp(numbers, points, np.arange(len(points)))
    indices = np.minimum(positions + rng.random(len(numbers)), len(points) - 1).astype(np.int64)
    directions = np.where(positions == indices, rng.random(len(numbers)) - 0.5, positions - indices)
    is_upward = (indices == 0) | ((directions > 0) & (indices < len(points) - 1))
    neighbours = (indices + np.where(is_upward, 1, -1)) % len(points)
    return np.asarray(points[np.where(points[indices] == excluded, neighbours, indices)])


class ClockEncoder(NumericEncoder):
    """Times of day, as ticks of the column's resolution since midnight."""

    def __init__(
        self, column: Column, numbers: Floats, missing: pd.Categorical | None, unit_ids: Ints | None
    ) -> None:
        super().__init__(column, numbers, missing, unit_ids)
        self._hours = OpeningHours.from_ticks(numbers, unit_ids, _count_ticks_per_day(column), 1)
        self._open_rows = spill_array(
            np.flatnonzero(self._hours.is_open(numbers) & (self.ranks >= 0))
        )

    def restrict_donors(self, rows: slice) -> Self:
        encoder = super().restrict_donors(rows)
        start, end = np.searchsorted(self._open_rows, [rows.start, rows.stop])
        # A sparse column may have no open time in `rows`. A closed one is then moved.
        encoder._open_rows = (
            self._open_rows[start:end] - rows.start
            if end > start
            else np.flatnonzero(encoder.ranks >= 0)
        )
        return encoder

    def from_donors(self, row_indices: Ints, rng: np.random.Generator) -> EncodedColumn:
        encoded = super().from_donors(row_indices, rng)
        assert encoded.numbers is not None
        for attempt in range(2 * MAX_REDRAWS):
            closed = np.flatnonzero(~self.is_open(encoded.numbers))
            if not len(closed):
                break
            # A donor in a closed slot may have no open time in its window.
            is_own = attempt < MAX_REDRAWS
            donors = row_indices[closed] if is_own else rng.choice(self._open_rows, len(closed))
            encoded.numbers[closed] = super().from_donors(donors, rng).numbers
        return self._encode(self._hours.move_to_open(encoded.numbers), encoded.codes)

    def from_numbers(self, numbers: Floats, encoded_missing: Ints | None = None) -> EncodedColumn:
        moved = self._hours.move_to_open(self.grid.round_to_grid(numbers))
        return super().from_numbers(moved, encoded_missing)

    def is_open(self, numbers: Floats) -> Mask:
        return self._hours.is_open(numbers)


class TimestampEncoder(NumericEncoder):
    """Dates with a time. `days` and `clock` encode the two parts, in the column's local time."""

    def __init__(
        self, column: Column, numbers: Floats, missing: pd.Categorical | None, unit_ids: Ints | None
    ) -> None:
        super().__init__(column, numbers, missing, unit_ids)
        assert self.training.numbers is not None
        self.ticks_per_day = _count_ticks_per_day(column)
        local_ticks = self._convert_to_local(self.training.numbers)
        days, times = np.divmod(local_ticks, self.ticks_per_day)
        part = replace(
            column, public=(), minimum=None, maximum=None, value_labels={}, time_format=TimeFormat()
        )
        day_column = replace(part, resolution=Resolution.DAY, public=column.public)
        self.days = DayEncoder(day_column, days, missing, unit_ids)
        self.clock = ClockEncoder(replace(part, date_format=TIME_OF_DAY), times, None, unit_ids)
        self._week = OpeningHours.from_ticks(
            local_ticks, unit_ids, self.ticks_per_day, WEEKDAY_COUNT
        )
        # For each distinct time of day, a training row that has it.
        self._rows_by_time = np.zeros(len(self.clock.values) + 1, np.int64)
        self._rows_by_time[self.clock.ranks] = np.arange(len(numbers))
        limits = self._join_timestamps(
            np.array(self.days.safe_range), np.array(self.clock.safe_range)
        )
        self.safe_range = tuple(limits.clip(self.grid.lower_bound, self.grid.upper_bound))

    def restrict_donors(self, rows: slice) -> Self:
        encoder = super().restrict_donors(rows)
        encoder.days = self.days.restrict_donors(rows)
        encoder.clock = self.clock.restrict_donors(rows)
        # A time that none of `rows` has gets the row with the next one.
        order = np.argsort(encoder.clock.ranks, kind="stable")
        indices = np.searchsorted(encoder.clock.ranks[order], np.arange(len(self._rows_by_time)))
        encoder._rows_by_time = order[indices.clip(max=len(order) - 1)]
        return encoder

    def from_donors(self, row_indices: Ints, rng: np.random.Generator) -> EncodedColumn:
        encoded = self.training.take(row_indices)
        assert encoded.numbers is not None
        pending = np.flatnonzero(~np.append(self.is_common, True)[self.ranks[row_indices]])
        donor_numbers, time_count = encoded.numbers.copy(), len(self.clock.values)
        for attempt in range(MAX_REDRAWS):
            day_rows = time_rows = row_indices[pending]
            if attempt:  # A common day with a common time would restore the donor's timestamp.
                offsets = rng.choice([-attempt, attempt], len(pending))
                ranks = (self.clock.ranks[day_rows] + offsets).clip(0, time_count - 1)
                time_rows = self._rows_by_time[ranks]
            days = self.days.from_donors(day_rows, rng)
            numbers = self.join_parts(days, self.clock.from_donors(time_rows, rng))
            encoded.numbers[pending] = numbers.clip(self.grid.lower_bound, self.grid.upper_bound)
            pending = pending[encoded.numbers[pending] == donor_numbers[pending]]
            if not len(pending):
                break
        encoded.numbers[pending] = super().from_donors(row_indices[pending], rng).numbers
        return self._encode(encoded.numbers, encoded.codes)

    def from_numbers(self, numbers: Floats, encoded_missing: Ints | None = None) -> EncodedColumn:
        numbers = self.grid.round_to_grid(numbers).copy()
        if (is_closed := ~self.is_open(numbers)).any():
            days, times = self._split_timestamps(numbers[is_closed])
            numbers[is_closed] = self.join_parts(
                self.days.from_numbers(days), self.clock.from_numbers(times)
            )
        return self._encode(numbers, encoded_missing)

    def is_open(self, numbers: Floats) -> Mask:
        days, times = self._split_timestamps(numbers)
        is_open = self._week.is_open(days * self.ticks_per_day + times)
        return is_open & self.days.is_open(days) & self.clock.is_open(times)

    def join_parts(self, days: EncodedColumn, times: EncodedColumn) -> Floats:
        """The timestamps of `days` and `times`, within the opening hours of each weekday."""
        assert days.numbers is not None and times.numbers is not None
        local_ticks = self._week.move_to_open(days.numbers * self.ticks_per_day + times.numbers)
        return self.grid.round_to_grid(
            self._join_timestamps(*np.divmod(local_ticks, self.ticks_per_day))
        )

    def redraw_times(self, numbers: Floats, rng: np.random.Generator) -> Floats:
        """`numbers` on the nearest open day, with times of day from the marginal distribution."""
        donors = rng.choice(np.flatnonzero(self.ranks >= 0), len(numbers))
        days = self.days.from_numbers(self._split_timestamps(numbers)[0])
        return self.join_parts(days, self.clock.from_donors(donors, rng))

    def restore_times(self, smoothed: EncodedColumn, numbers: Floats) -> EncodedColumn:
        """`smoothed`, with the time of day of `numbers` wherever that is open on its day."""
        assert smoothed.numbers is not None
        if len(self.days.values) < MIN_SMOOTHED_DAYS:
            return smoothed
        restored = self._join_timestamps(
            self._split_timestamps(smoothed.numbers)[0], self._split_timestamps(numbers)[1]
        )
        is_valid = self.is_open(restored) & (restored == restored.clip(*self.safe_range))
        return self._encode(np.where(is_valid, restored, smoothed.numbers))

    def extract_components(self, encoded: EncodedColumn) -> list[EncodedColumn]:
        """The components of the day of `encoded`, and its time of day."""
        assert encoded.numbers is not None
        days, times = self._split_timestamps(encoded.numbers)
        day_components = self.days.extract_components(self.days._encode(days))
        return [*day_components, self.clock._encode(times)]

    def _split_timestamps(self, numbers: Floats) -> tuple[Floats, Floats]:
        return np.divmod(self._convert_to_local(numbers), self.ticks_per_day)

    def _join_timestamps(self, days: Floats, times: Floats) -> Floats:
        ticks, zone = days * self.ticks_per_day + times, self.column.time_format.time_zone
        if zone is None:
            return ticks
        timestamps = self.column.from_numbers(ticks).to_numpy()
        return self.column.to_numbers(convert_to_utc(timestamps, zone))

    def _convert_to_local(self, numbers: Floats) -> Floats:
        if (zone := self.column.time_format.time_zone) is None:
            return numbers
        timestamps = self.column.from_numbers(numbers).to_numpy()
        return self.column.to_numbers(convert_to_local(timestamps, zone))
