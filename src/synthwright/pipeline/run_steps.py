"""Steps 1 to 4 on a stored run. Each reads and writes the run's directory."""

from dataclasses import replace
from typing import Any

import numpy as np

from synthwright.audit.procedure import audit_plan, list_audit_limits, merge_audit_checks
from synthwright.audit.storage import find_report, get_report_path, write_report
from synthwright.core.arrays import Ints
from synthwright.core.dataset import get_unit_table
from synthwright.core.errors import DataError, StudyError
from synthwright.core.gold import PreprocessingReport
from synthwright.core.progress import Progress, ignore_progress
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_table_units
from synthwright.core.verdict import EvaluationResult
from synthwright.evaluation.evaluator import run_evaluation
from synthwright.evaluation.study_validation import check_study
from synthwright.gold.build import GoldTable
from synthwright.gold.holdout import (
    UNMATCHED,
    compute_holdout_fraction,
    match_partitions,
)
from synthwright.gold.related import GoldDataset, build_gold
from synthwright.gold.related_holdout import match_dataset_partitions, split_data
from synthwright.governance.approval import get_reported_attempt
from synthwright.governance.run_history import (
    detect_input_drift,
    get_pinned_holdout_fraction,
    list_cross_study_warnings,
    load_earlier_implicates,
)
from synthwright.governance.series import (
    count_future_editions,
    find_inherited_plan,
    get_released_attempt,
    has_current_format,
    list_earlier_releases,
)
from synthwright.governance.state_machine import (
    GoldPrepared,
    SealedHoldoutEvaluated,
    apply_transition,
)
from synthwright.io.writing import check_planned_outputs
from synthwright.pipeline.audit_evidence import (
    add_audit_evidence,
    create_recipe,
    is_audit_applicable,
)
from synthwright.pipeline.private_steps import (
    build_private_gold,
    draw_private_candidate,
    evaluate_private_candidate,
)
from synthwright.pipeline.synthesis import synthesize_candidate
from synthwright.release.dossier import write_dossier
from synthwright.schemas.plan import Plan
from synthwright.schemas.record import Attempt, Revision, RunState, Trigger
from synthwright.synthesis.base import FitCache, SynthesisOptions
from synthwright.tuning.plan_search import build_initial_revisions, propose_revision
from synthwright.workspace.drift import build_dataset_profile, hash_table_rows
from synthwright.workspace.formats import PROFILE_FILE
from synthwright.workspace.run import Run, spill_in_run
from synthwright.workspace.serialization import (
    hash_directory,
    load_provenance,
    save_candidate,
    save_gold,
)
from synthwright.workspace.storage import write_private_file
from synthwright.workspace.study_directory import StudyDirectory


@spill_in_run
def prepare_gold(run: Run) -> None:
    """Step 1: build and split the gold-standard dataset of `run`, and record any drift."""
    study, secret = run.load_study(), StudyDirectory.from_run(run).load_split_secret()
    if study.differential_privacy:
        split_gold, preparation = build_private_gold(study)
        save_gold(split_gold, run.gold_directory, {})
        _record_gold(run, split_gold.training, preparation)
        return
    gold = build_gold(study, failing_rows_path=run.confidential / "failing_rows.csv")
    table: Any = gold.table
    check_study(table, study)
    check_planned_outputs((f"synthetic.{each}" for each in study.release.formats), table, study)
    holdout_fraction, warnings = _pin_holdout_fraction(run, get_unit_table(table))
    partitions, unmatched_releases = _match_earlier_releases(run, gold)
    split_gold = split_data(table, study, secret, partitions, holdout_fraction)
    split_gold = replace(split_gold, design=gold.design)
    save_gold(split_gold, run.gold_directory, gold.collect_identifier_values())
    _record_gold(run, table, gold.preparation, warnings, unmatched_releases)


def _record_gold(
    run: Run,
    table: Any,
    preparation: PreprocessingReport,
    warnings: tuple[str, ...] = (),
    unmatched_releases: tuple[str, ...] = (),
) -> None:
    profile = build_dataset_profile(table, StudyDirectory.from_run(run).load_split_secret())
    write_private_file(run.directory / PROFILE_FILE, profile.model_dump_json())
    run.ledger.update_entry(
        run.id, rows_sha256=hash_table_rows(table), input_sha256=preparation.input_sha256
    )
    warnings += list_cross_study_warnings(run)
    drift = detect_input_drift(run, profile)
    apply_transition(run, GoldPrepared(preparation, drift, warnings, unmatched_releases))


