"""The review site in Chromium, by keyboard alone, with a virtual authenticator for each person."""

import pytest

from support.pages import INJECTION_PAYLOAD, PHONE_VIEWPORT, list_overflowing_elements, press_tab_to
from support.review_site import conclude_run, get_registry, issue_token, serve_runs
from synthwright.release.run_verification import verify_run
from synthwright.review_site.address import build_enrolment_url, get_review_url
from synthwright.schemas.record import RunState

BOARD = {"title": INJECTION_PAYLOAD, "approvers": [{"name": "Chair"}, {"name": "Counsel"}]}
AUTHENTICATOR_OPTIONS = {
    "protocol": "ctap2",
    "transport": "internal",
    "hasResidentKey": True,
    "hasUserVerification": True,
    "isUserVerified": True,
}


@pytest.fixture
def open_device(browser):
    """A factory of pages at phone width. No page may log a script error or leave the site."""
    problems = []

    def create_page(origin):
        page = browser.new_page(viewport=PHONE_VIEWPORT)
        page.on("pageerror", lambda error: problems.append(error.message))
        page.on("console", lambda log: "Policy" in log.text and problems.append(log.text))
        page.on("request", lambda r: r.url.startswith(origin) or problems.append(r.url))
        session = page.context.new_cdp_session(page)
        session.send("WebAuthn.enable")
        session.send("WebAuthn.addVirtualAuthenticator", {"options": AUTHENTICATOR_OPTIONS})
        return page

    yield create_page
    for context in browser.contexts:
        context.close()
    assert not problems


def activate_control(page, text, key="Enter"):
    page.get_by_text(text).first.wait_for()
    page.wait_for_load_state()
    assert not list_overflowing_elements(page)
    press_tab_to(page, text)
    page.keyboard.press(key)


def enrol_and_sign_in(page, origin, run, name):
    page.goto(build_enrolment_url(origin, issue_token(run, name)))
    for text in ("Create a passkey", "Go to your runs", "Sign in with a passkey"):
        activate_control(page, text)
    page.get_by_role("heading", name="Your runs").wait_for()
    return page


def sign_decision(page, reason):
    press_tab_to(page, "Reason")
    page.keyboard.insert_text(reason)
    with page.expect_navigation():
        activate_control(page, "Sign with your passkey")


def test_site_two_approvers_release_one_run_and_one_rejects_another(make_small_run, open_device):
    run, other_run = (make_small_run(release=BOARD) for _ in range(2))
    conclude_run(run)
    conclude_run(other_run)
    with serve_runs(run) as origin:
        for name, expected_state in (("Chair", "awaiting-approval"), ("Counsel", "released")):
            page = enrol_and_sign_in(open_device(origin), origin, run, name)
            assert page.locator("#mine li").count() == 2
            activate_control(page, run.id)
            activate_control(page, "Read the dossier")
            page.get_by_text("Is it safe?").wait_for()
            page.go_back()
            activate_control(page, "Verdict", "Space")
            sign_decision(page, INJECTION_PAYLOAD)
            assert run.read_record().state == expected_state
            assert page.inner_text("h1") == INJECTION_PAYLOAD
            assert INJECTION_PAYLOAD in page.inner_text("#decisions")
            assert page.locator("img, script:not([src])").count() == 0
        page.goto(get_review_url(other_run))
        activate_control(page, "Verdict", "ArrowDown")
        sign_decision(page, "The threat model is out of date.")
        assert page.inner_text(".word") == "No: rejected"
        page.goto(origin)
        assert page.locator("#settled li").count() == 2
    assert len(verify_run(run)[1]) == 2
    assert (other_run.read_record().state, other_run.release.exists()) == (RunState.REJECTED, False)


def test_site_failed_run_is_released_by_waiver(make_small_run, measured, open_device):
    check = next(check for check in measured.verdict.checks if check.blocking)
    run = make_small_run(release=BOARD | {"approvals_needed": 1}, failing=[check.name])
    conclude_run(run)
    with serve_runs(run) as origin:
        page = enrol_and_sign_in(open_device(origin), origin, run, "Chair")
        activate_control(page, run.id)
        page.get_by_text("Build the package first.").wait_for()
        with page.expect_navigation():
            activate_control(page, "Build the package")
        activate_control(page, "Verdict", "Space")
        page.fill("#reason", "Too early.")
        activate_control(page, "Sign with your passkey")
        page.get_by_text("waive each item above").wait_for()
        activate_control(page, check.title, "Space")
        sign_decision(page, "For testing code only.")
        assert page.inner_text(".word") == "Released, by waiver"
        page.goto(build_enrolment_url(origin, issue_token(run, "Counsel")))
        activate_control(page, "Create a passkey")
        page.get_by_text("holds the passkey of another approver").wait_for()
    assert run.read_record().decisions[0].waives == (check.name,)
    assert len(get_registry(run).list_passkeys()) == 1
