"""A file that is too small for a holdout takes its evidence from an audit."""

from unittest import mock

from support.datasets import generate_people
from support.evaluation import get_check
from support.service import write_study
from synthwright.pipeline import audit_evidence


def test_run_small_file_learns_from_all_rows_and_pools_later_editions(service, cli):
    study = write_study(service.directory, "small", generate_people(600, seed=11))
    assert cli("run", study).status == 0
    write_study(service.directory, "small", generate_people(640, seed=11), gold={"holdout": 0.3})
    with mock.patch.object(
        audit_evidence, "create_recipe", wraps=audit_evidence.create_recipe
    ) as create_recipe:
        assert cli("run", study).status == 0

    assert [len(call.args[1]) for call in create_recipe.call_args_list] == [2, 2]
    for run, row_count in zip(service.list_runs("small"), (600, 640), strict=True):
        (attempt,) = run.read_record().attempts
        check = get_check(attempt.verdict, "membership_reconstruction")
        assert attempt.provenance.training_rows == row_count
        assert attempt.verdict.refit_count and attempt.sealed_verdict.refit_count
        assert "refits" in check.explanation
        assert "Evidence: an audit" in (run.review / "dossier.html").read_text()


def test_run_tiny_file_is_refused_in_one_sentence(service, cli):
    result = cli("run", write_study(service.directory, "tiny", generate_people(50, seed=12)))
    assert result.status == 3 and "too small" in result.text