def _pin_holdout_fraction(run: Run, table: Table) -> tuple[float, tuple[str, ...]]:
    """Return the first release's holdout fraction, and a warning if `table` implies another."""
    study = run.load_study()
    if study.synthesis.is_partial:
        return 0.0, ()
    default_fraction = compute_holdout_fraction(count_table_units(table), study)
    pinned_fraction = get_pinned_holdout_fraction(run)
    fraction = default_fraction if pinned_fraction is None else pinned_fraction
    run.ledger.update_entry(run.id, holdout_share=fraction)
    warning = (
        f"The holdout stays at the first release's {fraction:.0%}, so that no unit changes sides."
    )
    return fraction, () if fraction == default_fraction else (warning,)


def _match_earlier_releases(
    run: Run, gold: GoldTable | GoldDataset
) -> tuple[Ints, tuple[str, ...]]:
    """Each row's earlier partition, and the releases whose people could not be matched to rows.

    Retention keeps the rows of the latest release, which include the partitions of older ones.
    """
    partitions, unmatched_releases = np.full(len(gold.table), UNMATCHED, np.int8), []
    for release in list_earlier_releases(run):
        if release.directory.exists() and bool(release.load_study().tables) != isinstance(
            gold, GoldDataset
        ):
            raise StudyError(
                f"Release {release.id} and this run differ in whether they have related `tables`, "
                "so their joint risk cannot be measured. Keep the structure of that release."
            )
        # A partial synthesis has no holdout, and would leave none for any later run.
        if release.gold_directory.exists() and len((earlier_gold := release.load_gold()).holdout):
            match = (
                match_dataset_partitions(gold.table, earlier_gold)
                if isinstance(gold, GoldDataset)
                else match_partitions(gold.table, earlier_gold, gold.hash_id_aliases())
            )
            partitions = np.minimum(partitions, match.partitions)
            unmatched_releases += [] if match.is_complete else [release.id]
    return partitions, tuple(unmatched_releases)


def list_initial_revisions(run: Run) -> list[Revision]:
    """List the last release's plan, or else the study's; in an exact repeat, the parent's."""
    revisions = build_initial_revisions(run.load_study())
    if (plan := find_inherited_plan(run)) is not None:
        reasons = ("The last release used this plan, and editions keep one method.",)
        revisions = [Revision(plan=plan, reasons=reasons)]
    attempts = _get_repeated_attempts(run)[: len(revisions)]
    return [*(attempt.revision for attempt in attempts), *revisions[len(attempts) :]]


def revise_plan(run: Run) -> Revision | None:
    """Propose the next plan of `run`. An inherited plan may change only in its protection."""
    study = run.load_study()
    if study.differential_privacy:  # Exact scores must not choose among candidates.
        return None
    if find_inherited_plan(run) is not None:
        remedies = tuple(name for name in study.loop.remedies if name == "protection")
        study = study.model_copy(
            update={"loop": study.loop.model_copy(update={"remedies": remedies})}
        )
    return propose_revision(study, run.read_record().attempts, run.load_gold().training.columns)


def _get_repeated_attempts(run: Run) -> tuple[Attempt, ...]:
    origin = run.read_record().origin
    if origin.trigger is not Trigger.REPEAT or origin.parent is None:
        return ()
    return StudyDirectory.from_run(run).get_run(origin.parent).read_record().attempts


@spill_in_run
def draw_candidate(
    run: Run, attempt_number: int, plan: Plan, progress: Progress = ignore_progress
) -> None:
    """Step 2: draw and store the implicates of `attempt_number` by `plan`, unless they exist."""
    directory = run.get_candidate_directory(attempt_number)
    if directory.exists():
        return
    study, seed = run.load_study(), run.load_seed().derive_child("synthesis", attempt_number)
    if study.differential_privacy:
        candidate = draw_private_candidate(run, seed, progress)
    else:
        cache = run.get_or_create("fits", lambda: FitCache(run.load_seed().derive_child("fits")))
        gold, secret = run.load_gold(), StudyDirectory.from_run(run).load_split_secret()
        options = SynthesisOptions(
            study, plan, cache=cache, progress=progress, cutoff_secret=secret
        )
        candidate = synthesize_candidate(gold.training, options, seed, gold.combined, gold.design)
    save_candidate(candidate, directory)
    for original_attempt in _get_repeated_attempts(run)[attempt_number - 1 : attempt_number]:
        if original_attempt.candidate_sha256 != hash_directory(directory):
            raise DataError(
                f"Attempt {attempt_number} differs from that of run "
                f"{run.read_record().origin.parent}, so the run cannot be repeated exactly. "
                "Use the versions of Python and the libraries that first made it."
            )


