import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from synthwright.cli.console import console
from synthwright.cli.options import Workspace
from synthwright.core.errors import StudyError
lazy from synthwright.flows.schedules import describe_next_runs
lazy from synthwright.flows.session import open_prefect_session
lazy from synthwright.review_site.address import parse_origin
lazy from synthwright.review_site.server import serve_review_site
lazy from synthwright.workspace.deployment_config import load_deployed_studies

_REVIEW_PORT_OFFSET = 100


def command(
    paths: Annotated[list[Path], typer.Argument(metavar="STUDY...", help="The study files.")],
    workspace: Workspace = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The UI's port on 127.0.0.1; 0 takes a free one.")
    ] = 4200,
    notify: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="SYNTHWRIGHT_NOTIFY",
            help="A webhook to call when a run fails its thresholds, has bad input or crashes.",
        ),
    ] = None,
    review_port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help="The review site's port on 127.0.0.1; by default --port + 100."
        ),
    ] = None,
    review_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The review site's address at a reverse proxy."),
    ] = None,
    review_only: Annotated[
        bool,
        typer.Option("--review-only", help="Serve only the review site, as beside a work pool."),
    ] = False,
) -> None:
    """Run studies on their schedules and triggers, with the Prefect UI and the review site."""
    review_url = review_url and parse_origin(review_url)
    if notify and not notify.startswith(("http://", "https://")):
        raise StudyError("--notify takes a webhook's address, beginning with https:// or http://.")
    studies = load_deployed_studies(paths, workspace)
    lines = []
    for deployed_study in () if review_only else studies:
        lines.append(deployed_study.describe_triggers())
        if schedule := deployed_study.study.operations.schedule:
            lines.append(describe_next_runs(schedule))
    ui_port = None if review_only else port
    with (
        open_prefect_session(studies[0].workspace, ui_port=ui_port) as session,
        ExitStack() as stack,
    ):
        from synthwright.flows.deployments import install_automations, serve_studies
        from synthwright.flows.release import conclude_decision

        if session.password_file and not review_only:
            address = session.api_url.removesuffix("/api")
            lines.append(f"The UI is at {address}, and its password in {session.password_file}")
            lines.append("To log in, paste that file's whole line, beginning with synthwright:")
        if review_only or any(deployed_study.study.release.approvers for deployed_study in studies):
            if review_port is None:
                review_port = port and port + _REVIEW_PORT_OFFSET
            origin = stack.enter_context(
                serve_review_site(studies, review_port, review_url, conclude_decision)
            )
            lines.append(f"The review site is at {origin}")
            lines.append("Invite each approver with: synthwright enrol STUDY NAME")
        lines.append("Serving. Stop with Ctrl-C.")
        if review_only:
            console.print("\n".join(lines), soft_wrap=True)
            with suppress(KeyboardInterrupt):
                threading.Event().wait()
            return
        install_automations(notify)
        serve_studies(studies, lambda: console.print("\n".join(lines), soft_wrap=True))
