"""Errors that are safe to show. Their text may name columns, keys and rules, never a cell."""

from collections.abc import Iterable
from difflib import get_close_matches


class SynthwrightError(Exception):
    """Base class. Raised directly, it is an internal error."""

    exit_status = 1


class StudyError(SynthwrightError):
    """The study, or an option, is wrong."""

    exit_status = 2


class DataError(SynthwrightError):
    """The input cannot be read, or breaks the study's rules."""

    exit_status = 2


class InputUnavailable(DataError):
    """The input could not be read just now, and may be readable in a moment."""


class ThresholdsNotMet(SynthwrightError):
    """No attempt passed the gate."""

    exit_status = 3


class AwaitingApproval(SynthwrightError):
    """A candidate passed, and waits for the approvers that the study names."""

    exit_status = 4


class RunCancelled(SynthwrightError):
    """The run was cancelled in the Prefect UI."""


def format_suggestion(word: str, valid_names: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no known name is close."""
    names_by_lowercase = {name.lower(): name for name in valid_names}
    matches = get_close_matches(word.lower(), names_by_lowercase, n=1)
    return f" Did you mean {names_by_lowercase[matches[0]]!r}?" if matches else ""
