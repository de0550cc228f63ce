"""The manual's examples run, its links resolve, and its generated pages are current."""

import inspect
import re
import runpy
import shlex
import subprocess

import numpy as np
import pandas as pd
import pytest
import yaml

import synthwright
from support.external_dependencies import REPOSITORY
from support.service import COMMAND, build_seeded_environment
from synthwright.cli.example import write_example
from synthwright.schemas.loading import load_study, parse_document
from synthwright.schemas.study import Study

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.glob("*.md"))]
GENERATOR = runpy.run_path(DOCS / "make_reference.py")


def extract_code_blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def extract_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_render_pages_with_current_schema_and_presets_matches_committed_files():
    pages = GENERATOR["render_pages"]()
    assert pages.keys() == {"study-reference.md", "study.schema.json", "presets.md"}
    for name, text in pages.items():
        assert (DOCS / name).read_text() == text, "Run: python docs/make_reference.py"


def test_render_reference_with_study_schema_lists_every_key():
    schema = Study.model_json_schema()
    reference = GENERATOR["render_reference"](schema)
    models = [schema, *schema["$defs"].values()]
    keys = {key for model in models for key in model.get("properties", ())}
    assert {key for key in keys if not re.search(rf"[`.]{key}`", reference)} == set()


def test_render_presets_with_overrides_merges_them_into_base_checks(tmp_path):
    (tmp_path / "public-release.yaml").write_text(
        "a: {limit: 0.1}\nb: {limit: 0.2}\nc: {metric: a, subgroup: outliers, limit: 3}"
    )
    (tmp_path / "other.yaml").write_text("a: {blocking: false}\nb: {limit: 0.5}")
    assert GENERATOR["render_presets"](tmp_path).splitlines()[-3:] == [
        "| `a` | 0.1 | 0.1, advisory |",
        "| `b` | 0.2 | 0.5 |",
        "| `c` (`a` among `outliers`) | 3 |  |",
    ]


@pytest.mark.parametrize(
    "name", ["fit", "load", "synthesize", "evaluate", "combine", "load_study", "save_study"]
)
def test_python_api_page_for_each_function_lists_its_parameters(name):
    page = (DOCS / "python-api.md").read_text()
    documented = re.search(rf"^{name}\((.*?)\)$", page, re.DOTALL | re.MULTILINE)[1]
    expected = list(inspect.signature(getattr(synthwright, name)).parameters)
    assert re.findall(r"(?:^|,)\s*(\w+)", documented) == expected


def test_python_api_page_for_returned_objects_lists_their_keys():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.integers(0, 5, 400), "y": rng.integers(0, 5, 400)})
    (frame,) = synthwright.synthesize(data, method="normal", seed=1)
    evaluation = synthwright.evaluate(data, frame, everything=False)
    estimates = synthwright.combine(frame, "y ~ x")
    keys = [*frame.attrs, *evaluation.to_dict(), *evaluation.checks, *estimates]
    page = (DOCS / "python-api.md").read_text()
    assert [key for key in keys if f"`{key}`" not in page] == []


def test_links_on_every_page_resolve_to_file_and_heading():
    broken_links = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in extract_anchors(target)):
                broken_links.append(f"{page.name}: {path}#{anchor}")
    assert broken_links == []


def test_readme_for_every_page_has_link():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_load_study_with_manual_examples_succeeds():
    studies = [load_study(path) for path in DOCS.glob("studies/*.yaml")]
    for page in PAGES:
        for language, text in extract_code_blocks(page):
            keys = yaml.safe_load(text) if language == "yaml" else None
            if isinstance(keys, dict) and keys.keys() & Study.model_fields.keys():
                studies.append(parse_document(text, Study, page.name))
    assert len(studies) > 20


def test_tutorial_on_example_data_gives_confidence_interval(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_example(tmp_path / "example")
    namespace = {}
    for language, text in extract_code_blocks(DOCS / "tutorial.md"):
        if language == "yaml":
            with (tmp_path / "survey.yaml").open("a") as study:
                study.write(text)
        elif language == "python":
            exec(text, namespace)
        else:
            for line in text.splitlines():
                process = subprocess.run(
                    [*COMMAND, *shlex.split(line)[1:]],
                    capture_output=True,
                    env=build_seeded_environment(tmp_path),
                )
                assert process.returncode == 0, process
    estimate = namespace["estimates"].loc["age"]
    assert 0.3 < estimate["low"] < estimate["high"] < 0.7