@spill_in_run
def evaluate_attempt(
    run: Run, attempt_number: int, revision: Revision, progress: Progress = ignore_progress
) -> Attempt:
    """Step 3 on the stored candidate of `attempt_number`. The caller updates the run record."""
    directory = run.get_candidate_directory(attempt_number)
    return Attempt(
        number=attempt_number,
        revision=revision,
        provenance=load_provenance(directory),
        candidate_sha256=hash_directory(directory),
        verdict=_evaluate_stored_candidate(
            run, attempt_number, revision.plan, progress, sealed=False
        ),
    )


@spill_in_run
def evaluate_on_sealed_holdout(
    run: Run, progress: Progress = ignore_progress
) -> EvaluationResult | None:
    """Record the chosen attempt's risk against the sealed holdout. None if it already has one."""
    record = run.read_record()
    assert record.chosen is not None
    attempt = record.get_attempt(record.chosen)
    # Recorded first, so that the opening counts even if the run is stopped.
    run.ledger.update_entry(run.id, sealed_opened_for=attempt.candidate_sha256)
    if attempt.sealed_verdict is not None:
        return None
    verdict = _evaluate_stored_candidate(
        run, attempt.number, attempt.revision.plan, progress, sealed=True
    )
    apply_transition(run, SealedHoldoutEvaluated(verdict))
    return verdict


def _evaluate_stored_candidate(
    run: Run, attempt_number: int, plan: Plan, progress: Progress, *, sealed: bool
) -> EvaluationResult:
    if run.load_study().differential_privacy:
        return evaluate_private_candidate(run, attempt_number, progress, sealed=sealed)
    gold, study, earlier = run.load_gold(), run.load_study(), load_earlier_implicates(run)
    future_plans = [plan] * count_future_editions(run, plan)
    future: tuple[Table, ...] = ()
    if future_plans:
        progress("Drawing the planned editions", 0, 1)
        seed = run.load_seed().derive_child("editions", attempt_number)
        future = create_recipe(study, future_plans)(gold.training, gold.combined, seed).implicates
    verdict = run_evaluation(
        gold,
        run.load_candidate(attempt_number),
        study,
        run.load_seed().derive_child("evaluation", attempt_number),
        sealed=sealed,
        earlier=[*earlier, *future],
        everything=not sealed,
        exposed_rows=None if sealed else run.confidential / f"most_exposed_{attempt_number}.csv",
        progress=progress,
    )
    if future_plans:
        notice = (
            f"Risk was measured together with {len(future_plans)} planned editions, each drawn "
            "by this plan from the same people (release.editions)."
        )
        verdict = replace(verdict, notices=(*verdict.notices, notice))
    if list_audit_limits(study) and not plan.is_partial:
        verdict = merge_audit_checks(
            verdict, _audit_attempt(run, attempt_number, plan, progress, sealed=sealed)
        )
    releases = list_earlier_releases(run)
    if not (is_audit_applicable(gold, study, earlier) and all(map(has_current_format, releases))):
        return verdict
    # The sealed evaluation draws new splits, which played no part in choosing the attempt.
    seed = run.load_seed().derive_child("sealed audit" if sealed else "audit", attempt_number)
    earlier_plans = [get_released_attempt(r).revision.plan for r in releases]
    plans = [plan, *earlier_plans, *future_plans]
    return add_audit_evidence(verdict, gold, study, plans, seed, progress)


def _audit_attempt(
    run: Run, attempt_number: int, plan: Plan, progress: Progress, *, sealed: bool
) -> EvaluationResult:
    """Attack shadow models of `plan`, and store the report and the exposed units."""
    training = run.load_gold().training
    seed = run.load_seed().derive_child("shadow models", attempt_number, sealed)
    audit = audit_plan(training, create_recipe, run.load_study(), plan, seed, progress=progress)
    audit.write_exposed_units(training, run.confidential / f"exposed_units_{attempt_number}.csv")
    write_report(get_report_path(run, attempt_number), audit.report)
    return audit.report.verdict


@spill_in_run
def write_run_dossier(run: Run) -> Attempt | None:
    """Write the dossier of `run`, and return the attempt that it plots, if any."""
    record = run.read_record()
    # The rows may have caused the crash, and plotting them would delay a run that is stopping.
    attempt = get_reported_attempt(record) if record.state is not RunState.CRASHED else None
    gold, candidate = (
        (run.load_gold(), run.load_candidate(attempt.number)) if attempt else (None, None)
    )
    audit = find_report(run, attempt.number) if attempt else None
    write_dossier(run.review, run.load_study(), record, gold, candidate, audit)
    return attempt
