"""`muster diff`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.cli.common.arguments import Devices, Selector, Shapes, Signature, names_a_file, parse_cases, split_reference
from app.cli.common.files import upload_draft
from app.cli.common.output import AsJson, connect, print_json, say, table
from app.cli.gates.common import Wait, follow
from app.cli.gates.data_sets import DataSetFiles, State, data_set_keys
from app.errors import NoDevice

if TYPE_CHECKING:
    from app.client import Client
    from app.schemas.checks import DeviceCheck, Draft

# Its times come from a profile of each file, so the whole needs few repeats.
_SECONDS = 0.1


def diff(
    before: Annotated[str, typer.Argument(help="The sound model: NAME, NAME@VERSION or a file.")],
    after: Annotated[
        str | None, typer.Argument(help="The changed one. Without it, the device is compared with its reference.")
    ] = None,
    devices: Devices = None,
    selector: Selector = None,
    inputs: DataSetFiles = None,
    state: State = None,
    shapes: Shapes = None,
    signature: Signature = None,
    wait: Wait = None,
    as_json: AsJson = False,
) -> None:
    """Compare two models layer by layer, and name the one that adds most error. Exit with 1 if a device cannot."""
    from app.reports.gates import NO_DEVICE

    with connect() as client:
        sound = _as_draft(client, before, signature)
        changed = _as_draft(client, after, signature) if after else sound
        started = client.start_check(
            changed.id,
            against_draft=sound.id,
            layers=True,
            devices=devices or None,
            selector=selector,
            **data_set_keys(client, inputs, changed, state=state),
            shapes=parse_cases(shapes),
            seconds=_SECONDS,
            wait_seconds=wait,
        )
        if not started.devices:
            raise NoDevice(NO_DEVICE)
        follow(client, client.benchmark(started.id))
        rows = client.check(started.id).devices
    if as_json:
        print_json({"devices": [_as_json(row) for row in rows]})
    else:
        for row in rows:
            _print(row, client.url)
    if not all(row.measurement and row.measurement.diff for row in rows):
        raise typer.Exit(1)


def _as_draft(client: "Client", model: str, signature: str | None) -> "Draft":
    if names_a_file(model):
        return upload_draft(client, model, signature)
    stored = client.model(*split_reference(model))
    # The size of a TFLite model may be that of the copy which runs its signature.
    content = client.model_file(stored.name, stored.version) if stored.format == "tflite" else stored.manifest
    return client.add_draft(content, stored.name, signature or stored.signature)


def _why_not(row: "DeviceCheck") -> str:
    measurement = row.measurement
    if measurement is None or measurement.error:
        return " ".join(row.reasons)
    return " ".join(measurement.notes) or "Its back end shows no layers, or its agent is too old to."


def _as_json(row: "DeviceCheck") -> dict[str, Any]:
    if row.measurement and row.measurement.diff:
        return {"device": row.device, "measurement": row.measurement.id, **row.measurement.diff.model_dump(mode="json")}
    return {"device": row.device, "layers": [], "worstLayer": None, "error": _why_not(row)}


def _print(row: "DeviceCheck", url: str) -> None:
    from app.reports.diffs import cells_of, conclusion

    if row.measurement is None or row.measurement.diff is None:
        say(f"{row.device}: The layers were not compared. {_why_not(row)}", "bold red")
        return
    cells = [cells_of(layer) for layer in row.measurement.diff.layers]
    table(list(cells[0]), (list(each.values()) for each in cells))
    for note in row.measurement.notes:
        say(f"{row.device}: {note}", "yellow")
    say(f"{row.device}: {conclusion(row.measurement.diff)}", "bold")
    say(f"As a chart: {url}/measurements/{row.measurement.id}#layers")
