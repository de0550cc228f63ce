"""Related tables through the commands, the Python API and Steps 1 to 4 of a stored run."""

import json
from dataclasses import replace

import frictionless
import numpy as np
import pandas as pd
import pytest
import yaml

import synthwright
from support.linked_tables import generate_courses
from support.runs import overwrite_record
from synthwright.cli.commands import synthesize
from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.errors import DataError, StudyError
from synthwright.core.progress import ignore_progress
from synthwright.core.seed import Seed
from synthwright.governance.overrides import list_input_overrides, load_governed_study
from synthwright.governance.run_creation import begin_run
from synthwright.pipeline import run_steps
from synthwright.pipeline.related_audit import audit_dataset_splits
from synthwright.release.checksums import verify_package
from synthwright.release.metadata import parse_codebook
from synthwright.release.package import write_release
from synthwright.schemas.loading import load_study
from synthwright.schemas.operations import Drift, Watch
from synthwright.schemas.record import Origin, Revision, Trigger
from synthwright.workspace.drift import build_dataset_profile, compare_profiles
from synthwright.workspace.file_watcher import FileWatcher
from synthwright.workspace.serialization import hash_directory
from synthwright.workspace.study_directory import StudyDirectory

RARE_REGION = "Atlantis Minor"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("related")
    frames, tables = generate_courses(300)
    for name in ("enrolments", "fees", "marks"):
        frames[name] = frames[name].assign(student_id=lambda f: "ST-" + f["student_id"].astype(str))
    frames["enrolments"].iloc[0, 3] = RARE_REGION
    for name, frame in frames.items():
        frame.to_csv(directory / f"uni_{name}.csv", index=False)
        tables[name]["input"] = {"path": f"uni_{name}.csv"}
    settings = {"tables": tables, "synthesis": {"method": "cart"}, "gold": {"holdout": 0.3}}
    (directory / "study.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return frames, directory / "study.yaml"


@pytest.fixture(scope="module")
def run(inputs):
    study = load_study(inputs[1])
    study_directory = StudyDirectory(inputs[1].parent / "workspace" / study.name)
    with study_directory.acquire_lock():
        run = begin_run(study_directory, study, Origin(), {})
    run_steps.prepare_gold(run)
    run_steps.draw_candidate(run, 1, study.synthesis)
    attempt = run_steps.evaluate_attempt(run, 1, Revision(plan=study.synthesis))
    overwrite_record(run, attempts=(attempt,), chosen=1)
    return run


def build_package(run, directory, study=None, candidate=None):
    return write_release(
        directory / "package",
        study or run.load_study(),
        run.read_record(),
        run.load_gold(),
        candidate or run.load_candidate(1),
        run.load_seed(),
        run.load_identifier_values(),
    )


def assert_keys_hold(synthetic, real):
    joined = synthetic["marks"].merge(synthetic["exams"]).merge(synthetic["enrolments"])
    assert len(joined) == len(synthetic["marks"]) > 0
    assert set(joined["student_id"]).isdisjoint(real["enrolments"]["student_id"])
    pd.testing.assert_frame_equal(synthetic["exams"][list(real["exams"])], real["exams"])


def test_write_release_related_tables_carry_valid_keys(inputs, run, tmp_path):
    package = build_package(run, tmp_path)
    verify_package(package)
    assert_keys_hold(
        {name: pd.read_csv(package / f"{name}_1.csv") for name in inputs[0]}, inputs[0]
    )
    report = frictionless.validate(package / "datapackage.json")
    assert report.valid, report.flatten(["type", "note"])
    resources = json.loads((package / "datapackage.json").read_text())["resources"]
    fees = next(each["schema"] for each in resources if each["table"] == "fees")
    assert fees["primaryKey"] == ["module", "year", "student_id"]
    assert fees["foreignKeys"][0]["reference"]["resource"] == "enrolments_1_csv"
    codebook, guide = ((package / name).read_text() for name in ("codebook.csv", "guide.md"))
    assert list(parse_codebook(codebook, "marks")) == list(inputs[0]["marks"])
    assert all(f"{name}_1.csv" in guide for name in inputs[0])
    assert "ST-" not in codebook + guide


@pytest.mark.parametrize("text", [RARE_REGION, "ST-1003"])
def test_write_release_confidential_text_of_any_table_is_blocked(run, tmp_path, text):
    study = run.load_study().model_copy(update={"description": f"Includes {text}."})
    with pytest.raises(DataError, match="blocked the release"):
        build_package(run, tmp_path, study=study)


def test_write_release_rare_level_in_child_file_is_blocked(run, tmp_path):
    candidate = run.load_candidate(1)
    table = candidate.implicates[0].tables["enrolments"]
    regions = table.frame["region"].cat.rename_categories({"north": RARE_REGION})
    leaky = {"enrolments": replace(table, frame=table.frame.assign(region=regions))}
    candidate = replace(candidate, implicates=(candidate.implicates[0].replace_tables(leaky),))
    with pytest.raises(DataError, match=r"rare category of enrolments\.region, in .*enrolments_1"):
        build_package(run, tmp_path, candidate=candidate)


def test_write_run_dossier_plots_each_table_and_names_public_ones(run):
    run_steps.write_run_dossier(run)
    page = (run.review / "dossier.html").read_text()
    assert "marks.score" in page and "The public tables courses, exams" in page
    assert RARE_REGION not in page


def test_draw_candidate_exact_repeat_gives_same_files(run):
    study_directory, study = StudyDirectory.from_run(run), run.load_study()
    with study_directory.acquire_lock():
        origin = Origin(trigger=Trigger.REPEAT, parent=run.id)
        repeat = begin_run(study_directory, study, origin, {})
    run_steps.draw_candidate(repeat, 1, study.synthesis)
    expected_hash = run.read_record().attempts[0].candidate_sha256
    assert hash_directory(repeat.get_candidate_directory(1)) == expected_hash


def test_compare_profiles_child_table_shrinks_reports_it(run):
    dataset = run.load_gold().combined
    shrunk = dataset.take_rows({"marks": list(range(100))})
    profiles = (build_dataset_profile(each, run.load_seed()) for each in (dataset, shrunk))
    assert "rows of marks" in next(compare_profiles(*profiles, Drift()))


def test_synthesize_command_writes_files_named_as_inputs(inputs, tmp_path):
    frames, study_path = inputs
    with pytest.raises(StudyError, match="would overwrite the input"):
        synthesize.command(study_path, study_path.parent)
    with pytest.raises(StudyError, match="give -o a directory"):
        synthesize.command(study_path, tmp_path / "out.csv")
    synthesize.command(study_path, tmp_path / "out")
    assert_keys_hold({n: pd.read_csv(tmp_path / "out" / f"uni_{n}.csv") for n in frames}, frames)


def test_synthesize_dict_of_frames_without_study_returns_same_dtypes(inputs):
    (synthetic,) = synthwright.synthesize(inputs[0], method="cart", seed=1, progress=False)
    assert_keys_hold(synthetic, inputs[0])
    assert all(synthetic[name].dtypes.equals(frame.dtypes) for name, frame in inputs[0].items())


def test_evaluate_copied_tables_with_orphan_fails_on_both(inputs):
    frames, study_path = inputs
    copy = frames | {"enrolments": frames["enrolments"].iloc[1:]}
    evaluation = synthwright.evaluate(study_path.parent, copy, study=study_path, everything=False)
    failed = evaluation.checks.query("outcome == 'fail'")["metric"]
    assert {"key_errors", "identifying_values"} <= set(failed)


@pytest.mark.parametrize(("step", "expected"), [(1, "pass"), (7919, "fail")])
def test_evaluate_shared_numeric_keys_fail_unless_they_are_row_numbers(step, expected):
    def generate_tables(seed):
        rng, ids = (
            np.random.default_rng(seed),
            np.arange(1, 201) * step + np.arange(200) ** 2 % step,
        )
        visits = pd.DataFrame(
            {"person_id": rng.choice(ids, 400), "ward": rng.choice(["a", "b"], 400)}
        )
        return {
            "people": pd.DataFrame({"person_id": ids, "sex": rng.choice(["F", "M"], 200)}),
            "visits": visits,
        }

    evaluation = synthwright.evaluate(generate_tables(0), generate_tables(1), everything=False)
    assert evaluation.checks.loc["people: identifying_values", "outcome"] == expected


def test_load_governed_study_override_of_public_table_raises(inputs):
    with pytest.raises(StudyError, match="cannot weaken or replace tables"):
        load_governed_study(inputs[1], ["tables.courses.input.path=uni_marks.csv"])


def test_list_input_overrides_reads_private_tables_beside_new_file(inputs, tmp_path):
    study = load_governed_study(inputs[1], list_input_overrides(inputs[1], tmp_path / "READY"))
    assert study.inputs["marks"].path == tmp_path / "uni_marks.csv"
    assert study.inputs["courses"].path.parent == inputs[1].parent


def test_poll_stable_files_batched_waits_for_all_and_reports_one(tmp_path):
    watcher = FileWatcher(Watch(folder=tmp_path, pattern="*", quiet_seconds=10), is_batched=True)
    for now, name in ((0, "a.csv"), (8, "b.csv")):
        (tmp_path / name).write_text("x")
        assert watcher.poll_stable_files(now) == []
    assert watcher.poll_stable_files(12) == []
    (file,) = watcher.poll_stable_files(18)
    watcher.mark_handled(file)
    assert watcher.poll_stable_files(40) == []


def test_audit_dataset_splits_copying_recipe_fails_and_blocks(run):
    def copy_training(training, reference, seed):
        return Candidate((training,), Provenance({}, None, len(training)))

    checks = run.read_record().attempts[0].verdict.checks
    advisory = [replace(c, blocking=False) for c in checks if c.name == "all tables: copied_rows"]
    audit = audit_dataset_splits(
        run.load_gold().combined,
        copy_training,
        run.load_study(),
        Seed(1),
        advisory,
        [3],
        ignore_progress,
    )
    assert [check.name for check in audit.failures] == ["all tables: copied_rows"]
