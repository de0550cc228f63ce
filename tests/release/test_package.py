import csv
import json
import re
import subprocess
from contextlib import chdir
from dataclasses import replace
from importlib.resources import files
from typing import get_args

import frictionless
import jsonschema
import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import synthwright
from support.external_dependencies import require_program, require_r_packages
from support.runs import overwrite_record
from synthwright.core.candidate import CombiningRule
from synthwright.core.errors import DataError
from synthwright.governance.approval import record_decision
from synthwright.governance.identity import load_identity
from synthwright.release import fitness_for_use
from synthwright.release.checksums import verify_package
from synthwright.release.finalization import ensure_verified_package, finalize_release
from synthwright.release.package import DOCUMENTS
from synthwright.release.public_description import round_row_count
from synthwright.release.public_metadata import RelationshipBands
from synthwright.release.rendering import escape_markdown
from synthwright.schemas.release import Format


@pytest.fixture
def make_release(make_run, measured):
    def create_release(rule=CombiningRule.SIMPLE, variance_inflation=1.0, **settings):
        candidate = settings.pop("candidate", measured.candidate)
        provenance = replace(candidate.provenance, rule=rule, variance_inflation=variance_inflation)
        candidate = replace(candidate, provenance=provenance)
        run = make_run(candidate=candidate, **settings)
        finalize_release(run)
        return run.release

    return create_release


def extract_snippet(package_directory, language):
    return re.search(
        f"```{language}\n(.*?)```", (package_directory / "guide.md").read_text(), re.DOTALL
    )[1]


def combine_snippet_model(package_directory):
    formula = re.search(r'ols\("(.*?)"', extract_snippet(package_directory, "python"))[1]
    return synthwright.combine(package_directory, formula)[["estimate", "se", "low", "high"]]


def test_write_release_lists_expected_files_and_passes_frictionless(make_release):
    licence = {"name": "CC-BY-4.0", "url": "https://creativecommons.org/licenses/by/4.0/"}
    settings = {"formats": ["csv", "dta"], "publisher": "The Office", "licence": licence}
    package_directory = make_release(
        release=settings | {"marker_column": "origin", "source": "A survey"}
    )
    data_files = {f"synthetic_{n}.{format}" for n in (1, 2, 3) for format in ("csv", "dta")}
    assert {path.name for path in package_directory.iterdir()} == {
        *data_files,
        *DOCUMENTS,
        "SHA256SUMS",
    }
    report = frictionless.validate(package_directory / "datapackage.json")
    assert report.valid, report.flatten(["type", "message"])[:3]
    assert set(pd.read_csv(package_directory / "synthetic_3.csv").origin) == {"synthetic"}
    with pd.read_stata(package_directory / "synthetic_1.dta", iterator=True) as reader:
        assert "synthetic" in reader.data_label.lower()
    assert yaml.safe_load((package_directory / "CITATION.cff").read_text())["authors"] == [
        {"name": "The Office"}
    ]
    assert "height,missing,-8," in (package_directory / "codebook.csv").read_text()
    check = [require_program("sha256sum"), "--check", "--quiet", "SHA256SUMS"]
    assert subprocess.run(check, cwd=package_directory).returncode == 0


@pytest.mark.parametrize(
    "release",
    [
        {"formats": list(get_args(Format))},
        {"formats": ["xpt"], "licence": {"name": "Own-terms"}, "publisher": "A", "source": "B"},
        {"licence": {"name": "CC0-1.0", "url": "https://example.org/cc0"}, "version": "2027.1"},
    ],
)
def test_render_datapackage_is_valid_under_version_2_profile(make_release, release):
    rule = None if "licence" in release else CombiningRule.PARTIAL
    descriptor = json.loads((make_release(rule, release=release) / "datapackage.json").read_text())
    profile = json.loads((files("dplib") / "profiles/2.0/datapackage.json").read_text())
    assert descriptor["$schema"] == "https://datapackage.org/profiles/2.0/datapackage.json"
    jsonschema.validate(descriptor, profile)
    dialect_keys = profile["properties"]["resources"]["items"]["properties"]["dialect"]
    for resource in descriptor["resources"]:
        assert set(resource.get("dialect", ())) <= set(dialect_keys["properties"])


