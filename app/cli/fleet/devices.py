"""`muster devices`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.base.text import printable
from app.base.units import counted, size
from app.cli.common.arguments import Selector, default_command
from app.cli.common.files import read_body
from app.cli.common.output import AsJson, Undo, connect, emit, print_json, print_list, say, table, warn
from app.errors import Invalid

if TYPE_CHECKING:
    from app.capability.document import Capabilities
    from app.schemas.devices import DeviceInfo, Revision

_NAMES_SHOWN = 10
cli = typer.Typer(help="List, show, import, label and remove devices.", rich_markup_mode=None)


@cli.command("import")
def import_inventory(
    file: Annotated[Path, typer.Argument(help="CSV with the columns name, type, host, vendor and product.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would change, and store nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Register or update the devices of a spreadsheet: all, or none. Its other columns become labels."""
    with connect() as client:
        imported = client.import_inventory(read_body(client, file), dry_run)
    for warning in imported.warnings:
        warn(warning)
    if as_json:
        print_json(imported)
        return
    for state, names in (("new", imported.created), ("changed", imported.updated), ("unchanged", imported.unchanged)):
        if names:
            more = ", ..." if len(names) > _NAMES_SHOWN else ""
            say(f"{counted(len(names), f'{state} device')}: {', '.join(names[:_NAMES_SHOWN])}{more}")
    if imported.label_keys:
        say(f"Labels: {', '.join(imported.label_keys)}")
    if dry_run:
        say("Nothing was stored.")


@cli.command()
def label(
    arguments: Annotated[list[str] | None, typer.Argument(help="Devices, then KEY=VALUE to set a label.")] = None,
    remove: Annotated[list[str] | None, typer.Option(help="A key to remove. May be repeated.")] = None,
    selector: Selector = None,
) -> None:
    """Set or remove labels, as in `muster devices label pixel-1 os="Android 14"`. The others stay."""
    names = [argument for argument in arguments or () if "=" not in argument]
    pairs = [argument.partition("=") for argument in arguments or () if "=" in argument]
    changes = {**dict.fromkeys(remove or ()), **{key.strip(): value.strip() for key, _, value in pairs}}
    if not changes:
        raise Invalid("Give KEY=VALUE to set a label, or --remove KEY.")
    with connect() as client:
        chosen = [client.device(name).name for name in names]
        if (selector or "").strip():
            chosen += [device.name for device in client.devices(selector)]
        if not chosen:
            raise Invalid("No device is chosen. Name one, or give a --selector that matches some.")
        for name in dict.fromkeys(chosen):
            labels = client.label(name, changes).labels
            say(f"{name}: {', '.join(f'{key}={value}' for key, value in labels.items()) or 'no labels'}")


@default_command(cli, "list")
def list_devices(selector: Selector = None, as_json: AsJson = False) -> None:
    """List devices."""
    with connect() as client:
        devices = list(client.devices(selector))
    rows = []
    for device in devices:
        status = "QUARANTINED" if device.quarantine else device.status
        labels = ",".join(f"{key}={value}" for key, value in device.labels.items())
        rows.append((device.name, device.type, device.host, status, device.revision, device.driver_version, labels))
    empty = "No devices. Add this machine with: muster probe -o cpu.json && muster upload my-cpu cpu.json"
    if selector:
        empty = f"No device matches '{selector}'. `muster devices` lists them with their labels."
    print_list(as_json, devices, ("Name", "Type", "Host", "Status", "Revision>", "Driver", "Labels"), rows, empty)


