"""The `synthwright` command. Each module of `commands` is a subcommand of the same name."""

import atexit
import gc
import pkgutil
import sys
import tempfile
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from pathlib import Path

import typer

from synthwright.cli import commands
from synthwright.cli.console import print_error
from synthwright.core.error_redaction import hide_warnings, redact_exception
from synthwright.core.errors import SynthwrightError
lazy from synthwright.core.spill import use_spill_directory

_COMMAND_ORDER = (
    "example",
    "init",
    "check",
    "run",
    "status",
    "rerun",
    "enrol",
    "approve",
    "verify",
)
# These read data without a run, in whose confidential directory the others spill.
_SPILLING_COMMANDS = ("init", "check", "synthesize", "evaluate")


def build_app() -> typer.Typer:
    """Build the Typer application from the `command` function of each module in `commands`."""
    app = typer.Typer(
        help="Synthetic microdata that a statistical agency can publish and defend.",
        epilog="Exit status: 0 done, 2 bad study or input, 3 thresholds not met, "
        "4 waiting for approval, 1 a fault of ours.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    command_names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in dict.fromkeys([*_COMMAND_ORDER, *command_names]):
        if name in command_names:
            command = import_module(f"{commands.__name__}.{name}").command
            app.command(name)(_add_spilling(command) if name in _SPILLING_COMMANDS else command)
    return app


def _add_spilling(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def call_with_spilling(**options: object) -> None:
        with use_spill_directory(Path(tempfile.gettempdir())):
            command(**options)

    return call_with_spilling


def main() -> None:
    hide_warnings()
    # Garbage collection of the libraries' objects, on import and at exit, costs over a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        build_app()(prog_name="synthwright")
    except Exception as error:
        redacted_error = error if isinstance(error, SynthwrightError) else redact_exception(error)
        print_error(redacted_error)
        sys.exit(redacted_error.exit_status)