@pytest.fixture(params=[*get_args(Format), "xpt5"])
def single_format_package(request, make_release, measured, monkeypatch):
    """A release in one format, whose example regresses on a column with a missing code."""
    no_pairs = RelationshipBands((), (), (), is_incomplete=False)
    monkeypatch.setattr(fitness_for_use, "classify_relationships", lambda *_: no_pairs)
    names = ["age", "sex", "height", *([] if request.param == "xpt5" else ["interviewed"])]
    implicates = tuple(
        table.select(names).take(np.arange(300)) for table in measured.candidate.implicates[:2]
    )
    candidate = replace(measured.candidate, implicates=implicates)
    return make_release(candidate=candidate, release={"formats": [request.param.rstrip("5")]})


def test_build_snippets_each_format_is_read(single_format_package, tmp_path):
    expected = combine_snippet_model(single_format_package)
    with chdir(single_format_package):
        exec(extract_snippet(single_format_package, "python"), namespace := {})
    np.testing.assert_allclose(namespace["result"], expected, rtol=1e-9)
    for path in single_format_package.glob("*_1.xpt"):
        version = 8 if b"LIBV8" in path.read_bytes() else 5
        assert f'import sasxport{version} "' in extract_snippet(single_format_package, "stata")
    if list(single_format_package.glob("*.parquet")):
        return  # Debian does not package R's arrow.
    script = extract_snippet(single_format_package, "r")
    require_r_packages(*re.findall(r"(\w+)::", script))
    output_path = tmp_path / "result.csv"
    script += f"write.csv(result, '{output_path}')"
    command = [require_program("Rscript"), "-"]
    subprocess.run(command, input=script, text=True, cwd=single_format_package, check=True)
    np.testing.assert_allclose(pd.read_csv(output_path, index_col=0), expected, rtol=1e-9)


def test_write_release_same_candidate_gives_identical_bytes(make_release):
    assert verify_package(make_release()) == verify_package(make_release())


def test_verify_package_modified_files_are_named(make_release):
    package_directory = make_release()
    (package_directory / "synthetic_1.csv").write_text("age\n")
    (package_directory / "guide.md").rename(package_directory / "other.md")
    expected_message = (
        "guide.md is missing; other.md does not belong to it; synthetic_1.csv has been altered"
    )
    with pytest.raises(DataError, match=expected_message):
        verify_package(package_directory)


@pytest.fixture(params=CombiningRule)
def combinable_package(request, make_release, measured):
    rule, table = request.param, measured.candidate.implicates[0]
    implicate_count = max(3, rule.min_implicates)
    # Parts that differ widely, since the full rule's interval is unbounded for similar ones.
    order = np.argsort(
        table.get_numbers("age") + np.random.default_rng(0).normal(0, 15, len(table))
    )
    parts = tuple(map(table.take, order[: implicate_count * 200].reshape(implicate_count, -1)))
    inflation = 1.0 if rule is CombiningRule.PROPER else 1.5
    return make_release(rule, inflation, candidate=replace(measured.candidate, implicates=parts))


def test_build_snippets_python_matches_combine(combinable_package):
    with chdir(combinable_package):
        exec(extract_snippet(combinable_package, "python"), namespace := {})
    expected = combine_snippet_model(combinable_package)
    pd.testing.assert_frame_equal(namespace["result"], expected, check_names=False, rtol=1e-9)


def test_build_snippets_r_matches_combine(combinable_package, tmp_path):
    output_path = tmp_path / "result.csv"
    script = f"{extract_snippet(combinable_package, 'r')}\nwrite.csv(result, '{output_path}')"
    subprocess.run(
        [require_program("Rscript"), "-"],
        input=script,
        text=True,
        cwd=combinable_package,
        check=True,
    )
    np.testing.assert_allclose(
        pd.read_csv(output_path, index_col=0), combine_snippet_model(combinable_package), rtol=1e-7
    )


