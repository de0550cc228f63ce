"""The package of a private run. Its writer is given no confidential row and no exact score."""

from pathlib import Path

from synthwright.core.candidate import Candidate
from synthwright.core.gold import GoldStandard
from synthwright.core.verdict import EvaluationResult
from synthwright.gold.private.resolution import resolve_private_study
from synthwright.governance.series import list_earlier_releases
from synthwright.privacy.accountant import Accountant
from synthwright.release.edition_changes import compare_with_last_edition
from synthwright.release.package import write_release
from synthwright.release.privacy_statement import build_privacy_statement
from synthwright.workspace.run import Run


def write_private_release(output_directory: Path, run: Run, candidate: Candidate) -> None:
    """Write the package of `candidate`, the chosen attempt of `run`, to `output_directory`.

    The leak scan searches for the seed and for local paths only. A search for confidential values
    would make the package's existence depend on single rows.
    """
    study, record = resolve_private_study(run.load_study()), run.read_record()
    assert candidate.provenance.guarantee is not None
    statement = build_privacy_statement(
        study,
        candidate.provenance.guarantee,
        Accountant(run.directory.parent).sum_charges(),
        any(
            not earlier.differential_privacy or earlier.unit_columns != study.original.unit_columns
            for earlier in map(Run.load_study, list_earlier_releases(run))
        ),
    )
    attempts = tuple(
        a.model_copy(update={"verdict": EvaluationResult(())}) for a in record.attempts
    )
    no_rows = study.domain.create_empty_table()
    write_release(
        output_directory,
        study.resolved,
        record.model_copy(update={"attempts": attempts, "preparation": None}),
        GoldStandard(no_rows, no_rows, no_rows),
        candidate,
        run.load_seed(),
        {},
        compare_with_last_edition(run),
        statement,
    )
