"""The site's origin, which `serve` stores for each study so that other processes can link to it."""

import ipaddress
import re
from contextlib import suppress
from urllib.parse import quote

from synthwright.core.errors import StudyError
from synthwright.workspace.run import Run
from synthwright.workspace.storage import create_private_directory, write_private_file
from synthwright.workspace.study_directory import StudyDirectory

_ORIGIN_FILE = "review-site.url"
_ORIGIN = re.compile(r"(https?)://([a-z0-9.-]+)(:[1-9][0-9]{0,4})?/?")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def parse_origin(url: str) -> str:
    """The origin of `url` as a browser sends it. Raises `StudyError` unless WebAuthn allows it."""
    match = _ORIGIN.fullmatch(url.lower())
    if not match or (match[1] == "http" and match[2] != "localhost"):
        raise StudyError(
            f"--review-url is {url!r}. Browsers allow passkeys only at https://HOST[:PORT] or "
            "http://localhost[:PORT], and the site takes no path."
        )
    scheme, host, port = match.groups("")
    with suppress(ValueError):
        ipaddress.ip_address(host)
        raise StudyError(
            "--review-url needs a host name: a passkey cannot belong to an IP address."
        )
    return f"{scheme}://{host}{'' if port == _DEFAULT_PORTS[scheme] else port}"


def store_origin(study_directory: StudyDirectory, origin: str) -> None:
    """Record that the site at `origin` serves the runs in `study_directory`."""
    create_private_directory(study_directory.path.parent)
    write_private_file(create_private_directory(study_directory.path) / _ORIGIN_FILE, origin)


def read_origin(study_directory: StudyDirectory) -> str | None:
    """The origin of the site that last served `study_directory`, or None if none has."""
    path = study_directory.path / _ORIGIN_FILE
    return path.read_text(encoding="utf-8") if path.exists() else None


def build_enrolment_url(origin: str, token: str) -> str:
    """The link for `token`. A fragment is never sent in a request, so no proxy logs it."""
    return f"{origin}/enrol#{token}"


def build_run_path(run: Run) -> str:
    """The path of the page of `run` on the site."""
    return f"/runs/{quote(run.directory.parent.name)}/{quote(run.id)}"


def get_review_url(run: Run) -> str | None:
    """The URL of the page of `run`, or None if it has no approvers or no site serves its study."""
    origin = read_origin(StudyDirectory.from_run(run))
    return origin + build_run_path(run) if origin and run.load_study().release.approvers else None