@pytest.mark.parametrize("inflation", [1.0, 7.0])
def test_write_release_guide_stata_code_and_metadata_state_same_inflation(make_release, inflation):
    package_directory = make_release(variance_inflation=inflation)
    guide = (package_directory / "guide.md").read_text()
    metadata = json.loads((package_directory / "datapackage.json").read_text())["synthesis"]
    assert metadata["varianceInflation"] == inflation
    assert ("multiply the variance by 7." in guide) == ("t = t * 7 " in guide) == (inflation > 1)


def test_render_guide_without_combining_rule_has_no_snippet(make_release):
    package_directory = make_release(None)
    assert "Do not report standard" in (package_directory / "guide.md").read_text()
    assert "```python" not in (package_directory / "guide.md").read_text()
    assert (
        json.loads((package_directory / "datapackage.json").read_text())["synthesis"][
            "combiningRule"
        ]
        is None
    )


def test_render_guide_method_detail_controls_disclosure(make_release):
    guides = {
        detail: (make_release(release={"method_detail": detail}) / "guide.md").read_text()
        for detail in ("minimal", "standard", "full")
    }
    assert ["cart" in text for text in guides.values()] == [False, True, True]
    assert ["in their order" in text for text in guides.values()] == [False, False, True]


def test_render_guide_small_score_change_gives_identical_bytes(make_run, measured):
    def perturb_measurement(measurement):
        return replace(measurement, value=measurement.value and measurement.value * (1 + 1e-4))

    runs = make_run(), make_run()
    attempt = runs[1].read_record().attempts[0]
    verdict = replace(
        attempt.verdict,
        measurements=tuple(map(perturb_measurement, attempt.verdict.measurements)),
        checks=tuple(
            replace(c, measurement=perturb_measurement(c.measurement))
            for c in attempt.verdict.checks
        ),
    )
    overwrite_record(runs[1], attempts=(attempt.model_copy(update={"verdict": verdict}),))
    for run in runs:
        finalize_release(run)
    assert verify_package(runs[0].release) == verify_package(runs[1].release)
    fitness = (
        (runs[0].release / "guide.md").read_text().split("## What is in")[0].split("## What")[1]
    )
    assert set(re.findall(r"\d[\d.]*", fitness)) <= {"5", "10", "25"}


def test_render_guide_failed_use_case_is_not_supported(make_run, measured):
    name = next(check.name for check in measured.verdict.checks if check.measurement.use_case)
    run = make_run(failing=[name])
    record_decision(
        run,
        load_identity(),
        ensure_verified_package,
        approves=True,
        reason="Others matter more.",
        waives=[name],
    )
    finalize_release(run)
    assert re.search(r"Earnings.*\*\*Not supported", (run.release / "guide.md").read_text())


def test_render_codebook_formula_label_is_escaped(make_release, measured):
    table = measured.candidate.implicates[0]
    columns = tuple(replace(column, label="=1+1") for column in table.columns)
    package_directory = make_release(
        candidate=replace(measured.candidate, implicates=(replace(table, columns=columns),))
    )
    with (package_directory / "codebook.csv").open() as file:
        assert {row["label"] for row in csv.DictReader(file) if row["entry"] == "type"} == {"'=1+1"}


@given(st.text("ab1_*`[]()<>!|&#\\-+=.~: \n", min_size=1).filter(str.strip))
def test_escape_markdown_any_text_parses_as_plain_text(text):
    opening, inline, _ = MarkdownIt("js-default").parse(escape_markdown(text))
    assert opening.type == "paragraph_open"
    assert [(part.type, part.content) for part in inline.children] == [
        ("text", " ".join(text.split()))
    ]


@given(st.integers(500, 10**9))
def test_round_row_count_gives_multiple_of_ten_within_one_percent(row_count):
    assert round_row_count(row_count) % 10 == 0
    assert abs(round_row_count(row_count) / row_count - 1) <= 0.01
