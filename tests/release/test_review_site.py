"""The review site's guards, through its HTTP API on a test server."""

import base64
import http.client
import json
import time
from datetime import timedelta
from urllib.parse import urlsplit

import pytest
from fido2.webauthn import AuthenticatorData
from typer.testing import CliRunner

from support.review_site import (
    SiteClient,
    conclude_run,
    enrol_client,
    get_registry,
    get_study_path,
    issue_token,
    serve_runs,
)
from support.runs import overwrite_record
from synthwright.cli.main import build_app
from synthwright.core.errors import DataError, StudyError
from synthwright.governance.approval import record_decision, record_signed_decision
from synthwright.governance.identity import get_current_account, load_identity
from synthwright.governance.overrides import find_weakened_keys
from synthwright.release.finalization import ensure_verified_package, finalize_release
from synthwright.release.run_verification import verify_run
from synthwright.review_site import decisions, site
from synthwright.review_site.address import build_run_path, get_review_url, parse_origin
from synthwright.schemas.record import RunState
from synthwright.schemas.study import Study
from synthwright.workspace.study_directory import StudyDirectory

BOARD = [{"name": "Chair"}, {"name": "Counsel"}]


@pytest.fixture
def make_waiting_run(make_small_run):
    def create_run(approvers=BOARD, **settings):
        run = make_small_run(release={"approvers": approvers}, **settings)
        conclude_run(run)
        return run

    return create_run


@pytest.fixture
def run(make_waiting_run):
    return make_waiting_run()


@pytest.fixture
def origin(run):
    with serve_runs(run) as site_origin:
        yield site_origin


@pytest.fixture
def chair(origin, run):
    return enrol_client(origin, run, "Chair")


def list_run_paths(run):
    path = build_run_path(run)
    return [path, f"{path}/review/dossier.html", f"{path}/package/synthetic_1.csv"]


def list_run_actions(run):
    names = ("package", "decision/options", "decision", "release")
    return [f"{build_run_path(run)}/{name}" for name in names]


def invoke_command(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False).output


def test_site_without_credential_refuses_pages_and_actions(origin, run, chair):
    assert {chair.get(path).status_code for path in list_run_paths(run)} == {200}
    stranger = SiteClient(origin)
    assert stranger.perform_ceremony("/sign-in").status_code == 401
    stranger.cookies.set("synthwright-session", "guessed")
    for path in ["/", *list_run_paths(run)]:
        response = stranger.get(path)
        assert (response.status_code, run.id in response.text) == (401, False)
    assert {stranger.post(path).status_code for path in list_run_actions(run)} == {401}


def test_site_approver_of_another_study_is_refused_until_enrolled(run, make_waiting_run):
    other_run = make_waiting_run(name="other")  # Its approvers have the same names.
    with serve_runs(run, other_run) as origin:
        client = enrol_client(origin, other_run, "Chair")
        assert run.id not in client.get("/").text
        assert {client.get(path).status_code for path in list_run_paths(run)} == {404}
        assert {client.post(path).status_code for path in list_run_actions(run)} == {404}
        assert client.get(f"/runs/other/{run.id}").status_code == 404
        token = issue_token(run, "Chair")
        client.perform_ceremony("/enrol", token=token, uses_existing_passkey=True)
        assert all(each.id in client.get("/").text for each in (run, other_run))


def test_complete_enrolment_starts_no_session(origin, run):
    client = SiteClient(origin)
    assert client.perform_ceremony("/enrol", token=issue_token(run, "Chair")).is_success
    assert client.get("/").status_code == 401


def test_enrolment_used_superseded_or_expired_link_is_refused(origin, run):
    expired_token = issue_token(run, "Counsel", timedelta(0))
    superseded_token, token = issue_token(run, "Chair"), issue_token(run, "Chair")
    client, late_client = SiteClient(origin), SiteClient(origin)
    late_answer = late_client.answer_ceremony("/enrol", token=token)
    assert client.perform_ceremony("/enrol", token=token).is_success
    assert late_client.post("/enrol", json=late_answer).status_code == 403
    for invalid_token in (token, superseded_token, expired_token, ""):
        assert late_client.post("/enrol/options", json={"token": invalid_token}).status_code == 403
    assert len(get_registry(run).list_passkeys()) == 1
    assert token not in (run.directory.parent / "passkeys.json").read_text()


