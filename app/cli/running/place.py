"""`muster place` and `muster run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.cli.common.arguments import Devices, Format, Selector, Shapes, Store, find_model, parse_shapes
from app.cli.common.files import parse_pairs
from app.cli.common.output import AsJson, connect, print_json, spinner
from app.errors import Invalid

if TYPE_CHECKING:
    from app.client import Client
    from app.schemas.models import ModelSummary
    from app.schemas.placements import Placement

Model = Annotated[str, typer.Argument(help="NAME, NAME@VERSION, or a file or URL.")]
Preference = Annotated[str | None, typer.Option(help="FAST_SINGLE_ANSWER, SUSTAINED_SPEED or LOW_POWER.")]
Relaxed = Annotated[bool, typer.Option("--relaxed", help="float32 may be computed as float16.")]
Requires = Annotated[list[str] | None, typer.Option(help="PRECISION=FLAG,FLAG, as in single=DENORM.")]
RequireWorker = Annotated[bool, typer.Option("--require-worker", help="Only devices with a live worker.")]
# The enum of strategies imports pydantic, which would slow `muster --help`, so the help points to the docs.
Strategy = Annotated[str | None, typer.Option(help="auto, single, nnapi or heft. [default: auto]")]
Executor = Annotated[str | None, typer.Option(help="linear, dataflow or parallel.")]
Partitioning = Annotated[
    str | None, typer.Option(help="none (all on a CPU), withFallback or withoutFallback. [default: withFallback]")
]
AcrossHosts = Annotated[bool, typer.Option("--across-hosts", help="A plan may use several hosts.")]
Pin = Annotated[list[str] | None, typer.Option(help="OPERATION=DEVICE or OPERATOR=DEVICE. May be repeated.")]
Exclude = Annotated[list[str] | None, typer.Option(help="OPERATION=DEVICE,DEVICE: keep it off these.")]
MaxSteps = Annotated[int | None, typer.Option(help="The most steps that a plan may have.")]
Deadline = Annotated[float | None, typer.Option(help="Only plans estimated to end within this many microseconds.")]


def place(
    context: typer.Context,
    model: Model,
    preference: Preference = None,
    relaxed: Relaxed = False,
    requires: Requires = None,
    devices: Devices = None,
    selector: Selector = None,
    shapes: Shapes = None,
    require_worker: RequireWorker = False,
    strategy: Strategy = None,
    executor: Executor = None,
    partitioning: Partitioning = None,
    across_hosts: AcrossHosts = False,
    pin: Pin = None,
    exclude: Exclude = None,
    max_steps: MaxSteps = None,
    deadline_us: Deadline = None,
    store: Store = None,
    stated_format: Format = None,
    as_json: AsJson = False,
) -> None:
    """Say where a model should run, how long it will take, and why not elsewhere."""
    from app.cli.running.plans import print_placement

    with connect() as client:
        _, reference = _find(client, model, store, stated_format)
        with spinner("Placing"):
            request = reference | _plan_options(context)
            placement = client.place(**request, advice=True)
            ranking = None if as_json else client.rank(**request)
    if as_json:
        print_json(placement)
    else:
        print_placement(placement, ranking)


def run(
    context: typer.Context,
    model: Model,
    inputs: Annotated[list[str] | None, typer.Option("--input", "-i", help="NAME=FILE.npy, or an .npz.")] = None,
    random: Annotated[bool, typer.Option("--random", help="Make up the inputs that are not given.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="For --random.")] = 0,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="An .npz or .json; for one, .npy or .csv.")
    ] = None,
    as_float: Annotated[bool, typer.Option("--float", help="Take and give floats for a quantized model.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Compare with a full-precision run; exit 1 if off.")] = False,
    fallback: Annotated[bool, typer.Option(help="Run a step that fails on a numpy worker instead.")] = True,
    profile: Annotated[bool, typer.Option("--profile", help="Time each operation.")] = False,
    record_timings: Annotated[
        bool, typer.Option("--record-timings", help="Average those times into each device's timings.")
    ] = False,
    preference: Preference = None,
    relaxed: Relaxed = False,
    requires: Requires = None,
    devices: Devices = None,
    selector: Selector = None,
    shapes: Shapes = None,
    require_worker: RequireWorker = False,
    strategy: Strategy = None,
    executor: Executor = None,
    partitioning: Partitioning = None,
    across_hosts: AcrossHosts = False,
    pin: Pin = None,
    exclude: Exclude = None,
    max_steps: MaxSteps = None,
    deadline_us: Deadline = None,
    store: Store = None,
    stated_format: Format = None,
    as_json: AsJson = False,
) -> None:
    """Place a model and run it."""
    from app.cli.common import arrays

    options: dict[str, Any] = _plan_options(context) | {"verify": verify, "profile": profile, "fallback": fallback}
    if record_timings:
        options["record_timings"] = True
    with connect() as client:
        stored, reference = _find(client, model, store, stated_format)
        if output:
            arrays.check_output_path(output, len(stored.outputs))
        expected = arrays.with_float_inputs(stored) if as_float else stored
        given = arrays.read_inputs(inputs or [], expected)
        if random:
            made_up = arrays.random_inputs(expected, options["shapes"], seed, given.keys())
            given, options["random_inputs"] = made_up | given, list(made_up)
        if expected.inputs and not given:
            raise Invalid(f"Give --input {expected.inputs[0].name}=FILE.npy, or --random.")
        if as_float:
            given = arrays.quantized_inputs(given, stored)
        with spinner("Running"):
            encoding = "data" if as_json and not output else "base64"
            placement = client.run(given, encoding=encoding, **reference, **options)
    if as_float and placement.run:
        placement = placement.model_copy(update={"run": arrays.with_float_outputs(placement.run, stored)})
    _report_run(placement, output, as_json)


def _find(
    client: "Client", model: str, store: bool | None, stated_format: str | None
) -> tuple["ModelSummary", dict[str, Any]]:
    """The model, and the keys by which a request names it."""
    from app.schemas.checks import Draft

    found = find_model(client, model, store, stated_format)
    return found, {"draft": found.id} if isinstance(found, Draft) else {"model": found.name, "version": found.version}


def _report_run(placement: "Placement", output: Path | None, as_json: bool) -> None:
    """Prints the run and writes its outputs. Exits with 1 if it failed, was inaccurate or recorded a regression."""
    from app.cli.common.arrays import write_outputs
    from app.cli.running.plans import print_choice, print_outputs, print_run, warn_of_fallbacks
    from app.client import outputs_of

    assert placement.run is not None
    if as_json:
        print_json(placement)
    else:
        print_choice(placement)
        print_run(placement.run)
    warn_of_fallbacks(placement.run)
    if placement.run.error:
        raise typer.Exit(1)
    outputs = outputs_of(placement.run)
    if output:
        write_outputs(output, outputs)
    if not as_json:
        print_outputs(outputs)
    is_inaccurate = placement.run.accuracy and not placement.run.accuracy.passed
    if is_inaccurate or any(recorded.regression for recorded in placement.run.recorded):
        raise typer.Exit(1)


def _plan_options(context: typer.Context) -> dict[str, Any]:
    """The flags that `place` and `run` share, as the API takes them."""
    flags = context.params
    needs = parse_pairs([x if "=" in x else f"{x}=" for x in flags["requires"] or ()], "--requires", "single=DENORM")
    return {
        **{key: flags[key] for key in ("preference", "relaxed", "selector", "require_worker", "strategy")},
        **{key: flags[key] for key in ("executor", "partitioning", "across_hosts", "max_steps", "deadline_us")},
        "pin": parse_pairs(flags["pin"], "--pin", "Conv=npu"),
        "exclude": {
            key: value.split(",") for key, value in parse_pairs(flags["exclude"], "--exclude", "Pad=npu").items()
        },
        "devices": list(flags["devices"] or ()) or None,
        "requires": {key: value.replace(",", " ").split() for key, value in needs.items()},
        "shapes": parse_shapes(flags["shapes"]),
    }
