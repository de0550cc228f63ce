"""The steps of a run as Prefect tasks. They add progress, retries and artifacts to the pipeline."""

from pathlib import Path
from typing import Any

from prefect import State
from prefect.runtime import flow_run

from synthwright.core.errors import InputUnavailable
from synthwright.governance.overrides import load_governed_study, resolve_rerun_study
from synthwright.governance.run_creation import begin_run
from synthwright.pipeline import run_steps
from synthwright.release.finalization import finalize_release
from synthwright.release.plots.attempts import plot_attempts
from synthwright.schemas.plan import Plan
from synthwright.schemas.record import Attempt, Origin, Revision, RunState
from synthwright.schemas.study import Study
from synthwright.tasks.artifacts import create_attempts_plot_artifact, create_check_table_artifact
from synthwright.tasks.base import define_task
from synthwright.tasks.progress import check_cancellation, create_progress_callback
from synthwright.workspace.risk_coverage import compute_risk_limits
from synthwright.workspace.run import Run
from synthwright.workspace.study_directory import StudyDirectory


@define_task("Step 0: read the study")
def read_study(path: Path, overrides: list[str]) -> Study:
    return load_governed_study(path, overrides)


@define_task("Step 0: read the stored study")
def read_stored_study(
    run: Run, overrides: list[str], study_path: Path | None, *, exact: bool
) -> tuple[Study, list[str]]:
    return resolve_rerun_study(run, overrides, study_path, exact=exact)


@define_task("Step 0: fix the thresholds")
def start_run(directory: Path, study: Study, origin: Origin) -> Run:
    return begin_run(
        StudyDirectory(directory), study, origin, compute_risk_limits(study), flow_run.id
    )


@define_task("Step 1: build the gold standard")
def build_gold(run: Run) -> None:
    create_progress_callback("Step 1: reading and validating")
    run_steps.prepare_gold(run)


def build_gold_with_retries(run: Run) -> None:
    """Retry `build_gold` after `InputUnavailable`, and after no other failure."""
    delays = list(run.load_study().operations.read_retry_seconds)
    build_gold.with_options(
        retries=len(delays),
        retry_delay_seconds=delays or 0,
        retry_condition_fn=_is_transient_failure,
    )(run)


def _is_transient_failure(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, InputUnavailable)


@define_task("Step 2: synthesize, attempt {attempt}")
def draw_candidate(run: Run, attempt: int, plan: Plan) -> None:
    run_steps.draw_candidate(
        run, attempt, plan, create_progress_callback(f"Step 2, attempt {attempt}")
    )


@define_task("Step 3: evaluate, attempt {attempt}")
def evaluate_candidate(run: Run, attempt: int, revision: Revision) -> Attempt:
    title = f"attempt {attempt}"
    result = run_steps.evaluate_attempt(
        run, attempt, revision, create_progress_callback(f"Step 3, {title}")
    )
    create_check_table_artifact(run.load_study().name, title, result.verdict)
    return result


@define_task("Step 3: revise the plan after attempt {attempt}")
def revise_plan(run: Run, attempt: int) -> Revision | None:
    return run_steps.revise_plan(run)


@define_task("Step 3: open the sealed holdout")
def open_sealed_holdout(run: Run) -> None:
    if verdict := run_steps.evaluate_on_sealed_holdout(
        run, create_progress_callback("Step 3, sealed holdout")
    ):
        create_check_table_artifact(run.load_study().name, "sealed holdout", verdict)


@define_task("Step 4: release")
def release_candidate(run: Run) -> tuple[RunState, str]:
    check_cancellation()
    create_progress_callback("Step 4: packaging")
    return finalize_release(run)


@define_task("Step 4: write the dossier")
def document_run(run: Run) -> None:
    create_progress_callback("Step 4: writing the dossier")
    if run_steps.write_run_dossier(run):
        record = run.read_record()
        create_attempts_plot_artifact(record.study_name, plot_attempts(record.attempts))