@pytest.mark.parametrize("is_existing", [False, True])
def test_enrolment_one_passkey_for_two_approvers_is_refused(run, chair, is_existing):
    token = issue_token(run, "Counsel")
    response = chair.perform_ceremony("/enrol", token=token, uses_existing_passkey=is_existing)
    assert "enrolled for this study before" in response.json()["error"]


def test_decision_replayed_is_refused(make_waiting_run, origin, run, chair):
    path, second_run = f"{build_run_path(run)}/decision", make_waiting_run()
    answer = chair.answer_ceremony(path, **chair.read_decision_form(run))
    assert chair.post(path, json=answer).is_success
    assert chair.post(path, json=answer).status_code == 403
    for target, fields in ((run, {"approves": False}), (run, {"reason": "No"}), (second_run, {})):
        path = f"{build_run_path(target)}/decision"
        new_answer = chair.answer_ceremony(path, **chair.read_decision_form(target, **fields))
        replay = new_answer | {"credential": answer["credential"]}
        assert "not accepted" in chair.post(path, json=replay).json()["error"]
    (decision,) = run.read_record().decisions
    with pytest.raises(StudyError, match="recorded already"):
        record_signed_decision(run, decision, ensure_verified_package)
    with pytest.raises(StudyError, match="does not fit"):
        record_signed_decision(second_run, decision, ensure_verified_package)
    assert not second_run.read_record().decisions


def test_decision_unverified_user_wrong_origin_or_wrong_key_is_refused(origin, run, chair):
    authenticator = chair.authenticator
    for name, value in {
        "flags": AuthenticatorData.FLAG.UP,
        "origin": "http://localhost:1",
        "key": SiteClient(origin).authenticator.key,
    }.items():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(authenticator, name, value)
            assert "not accepted" in chair.submit_decision(run).json()["error"]
    assert not run.read_record().decisions


def test_decision_stale_page_or_malformed_request_is_refused(run, chair):
    path, form = f"{build_run_path(run)}/decision", chair.read_decision_form(run)
    for fields in ({"package_sha256": "0"}, {"reason": " "}, {"approves": "no"}, {"waives": ["x"]}):
        assert chair.post(f"{path}/options", json=form | fields).status_code == 400
    for credential in ({}, {"rawId": 1, "response": []}):
        answer = chair.answer_ceremony(path, **form) | {"credential": credential}
        assert chair.post(path, json=answer).status_code == 400
    assert chair.post(path, content=b"0" * 100_000).status_code == 413
    assert not run.read_record().decisions


def test_site_cross_site_request_is_refused(origin, run, chair):
    path = f"{build_run_path(run)}/decision"
    answer = chair.answer_ceremony(path, **chair.read_decision_form(run))
    for headers in (
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": ""},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert chair.post(path, json=answer, headers=headers).status_code == 403
    for destination, status in {"script": 403, "iframe": 403, "document": 200}.items():
        headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination}
        assert chair.get(list_run_paths(run)[2], headers=headers).status_code == status
    assert chair.get("/", headers={"Host": "other.example"}).status_code == 421
    assert not run.read_record().decisions


def test_site_path_outside_review_and_package_is_refused(origin, run, chair):
    def get_status(path):  # httpx would normalize the path.
        connection = http.client.HTTPConnection("localhost", urlsplit(origin).port)
        cookie = f"synthwright-session={chair.cookies['synthwright-session']}"
        connection.request("GET", f"{build_run_path(run)}/{path}", headers={"Cookie": cookie})
        status = connection.getresponse().status
        connection.close()
        return status

    seed_path = run.confidential / "seed"
    (run.review / "link.txt").symlink_to(seed_path)
    (run.review / "linked").symlink_to(run.confidential)
    (run.package / "link.txt").symlink_to(seed_path)
    assert get_status("review/dossier.html") == get_status("package/guide.md") == 200
    for path in (
        "confidential/seed",
        "record.json",
        "package/../seed",
        "package/..%2fseed",
        "package/%2e%2e/seed",
        "package/..%5cseed",
        "package/..",
        "package/link.txt",
        "review/../confidential/seed",
        f"review/{seed_path}",
        "review/dossier.html%00",
        "review/link.txt",
        "review/linked/seed",
        "review/*",
    ):
        assert get_status(path) == 404, path
    (run.package / "guide.md").unlink()
    (run.package / "guide.md").hardlink_to(seed_path)
    assert get_status("package/guide.md") == 400
    for directory in (run.review, run.package):
        directory.rename(directory.with_name("moved"))
        directory.symlink_to(run.confidential)
        assert get_status(f"{directory.name}/seed") == 404


