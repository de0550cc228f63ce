"""Property tests: no identifying value is disclosed, for any layout of the input."""

import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from support.evaluation import get_check
from support.identities import find_secrets, generate_scenario
from support.service import COMMAND, build_seeded_environment
from synthwright.cli.main import build_app
from synthwright.core.seed import Seed
from synthwright.core.verdict import Outcome
from synthwright.evaluation.evaluator import run_evaluation
from synthwright.gold import preparation
from synthwright.gold.build import build_table_and_report
from synthwright.gold.holdout import split_holdout
from synthwright.gold.privacy_units import UnitDetection
from synthwright.io.dataframe import to_frame
from synthwright.pipeline.synthesis import synthesize_candidate
from synthwright.schemas.study import Study
from synthwright.synthesis.base import SynthesisOptions

IDENTIFIERS = ["name", "email", "phone", "address"]


def build_scenario_strategy(max_rows):
    return st.builds(
        generate_scenario,
        st.integers(0, 2**32),
        count=st.integers(40, 200),
        max_rows=max_rows,
        ids=st.sampled_from(["absent", "blank", "mixed", "complete"]),
        identifiers=st.lists(st.sampled_from(IDENTIFIERS), unique=True, max_size=2),
        has_birth_date=st.booleans(),
        duplicates=st.booleans(),
        rename=st.booleans(),
        shuffle=st.booleans(),
    )


@given(build_scenario_strategy(st.integers(1, 100)))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_commands_any_scenario_output_no_distinctive_value(tmp_path, scenario):
    data, study, output = (tmp_path / name for name in ("in.csv", "study.yaml", "out.csv"))
    scenario.frame.to_csv(data, index=False)
    texts = []
    for arguments in (
        ["init", data, "-o", study, "--force"],
        ["check", study],
        ["synthesize", study, "-o", output, "--seed", "1"],
    ):
        result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0 and "Privacy unit" in result.output
        texts.append(result.output)
    texts += [study.read_text(), output.read_text()]
    assert find_secrets("\n".join(texts), scenario.secrets) == []


@pytest.mark.parametrize(
    ("ids", "identifiers", "max_rows"), [("blank", ["email"], 12), ("absent", ["name"], 30)]
)
def test_run_releases_no_distinctive_value(tmp_path, ids, identifiers, max_rows):
    options = {"has_birth_date": True, "duplicates": True, "rename": True, "shuffle": True}
    scenario = generate_scenario(
        1, count=3000, max_rows=max_rows, ids=ids, identifiers=identifiers, **options
    )
    scenario.frame.to_csv(tmp_path / "visits.csv", index=False)
    run_arguments = ["run", "study.yaml", "--set", "thresholds.preset=restricted-access"]
    # With many rows a person, flat synthesis is near the limit on near copies. A release is needed
    # to search it for distinctive values, so that check is advisory here.
    run_arguments += ["--set", "thresholds.checks.near_copies.blocking=false"]
    console = ""
    for arguments in (["init", "visits.csv"], run_arguments):
        result = subprocess.run(
            [*COMMAND, *arguments],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            env=build_seeded_environment(tmp_path),
        )
        console += result.stdout + result.stderr
    assert result.returncode == 0, console
    (directory,) = tmp_path.glob("workspace/study/*/release")
    paths = [*directory.iterdir(), *directory.parent.glob("review/*")]
    assert "Privacy unit" in (directory.parent / "review/dossier.html").read_text()
    text = "\n".join([console, *(path.read_text() for path in paths)])
    assert find_secrets(text, scenario.secrets) == []


@given(build_scenario_strategy(st.integers(20, 100)))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_run_evaluation_without_unit_detection_fails_leaking_file(monkeypatch, scenario):
    monkeypatch.setattr(
        preparation, "detect_units", lambda table, **_: UnitDetection(table, None, ())
    )
    study = Study(synthesis={"method": "cart"}, gold={"holdout": 0.2})
    table, _ = build_table_and_report(study, scenario.frame)
    assert table.units is None and len(table.names) == scenario.frame.shape[1]
    gold = split_holdout(table, study, Seed(1))
    candidate = synthesize_candidate(
        gold.training, SynthesisOptions(study, study.synthesis), Seed(2), table
    )
    assert find_secrets(to_frame(candidate.implicates[0], None).to_csv(), scenario.secrets)
    result = run_evaluation(gold, candidate, study, Seed(3), sealed=True)
    assert get_check(result, "identifying_values").outcome is Outcome.FAIL
