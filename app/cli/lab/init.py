"""`muster init` and `muster schema`."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.common.output import emit


def init(
    budgets: Annotated[
        bool, typer.Option("--budgets", help="Also propose budgets from stored results, for models that have none.")
    ] = False,
    lab: Annotated[
        Path | None, typer.Option(help="The file to write. [default: the nearest muster.toml, or a new one here]")
    ] = None,
) -> None:
    """Write a muster.toml from the model files here, or add those that it lacks."""
    from app.cli.lab.writing import write_lab

    write_lab(lab, budgets)


def schema() -> None:
    """Print the JSON Schema of muster.toml, for editors."""
    from app.lab.schema import schema_text

    emit(schema_text())
