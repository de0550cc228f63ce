from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from synthwright.cli.console import console
from synthwright.cli.options import Workspace
from synthwright.core.errors import StudyError
lazy from synthwright.governance.enrolment import PasskeyRegistry, get_approver
lazy from synthwright.review_site.address import build_enrolment_url, read_origin
lazy from synthwright.schemas.loading import load_study
lazy from synthwright.schemas.release import Approver
lazy from synthwright.workspace.paths import resolve_workspace
lazy from synthwright.workspace.study_directory import StudyDirectory

_TIME_FORMAT = "%Y-%m-%d %H:%M UTC"


def command(
    path: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")],
    name: Annotated[
        str | None, typer.Argument(help="An approver. Without one, list who has enrolled.")
    ] = None,
    hours: Annotated[int, typer.Option(min=1, max=168, help="How long the link is valid.")] = 24,
    replace: Annotated[
        bool, typer.Option("--replace", help="Revoke their passkey, and make a new link.")
    ] = False,
    revoke: Annotated[
        bool, typer.Option("--revoke", help="Revoke their passkey and link, and make none.")
    ] = False,
    reason: Annotated[str, typer.Option(help="Why it is revoked, for the dossier.")] = "",
    workspace: Workspace = None,
) -> None:
    """Make the one-time link through which an approver enrols a passkey on the review site."""
    study = load_study(path)
    study_directory = StudyDirectory(resolve_workspace(workspace, path) / study.name)
    registry = PasskeyRegistry(study_directory)
    if replace and revoke:
        raise StudyError("Give either --replace or --revoke.")
    if name is None:
        if replace or revoke:
            raise StudyError("Name the approver whose passkey is to be revoked.")
        lines = [_describe_enrolment(registry, approver) for approver in study.release.approvers]
    elif revoke:
        registry.revoke_credentials(name, reason)
        lines = [f"Revoked. What {name} approved by passkey on unreleased runs no longer counts."]
    else:
        approver = get_approver(study.release.approvers, name)
        if (origin := read_origin(study_directory)) is None:
            raise StudyError(
                f"No review site has served {study_directory.path}, so the link would have no "
                f"address. Start `synthwright serve {path}` first, with the same --workspace."
            )
        token = registry.issue_invitation(
            approver, timedelta(hours=hours), reason, replaces=replace
        )
        lines = [
            f"Send this link to {name} alone: whoever opens it can sign in their name. "
            f"It works once, within {hours} hour{'s' * (hours > 1)}.",
            build_enrolment_url(origin, token),
        ]
    for line in lines or ["The study lists no `release.approvers`."]:
        console.print(line, soft_wrap=True)


def _describe_enrolment(registry: PasskeyRegistry, approver: Approver) -> str:
    for passkey in registry.list_active_passkeys([approver]):
        return (
            f"{approver.name}: passkey {passkey.fingerprint}, enrolled "
            f"{passkey.enrolled:{_TIME_FORMAT}} through a link from {passkey.invited.account}"
        )
    for invitation in registry.list_open_invitations():
        if invitation.person == approver.name:
            return f"{approver.name}: has a link until {invitation.expires:{_TIME_FORMAT}}"
    return f"{approver.name}: no passkey{'' if approver.may_use_passkey else ' is allowed'}"
