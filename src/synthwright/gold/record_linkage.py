"""Finds rows that may belong to one person although no single column says so.

Each function returns a key: rows with the same code are linked, and `BLANK` links nothing.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import batched
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammaln

from synthwright.core.arrays import Ints, Mask
from synthwright.core.column import MIN_UNITS, ColumnType
from synthwright.core.column_semantics import estimate_max_person_rows
from synthwright.core.row_hashes import HASH_MULTIPLIER, flag_repeats
from synthwright.core.spill import compute_by_chunk, iterate_chunks, spill_array
from synthwright.core.string_array import count_codes
from synthwright.gold.agreement import (
    BLANK,
    FactorizedTable,
    KeyEvidence,
    assess_key,
    combine_codes,
    find_first_rows,
)

_MAX_SEED_COLUMNS = 4
_MIN_SEED_VALUES = 50
_MAX_KEY_COLUMNS = 3
_MIN_SINGLETON_FRACTION = 0.8
_MAX_AGE_RANGE = 10
_MIN_EVIDENCE_BITS = 6
_MAX_AGREEMENT_RATE = 0.7  # Agreement at a higher rate is no evidence.
_MAX_POINT_MASS_RATE = 0.2
_PRIOR_CONTROL_COUNT = 4
_MAX_COMPOUND_CELLS = 20_000_000
_BATCH_ROWS = 200_000  # Several partner columns are tested together, up to this many rows in all.
_MIN_RUN_COUNT = 50
_MAX_MIXED_RUN_LENGTH = 10


def find_compound_key(
    encoded: FactorizedTable, evidence: dict[str, KeyEvidence]
) -> tuple[tuple[str, ...], Ints] | None:
    """Find a few columns that jointly identify a person, such as birth date and postcode.

    The search is greedy, and starts from the columns whose `evidence` shows some agreement. It
    never adds sex, so that agreement on sex can confirm the result.
    """
    sex_names = set(encoded.attributes.sex)
    seed_names = [
        name
        for name, key_evidence in evidence.items()
        if encoded.distinct_counts[name] >= _MIN_SEED_VALUES
        and len(key_evidence.related) >= 2
        and (not sex_names or sex_names.intersection(key_evidence.related))
    ]
    seed_names.sort(key=lambda name: -encoded.distinct_counts[name])
    for seed_name in seed_names[:_MAX_SEED_COLUMNS]:
        partner_names: tuple[str, ...] = ()
        key_evidence = evidence[seed_name]
        while len(partner_names) + 1 < _MAX_KEY_COLUMNS and (
            candidates := set(key_evidence.related) - sex_names
        ):
            partner_names += (max(sorted(candidates), key=encoded.distinct_counts.__getitem__),)
            key = encoded.combine_columns(partner_names, encoded.codes[seed_name])
            key_evidence = assess_key(encoded, key, (seed_name, *partner_names))
            # Agreement on sex must come from the exact value, not from the partner columns.
            is_confirmed = (
                key_evidence.has_person_attributes
                if sex_names
                else len(key_evidence.determined) >= 2
            )
            if is_confirmed and not key_evidence.is_shared:
                if assess_key(
                    encoded, encoded.combine_columns(partner_names), partner_names
                ).has_person_attributes:
                    break
                names = (*partner_names, *key_evidence.determined)
                return (seed_name, *names), encoded.combine_columns(names, encoded.codes[seed_name])
    return None


def find_runs(encoded: FactorizedTable, names: list[str]) -> tuple[tuple[str, ...], Ints] | None:
    """Find runs of consecutive rows that repeat several of the columns `names`, as in a panel.

    Between two people, all their constant columns change at once. In a file that is only sorted, a
    leading sort key rarely changes.
    """
    changes, baseline_rates = {}, {}
    for name in names:
        codes, counts = encoded.codes[name], encoded.counts[name]
        baseline_rates[name] = (
            1 - float(np.sum((counts / len(codes)) ** 2)) - np.mean(codes < 0) ** 2
        )
        is_changed = codes[1:] != codes[:-1]
        if _MIN_RUN_COUNT <= np.count_nonzero(is_changed) < 0.6 * baseline_rates[name] * len(codes):
            changes[name] = is_changed
    if len(changes) < 2:
        return None
    # The run count that each column implies, if it is drawn anew for each run.
    run_counts = {name: changes[name].sum() / baseline_rates[name] for name in changes}
    sex_names = [name for name in encoded.attributes.sex if name in changes]
    expected_count = run_counts[sex_names[0]] if sex_names else np.median(list(run_counts.values()))
    constant_names = tuple(
        name for name in changes if 0.8 < run_counts[name] / expected_count < 1.2
    )
    if (
        len(constant_names) < 2
        or np.prod([1 - baseline_rates[name] for name in constant_names]) > 0.1
    ):
        return None
    key = np.cumsum([0, *np.logical_or.reduce([changes[name] for name in constant_names])])
    is_mixed = assess_key(encoded, key, constant_names).is_shared
    is_long = len(key) > _MAX_MIXED_RUN_LENGTH * (key[-1] + 1)
    if key[-1] > 1.2 * expected_count or (is_mixed and is_long):
        return None
    return constant_names, key


def find_duplicate_rows(encoded: FactorizedTable, names: list[str]) -> Ints:
    """Link rows that are equal on `names` more often than a Poisson null model predicts."""
    row_count = len(encoded.table)

    def hash_codes(chunk: slice) -> Ints:
        hashes = np.zeros(chunk.stop - chunk.start, np.int64)
        for name in names:
            hashes *= HASH_MULTIPLIER
            hashes += encoded.codes[name][chunk]
        return hashes

    candidates = np.flatnonzero(flag_repeats(compute_by_chunk(hash_codes, row_count, np.int64)))
    key = combine_codes((encoded.codes[name][candidates] for name in names), len(candidates))
    counts, links = count_codes(key), np.full(row_count, BLANK)
    group_count = row_count - len(candidates) + len(counts)
    if group_count - np.count_nonzero(counts > 1) < _MIN_SINGLETON_FRACTION * group_count:
        return links  # In a coarse table, different people have equal rows.
    repeated_codes = np.flatnonzero((counts > 1) & (counts <= estimate_max_person_rows(row_count)))
    row_indices = candidates[find_first_rows(key)[repeated_codes]]
    log_expected = np.full(len(row_indices), np.log(row_count))
    for name in names:
        value_counts = np.append(encoded.counts[name], row_count)[encoded.codes[name][row_indices]]
        rates = (value_counts - counts[repeated_codes] + 1) / row_count
        log_expected += np.where(encoded.is_informative(name, row_indices), np.log(rates), 0)
    copy_counts = counts[repeated_codes] - 1
    log_poisson = copy_counts * log_expected - gammaln(copy_counts + 1)
    is_linked = np.zeros(len(counts), bool)
    is_linked[repeated_codes] = (log_poisson + np.log(row_count) < 0) & (log_expected < -1)
    links[candidates] = np.where(is_linked[key], key, BLANK)
    return links


def find_distinctive_values(
    encoded: FactorizedTable, names: list[str], row_indices: Ints
) -> Iterator[tuple[str, Ints]]:
    """Yield, by column of `names`, a key of the values whose rows may be one person's.

    `row_indices` has one row for each unit detected so far. A categorical column is also crossed
    with each other column, which detects values that a few people have in common.
    """
    max_count = estimate_max_person_rows(len(encoded.table))
    for name in names:
        counts = count_codes(codes := encoded.codes[name][row_indices])
        is_tested = np.append((counts >= MIN_UNITS) & (counts <= max_count), False)[codes]
        is_tested[is_tested] = encoded.is_informative(name, row_indices[is_tested])
        if not is_tested.any():
            continue
        tested_rows = spill_array(row_indices[is_tested])
        other_names = [other for other in names if other != name]
        partner_names: list[str | None] = [None]
        is_label = encoded.table.get_column(name).kind is ColumnType.CATEGORY
        if is_label and len(tested_rows) * len(names) ** 2 <= _MAX_COMPOUND_CELLS:
            partner_names += other_names
        for batch in batched(partner_names, max(_BATCH_ROWS // len(tested_rows), 1), strict=False):
            groups = _build_groups(encoded, codes[is_tested], tested_rows, batch)
            is_linked = _test_groups(encoded, other_names, groups, batch)
            for partner_index in np.unique(groups.partner_indices[is_linked]):
                is_member = (is_linked & (groups.partner_indices == partner_index))[groups.ids]
                key = np.full(len(encoded.table), BLANK)
                key[groups.row_indices[is_member]] = groups.ids[is_member]
                yield name, key


class _Groups(NamedTuple):
    """Groups of rows with one value, and one value of a partner. A row has one for each partner."""

    row_indices: Ints
    ids: Ints  # The group of each of `row_indices`.
    partner_indices: Ints  # For each group.


def _build_groups(
    encoded: FactorizedTable, codes: Ints, row_indices: Ints, partner_names: Sequence[str | None]
) -> _Groups:
    """Cross the `codes` of `row_indices` with each of `partner_names`, and drop small groups."""
    keys = np.zeros((len(partner_names), len(codes)), np.int64)
    for index, (partner_keys, name) in enumerate(zip(keys, partner_names, strict=True)):
        partner_keys += codes
        if name is not None:
            partner_keys *= len(encoded.counts[name]) + 1
            partner_keys += encoded.codes[name][row_indices]
        partner_keys *= len(keys)
        partner_keys += index
    ids, group_keys = pd.factorize(keys.ravel())
    is_large = count_codes(ids) >= MIN_UNITS
    is_kept = is_large[ids]
    return _Groups(
        np.tile(row_indices, len(keys))[is_kept],
        (np.cumsum(is_large) - 1)[ids[is_kept]],
        group_keys[is_large] % len(keys),
    )


def _test_groups(
    encoded: FactorizedTable, names: list[str], groups: _Groups, partner_names: Sequence[str | None]
) -> Mask:
    """Test whether each of `groups` agrees on `names` more than independent people would.

    A group that has a partner is compared with the rows that have the same value of it.
    """
    (row_indices, group_ids, partners), attributes = groups, encoded.attributes
    is_candidate = np.ones(len(partners), np.bool_)
    if not len(partners):
        return is_candidate
    sizes, first_rows = count_codes(group_ids), row_indices[find_first_rows(group_ids)]
    last_rows = row_indices[len(row_indices) - 1 - find_first_rows(group_ids[::-1])]

    def count_by_partner(is_counted: Mask) -> Ints:
        return np.bincount(partners[is_counted], minlength=len(partner_names))

    def is_constant(name: str, tolerance: float = 0) -> Mask:
        values = encoded.table.get_numbers(name) if tolerance else encoded.codes[name]
        first_values, result = values[first_rows].astype(float), np.ones(len(sizes), bool)
        for chunk in iterate_chunks(len(row_indices)):
            differences = np.abs(values[row_indices[chunk]] - first_values[group_ids[chunk]])
            result[group_ids[chunk][differences > tolerance]] = False
        return result

    def select_candidate_rows() -> tuple[Ints, Ints]:
        is_selected = is_candidate[group_ids]
        return row_indices[is_selected], group_ids[is_selected]

    tested_counts = count_by_partner(is_candidate)
    for name in (*attributes.sex[:1], *attributes.birth, *attributes.age):
        is_candidate &= is_constant(name, _MAX_AGE_RANGE if name in attributes.age else 0)
        row_indices, group_ids = select_candidate_rows()
    if not is_candidate.any():
        return is_candidate
    # By column: whether it counts for each partner, and whether each group agrees on it.
    is_used = {name: np.array([other != name for other in partner_names]) for name in names}
    agreements = {}
    for name in names:
        first, last = encoded.codes[name][first_rows], encoded.codes[name][last_rows]
        agreements[name] = (first == last) & (first != BLANK) & is_used[name][partners]
    # What even groups of several people agree on, such as a product's price, is no evidence.
    is_control = np.ones(len(sizes), np.bool_)
    for name in set(attributes.sex[:1]).intersection(names):
        is_control &= ~agreements[name]
    max_counts = _MAX_AGREEMENT_RATE * (count_by_partner(is_control) + _PRIOR_CONTROL_COUNT)
    for name in names:
        is_used[name] &= count_by_partner(agreements[name] & is_control) < max_counts
    is_candidate &= sum(agreements[name] & is_used[name][partners] for name in names) >= 2
    row_indices, group_ids = select_candidate_rows()
    evidence: dict[str, Mask] = {}
    informative_counts = np.zeros(len(sizes), int)
    for name in names if len(row_indices) else ():
        counts, values = encoded.counts[name], encoded.codes[name][first_rows]
        rates = np.append(counts / len(encoded.table), 1.0)[values]
        # A point mass, such as zero income, implies many other values by definition.
        is_informative = rates < (_MAX_POINT_MASS_RATE if len(counts) > 10 else _MAX_AGREEMENT_RATE)
        is_informative &= encoded.is_informative(name, first_rows) & is_used[name][partners]
        evidence[name] = is_constant(name) & is_informative
        informative_counts += is_informative
    constant_counts = np.sum(list(evidence.values()), axis=0)
    is_candidate &= (constant_counts >= 2) & (3 * constant_counts >= informative_counts)
    has_partner = np.array([name is not None for name in partner_names])
    test_counts = tested_counts * np.where(has_partner, np.sum([*is_used.values()], axis=0), 1)
    for group in np.flatnonzero(is_candidate):
        constant_names, partner = [name for name in names if evidence[name][group]], partners[group]
        bits_per_row = _compute_profile_bits(
            encoded, first_rows[group], constant_names, partner_names[partner]
        )
        min_bits = 2 * np.log2(test_counts[partner]) + _MIN_EVIDENCE_BITS
        is_candidate[group] = (sizes[group] - 1) * bits_per_row >= min_bits
    return is_candidate


def _compute_profile_bits(
    encoded: FactorizedTable, row_index: int, names: list[str], partner_name: str | None
) -> float:
    """The surprisal of row `row_index` on `names`, given its value of `partner_name`.

    It is zero unless two of `names` stay informative: `husband` implies `male` and `married`.
    """
    peer_rows: Ints | slice = slice(None)
    if partner_name is not None:
        partner_codes = encoded.codes[partner_name]
        peer_rows = np.flatnonzero(partner_codes == partner_codes[row_index])
    matches = [encoded.codes[name][peer_rows] == encoded.codes[name][row_index] for name in names]
    max_match_count = _MAX_AGREEMENT_RATE * len(matches[0])
    if sum(np.count_nonzero(is_match) < max_match_count for is_match in matches) < 2:
        return 0.0
    # The profile is counted jointly, since its columns may depend on each other.
    return float(np.log2(len(matches[0]) / np.count_nonzero(reduce(np.logical_and, matches))))