def test_site_responses_have_strict_content_security_policy(run, chair):
    page, dossier, _ = (chair.get(path).headers for path in list_run_paths(run))
    assert page["content-security-policy"].startswith("default-src 'none'")
    assert "unsafe" not in page["content-security-policy"]
    assert dossier["content-security-policy"].startswith("sandbox; default-src 'none'")
    assert page["cache-control"] == dossier["cache-control"] == "no-store"


def test_site_session_ends_on_sign_out_expiry_and_removal_from_study(run, chair, monkeypatch):
    chair.post("/sign-out")
    assert chair.get("/").status_code == 401
    chair.perform_ceremony("/sign-in")
    with monkeypatch.context() as patch:
        later = time.time() + site.SESSION_SECONDS
        patch.setattr(site.time, "time", lambda: later)
        assert chair.get("/").status_code == 401
    assert chair.get("/").is_success
    path = get_study_path(run)
    path.write_text(path.read_text().replace("Chair", "Successor"))
    assert chair.get("/").status_code == 401


def test_release_mixed_credentials_count_each_person_once(make_waiting_run, make_key):
    key, public_key = make_key("counsel")
    run = make_waiting_run(
        [
            {"name": "Chair", "account": get_current_account()},
            {"name": "Counsel", "key": public_key},
        ]
    )
    options = {"approves": True, "reason": "Agreed."}
    with serve_runs(run) as origin:
        record_decision(run, load_identity(), ensure_verified_package, **options)
        assert enrol_client(origin, run, "Chair").submit_decision(run).is_success
    assert run.read_record().state is RunState.AWAITING_APPROVAL
    with pytest.raises(StudyError, match="only by key"):
        issue_token(run, "Counsel")
    overwrite_record(run, decisions=run.read_record().decisions[1:])
    record_decision(run, load_identity(key), ensure_verified_package, **options)
    conclude_run(run)
    output = invoke_command("verify", run.directory)
    assert run.release.exists() and "by passkey SHA256:" in output and "by signing key" in output


def test_release_revoked_passkey_voids_approval_only_before_release(origin, run, chair):
    chair.submit_decision(run)
    with pytest.raises(StudyError, match="--replace"):
        issue_token(run, "Chair")
    new_chair = enrol_client(origin, run, "Chair", reason="Phone stolen", replaces=True)
    assert chair.get("/").status_code == 401
    enrol_client(origin, run, "Counsel").submit_decision(run)
    assert run.read_record().state is RunState.AWAITING_APPROVAL
    assert "Phone stolen" in (run.review / "dossier.html").read_text()
    new_chair.submit_decision(run)
    get_registry(run).revoke_credentials("Chair", "Retired")
    assert finalize_release(run)[0] is RunState.RELEASED
    assert ["revoked" in line for line in verify_run(run)[1]] == [True, False, False]


def test_release_and_verify_altered_decision_or_passkey_is_refused(origin, run, chair):
    chair.submit_decision(run)
    record = run.read_record()
    (decision,), (passkey,) = record.decisions, record.passkeys
    assertion = json.loads(decision.signature)
    assertion["response"]["signature"] = base64.urlsafe_b64encode(bytes(69)).decode()
    for changes in (
        {"reason": "Another reason"},
        {"waives": ("drift",)},
        {"person": "Counsel"},
        {"person": "Counsel", "credential": "name Counsel", "signature": None},
        {"signature": json.dumps(assertion)},
        {"signature": "[]"},
    ):
        overwrite_record(run, decisions=(decision.model_copy(update=changes),))
        assert "2 approvals" in finalize_release(run)[1]
        with pytest.raises(DataError, match="altered"):
            verify_run(run)
    forged_passkey = passkey.model_copy(update={"person": "Counsel"})
    overwrite_record(run, decisions=(decision,), passkeys=(passkey, forged_passkey))
    with pytest.raises(DataError, match=r"not in .*passkeys\.json"):
        verify_run(run)
    overwrite_record(run, passkeys=(passkey,), state=RunState.RELEASED)
    with pytest.raises(DataError, match="without the approvals"):
        verify_run(run)


