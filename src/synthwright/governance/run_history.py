"""Checks a run against earlier runs, to skip duplicates and to prevent retrying until a pass."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from synthwright.core.candidate import PartialImplicate, Provenance
from synthwright.core.dataset import Dataset
from synthwright.core.errors import DataError
from synthwright.core.row_blocks import BlockedImplicate
from synthwright.core.verdict import Outcome
from synthwright.gold.replicate_detection import drop_replicates
from synthwright.governance.series import get_released_attempt, list_earlier_releases
from synthwright.schemas.record import Attempt, RunState, Trigger
from synthwright.workspace.drift import DatasetProfile, compare_profiles
from synthwright.workspace.formats import LEDGER_FILE, PROFILE_FILE, read_document
from synthwright.workspace.ledger import ENTRY_FILE, LedgerEntry, collect_sealed_openings
from synthwright.workspace.risk_coverage import find_narrowings, translate_limits
from synthwright.workspace.run import Run
from synthwright.workspace.serialization import load_implicates
from synthwright.workspace.study_directory import StudyDirectory

_DECIDED_STATES = (
    RunState.RELEASED,
    RunState.AWAITING_APPROVAL,
    RunState.REJECTED,
    RunState.THRESHOLDS_NOT_MET,
)


def find_decided_duplicate(run: Run) -> LedgerEntry | None:
    """The latest entry that reached a decision with the same rows and settings as `run`."""
    current_entry, other_entries = _partition_entries(run)
    duplicates = [
        entry
        for entry in other_entries
        if entry.state in _DECIDED_STATES
        and entry.settings_sha256 == current_entry.settings_sha256
        and (
            entry.rows_sha256 == current_entry.rows_sha256
            or _has_same_input(run, current_entry, entry)
        )
    ]
    return duplicates[-1] if duplicates else None


def _has_same_input(run: Run, current_entry: LedgerEntry, other: LedgerEntry) -> bool:
    """Whether `other` read the same bytes in the same way, though Step 1 may have changed since."""
    earlier_run = StudyDirectory.from_run(run).get_run(other.run_id)
    is_same_file = (
        current_entry.input_sha256 is not None and other.input_sha256 == current_entry.input_sha256
    )
    return (
        is_same_file
        and earlier_run.directory.exists()
        and earlier_run.load_study().inputs == run.load_study().inputs
    )


def detect_input_drift(run: Run, profile: DatasetProfile) -> tuple[str, ...]:
    """Describe the drift of `profile` from the last release, or else from the last other input.

    The release takes precedence, so that repeating a run does not reset the baseline.
    """
    current_entry, other_entries = _partition_entries(run)
    released = [entry for entry in other_entries if entry.state is RunState.RELEASED]
    other_inputs = [
        e for e in other_entries if e.rows_sha256 and not e.has_same_data(current_entry)
    ]
    for entry in reversed(released or other_inputs):
        if (
            path := StudyDirectory.from_run(run).get_run(entry.run_id).directory / PROFILE_FILE
        ).exists():
            return tuple(
                compare_profiles(
                    read_document(path, DatasetProfile), profile, run.load_study().operations.drift
                )
            )
    return ()


def get_pinned_holdout_fraction(run: Run) -> float | None:
    """The holdout fraction of the first release. Any other would move units across the split."""
    released = [entry for entry in run.ledger.list_entries() if entry.state is RunState.RELEASED]
    if released and released[0].cleared and released[0].rows_sha256 is None:
        raise DataError(
            f"The holdout share of release {released[0].run_id} is unknown: the ledger lost its "
            f"entry after retention cleared its rows. Restore {LEDGER_FILE} from a backup, and "
            f"delete {ENTRY_FILE} in that run's directory."
        )
    return next((e.holdout_share for e in released if e.holdout_share is not None), None)


def load_earlier_implicates(run: Run) -> list[Any]:
    """The implicates of every earlier release that the record of `run` lists."""
    implicates: list[Any] = []
    for release in list_earlier_releases(run):
        implicates += _load_released_implicates(release)
    return implicates


def list_cross_study_warnings(run: Run) -> tuple[str, ...]:
    """One warning for each other study that has released files from the data of `run`.

    Another study has a different holdout, so the joint risk cannot be measured.
    """
    return tuple(
        f"Study {name} has released files from the same data. Their joint risk is not measured."
        for name, entries in run.ledger.list_other_studies(run.ledger.get_entry(run.id)).items()
        if any(entry.state is RunState.RELEASED for entry in entries)
    )


def find_release_holds(run: Run) -> dict[str, str]:
    """The holds on the chosen candidate of `run`, as a mapping from name to reason.

    Each must be waived before the candidate is evaluated on the sealed holdout, except
    `sealed-failure`, which only that evaluation can cause.
    """
    record = run.read_record()
    assert record.chosen is not None
    attempt = record.get_attempt(record.chosen)
    candidate_sha256 = attempt.candidate_sha256
    current_entry, other_entries = _partition_entries(run)
    if any(
        e.state is RunState.RELEASED and e.sealed_opened_for == candidate_sha256
        for e in other_entries
    ):
        return {}  # Identical files have already been released.
    # Include related studies: renaming a study must not reset the history of its data.
    other_entries = [
        entry for entry in run.ledger.list_related_entries(current_entry) if entry.run_id != run.id
    ]
    release_ids = [release.id for release in StudyDirectory.from_run(run).list_releases()]
    is_drift_blocking = record.drift and run.load_study().operations.drift.block
    has_holdout = run.load_study().differential_privacy is None
    reasons = {
        "sealed-openings": has_holdout
        and _describe_excess_openings(current_entry, other_entries, candidate_sha256),
        "loosened-thresholds": _describe_loosened_thresholds(current_entry, other_entries),
        "drift": is_drift_blocking and f"The input has drifted. {' '.join(record.drift)}",
        "unmeasured-release": _describe_unmeasured_release(record.earlier_releases, release_ids)
        or _describe_unmatched(record.unmatched_releases),
        "sealed-failure": _describe_sealed_failure(attempt),
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _partition_entries(run: Run) -> tuple[LedgerEntry, list[LedgerEntry]]:
    """The ledger entry of `run`, and the study's other entries."""
    entries = {entry.run_id: entry for entry in run.ledger.list_entries()}
    return entries.pop(run.id), list(entries.values())


