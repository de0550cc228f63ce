"""Splits off the holdout, and keeps each row in its partition of an earlier release.

Risk is measured jointly with earlier releases, which is valid only if no held-out person was in an
earlier training set.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
lazy from scipy.special import chdtr

from synthwright.core.arrays import Floats, Ints
from synthwright.core.gold import GoldStandard
from synthwright.core.row_hashes import flag_repeats
from synthwright.core.seed import Seed
from synthwright.core.spill import compute_by_chunk, iterate_chunks, spill_array
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_table_units
from synthwright.gold.unit_hashes import deduplicate_hashes, hash_cells, hash_rows
from synthwright.schemas.study import Study

TRAINING, HOLDOUT, SEALED, UNMATCHED = range(4)
"""Partitions, in order of precedence when the rows of one unit were in several."""

_MAX_UNMATCHED_FRACTION = 0.05
_MIN_UNIQUE_FRACTION = 0.8
_STABILITY_P_VALUE = 1e-4


@dataclass(frozen=True, repr=False)
class PartitionMatch:
    partitions: Ints  # For each row.
    is_complete: bool  # False if earlier people seem to be among the unmatched rows.


def match_partitions(
    table: Table, earlier_gold: GoldStandard, id_hashes: tuple[Ints, ...] = ()
) -> PartitionMatch:
    """Match the rows of `table` to those of `earlier_gold` by unit, or else by their values.

    `id_hashes` are alternative hashes of each row's id, under which `earlier_gold` may store its
    unit.
    """
    old_table, parts = (
        earlier_gold.combined,
        (earlier_gold.training, earlier_gold.holdout, earlier_gold.sealed),
    )
    old_partitions = np.repeat(
        np.array([TRAINING, HOLDOUT, SEALED], np.int8), list(map(len, parts))
    )
    names = [
        column.name
        for column in table.columns
        if column.name in old_table.names and old_table.get_column(column.name).kind is column.kind
    ]
    new_hashes, old_hashes = hash_cells(table, names), hash_cells(old_table, names)
    matches = _match_units(table, old_table, id_hashes)
    if not _are_ids_stable(old_table, matches, _match_unique(new_hashes, old_hashes)):
        matches[:] = -1

    def find_unmatched_rows() -> tuple[Ints, Ints]:
        is_matched = np.zeros(len(old_table), bool)
        is_matched[matches[matches >= 0]] = True
        if old_table.units is not None:
            is_matched = pd.Index(old_table.units, copy=False).isin(old_table.units[is_matched])
        return spill_array(np.flatnonzero(matches < 0)), spill_array(np.flatnonzero(~is_matched))

    def record_matches(new_rows: Ints, old_rows: Ints, indices: Ints) -> None:
        matches[new_rows[indices >= 0]] = old_rows[indices[indices >= 0]]

    # Rows that are equal on every shared column are interchangeable, so they are matched in order.
    new_rows, old_rows = find_unmatched_rows()
    if names:
        new_ids, old_ids = map(deduplicate_hashes, (new_hashes[new_rows], old_hashes[old_rows]))
        record_matches(new_rows, old_rows, _find_indices(old_ids, new_ids))

    is_complete = True
    new_rows, old_rows = find_unmatched_rows()
    if min(len(new_rows), len(old_rows)) > _MAX_UNMATCHED_FRACTION * len(table):
        new_unmatched, old_unmatched = table.take(new_rows), old_table.take(old_rows)
        stable_names, are_same_people = _find_stable_columns(new_unmatched, old_unmatched, names)
        if are_same_people:
            indices = _match_unique(
                *(hash_cells(t, stable_names) for t in (new_unmatched, old_unmatched))
            )
            expected_count = _MIN_UNIQUE_FRACTION * min(len(new_rows), len(old_rows))
            is_complete = bool(np.count_nonzero(indices >= 0) >= expected_count)
            record_matches(new_rows, old_rows, indices)
    return PartitionMatch(np.append(old_partitions, np.int8(UNMATCHED))[matches], is_complete)


def _match_units(table: Table, old_table: Table, id_hashes: tuple[Ints, ...]) -> Ints:
    """For each row of `table`, find the first row of its unit in `old_table`, or -1."""
    matches = spill_array(np.full(len(table), -1))
    if old_table.units is None or table.units is None:
        return matches
    first_rows = spill_array(np.flatnonzero(~pd.Index(old_table.units, copy=False).duplicated()))
    old_units = pd.Index(old_table.units[first_rows], copy=False)
    for hashes, chunk in product((table.units, *id_hashes), iterate_chunks(len(table))):
        indices = old_units.get_indexer(hashes[chunk])
        np.putmask(matches[chunk], (matches[chunk] < 0) & (indices >= 0), first_rows[indices])
    return matches


def _find_indices(distinct_hashes: Ints, hashes: Ints) -> Ints:
    """For each of `hashes`, its index in `distinct_hashes`, or -1."""
    return spill_array(np.asarray(pd.Index(distinct_hashes, copy=False).get_indexer(hashes)))


def _match_unique(new_hashes: Ints, old_hashes: Ints) -> Ints:
    """For each of `new_hashes`, find its index in `old_hashes` if it is unique in both, or -1."""
    unique_rows = spill_array(np.flatnonzero(~flag_repeats(old_hashes)))
    indices = _find_indices(old_hashes[unique_rows], new_hashes)
    return np.where(flag_repeats(new_hashes), -1, np.append(unique_rows, -1)[indices])


def _are_ids_stable(old_table: Table, unit_matches: Ints, value_matches: Ints) -> bool:
    """False if most rows are unchanged but have another id, as when ids are row numbers."""
    is_matched = (unit_matches >= 0) & (value_matches >= 0)
    if old_table.units is None or 2 * np.count_nonzero(is_matched) < len(unit_matches):
        return True
    return bool(
        np.mean(
            old_table.units[unit_matches[is_matched]] == old_table.units[value_matches[is_matched]]
        )
        > 0.5
    )


def _find_stable_columns(
    new_table: Table, old_table: Table, names: list[str]
) -> tuple[list[str], bool]:
    """Find the columns whose value counts differ less than those of independent samples would.

    The second result is whether a lower-tail chi-square test, with a Bonferroni correction, shows
    that both tables contain the same people.
    """
    stable_names, p_values = [], []
    for name in names:
        codes = pd.factorize(
            np.concatenate([hash_cells(t, [name]) for t in (new_table, old_table)])
        )[0]
        totals = np.bincount(codes)
        if (degrees_of_freedom := len(totals) - 1) == 0:
            continue
        fraction = len(new_table) / len(codes)
        deviations = np.bincount(codes[: len(new_table)], minlength=len(totals)) - totals * fraction
        chi_square = float(np.sum(deviations**2 / totals) / (fraction * (1 - fraction)))
        if chi_square < 0.5 * degrees_of_freedom:
            stable_names.append(name)
            p_values.append(chdtr(degrees_of_freedom, chi_square))
    return stable_names, bool(min(p_values, default=1) * len(names) < _STABILITY_P_VALUE)


DEFAULT_HOLDOUT_FRACTION = 0.2
MAX_DEFAULT_HOLDOUT_FRACTION = 0.5
TARGET_HOLDOUT_UNITS = 1_000
"""With fewer held-out units, the risk checks are seldom precise enough to pass."""


def split_holdout(
    table: Table,
    study: Study,
    secret: Seed,
    earlier_partitions: Ints | None = None,
    holdout_fraction: float | None = None,
) -> GoldStandard:
    """Partition `table` by unit. Rows keep their order, and the partition does not depend on it.

    A unit stays in the partition that `earlier_partitions` has for any of its rows. Other units are
    assigned by a hash, keyed by `secret`, of their id or else of their values. `holdout_fraction`
    overrides the fraction from `study`.
    """
    holdout_fraction = (
        compute_holdout_fraction(count_table_units(table), study)
        if holdout_fraction is None
        else holdout_fraction
    )
    ids = hash_rows(table, table.names) if table.units is None else table.units
    partitions = np.full(len(table), UNMATCHED, np.int8)
    if earlier_partitions is not None and holdout_fraction:
        for partition in (SEALED, HOLDOUT, TRAINING):
            partition_ids = ids[earlier_partitions == partition]
            partitions[pd.Index(ids, copy=False).isin(partition_ids)] = partition
    is_new = partitions == UNMATCHED
    new_ids = ids[is_new]
    uniforms = compute_by_chunk(
        lambda chunk: _hash_to_uniforms(new_ids[chunk], secret)[0], len(new_ids), np.float64
    )
    if table.units is None:
        held_out_count = round(holdout_fraction * len(new_ids))
        held_out = np.argsort(uniforms)[:held_out_count]
        is_sealed = np.arange(held_out_count) % 2 == 1
    else:
        held_out = np.flatnonzero(uniforms < holdout_fraction)
        is_sealed = _hash_to_uniforms(new_ids[held_out], secret)[1] < 0.5
    new_partitions = np.full(len(new_ids), TRAINING, np.int8)
    new_partitions[held_out] = np.where(is_sealed, SEALED, HOLDOUT)
    partitions[is_new] = new_partitions
    training, holdout, sealed = (table.take(partitions == p) for p in (TRAINING, HOLDOUT, SEALED))
    return GoldStandard(training, holdout, sealed)


def compute_holdout_fraction(unit_count: int, study: Study) -> float:
    """Compute the fraction of `unit_count` units to hold out.

    It is 0 for a partial synthesis, and by default where half the units would be too few.
    """
    if study.synthesis.is_partial:
        return 0.0
    holdout_fraction = study.gold.holdout
    if holdout_fraction is None:
        holdout_fraction = max(DEFAULT_HOLDOUT_FRACTION, TARGET_HOLDOUT_UNITS / unit_count)
        if holdout_fraction > MAX_DEFAULT_HOLDOUT_FRACTION:
            return 0.0
    return min(holdout_fraction, study.gold.holdout_cap / unit_count)


def _hash_to_uniforms(ids: Ints, secret: Seed) -> tuple[Floats, Floats]:
    """Map each id to two numbers in [0, 1). AES on one block is a vectorized keyed hash."""
    blocks = np.zeros((len(ids), 2), "<i8")
    blocks[:, 0] = ids
    key = secret.derive_child("holdout").reveal_secret().to_bytes(16)
    ciphertext = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(blocks.tobytes())
    uniforms = (np.frombuffer(ciphertext, "<u8").reshape(-1, 2) >> 11) / 2.0**53
    return uniforms[:, 0], uniforms[:, 1]