def test_release_pinned_passkey_accepts_no_other(make_waiting_run, origin, run, chair):
    fingerprint = get_registry(run).list_passkeys()[0].fingerprint
    pinned_run = make_waiting_run([{"name": "Chair", "passkey": fingerprint}, BOARD[1]])
    assert find_weakened_keys(pinned_run.load_study(), run.load_study()) == ["release.approvers"]
    assert chair.submit_decision(pinned_run).is_success
    with pytest.raises(StudyError, match="pins"):
        issue_token(pinned_run, "Chair", reason="Lost", replaces=True)
    other = enrol_client(origin, run, "Chair", reason="Lost", replaces=True)
    assert other.post(f"{build_run_path(pinned_run)}/decision/options").status_code == 403


def test_site_hold_after_approval_asks_approver_again(run, chair):
    chair.submit_decision(run)
    assert "No run waits" in chair.get("/").text
    overwrite_record(run, holds={"drift": "The input has changed."})
    assert "No run waits" not in chair.get("/").text
    page = chair.get(build_run_path(run)).text
    assert "Chair approved before the last objection arose. It waits for 2 approvals." in page
    form = chair.read_decision_form(run)
    assert chair.post(list_run_actions(run)[1], json=form).status_code == 400
    assert chair.submit_decision(run, waives=["drift"]).is_success


def test_decision_withdrawn_run_is_refused(run, chair):
    path = f"{build_run_path(run)}/decision"
    answer = chair.answer_ceremony(path, **chair.read_decision_form(run))
    overwrite_record(run, state=RunState.CRASHED)
    assert "no longer open" in chair.post(path, json=answer).text
    assert "No run waits" in chair.get("/").text


def test_decision_failed_run_without_package_can_only_be_rejected(make_waiting_run):
    run = make_waiting_run(failing=["two_way"])
    overwrite_record(run, chosen=None)
    with serve_runs(run) as origin:
        client = enrol_client(origin, run, "Chair")
        assert "build the package" in client.submit_decision(run, waives=["two_way"]).text
        assert client.submit_decision(run, approves=False).is_success
    assert "Chair rejected it" in invoke_command("verify", run.directory)


def test_decision_locked_study_records_nothing(run, chair, monkeypatch):
    monkeypatch.setattr(decisions, "_LOCK_TIMEOUT_SECONDS", 0)
    with StudyDirectory.from_run(run).acquire_lock():
        assert chair.submit_decision(run).status_code == 409
    assert not run.read_record().decisions


def test_decision_failed_release_keeps_decision_and_offers_retry(make_waiting_run):
    run, errors = make_waiting_run(BOARD[:1]), [DataError("The destination is full.")] * 2

    def conclude_after_errors(decided_run):
        if errors:
            raise errors.pop()
        conclude_run(decided_run)

    with serve_runs(run, on_decision=conclude_after_errors) as origin:
        client, path = enrol_client(origin, run, "Chair"), build_run_path(run)
        assert client.submit_decision(run).is_success
        assert "Try again" in client.get(path).text
        assert client.post(f"{path}/release").json() == {"error": "The destination is full."}
        assert client.post(f"{path}/release").is_success
    assert run.release.exists()


def test_enrol_command_issues_lists_and_revokes(origin, run):
    path = get_study_path(run)
    link = invoke_command("enrol", path, "Chair").splitlines()[-1]
    assert link.startswith(f"{origin}/enrol#")
    assert get_review_url(run) == origin + build_run_path(run)
    assert "Chair: has a link" in invoke_command("enrol", path)
    SiteClient(origin).perform_ceremony("/enrol", token=link.partition("#")[2])
    assert "Chair: passkey SHA256:" in invoke_command("enrol", path)
    for arguments, message in {("Chiar",): "Did you mean", ("Chair", "--revoke"): "reason"}.items():
        with pytest.raises(StudyError, match=message):
            invoke_command("enrol", path, *arguments)
    invoke_command("enrol", path, "Chair", "--revoke", "--reason", "Retired")
    assert "Chair: no passkey" in invoke_command("enrol", path)


@pytest.mark.parametrize(
    "url", ["http://review.example", "https://10.0.0.1", "https://review.example/board", "review"]
)
def test_parse_origin_url_that_webauthn_refuses_raises(url):
    with pytest.raises(StudyError, match="--review-url"):
        parse_origin(url)


def test_parse_origin_default_port_and_case_are_normalized():
    assert parse_origin("https://Review.Example:443/") == "https://review.example"


def test_study_two_approvers_with_one_passkey_raises():
    approvers = [approver | {"passkey": f"SHA256:{'A' * 43}"} for approver in BOARD]
    with pytest.raises(ValueError, match="share a passkey"):
        Study(release={"approvers": approvers})