def _load_released_implicates(release: Run) -> tuple[Any, ...]:
    chosen = release.read_record().chosen if release.directory.exists() else None
    if chosen and (implicates := load_implicates(release.get_candidate_directory(chosen))):
        provenance = get_released_attempt(release).provenance
        if isinstance(implicates[0], Dataset):
            return tuple(_mark_partial_tables(each, provenance) for each in implicates)
        # Replicate weights hold nothing of a real row, and would only swamp the joint attacks.
        implicates = tuple(drop_replicates(t, provenance.replicate_sets) for t in implicates)
        if provenance.is_partial:
            return tuple(PartialImplicate.from_table(table, provenance) for table in implicates)
        blocks_path = release.get_candidate_directory(chosen) / "source_blocks.npy"
        if blocks_path.exists() and release.gold_directory.exists():
            units, blocks = release.load_gold().training.units, np.load(blocks_path)
            return tuple(BlockedImplicate.from_table(t, units, blocks) for t in implicates)
        return implicates
    raise DataError(
        f"The ledger lists the release of run {release.id}, but its implicates are no longer in "
        f"{release.directory}. Risk is measured together with them: restore that folder."
    )


def _mark_partial_tables(implicate: Dataset, provenance: Provenance) -> Dataset:
    if not provenance.is_partial:
        return implicate
    return implicate.map_private_tables(
        lambda name, table: PartialImplicate.from_table(table, provenance.select_table(name))
    )


def _describe_excess_openings(
    current_entry: LedgerEntry, other_entries: Sequence[LedgerEntry], candidate_sha256: str
) -> str | None:
    opened_candidates, max_openings = collect_sealed_openings(
        current_entry, [current_entry, *other_entries]
    )
    if candidate_sha256 in opened_candidates or len(opened_candidates) < max_openings:
        return None
    return (
        "The sealed holdout of these data has been opened as often as the study allows "
        f"({max_openings}). With each further opening, a pass is more likely to be luck."
    )


def _describe_loosened_thresholds(
    current_entry: LedgerEntry, other_entries: Sequence[LedgerEntry]
) -> str | None:
    for entry in reversed(other_entries):
        # An exact repeat releases old files again, so it does not supersede a later failure.
        if entry.state is RunState.RELEASED and entry.origin.trigger is not Trigger.REPEAT:
            break
        if entry.ended_on_a_failure and (changes := _find_loosenings(entry, current_entry)):
            return (
                f"Risk thresholds have been loosened or dropped since run {entry.run_id} failed: "
                f"{'; '.join(changes)}."
            )
    return None


def _find_loosenings(failed_entry: LedgerEntry, current_entry: LedgerEntry) -> list[str]:
    limits: Iterable[tuple[str, float]] = failed_entry.risk_limits.items()
    narrowings = []
    if (old_coverage := failed_entry.risk_coverage) and (
        new_coverage := current_entry.risk_coverage
    ):
        limits = translate_limits(failed_entry.risk_limits, old_coverage, new_coverage)
        narrowings = find_narrowings(old_coverage, new_coverage)
    looser_names = [
        name for name, limit in limits if current_entry.risk_limits.get(name, math.inf) > limit
    ]
    return [*filter(None, [", ".join(looser_names)]), *narrowings]


def _describe_sealed_failure(attempt: Attempt) -> str | None:
    """Name the checks that were waived as inconclusive, and then failed the sealed test."""
    inconclusive_names = {
        check.name for check in attempt.verdict.failures if check.outcome is Outcome.INCONCLUSIVE
    }
    failed_names = [
        check.name
        for check in (attempt.sealed_verdict.failures if attempt.sealed_verdict else ())
        if check.outcome is Outcome.FAIL and check.name in inconclusive_names
    ]
    if not failed_names:
        return None
    return (
        "These checks were inconclusive when they were waived, and have since failed the final "
        f"test: {', '.join(failed_names)}."
    )


def _describe_unmatched(run_ids: Sequence[str]) -> str | None:
    if not run_ids:
        return None
    return (
        f"These data seem to hold the people of release {run_ids[-1]} with changed values, and no "
        "id matches them, so the joint risk is inconclusive. Add the id column to the input."
    )


def _describe_unmeasured_release(
    measured_ids: Sequence[str], release_ids: Sequence[str]
) -> str | None:
    if unmeasured_ids := [release for release in release_ids if release not in measured_ids]:
        return (
            f"Run {unmeasured_ids[-1]} was released after this candidate was measured, so their "
            "joint risk is unknown. A new run would measure it."
        )
    return None
