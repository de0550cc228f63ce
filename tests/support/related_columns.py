"""Seeded generators of columns with an exact relation, each with an assertion of its invariant."""

from collections.abc import Callable

import numpy as np
import pandas as pd

Cells = list[list[str]]  # One list of text cells for each column.
Generated = tuple[Cells, Callable[[Cells], None]]


def format_numbers(numbers, decimals=0):
    return ["" if np.isnan(number) else f"{number:.{decimals}f}" for number in numbers]


def parse_numbers(cells):
    return np.array([float(cell) if cell else np.nan for cell in cells])


def format_dates(dates, pattern):
    return pd.Series(dates).dt.strftime(pattern).fillna("").tolist()


def parse_dates(cells):
    return pd.to_datetime(pd.Series([cell or None for cell in cells]), format="ISO8601")


def draw_amounts(rng, row_count, decimals):
    return rng.lognormal(rng.uniform(5, 8), 0.6, row_count).round(decimals)


def draw_days(rng, row_count):
    return pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 700, row_count), "D")


def generate_sum(rng: np.random.Generator, row_count: int) -> Generated:
    """Two to four parts, of which the last is often zero or blank, and their total."""
    decimals = int(rng.choice([0, 2]))
    parts = [draw_amounts(rng, row_count, decimals) for _ in range(rng.integers(2, 5))]
    parts[-1][rng.random(row_count) < 0.4] = rng.choice([0, np.nan])
    total = np.nansum(parts, axis=0)

    def assert_invariant(columns):
        *synthetic_parts, synthetic_total = map(parse_numbers, columns)
        np.testing.assert_allclose(np.nansum(synthetic_parts, axis=0), synthetic_total, atol=1e-6)
        assert abs(np.median(synthetic_total) / np.median(total) - 1) < 0.2

    return [format_numbers(numbers, decimals) for numbers in (*parts, total)], assert_invariant


def generate_difference(rng: np.random.Generator, row_count: int) -> Generated:
    """Revenue, cost and a profit of either sign."""
    revenue, cost = rng.lognormal(7, 0.5, (2, row_count)).round(2)

    def assert_invariant(columns):
        first, second, difference = map(parse_numbers, columns)
        np.testing.assert_allclose(first - second, difference, atol=1e-6)

    columns = (revenue, cost, revenue - cost)
    return [format_numbers(numbers, 2) for numbers in columns], assert_invariant


def generate_ordered_numbers(rng: np.random.Generator, row_count: int) -> Generated:
    upper = rng.integers(1, 40, row_count)
    lower = rng.binomial(upper, 0.8)

    def assert_invariant(columns):
        synthetic_lower, synthetic_upper = map(parse_numbers, columns)
        assert (synthetic_lower <= synthetic_upper).all()

    return [format_numbers(lower), format_numbers(upper)], assert_invariant


def generate_identical_codes(rng: np.random.Generator, row_count: int) -> Generated:
    """Two copies of a numeric code, of which a few values are rare."""
    codes = rng.choice([110, 120, 230, 310, 450, 520], row_count)
    rare_rows = rng.choice(row_count, row_count // 50, replace=False)
    codes[rare_rows] = rng.integers(100, 1000, len(rare_rows))

    def assert_invariant(columns):
        assert columns[0] == columns[1]

    return [format_numbers(codes), format_numbers(codes)], assert_invariant


def generate_sex_specific_codes(rng: np.random.Generator, row_count: int) -> Generated:
    """A sex, and a code whose chapters O and N each occur with one sex."""
    sexes = rng.choice(["f", "m"], row_count)
    chapters = np.where(
        rng.random(row_count) < 0.5,
        np.where(sexes == "f", "O", "N"),
        rng.choice(list("CEK"), row_count),
    )
    numbers = np.minimum(rng.geometric(0.25, row_count), 99)
    codes = [f"{chapter}{number:02}" for chapter, number in zip(chapters, numbers, strict=True)]

    def assert_invariant(columns):
        pairs = {(sex, code[:1]) for sex, code in zip(*columns, strict=True)}
        assert pairs.isdisjoint({("m", "O"), ("f", "N")})
        assert {("f", "O"), ("m", "N")} <= pairs

    return [sexes.tolist(), codes], assert_invariant


def generate_skip_pattern(rng: np.random.Generator, row_count: int) -> Generated:
    """A filter question, and an amount that is blank exactly where its answer is no."""
    answers = rng.choice(["yes", "no"], row_count)
    amounts = np.where(answers == "yes", draw_amounts(rng, row_count, 0), np.nan)

    def assert_invariant(columns):
        assert [answer == "no" for answer in columns[0]] == [not cell for cell in columns[1]]

    return [answers.tolist(), format_numbers(amounts)], assert_invariant


def generate_age_limit(rng: np.random.Generator, row_count: int) -> Generated:
    """An age, and a status that never occurs below 18."""
    ages = rng.integers(10, 26, row_count)
    statuses = np.where((ages >= 18) & (rng.random(row_count) < 0.85), "voter", "other")

    def assert_invariant(columns):
        assert parse_numbers(columns[0])[np.array(columns[1]) == "voter"].min() == 18

    return [format_numbers(ages), statuses.tolist()], assert_invariant


def generate_stay(rng: np.random.Generator, row_count: int) -> Generated:
    """An entry during opening hours, and an exit some hours later."""
    entries = draw_days(rng, row_count) + pd.to_timedelta(rng.integers(480, 960, row_count), "min")
    minutes = np.ceil(rng.gamma(5, 30, row_count))

    def assert_invariant(columns):
        entered, exited = map(parse_dates, columns)
        stays = (exited - entered).dt.total_seconds() / 60
        assert (stays > 0).all()
        assert abs(stays.mean() / minutes.mean() - 1) < 0.15

    columns = (entries, entries + pd.to_timedelta(minutes, "min"))
    return [format_dates(dates, "%Y-%m-%d %H:%M:%S") for dates in columns], assert_invariant


def generate_date_chain(rng: np.random.Generator, row_count: int) -> Generated:
    """Three dates in order, of which the middle one is sometimes blank."""
    first = pd.Series(draw_days(rng, row_count))
    second = first + pd.to_timedelta(rng.poisson(4, row_count), "D")
    third = second + pd.to_timedelta(rng.poisson(9, row_count), "D")
    second = second.mask(rng.random(row_count) < 0.2)

    def assert_invariant(columns):
        start, middle, end = map(parse_dates, columns)
        assert not ((middle < start) | (end < middle) | (end < start)).any()
        assert abs((end - start).dt.days.mean() / (third - first).dt.days.mean() - 1) < 0.15

    return [format_dates(dates, "%Y-%m-%d") for dates in (first, second, third)], assert_invariant


# Each relation has ample support from 400 rows.
RELATED_COLUMN_KINDS: dict[str, Callable[[np.random.Generator, int], Generated]] = {
    "sum": generate_sum,
    "difference": generate_difference,
    "ordered_numbers": generate_ordered_numbers,
    "identical_codes": generate_identical_codes,
    "sex_specific_codes": generate_sex_specific_codes,
    "skip_pattern": generate_skip_pattern,
    "age_limit": generate_age_limit,
    "stay": generate_stay,
    "date_chain": generate_date_chain,
}
