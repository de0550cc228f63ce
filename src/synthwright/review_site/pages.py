"""Handlers that render the site's pages and send a run's files."""

import csv
from collections import defaultdict
from functools import cache
from http import HTTPStatus
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response

from synthwright.core.errors import DataError
from synthwright.governance.approval import (
    compute_evidence_sha256,
    get_approval_status,
    get_reported_attempt,
    load_current_record,
)
from synthwright.release.audience import get_restriction
from synthwright.release.checksums import is_package_file
from synthwright.release.decision_summary import summarize_run
from synthwright.release.rendering import render_template
from synthwright.review_site.access import (
    NOT_FOUND_MESSAGE,
    is_open_to_decision,
    list_served_files,
    require_memberships,
    require_run,
)
from synthwright.review_site.address import build_run_path
from synthwright.review_site.decisions import MAX_REASON_LENGTH
from synthwright.review_site.site import ReviewSite
from synthwright.schemas.record import RunRecord, RunState
from synthwright.workspace.ledger import LedgerEntry
from synthwright.workspace.run import Run

_PREVIEW_ROW_COUNT = 8
# A served file runs no script and has an origin of its own, whatever it holds.
_FILE_POLICY = (
    "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
)
_INLINE_MEDIA_TYPES = {".html": "text/html"} | dict.fromkeys(
    ("", ".cff", ".json", ".md", ".txt"), "text/plain"
)


def render_page(name: str, status: int = HTTPStatus.OK, **values: Any) -> Response:
    """The response that holds the template `name`, rendered with `values`."""
    template = _create_environment().get_template(f"{name}.html.j2")
    return HTMLResponse(template.render({"person": None} | values), status)


def show_enrolment(site: ReviewSite, request: Request, body: bytes) -> Response:
    """The page of an enrolment link. Its script reads the token from the URL's fragment."""
    return render_page("enrolment")


def show_runs(site: ReviewSite, request: Request, body: bytes) -> Response:
    """The runs of the approver's studies, grouped by whom they wait for."""
    memberships, groups = require_memberships(site, request), defaultdict(list)
    for membership in memberships:
        for run, entry in membership.iterate_runs():
            if entry.attempts and entry.state not in (RunState.RUNNING, RunState.UNCHANGED):
                study = run.load_study()
                groups[_classify_run(run, entry, membership.passkey.person)].append(
                    {
                        "title": study.release.title or study.name,
                        "path": build_run_path(run),
                        "entry": entry,
                    }
                )
    return render_page("runs", person=memberships[0].passkey.person, groups=groups)


def show_run(site: ReviewSite, request: Request, body: bytes) -> Response:
    """One run: its outcome, its files, the decisions so far and the form for another."""
    membership, run = require_run(site, request)
    study, record, person = run.load_study(), load_current_record(run), membership.passkey.person
    status, attempt = get_approval_status(study, record), get_reported_attempt(record)
    is_rejected = any(not decision.approves for decision in record.decisions)
    is_decided = is_rejected or not (status.approvals_missing or status.unwaived)
    package_files = list_served_files(run, run.package) if record.package_sha256 else {}
    sign_off = render_template(
        "dossier/decisions.html.j2", study=study, record=record, approval_status=status
    )
    return render_page(
        "run",
        person=person,
        path=build_run_path(run),
        study=study,
        record=record,
        attempt=attempt,
        audience=Markup(
            render_template("dossier/audience.html.j2", restriction=get_restriction(study))
        ),
        summary=summarize_run(record, status),
        blockers=_describe_blockers(record),
        review_files=list_served_files(run, run.review),
        package_sizes={name: path.stat().st_size for name, path in package_files.items()},
        preview=_read_preview(package_files, record),
        sign_off=Markup(sign_off),
        evidence_sha256=compute_evidence_sha256(record),
        is_open=is_open_to_decision(run.ledger.get_entry(run.id)),
        is_decided=is_decided,
        may_sign=membership.may_sign(run),
        has_approved=status.has_accepted(person),
        max_reason_length=MAX_REASON_LENGTH,
    )


def send_review_file(site: ReviewSite, request: Request, body: bytes) -> Response:
    """A file of the run's review directory."""
    _, run = require_run(site, request)
    return _build_file_response(_require_file(run, run.review, request))


def send_package_file(site: ReviewSite, request: Request, body: bytes) -> Response:
    """A file of the run's package, if it is the one to which a decision would be bound."""
    _, run = require_run(site, request)
    path = _require_file(run, run.package, request)
    if not is_package_file(path, run.read_record().package_sha256):
        raise DataError("This file is not the one that the run built. Tell the data steward.")
    return _build_file_response(path)


def send_style_sheet(site: ReviewSite, request: Request, body: bytes) -> Response:
    """The dossier's styles, followed by the site's."""
    shared = files("synthwright.release") / "templates"
    sheets = shared / "page.css", shared / "dossier/dossier.css", files() / "static/site.css"
    return Response(b"".join(sheet.read_bytes() for sheet in sheets), media_type="text/css")


def send_script(site: ReviewSite, request: Request, body: bytes) -> Response:
    """The site's only script."""
    return Response((files() / "static/site.js").read_bytes(), media_type="text/javascript")


def _classify_run(run: Run, entry: LedgerEntry, person: str) -> str:
    if not is_open_to_decision(entry):
        return "settled"
    # A run without a package has no approval, and its record is slow to read.
    if not run.package.exists():
        return "stopped"
    record = load_current_record(run)
    if entry.state is not RunState.AWAITING_APPROVAL and not record.decisions:
        return "stopped"
    return (
        "others" if get_approval_status(run.load_study(), record).has_accepted(person) else "mine"
    )


def _describe_blockers(record: RunRecord) -> dict[str, tuple[str, str]]:
    """The title and the explanation of each blocker of `record`, by name."""
    attempt = get_reported_attempt(record)
    verdicts = filter(None, (attempt.verdict, attempt.sealed_verdict) if attempt else ())
    return {
        check.name: (check.title or check.name, check.explanation)
        for verdict in verdicts
        for check in verdict.failures
    } | {name: (f"Hold: {name}", reason) for name, reason in record.holds.items()}


def _read_preview(package_files: dict[str, Path], record: RunRecord) -> dict[str, list[list[str]]]:
    """The header and the first rows of each CSV file of the first implicate, by file name."""
    previews = {}
    for name, path in package_files.items():
        if name.endswith("_1.csv") and is_package_file(path, record.package_sha256):
            with path.open(encoding="utf-8-sig", newline="") as file:
                previews[name] = list(islice(csv.reader(file), 1 + _PREVIEW_ROW_COUNT))
    return previews


def _require_file(run: Run, directory: Path, request: Request) -> Path:
    if path := list_served_files(run, directory).get(request.path_params["name"]):
        return path
    raise HTTPException(HTTPStatus.NOT_FOUND, NOT_FOUND_MESSAGE)


def _build_file_response(path: Path) -> Response:
    media_type = _INLINE_MEDIA_TYPES.get(path.suffix)
    return FileResponse(
        path,
        headers={"Content-Security-Policy": _FILE_POLICY},
        media_type=media_type or "application/octet-stream",
        filename=path.name,
        content_disposition_type="inline" if media_type else "attachment",
    )


@cache
def _create_environment() -> Environment:
    return Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
