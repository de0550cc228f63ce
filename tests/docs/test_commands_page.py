"""The manual's table of commands matches the command line."""

import re

from typer.main import get_command

from support.external_dependencies import REPOSITORY
from synthwright.cli.main import build_app


def test_commands_page_for_each_command_lists_its_options():
    rows = re.findall(r"^\| `(\w+).*\|(.*)\|$", (REPOSITORY / "docs/commands.md").read_text(), re.M)
    documented = {name: set(re.findall(r"--[\w-]+", options)) for name, options in rows}
    expected = {
        name: {
            option
            for parameter in command.params
            for option in (*parameter.opts, *parameter.secondary_opts)
            if option.startswith("--")
        }
        for name, command in get_command(build_app()).commands.items()
    }
    assert documented == expected
