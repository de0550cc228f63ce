"""Seeded generators of marked numbers, codes and multi-select answers, each with its invariant.

A generator takes `rng` and a row count of 1,000 or more. It returns the text cells of its columns,
and a function that asserts the invariant on the synthetic columns' text cells.
"""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from synthwright.core.column import MIN_UNITS

type Columns = list[list[str]]
type GeneratedColumns = tuple[Columns, Callable[[Columns], None]]

POOLED_LABELS = {"(rare)", "Other (rare)", "-9999"}
OPTIONS = ("radio", "print", "web", "mail", "poster", "friend", "event", "cinema", "app", "school")


def choose_one[T](rng: np.random.Generator, items: Sequence[T]) -> T:
    """One of `items`, with its type unchanged."""
    return items[rng.integers(len(items))]


def assert_share_kept(
    real: Sequence[str], synthetic: Sequence[str], predicate: Callable[[str], bool]
) -> None:
    """The share of cells that meet `predicate` differs by at most four standard errors and 1%."""
    expected, actual = (np.mean([predicate(cell) for cell in cells]) for cells in (real, synthetic))
    assert abs(actual - expected) <= 4 * np.sqrt(expected * (1 - expected) / len(synthetic)) + 0.01


def assert_codes_kept(real: Sequence[str], synthetic: Sequence[str]) -> None:
    """Each synthetic code is common, pooled, or a prefix of `MIN_UNITS` real cells."""
    counts = Counter(real)
    for code in set(synthetic) - POOLED_LABELS:
        assert sum(cell.startswith(code.rstrip("x")) for cell in real) >= MIN_UNITS
        assert code in counts or code.endswith("x") or not code[0].isdigit()
    for code, count in counts.most_common(5):
        if count >= MIN_UNITS:
            assert_share_kept(real, synthetic, code.__eq__)


def draw_zipf(rng: np.random.Generator, codes: Sequence[str], row_count: int) -> list[str]:
    """Draw `row_count` of `codes`, shuffled, with probabilities inversely proportional to rank."""
    weights = 1 / np.arange(1, len(codes) + 1)
    return list(rng.choice(rng.permutation(codes), row_count, p=weights / weights.sum()).tolist())


def _build_censored(
    numbers: np.ndarray, decimals: int, low: tuple[float, str], high: tuple[float, str]
) -> GeneratedColumns:
    numbers = numbers.round(decimals)
    cells = [
        low[1] if number < low[0] else high[1] if number >= high[0] else f"{number:.{decimals}f}"
        for number in numbers
    ]

    def assert_invariant(synthetic: Columns) -> None:
        marks = (low[1], high[1])
        unmarked = [float(cell) for cell in synthetic[0] if cell not in marks]
        assert low[0] <= min(unmarked) and max(unmarked) < high[0]
        for mark in marks:
            assert_share_kept(cells, synthetic[0], mark.__eq__)

    return [cells], assert_invariant


def generate_detection_limits(rng: np.random.Generator, row_count: int) -> GeneratedColumns:
    low_mark = choose_one(rng, ["<0.2", "< 0.20", "< LOD", "<LOQ", "less than 0.2"])
    high_mark = choose_one(rng, [">=6", "≥6", "≥ 6.0"])
    return _build_censored(rng.lognormal(0, 1.1, row_count), 3, (0.2, low_mark), (6, high_mark))


def generate_top_codes(rng: np.random.Generator, row_count: int) -> GeneratedColumns:
    mark = choose_one(rng, ["90000+", "90000 or more", "90,000 and over", "90000 +"])
    return _build_censored(rng.lognormal(10.6, 0.6, row_count), 0, (0, "<0"), (90_000, mark))


def generate_postcodes(rng: np.random.Generator, row_count: int) -> GeneratedColumns:
    lowest = choose_one(rng, [1_000, 10_000])  # With leading zeros, or without.
    codes = rng.choice(np.arange(lowest, 100_000), row_count // 4, replace=False)
    cells = [f"{code:05}" for code in rng.choice(codes, row_count)]
    return [cells], lambda synthetic: assert_codes_kept(cells, synthetic[0])


def generate_dotted_codes(rng: np.random.Generator, row_count: int) -> GeneratedColumns:
    stems = rng.choice(np.arange(100, 1000), 12, replace=False)
    codes = [f"{stem}.{suffix}" for stem in stems for suffix in ("0", "00", "1", "10", "9")]
    cells = draw_zipf(rng, codes, row_count)
    return [cells], lambda synthetic: assert_codes_kept(cells, synthetic[0])


def generate_hierarchical_codes(rng: np.random.Generator, row_count: int) -> GeneratedColumns:
    separator, chapters = choose_one(rng, [".", "", "-"]), "BFHMR"
    codes = [
        f"{chapter}{block:02}{separator}{leaf}"
        for chapter in chapters
        for block in range(40)
        for leaf in range(5)
    ]
    cells = draw_zipf(rng, codes, row_count)

    def assert_invariant(synthetic: Columns) -> None:
        assert_codes_kept(cells, synthetic[0])
        assert POOLED_LABELS.isdisjoint(synthetic[0])
        for chapter in chapters:
            assert_share_kept(cells, synthetic[0], lambda cell, c=chapter: cell[0] == c)  # type: ignore[misc]

    return [cells], assert_invariant


def generate_multi_select(rng: np.random.Generator, row_count: int) -> GeneratedColumns:
    separator = choose_one(rng, [";", "; ", "|", ",", ", ", " ", "/", " + "])
    is_selected = rng.random((row_count, len(OPTIONS))) < rng.uniform(0.1, 0.5, len(OPTIONS))
    cells = [separator.join(np.array(OPTIONS)[row]) for row in is_selected]

    def assert_invariant(synthetic: Columns) -> None:
        for cell in set(synthetic[0]) - {""}:
            assert cell.split(separator) == [o for o in OPTIONS if o in cell.split(separator)]
        for option in OPTIONS:
            assert_share_kept(cells, synthetic[0], lambda cell, o=option: o in cell)  # type: ignore[misc]

    return [cells], assert_invariant


def generate_accounting_amounts(rng: np.random.Generator, row_count: int) -> GeneratedColumns:
    positive, negative = choose_one(
        rng,
        [("${}", "(${})"), ("{}", "({})"), ("{}", "{}-"), ("₹{}", "-₹{}"), ("Rs. {}", "Rs. -{}")],
    )
    amounts = rng.normal(800, 1500, row_count).round(2)
    cells = [
        (negative if amount < 0 else positive).format(f"{abs(amount):,.2f}") for amount in amounts
    ]

    def assert_invariant(synthetic: Columns) -> None:
        real = [str(amount) for amount in amounts]
        for threshold in (-1000, 0, 2000):
            assert_share_kept(real, synthetic[0], lambda cell, t=threshold: float(cell) < t)  # type: ignore[misc]

    return [cells], assert_invariant


CODED_COLUMN_KINDS: dict[str, Callable[[np.random.Generator, int], GeneratedColumns]] = {
    "detection_limits": generate_detection_limits,
    "top_codes": generate_top_codes,
    "postcodes": generate_postcodes,
    "dotted_codes": generate_dotted_codes,
    "hierarchical_codes": generate_hierarchical_codes,
    "multi_select": generate_multi_select,
    "accounting_amounts": generate_accounting_amounts,
}
