"""The dossier and the guide, in a real browser."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from support.external_dependencies import require_program
from support.pages import INJECTION_PAYLOAD, PHONE_VIEWPORT, list_overflowing_elements, press_tab_to
from support.runs import overwrite_record
from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.seed import Seed
from synthwright.evaluation.evaluator import run_evaluation
from synthwright.gold.build import build_table_and_report
from synthwright.gold.holdout import split_holdout
from synthwright.governance.approval import record_decision
from synthwright.governance.identity import load_identity
from synthwright.release.dossier import write_dossier, write_report
from synthwright.release.finalization import ensure_verified_package, finalize_release
from synthwright.release.package import DOCUMENTS
from synthwright.schemas.record import RunState
from synthwright.schemas.study import Study

VIEWPORT_HEIGHT = 800


@pytest.fixture
def open_page(browser):
    def load_page(path):
        page, events = browser.new_page(viewport={"width": 1280, "height": VIEWPORT_HEIGHT}), []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error.message))
        page.goto(path.as_uri())
        assert events == [path.as_uri()]
        assert page.locator("script, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return page

    yield load_page
    for context in browser.contexts:
        context.close()


def finalize_and_write_dossier(run):
    state, message = finalize_release(run)
    record = overwrite_record(run, state=state, message=message)
    return write_dossier(
        run.review, run.load_study(), record, run.load_gold(), run.load_candidate(1)
    )


def is_in_viewport(page, selector):
    box = page.locator(selector).last.bounding_box()
    return box["y"] + box["height"] <= VIEWPORT_HEIGHT


def test_write_dossier_passing_run_shows_yes_and_all_plots(make_run, open_page):
    run = make_run(review={"laws": "The Statistics Act."})
    page = open_page(finalize_and_write_dossier(run))
    assert page.inner_text(".word").startswith("Yes")
    assert is_in_viewport(page, ".card")
    for section, min_plot_count in {"fidelity": 10, "attacks": 2, "attempts": 1}.items():
        assert page.locator(f"#{section} svg").count() >= min_plot_count
    assert run.read_record().study_sha256 in page.inner_text("#study")
    assert "The Statistics Act." in page.inner_text("#checklist")
    assert not any(rare in page.content() for rare in ("Atlantis", "9,876,543", "HH-7"))
    assert page.pdf().startswith(b"%PDF")
    stored = json.loads((run.review / "dossier.json").read_text())
    assert stored["record"]["attempts"][0]["verdict"]["checks"]


def test_write_dossier_failing_run_shows_no_then_waiver(make_run, measured, open_page):
    check = next(check for check in measured.verdict.checks if check.blocking)
    run = make_run(failing=[check.name])
    page = open_page(finalize_and_write_dossier(run))
    assert page.inner_text(".word").startswith("No")
    assert check.title in page.locator("#utility-card tr").first.inner_text()
    record_decision(
        run,
        load_identity(),
        ensure_verified_package,
        approves=True,
        reason="Only for testing code.",
        waives=[check.name],
    )
    page = open_page(finalize_and_write_dossier(run))
    assert "waiver" in page.inner_text(".word")
    assert "Only for testing code." in page.inner_text("#decisions")


def extract_printed_pages(page):
    command = [require_program("pdftotext"), "-", "-"]
    text = subprocess.run(command, input=page.pdf(), capture_output=True, check=True).stdout
    return [" ".join(printed_page.split()) for printed_page in text.decode().split("\f")[:-1]]


def test_write_dossier_failing_run_reads_on_phone_on_paper_and_by_keyboard(
    make_run, measured, open_page
):
    run = make_run(failing=["membership_distance"], thresholds={"preset": "restricted-access"})
    page = open_page(finalize_and_write_dossier(run))
    worst_risk = page.locator("#risk-card tr").first.inner_text()
    assert "Could anyone tell that a person was in the real data?" in worst_risk
    assert "Fail" in worst_risk and is_in_viewport(page, "#risk-card")
    printed_pages = extract_printed_pages(page)
    assert all(text in printed_pages[0] for text in ("do not release", "not for public release"))
    assert all("not for publication" in text for text in printed_pages)
    assert "implicates: 3" in " ".join(printed_pages[-2:])
    for width in (680, PHONE_VIEWPORT["width"]):  # The first is the text width of A4 paper.
        page.set_viewport_size(PHONE_VIEWPORT | {"width": width})
        assert not list_overflowing_elements(page)
    heights = page.eval_on_selector_all(
        ".checks td[data-label]:visible", "cells => cells.map(cell => cell.offsetHeight)"
    )
    assert max(heights) < 30  # One line each.
    for text in ("Settings", "Every setting"):
        press_tab_to(page, text)
        page.keyboard.press("Enter")
    assert page.is_visible("#settings pre")


def test_write_dossier_folded_sealed_test_is_printed(make_run, measured, open_page):
    run = make_run()
    page = open_page(write_dossier(run.review, run.load_study(), run.read_record(), None, None))
    assert page.locator("#thresholds details[open]").count() == 0
    printed_text = " ".join(extract_printed_pages(page))
    assert "Copied rare values" in printed_text.partition("The final test, against")[2]


def test_write_release_restricted_package_says_so_in_every_document(make_run, open_page):
    run = make_run(thresholds={"preset": "restricted-access"}, release={"formats": ["dta"]})
    finalize_release(run)
    for name in DOCUMENTS:
        text = " ".join((run.release / name).read_text().split())
        assert "Restricted access: not for public release." in text, name
    assert b"SYNTHETIC DATA, NOT PUBLIC" in (run.release / "synthetic_1.dta").read_bytes()
    page = open_page(run.release / "guide.html")
    assert all("not for public release" in text for text in extract_printed_pages(page))
    guide_text = page.inner_text("main")
    assert all(text in guide_text for text in ("columns each", "no survey weights", "release ID v"))
    page.set_viewport_size(PHONE_VIEWPORT)
    assert not list_overflowing_elements(page)
    assert page.locator("td[data-label=Type]").first.inner_text() in ("number", "category")
    page.keyboard.press("End")
    expect(page.locator("main p").last).to_be_in_viewport()


def test_write_dossier_run_without_data_shows_message(make_run, open_page):
    run = make_run()
    empty_fields = {"attempts": (), "chosen": None, "preparation": None}
    record = overwrite_record(
        run, **empty_fields, state=RunState.BAD_INPUT, message="age: a value is too low."
    )
    page = open_page(write_dossier(run.review, run.load_study(), record, None, None))
    assert "age: a value is too low." in page.inner_text(".answer")


def test_write_dossier_and_guide_escape_user_text(make_run, measured, open_page):
    def relabel_columns(table):
        return replace(
            table, columns=tuple(replace(c, label=INJECTION_PAYLOAD) for c in table.columns)
        )

    candidate = replace(
        measured.candidate, implicates=tuple(map(relabel_columns, measured.candidate.implicates))
    )
    run = make_run(
        candidate=candidate, description=INJECTION_PAYLOAD, release={"title": INJECTION_PAYLOAD}
    )
    for path in (finalize_and_write_dossier(run), run.release / "guide.html"):
        assert open_page(path).inner_text("h1") == INJECTION_PAYLOAD


def test_render_guide_html_starts_with_disclaimer_and_fitness_table(make_run, open_page):
    run = make_run()
    finalize_release(run)
    page = open_page(run.release / "guide.html")
    assert "These data are synthetic." in page.inner_text("blockquote")
    assert "not for public" not in page.content()
    assert is_in_viewport(page, "table:first-of-type tbody tr:first-child")
    assert page.locator("table").first.locator(".badge").count() >= 5


def test_write_report_two_hundred_columns_collapses_plots(tmp_path, open_page):
    rng, study = np.random.default_rng(0), Study()
    real, other = (
        build_table_and_report(
            study, pd.DataFrame(rng.integers(0, 4, (300, 200))).add_prefix("question_")
        )[0]
        for _ in range(2)
    )
    gold = split_holdout(real, study, Seed(1))
    candidate = Candidate((other,), Provenance({}, None, len(gold.training)))
    verdict = run_evaluation(gold, candidate, study, Seed(2))
    page = open_page(write_report(tmp_path / "report.html", study, verdict, gold, candidate))
    assert page.locator("#fidelity .tiles figure").count() == 200
    assert page.locator("#fidelity .tiles figure:visible").count() == 16
    assert page.evaluate("document.body.scrollHeight") < 10 * VIEWPORT_HEIGHT


def test_write_dossier_long_and_rare_labels_are_all_listed_as_text(make_run, measured, open_page):
    first, second = measured.candidate.implicates[:2]
    added = [INJECTION_PAYLOAD, *(f"Parish {number}" for number in range(60))]
    regions = second.frame.region.cat.add_categories([*added, "Unused"])
    regions.iloc[: len(added)] = added
    columns = tuple(
        replace(c, value_labels={"Parish 7": "<b>Seventh</b>"}) if c.name == "region" else c
        for c in second.columns
    )
    second = replace(second, columns=columns, frame=second.frame.assign(region=regions))
    candidate = replace(measured.candidate, implicates=(first, second))
    run = make_run()
    page = open_page(
        write_dossier(run.review, run.load_study(), run.read_record(), measured.gold, candidate)
    )
    expected = {"north", "east", "south", "west", *added}
    row = page.locator("#labels tr", has=page.locator("th", has_text="region"))
    row.locator("summary").click()
    assert set(row.locator("li span").all_inner_texts()) == expected
    assert "Parish 7 = <b>Seventh</b>" in row.inner_text()
    assert "-8 (missing)" in page.inner_text("#labels")
    stored = json.loads((run.review / "dossier.json").read_text())["published_labels"]
    by_name = {column["name"]: column for column in stored}
    assert {code["value"] for code in by_name["region"]["levels"]} == expected
    assert by_name["height"]["missing_codes"] == [{"value": "-8", "label": None}]


@pytest.mark.parametrize(("format", "is_listed"), [("csv", False), ("sav", True)])
def test_write_dossier_unused_value_label_is_listed_if_format_stores_it(
    make_run, measured, format, is_listed
):
    table = measured.candidate.implicates[0]
    labels = {"0": "No earnings", "-77": "Lost form"}
    columns = [replace(c, value_labels=labels) if c.name == "income" else c for c in table.columns]
    candidate = replace(measured.candidate, implicates=(replace(table, columns=tuple(columns)),))
    run = make_run(release={"formats": [format]})
    path = write_dossier(run.review, run.load_study(), run.read_record(), measured.gold, candidate)
    assert "No earnings" in path.read_text()
    assert ("Lost form" in path.read_text()) is is_listed


def test_write_report_any_files_lists_their_labels(make_run, measured, tmp_path, open_page):
    inputs = (make_run().load_study(), measured.verdict, measured.gold, measured.candidate)
    page = open_page(write_report(tmp_path / "report.html", *inputs))
    listed_codes = set(page.locator("#labels li span").all_inner_texts())
    assert {"female", "male", "degree", "west", "-8"} <= listed_codes
    assert "Atlantis Minor" not in listed_codes
