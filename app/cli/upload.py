"""`muster upload`."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.files import pairs, read_bytes
from app.cli.output import AsJson, connect, print_json, say
from app.errors import NotFound
from app.text import parse_json


def upload(
    name: Annotated[str, typer.Argument(help="The device. It is registered if need be.")],
    file: Annotated[Path, typer.Argument(help="A capability document; - for standard input.")],
    type: Annotated[str | None, typer.Option(help="CPU, GPU, ACCELERATOR or OTHER.")] = None,
    host: Annotated[str | None, typer.Option(help="The machine that the device is in.")] = None,
    label: Annotated[list[str] | None, typer.Option(help="KEY=VALUE. May be repeated.")] = None,
    as_json: AsJson = False,
) -> None:
    """Upload a device's capabilities."""
    from app.capability.document import Capabilities

    content, labels = read_bytes(file), pairs(label, "--label", "lab=east")
    Capabilities.parse(parse_json(content))  # A refused document must not leave a new device behind.
    with connect() as client:
        try:
            known = client.device(name)
        except NotFound:
            known = None
        if known is None or type or host or labels:
            kind = type or (known.type if known else "OTHER")
            client.register(name, kind, host=host, labels=(known.labels if known else {}) | labels)
        result = client.upload(name, content)
    if as_json:
        print_json(result)
    else:
        say(f"{name}: {'stored as' if result.stored else 'unchanged at'} revision {result.revision}.")
