"""`muster tune` and `muster variants`."""

from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.common.arguments import Devices, Format, Selector, Shapes, default_command, find_model, parse_shapes
from app.cli.common.files import parse_pairs
from app.cli.common.output import AsJson, connect, emit, print_list, say, table
from app.cli.gates.common import (
    Budgets,
    Lengths,
    Rate,
    ReportPaths,
    Scenario,
    Seconds,
    Wait,
    checkout_keys,
    clear_reports,
    conclude,
    follow,
    parse_lengths,
    print_report,
)
from app.cli.gates.data_sets import DataSetFiles, Labels, State, data_set_keys
from app.cli.gates.measurements import Device, Model
from app.errors import Invalid

if TYPE_CHECKING:
    from app.client import Client
    from app.schemas.models import ModelInfo
    from app.schemas.tunings import Tuning

OneDevice = Annotated[str, typer.Option("--device", "-d")]


def tune(
    models: Annotated[list[str], typer.Argument(help="Each NAME, NAME@VERSION, or the file of a new model.")],
    devices: Devices = None,
    selector: Selector = None,
    metric: Annotated[str, typer.Option("--for", help="The metric to make best, such as energyUj.")] = "medianUs",
    budgets: Budgets = None,
    shapes: Shapes = None,
    lengths: Lengths = None,
    inputs: DataSetFiles = None,
    labels: Labels = None,
    state: State = None,
    scenario: Scenario = None,
    rate: Rate = None,
    seconds: Seconds = None,
    limit: Annotated[float | None, typer.Option(min=1, help="Seconds for the whole tuning.")] = None,
    wait: Wait = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the tuning's id, and do not wait.")] = False,
    stated_format: Format = None,
    report: ReportPaths = None,
    as_json: AsJson = False,
) -> None:
    """Find each device's best settings for a model, and use them from then on. Exit with 1 if none will do."""
    from app.reports.tunings import of_tuning

    if detach and report:
        raise Invalid("--report needs the results, so it cannot go with --detach.")
    clear_reports(report, [*models, *(inputs or ())])
    with connect() as client:
        stored = [_stored_model(client, model, stated_format) for model in models]
        tuning = client.start_tuning(
            [f"{model.name}@{model.version}" for model in stored],
            devices=devices or None,
            selector=selector,
            metric=metric,
            budgets=budgets or None,
            shapes=parse_shapes(shapes),
            **data_set_keys(client, inputs, stored[0], labels, state),
            lengths=parse_lengths(lengths),
            scenario=scenario,
            rate=rate,
            seconds=seconds,
            limit_seconds=limit,
            wait_seconds=wait,
            **checkout_keys(None, None),
        )
        if detach:
            emit(tuning.model_dump_json(indent=2) if as_json else tuning.id)
            return
        follow(client, client.benchmark(tuning.id), is_tuning=True)
        tuning = client.tuning(tuning.id)
    if not as_json:
        _print_recipes(tuning)
    conclude(of_tuning(tuning), report, as_json, is_gate=False)


def _stored_model(client: "Client", model: str, stated_format: str | None) -> "ModelInfo":
    from app.schemas.checks import Draft

    found = find_model(client, model, None, stated_format)
    if isinstance(found, Draft):
        raise Invalid(f"Only a stored model can be tuned. Store it first, with: muster models add {model}")
    return found


def _print_recipes(tuning: "Tuning") -> None:
    for result in tuning.results:
        if result.best and result.best.recipe:
            say(f"To run {result.model} on {result.device} like this in your own application:", "bold")
            for line in result.best.recipe:
                say(f"    {line}")
            say()


cli = typer.Typer(help="List, set and clear the settings that models use on devices.", rich_markup_mode=None)


@default_command(cli, "list")
def list_variants(model: Model = None, device: Device = None, as_json: AsJson = False) -> None:
    """List the variants that were tuned or set."""
    from app.results.variants import variant_text

    with connect() as client:
        found = list(client.variants(model=model, device=device))
    rows = (
        (
            x.model,
            x.device,
            variant_text(x.variant) + ("" if x.is_offered else " (no longer offered, so not in use)"),
            x.speed_up and f"{x.speed_up:.2f}x by {x.metric}",
            x.tuning or f"set by {x.chosen_by}",
        )
        for x in found
    )
    empty = "Every model uses its devices' defaults. Try: muster tune MODEL"
    print_list(as_json, found, ("Model", "Device", "Variant", "Gain", "Tuning"), rows, empty)


@cli.command()
def offered(device: str, as_json: AsJson = False) -> None:
    """List the settings that a device offers."""
    with connect() as client:
        offer = client.offered_variants(device)
    rows = ((setting, values[0], ", ".join(values[1:])) for setting, values in offer.items())
    empty = f"{device} offers no settings. `muster agent --vary` adds some."
    print_list(as_json, offer, ("Setting", "Default", "Others"), rows, empty)


@cli.command()
def show(tuning_id: Annotated[str, typer.Argument(metavar="TUNING")], as_json: AsJson = False) -> None:
    """Show a tuning as it stands, with every trial."""
    from app.reports.measurements import figure_of, outputs_of
    from app.reports.tunings import of_tuning
    from app.results.metrics import METRICS
    from app.results.variants import variant_text

    with connect() as client:
        tuning = client.tuning(tuning_id)
    if not as_json:
        metric = METRICS[tuning.metric]
        rows = (
            (
                x.model,
                x.device,
                variant_text(x.variant),
                "quick look" if x.screening else "final",
                figure_of(x, metric),
                outputs_of(x),
            )
            for result in tuning.results
            for x in result.tried
        )
        table(("Model", "Device", "Variant", "Trial", f"{metric.label}>", "Outputs"), rows)
        say()
        _print_recipes(tuning)
    print_report(of_tuning(tuning), as_json)


@cli.command("set")
def set_variant(
    model: str, settings: Annotated[list[str], typer.Argument(help="Each SETTING=VALUE.")], device: OneDevice
) -> None:
    """Choose a model's settings on a device by hand. Those that are left out keep their defaults."""
    from app.results.variants import variant_text

    with connect() as client:
        choice = client.set_variant(model, device, parse_pairs(settings, "A setting", "threads=4"))
    say(f"{model} now runs on {device} with {variant_text(choice.variant)}.")
    say(f"To measure that: muster bench {model} -d {device}", "dim")


@cli.command()
def clear(model: str, device: OneDevice) -> None:
    """Go back to the device's defaults."""
    with connect() as client:
        client.clear_variant(model, device)
    say(f"{model} now runs on {device} with the defaults.")
