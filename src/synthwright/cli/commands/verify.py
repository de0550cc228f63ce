from pathlib import Path
from typing import Annotated

import typer

from synthwright.cli.console import console
from synthwright.core.errors import DataError
from synthwright.release.checksums import verify_package
lazy from synthwright.release.run_verification import verify_run
lazy from synthwright.workspace.run import Run


def command(
    package: Annotated[
        Path, typer.Argument(help="A package's folder or zip file, or a run's folder.")
    ],
    checksum: Annotated[
        str | None, typer.Option(help="The package checksum that its publisher states.")
    ] = None,
) -> None:
    """Check that a public package is whole and unaltered; for a run, its signatures too."""
    if (package / "record.json").is_file():
        actual_checksum, decision_lines = verify_run(Run(package.resolve()))
    else:
        actual_checksum, decision_lines = verify_package(package), []
    if checksum is not None and checksum.strip().lower() != actual_checksum:
        raise DataError(
            f"The files match their own list, but the package's checksum is {actual_checksum}, "
            "so it is not the package that the publisher means."
        )
    if actual_checksum is not None:  # A run can be rejected before it has a package.
        console.print(f"The package is intact. Its checksum is {actual_checksum}", soft_wrap=True)
    for line in decision_lines:
        console.print(line, soft_wrap=True)