@cli.command()
def show(
    name: str,
    revision: Annotated[int | None, typer.Option(help="An older revision.")] = None,
    offload: Annotated[bool, typer.Option("--offload", help="In the layout of llvm-offload-device-info.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a device and its capabilities."""
    from app.capability.document import Capabilities
    from app.importers.offload import lines

    with connect() as client:
        device = client.device(name)
        found = client.capabilities(name, revision) if device.revision or revision else None
    if as_json:
        print_json(device.model_dump(mode="json") | (found.model_dump(mode="json") if found else {}))
        return
    document = Capabilities.from_server(json.dumps(found.capabilities if found else {"operandPerformance": []}))
    if offload:
        emit("\n".join(map(printable, lines(name, device.product, device.type, document))))
        return
    _print_facts(device, found)
    if found:
        _print_capabilities(document)
    else:
        say("No capabilities yet.")


def _print_facts(device: "DeviceInfo", revision: "Revision | None") -> None:
    say(f"{device.name}: {device.type}, {device.status}", "bold")
    facts = {"Product": device.product, "Vendor": device.vendor, "Host": device.host, "Quarantine": device.quarantine}
    if revision:
        facts["Driver"] = revision.driver_version
        facts["Revision"] = f"{revision.revision}, {revision.uploaded_at:%Y-%m-%d %H:%M} UTC"
    table(("", ""), ((key, value) for key, value in facts.items() if value))


def _print_capabilities(document: "Capabilities") -> None:
    say()
    if document.speed:
        say(document.speed.describe())
    if document.operand_performance or not document.speed:
        _print_performance(document)
    if document.memory and (sizes := document.memory.sizes()):
        say(", ".join(f"{name}: {size(nbytes)}" for name, nbytes in sizes.items()))
    say()
    _print_floating_point(document)
    say()
    if document.operations is None:
        say("Operators: assumed to run everything")
    else:
        say(f"Operators: {', '.join(sorted(document.operations)) or 'none'}")


def _print_performance(document: "Capabilities") -> None:
    from app.capability.document import Sources

    sources = document.sources or Sources()
    by_type = [(row.type.name, row.info) for row in document.operand_performance]
    relaxed = [("relaxed scalar", document.relaxed_scalar), ("relaxed tensor", document.relaxed_tensor)]
    table(
        ("Type", f"Time ({sources.performance or 'declared'})>", f"Energy ({sources.energy or 'declared'})>"),
        ((name, f"{info.exec_time:.3g}", f"{info.power_usage:.3g}") for name, info in [*by_type, *relaxed] if info),
        "No performance figures.",
    )


def _print_floating_point(document: "Capabilities") -> None:
    from app.capability.document import FloatingPoint
    from app.graph.types import Precision

    floating_point = document.floating_point or FloatingPoint()
    words = {True: "yes", False: "no", None: "unknown"}
    rows = []
    for precision in Precision:
        stated = floating_point.of(precision)
        rows.append((precision, words[stated.supported], " ".join(stated.flags or ())))
    table(("Precision", "Supported", "Flags"), rows)


@cli.command()
def history(name: str, as_json: AsJson = False) -> None:
    """List a device's revisions, newest first."""
    with connect() as client:
        revisions = list(client.revisions(name))
    rows = ((x.revision, f"{x.uploaded_at:%Y-%m-%d %H:%M}", x.uploaded_by, x.driver_version) for x in revisions)
    print_list(as_json, revisions, ("Revision>", "Uploaded (UTC)", "By", "Driver"), rows, "No revisions yet.")


@cli.command()
def compare(first: str, second: str, as_json: AsJson = False) -> None:
    """Compare two devices or revisions, each as NAME or NAME@REVISION."""
    with connect() as client:
        found = client.compare(first, second)
    rows = (("worse" if change.regression else "", change.detail) for change in found.changes)
    headers = ("", f"From {found.from_} to {found.to}")
    print_list(as_json, found, headers, rows, "Nothing differs by more than the threshold.")


@cli.command()
def baseline(
    name: str,
    revision: Annotated[int | None, typer.Argument(help="[default: the current one]")] = None,
    unpin: Annotated[bool, typer.Option("--unpin", help="Compare each upload with the last good one again.")] = False,
) -> None:
    """Pin the revision that uploads are compared with."""
    with connect() as client:
        number = None if unpin else client.capabilities(name, revision).revision
        client.pin_baseline(name, number)
    say(f"Uploads to {name} are compared with {f'revision {number}' if number else 'the last good one'}.")


@cli.command()
def accept(
    name: str,
    revision: Annotated[int | None, typer.Argument(help="[default: the current one]")] = None,
    undo: Undo = False,
) -> None:
    """Accept a revision's regressions. A pinned baseline moves to it."""
    with connect() as client:
        number = client.capabilities(name, revision).revision
        if undo:
            client.undo_acceptance(name, number)
            say(f"Revision {number} of {name} is no longer accepted.")
        else:
            client.accept(name, number)
            say(f"Accepted revision {number} of {name}.")


@cli.command("status")
def set_status(name: str, status: Annotated[str, typer.Argument(help="AVAILABLE, OFFLINE or UNKNOWN.")]) -> None:
    """Set the status of a device that has no live worker."""
    with connect() as client:
        say(f"{name} is {client.register(name, status=status).status}.")


@cli.command()
def quarantine(name: str, reason: str) -> None:
    """Take a device out of placement."""
    with connect() as client:
        client.quarantine(name, reason)
    say(f"{name} is quarantined.")


@cli.command()
def release(name: str) -> None:
    """End a device's quarantine."""
    with connect() as client:
        client.quarantine(name, None)
    say(f"{name} is back in placement.")


@cli.command()
def remove(names: Annotated[list[str] | None, typer.Argument()] = None, selector: Selector = None) -> None:
    """Remove devices. Their revisions and measurements are kept, for when a name is registered again."""
    if not names and not (selector or "").strip():
        raise Invalid("Name the devices to remove, or give --selector.")
    with connect() as client:
        to_remove = list(names or ())
        if selector:
            to_remove += [device.name for device in client.devices(selector)]
        for name in to_remove:
            client.remove_device(name)
            say(f"Removed {name}.")


@cli.command()
def forget(
    names: Annotated[list[str], typer.Argument(help="Devices, removed or not.")],
    yes: Annotated[bool, typer.Option("--yes", help="There is no way back but a backup.")] = False,
) -> None:
    """Delete all measurements of these devices."""
    if not yes:
        raise Invalid(f"This deletes every measurement of {', '.join(names)} for good. To go on, add --yes.")
    with connect() as client:
        for name in names:
            client.delete_measurements(name)
            say(f"Deleted the measurements of {name}.")
