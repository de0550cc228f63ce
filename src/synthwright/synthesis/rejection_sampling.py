"""Conditional draws from any synthesizer: its own rows that happen to have the given values."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.errors import DataError
from synthwright.core.grouping import GroupIndex, replace_numbers
from synthwright.core.progress import Progress
from synthwright.core.seed import Seed
from synthwright.core.table import Table, concat_rows
from synthwright.schemas.structure import Grouping
from synthwright.synthesis.base import FittedSynthesizer
from synthwright.synthesis.relational.synthesizer import SYNTHETIC_ID_LABEL

MIN_POOL_ROWS, MAX_POOL_ROWS = 8192, 100_000
MAX_GROUPED_POOL_ROWS = 1_000_000
_POOL_MARGIN = 1.3  # A pool is this much larger than the acceptance rate requires.
_BIN_COUNT = 50


@dataclass(frozen=True)
class MatchSettings:
    min_acceptance_rate: float
    binned_names: tuple[str, ...] = ()  # Numbers that match within a quantile bin.
    pool_size: int | None = None  # By default it follows the acceptance rate.


def match_rows(
    synthesizer: FittedSynthesizer,
    given: Table,
    settings: MatchSettings,
    seed: Seed,
    progress: Progress,
) -> tuple[list[Table], list[Ints]]:
    """Return tables of synthetic rows, and the indices of the rows of `given` that they match.

    Each synthetic row is used once. It stops at a low acceptance rate, so rows may be left.
    """
    tables: list[Table] = []
    matched_indices: list[Ints] = []
    pending, pool_size = np.arange(len(given)), MIN_POOL_ROWS
    while len(pending):
        progress("Drawing matching rows", len(given) - len(pending), len(given))
        pool_seed = seed.derive_child("pool", len(tables))
        pool = synthesizer.sample(settings.pool_size or pool_size, pool_seed).implicates[0]
        pool = pool.take(pool_seed.create_rng("order").permutation(len(pool)))
        given_keys, pool_keys = _compute_keys(
            *_bin_numbers(given.take(pending), pool, settings.binned_names)
        )
        pool_indices = _number_repeats(pool_keys).get_indexer(_number_repeats(given_keys))
        is_matched = pool_indices >= 0
        matches = pool.take(pool_indices[is_matched])
        for name in settings.binned_names:
            matches = replace_numbers(matches, name, given.get_numbers(name)[pending[is_matched]])
        tables.append(matches)
        matched_indices.append(pending[is_matched])
        pending, rate = pending[~is_matched], (is_matched.sum() + 0.5) / len(pool)
        if rate < settings.min_acceptance_rate:
            break
        pool_size = int(np.clip(_POOL_MARGIN * len(pending) / rate, MIN_POOL_ROWS, MAX_POOL_ROWS))
    return tables, matched_indices


def match_units(
    synthesizer: FittedSynthesizer, given: Table, grouping: Grouping, seed: Seed
) -> Table:
    """Return whole units of about as many rows as `given`, whose rows are all the same."""
    pool_size = MIN_POOL_ROWS
    while True:
        pool = synthesizer.sample(pool_size, seed.derive_child("pool", pool_size)).implicates[0]
        groups = GroupIndex.from_table(pool)
        if varying_names := [n for n in given.names if groups.compare_with_first(pool, n).any()]:
            raise DataError(
                f"given: {', '.join(varying_names)} varies within a {grouping.id_label}, and units "
                "are drawn whole. Give columns that are constant within one, or filter a sample."
            )
        (given_key,), pool_keys = _compute_keys(given.take(np.arange(1)), pool)
        matches = pool.take(pool_keys == given_key)
        if len(matches) >= len(given):
            break
        pool_size = int(_POOL_MARGIN * pool_size * len(given) / max(len(matches), 0.25))
        if pool_size > max(MAX_GROUPED_POOL_ROWS, 20 * len(given)):
            raise DataError(format_rare_subgroup_error(given))
    groups = GroupIndex.from_table(matches)
    is_kept = (groups.starts + groups.sizes // 2 < len(given)) | (groups.starts == 0)
    matches = matches.take(is_kept[groups.group_ids])
    for name in grouping.id_columns:
        if matches.get_column(name).label == SYNTHETIC_ID_LABEL:
            matches = replace_numbers(matches, name, groups.group_ids[: len(matches)] + 1.0)
    return matches


def format_rare_subgroup_error(given: Table) -> str:
    return (
        f"given: the synthesizer draws too few rows with these values of {', '.join(given.names)}. "
        "Give fewer columns or more common values, or ask for fewer rows."
    )


def _bin_numbers(given: Table, pool: Table, names: tuple[str, ...]) -> tuple[Table, Table]:
    """Replace each number by the midpoint of its bin in `pool`. A point mass is its own bin."""
    for name in names:
        numbers = pool.get_numbers(name)
        if len(pd.unique(numbers)) <= 2 * _BIN_COUNT:
            continue
        probabilities = np.linspace(0, 1, _BIN_COUNT + 1)
        edges = np.nanquantile(numbers, probabilities, method="nearest")
        point_masses, edges = edges[1:][np.diff(edges) == 0], np.unique(edges)
        binned = []
        for table in (given, pool):
            values = table.get_numbers(name)
            is_binned = (values >= edges[0]) & (values <= edges[-1])
            is_binned &= ~np.isin(values, point_masses)
            upper = np.searchsorted(edges, values).clip(1, len(edges) - 1)
            midpoints = (edges[upper - 1] + edges[upper]) / 2
            binned.append(replace_numbers(table, name, np.where(is_binned, midpoints, values)))
        given, pool = binned
    return given, pool


def _compute_keys(given: Table, pool: Table) -> tuple[Ints, Ints]:
    """Return an integer for each row of both tables, equal where the columns of `given` are."""
    if not given.names:
        return np.zeros(len(given), np.int64), np.zeros(len(pool), np.int64)
    both = concat_rows([given, replace(pool.select(given.names), units=None)])
    arrays = [*(values.array for _, values in both.frame.items()), *both.missing.values()]
    frame = pd.DataFrame(dict(enumerate(arrays)))
    keys = frame.groupby(list(frame), dropna=False, sort=False).ngroup().to_numpy()
    return keys[: len(given)], keys[len(given) :]


def _number_repeats(keys: Ints) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([keys, pd.Series(keys).groupby(keys).cumcount()])
