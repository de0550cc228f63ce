"""Seeded generators of time columns as text cells, each with the invariant of its kind."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

type Cells = list[list[str]]
type Generated = tuple[Cells, Callable[[Cells], None]]

DATE_PATTERNS = ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y%m%d")


def draw_dates(rng, row_count, start="1995-01-01", end="2023-12-31", frequency="D"):
    return pd.DatetimeIndex(rng.choice(pd.date_range(start, end, freq=frequency), row_count))


def parse_exactly(cells, pattern):
    """The dates in `cells`, each of which must be spelled by `pattern`."""
    dates = pd.to_datetime(cells, format=pattern)
    assert list(dates.strftime(pattern)) == list(cells)
    return dates


def assert_within_range(synthetic, real):
    assert real.min() <= synthetic.min() < synthetic.max() <= real.max()


def assert_share(flags, expected):
    """The share of true `flags` is within four standard errors of `expected`."""
    tolerance = 4 * np.sqrt(expected * (1 - expected) / len(flags))
    assert abs(np.mean(flags) - expected) <= tolerance


def generate_calendar_dates(rng, row_count, frequency, patterns=DATE_PATTERNS) -> Generated:
    pattern = str(rng.choice(patterns))
    dates = draw_dates(rng, row_count, "1960-01-01", frequency=frequency)
    calendar = pd.date_range("1960-01-01", "2023-12-31", freq=frequency)

    def assert_invariant(columns):
        synthetic = parse_exactly(columns[0], pattern)
        assert synthetic.isin(calendar).all()
        assert_within_range(synthetic, dates)

    return [list(dates.strftime(pattern))], assert_invariant


def generate_spelled_dates(rng, row_count) -> Generated:
    return generate_calendar_dates(rng, row_count, "D")


def generate_digit_dates(rng, row_count) -> Generated:
    if rng.random() < 0.3:
        return generate_calendar_dates(rng, row_count, "MS", ["%Y%m"])
    return generate_calendar_dates(rng, row_count, "D", ["%Y%m%d", "%d%m%Y", "%m%d%Y"])


def generate_business_days(rng, row_count) -> Generated:
    return generate_calendar_dates(rng, row_count, "B")


def generate_month_boundaries(rng, row_count) -> Generated:
    frequency = str(rng.choice(["ME", "MS", "BME", "BMS", "QE"]))
    return generate_calendar_dates(rng, row_count, frequency, ["%Y-%m-%d", "%d %b %Y"])


def generate_partial_dates(rng, row_count) -> Generated:
    spellings = [
        ("%Y-%m-%d", "%Y-%m", "%Y"),
        ("%Y-%m-%d", "%Y-%m-00", "%Y-00-00"),
        ("%Y%m%d", "%Y%m99", "%Y9999"),
        ("%d/%m/%Y", "%m/%Y", "%Y"),
    ]
    patterns = spellings[rng.integers(len(spellings))]
    precisions = rng.choice(3, row_count, p=[0.75, 0.15, 0.1])
    dates = draw_dates(rng, row_count)

    def assert_invariant(columns):
        cells = pd.Index(columns[0])
        matches = [
            pd.to_datetime(cells, format=pattern, errors="coerce").strftime(pattern) == cells
            for pattern in patterns
        ]
        assert (np.sum(matches, axis=0) == 1).all()
        for precision, is_match in enumerate(matches):
            assert_share(is_match, np.mean(precisions == precision))

    cells = [date.strftime(patterns[p]) for date, p in zip(dates, precisions, strict=True)]
    return [cells], assert_invariant


PERIOD_FORMATTERS = (
    lambda date: f"{date.year}Q{date.quarter}",
    lambda date: f"Q{date.quarter} {date.year}",
    lambda date: date.strftime("%G-W%V"),
    lambda date: date.strftime("%Y-%m"),
    lambda date: date.strftime("%b %Y"),
    lambda date: f"{date.year}-H{(date.quarter + 1) // 2}",
    lambda date: f"{date.year}/{(date.year + 1) % 100:02}",
)


def generate_periods(rng, row_count) -> Generated:
    format_period = PERIOD_FORMATTERS[rng.integers(len(PERIOD_FORMATTERS))]
    cells = list(map(format_period, draw_dates(rng, row_count, "1960-01-01")))

    def assert_invariant(columns):
        periods = set(map(format_period, pd.date_range("1960-01-01", "2023-12-31", freq="3D")))
        assert set(columns[0]) <= periods
        assert len(set(columns[0])) > len(set(cells)) / 2

    return [cells], assert_invariant


def generate_placeholder_dates(rng, row_count) -> Generated:
    placeholder = str(rng.choice(["9999-12-31", "1900-01-01", "0001-01-01", "1899-12-30"]))
    placeholder_count = int(rng.choice([3, row_count // 5]))
    dates = draw_dates(rng, row_count - placeholder_count, "2005-01-01")
    cells = rng.permutation([placeholder] * placeholder_count + list(dates.strftime("%Y-%m-%d")))

    def assert_invariant(columns):
        ordinary = [cell for cell in columns[0] if cell not in ("", placeholder)]
        assert_within_range(parse_exactly(ordinary, "%Y-%m-%d"), dates)
        expected = 0 if placeholder_count == 3 else placeholder_count / row_count
        assert_share([cell == placeholder for cell in columns[0]], expected)

    return [cells.tolist()], assert_invariant


def generate_times_of_day(rng, row_count) -> Generated:
    pattern = str(rng.choice(["%H:%M", "%-I:%M %p", "%H:%M:%S"]))
    hours = rng.choice([8, 9, 10, 11, 14, 15, 16], row_count)
    times = pd.to_datetime(hours * 3600 + rng.integers(0, 3600, row_count), unit="s")

    def assert_invariant(columns):
        synthetic = pd.to_datetime(columns[0], format=pattern.replace("%-", "%"))
        assert list(synthetic.strftime(pattern)) == list(columns[0])
        assert set(synthetic.hour) <= set(hours)
        assert_share(synthetic.hour < 12, np.mean(hours < 12))

    return [list(times.strftime(pattern))], assert_invariant


def generate_durations(rng, row_count) -> Generated:
    styles = [("{:02}:{:02}", r"(\d{2,}):([0-5]\d)"), ("PT{}H{}M", r"PT(\d+)H([1-5]?\d)M")]
    template, regex = styles[rng.integers(len(styles))]
    minutes = rng.integers(60, 3000, row_count)

    def assert_invariant(columns):
        parts = np.array([re.fullmatch(regex, cell).groups() for cell in columns[0]], int)
        assert_share(parts @ [60, 1] > np.median(minutes), 0.5)

    return [[template.format(*divmod(value, 60)) for value in minutes]], assert_invariant


def generate_opening_hours(rng, row_count) -> Generated:
    pattern = str(rng.choice(["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M", "%Y-%m-%dT%H:%M"]))
    minutes = pd.to_timedelta(rng.integers(7 * 60, 16 * 60, row_count), "min")
    timestamps = draw_dates(rng, row_count, "2022-01-01", frequency="B") + minutes

    def assert_invariant(columns):
        synthetic = parse_exactly(columns[0], pattern)
        assert synthetic.day_of_week.max() < 5
        assert 7 <= synthetic.hour.min() < synthetic.hour.max() < 16

    return [list(timestamps.strftime(pattern))], assert_invariant


TIME_COLUMN_KINDS: dict[str, Callable[[np.random.Generator, int], Generated]] = {
    "spelled_dates": generate_spelled_dates,
    "digit_dates": generate_digit_dates,
    "business_days": generate_business_days,
    "month_boundaries": generate_month_boundaries,
    "partial_dates": generate_partial_dates,
    "periods": generate_periods,
    "placeholder_dates": generate_placeholder_dates,
    "times_of_day": generate_times_of_day,
    "durations": generate_durations,
    "opening_hours": generate_opening_hours,
}
