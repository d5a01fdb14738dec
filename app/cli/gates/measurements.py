"""`muster measurements` and `muster regressions`."""

from typing import TYPE_CHECKING, Annotated

import typer

from app.base.units import duration
from app.cli.common.arguments import default_command
from app.cli.common.output import AsJson, Limit, Undo, connect, newest, print_json, print_list, say, table

if TYPE_CHECKING:
    from app.schemas.devices import RevisionInfo
    from app.schemas.measurements import Measurement

cli = typer.Typer(help="List, show, accept, pin and remove measurements.", rich_markup_mode=None)
Model = Annotated[str | None, typer.Option("--model", "-m", help="Only of this model.")]
Device = Annotated[str | None, typer.Option("--device", "-d", help="Only on this device.")]


@default_command(cli, "list")
def list_measurements(model: Model = None, device: Device = None, limit: Limit = 50, as_json: AsJson = False) -> None:
    """List measurements, newest first."""
    from app.reports.measurements import model_of, outcome_of, scenario_of, time_of

    with connect() as client:
        found = newest(client.measurements(model=model, device=device), limit)
    rows = []
    for x in found:
        made = f"{x.created_at:%Y-%m-%d %H:%M}"
        rows.append(
            (x.id, made, model_of(x), x.device, time_of(x), outcome_of(x), scenario_of(x) or x.kind, x.driver_version)
        )
    headers = ("Id", "Made (UTC)", "Model", "Device", "Median>", "Gate", "From", "Driver")
    print_list(
        as_json, found, headers, rows, "No measurements. Try: muster bench MODEL", ("Driver", "From", "Made (UTC)")
    )


@cli.command()
def show(id: str, as_json: AsJson = False) -> None:
    """Show a measurement, with where each operation ran."""
    with connect() as client:
        measurement = client.measurement(id)
    if as_json:
        print_json(measurement)
        return
    _print_figures(measurement)
    say()
    _print_operations(measurement)


def _print_figures(measurement: "Measurement") -> None:
    from app.reports.measurements import cells_of, legend, model_of, outcome_of, remarks, shapes_text

    facts = {
        "Model": model_of(measurement),
        "Device": measurement.device,
        **cells_of(measurement, measurement.verdict, every_metric=True),
        "Gate": outcome_of(measurement),
        "Driver": measurement.driver_version,
        "Shapes": shapes_text(measurement.shapes),
        **measurement.details,
    }
    table(("", ""), ((name.rstrip(">"), value) for name, value in facts.items() if value))
    for remark in (*remarks(measurement, measurement.verdict), *legend([measurement])):
        say(remark, "yellow")


def _print_operations(measurement: "Measurement") -> None:
    words = {True: "yes", False: "no", None: "unknown"}
    rows = (
        (x.index, x.op, words[x.accelerated], None if x.us is None else duration(x.us), x.name, x.reason)
        for x in measurement.operations
    )
    time = "Est. time>" if measurement.is_compiled else "Time>"
    table(("#>", "Operator", "Accelerated", time, "Name", "Why not"), rows)


@cli.command()
def accept(ids: list[str], undo: Undo = False) -> None:
    """Accept regressions as intended. Each becomes the baseline, and a pin moves to it."""
    with connect() as client:
        for measurement_id in ids:
            if undo:
                client.undo_measurement_acceptance(measurement_id)
                say(f"{measurement_id} is no longer accepted.")
            else:
                client.accept_measurement(measurement_id)
                say(f"Accepted {measurement_id}.")


@cli.command()
def pin(
    id: str,
    unpin: Annotated[bool, typer.Option("--unpin", help="Let the baseline follow lasting gains again.")] = False,
) -> None:
    """Pin the measurement that later ones of its series are compared with."""
    with connect() as client:
        client.pin_measurement(id, pinned=not unpin)
    say("The baseline is no longer pinned." if unpin else f"Later measurements are compared with {id}.")


@cli.command()
def remove(ids: list[str]) -> None:
    """Remove measurements. Placement then goes by those before them."""
    with connect() as client:
        for measurement_id in ids:
            client.remove_measurement(measurement_id)
            say(f"Removed {measurement_id}.")


def regressions(as_json: AsJson = False) -> None:
    """List the regressions that nobody has accepted and no later result has repaired."""
    with connect() as client:
        measurements = list(client.measurements(open=True))
        revisions = list(client.regressed_revisions())
    if as_json:
        print_json({"measurements": measurements, "revisions": revisions})
        return
    for measurement in measurements:
        _print_measurement(measurement)
    for revision in revisions:
        _print_revision(revision)
    if not measurements and not revisions:
        say("No regression is open.")


def _print_measurement(measurement: "Measurement") -> None:
    from app.reports.measurements import model_of

    say(f"{model_of(measurement)} on {measurement.device}", "bold")
    for reason in measurement.verdict.reasons if measurement.verdict else ():
        say(f"  {reason}")
    say(f"  If it is intended: muster measurements accept {measurement.id}", "dim")


def _print_revision(revision: "RevisionInfo") -> None:
    from app.reports.gates import document_findings

    say(f"{revision.device}, revision {revision.revision}", "bold")
    for _, text, is_worse in document_findings(revision):
        if is_worse:
            say(f"  {text}")
    say(f"  If it is intended: muster devices accept {revision.device}", "dim")
