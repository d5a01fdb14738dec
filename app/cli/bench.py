"""`muster bench`."""

from collections.abc import Container, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.base.exports import csv_text, escape_markdown, markdown_table
from app.base.units import counted
from app.cli.arguments import Devices, Selector, Shapes, find_or_upload, parse_shapes
from app.cli.files import check_folder_of, file_errors
from app.cli.output import AsJson, connect, console, print_json, say, table
from app.errors import Invalid

if TYPE_CHECKING:
    from app.client import Client
    from app.schemas.measurements import Benchmark
    from app.schemas.models import ModelInfo

_REPORT_SUFFIXES = (".json", ".csv", ".md")


def bench(
    models: Annotated[list[str], typer.Argument(help="Each NAME, NAME@VERSION, or a file, which is then stored.")],
    devices: Devices = None,
    selector: Selector = None,
    shapes: Shapes = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--inputs", "-i", help="An .npz, or NAME=FILE.npy. Kept with the model.")
    ] = None,
    seconds: Annotated[float | None, typer.Option(help="The longest to repeat one model for. [default: 3]")] = None,
    wait: Annotated[
        int | None, typer.Option(min=0, help="Seconds to wait for an offline device. [default: 300]")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the benchmark's id, and do not wait.")] = False,
    report: Annotated[list[Path] | None, typer.Option(help="Also write a .json, .csv or .md file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure models on devices, each in the device's own runtime. Exit with 1 if a measurement failed."""
    for path in report or ():
        _check_report_path(path)
    given_shapes = parse_shapes(shapes)
    with connect() as client:
        stored = [find_or_upload(client, model) for model in models]
        if inputs:
            _keep_inputs(client, stored, inputs)
        references = [f"{model.name}@{model.version}" for model in stored]
        benchmark = client.start_benchmark(
            references,
            devices=devices or None,
            selector=selector,
            shapes=given_shapes,
            seconds=seconds,
            wait_seconds=wait,
        )
        if not detach:
            _say_what_is_made_up(benchmark, stored, given_shapes)
            benchmark = follow(client, benchmark)
    for path in report or ():
        _write_report(path, benchmark)
    if as_json:
        print_json(benchmark)
    elif detach:
        say(benchmark.id)
    else:
        print_benchmark(benchmark)
    if any(measurement.status in ("FAILED", "CANCELLED") for measurement in benchmark.measurements):
        raise typer.Exit(1)


def _check_report_path(path: Path) -> None:
    if path.suffix.lower() not in _REPORT_SUFFIXES:
        raise Invalid(f"The name of a report says its format. End {path} with one of {', '.join(_REPORT_SUFFIXES)}.")
    check_folder_of(path)


def _keep_inputs(client: "Client", models: Sequence["ModelInfo"], arguments: Sequence[str]) -> None:
    from app.cli.arrays import read_inputs

    for model in models:
        client.keep_inputs(model.name, read_inputs(arguments, model), model.version)


def _say_what_is_made_up(benchmark: "Benchmark", models: Sequence["ModelInfo"], given: Container[str]) -> None:
    """An open size that nobody chose is 1, at which a time may mean little."""
    measurements = {(x.model, x.model_version): x for x in benchmark.measurements}
    for model in models:
        measurement = measurements[model.name, model.version]
        for tensor in model.inputs:
            if None in (tensor.shape or ()) and tensor.name not in given and not measurement.own_inputs:
                shape = (measurement.shapes or {}).get(tensor.name)
                text = f"{model.name}: '{tensor.name}' is measured at {shape}. Choose its size with --shape."
                say(text, "yellow", stderr=True)


def follow(client: "Client", benchmark: "Benchmark") -> "Benchmark":
    """Shows progress until it ends. Ctrl-C cancels it, and keeps what has been measured."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    say(f"Benchmark {benchmark.id}: {counted(benchmark.total, 'measurement')}.", stderr=True)
    wanted = {measurement.device for measurement in benchmark.measurements}
    for device in client.devices():
        if device.name in wanted and device.status not in ("AVAILABLE", "BUSY"):
            say(f"{device.name} is {device.status}. Waiting up to {benchmark.wait_seconds} s.", "yellow", stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    try:
        with Progress(*columns, console=console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=benchmark.total)
            return client.wait_for_benchmark(
                benchmark.id, lambda progress: bar.update(task, completed=progress.finished)
            )
    except KeyboardInterrupt:
        return client.cancel_benchmark(benchmark.id)


def print_benchmark(benchmark: "Benchmark") -> None:
    from app.cli.measurement_table import HEADERS, footnotes, row

    table(HEADERS, map(row, benchmark.measurements), "Its measurements were removed.")
    for footnote in footnotes(benchmark.measurements):
        say(footnote, "yellow")


def _write_report(path: Path, benchmark: "Benchmark") -> None:
    from app.cli.measurement_table import CSV_HEADERS, HEADERS, csv_row, footnotes, row

    measurements = benchmark.measurements
    match path.suffix.lower():
        case ".json":
            text = benchmark.model_dump_json(indent=2) + "\n"
        case ".csv":
            text = csv_text(CSV_HEADERS, map(csv_row, measurements))
        case _:
            notes = "".join(f"\n- {escape_markdown(footnote)}" for footnote in footnotes(measurements))
            text = markdown_table(HEADERS, map(row, measurements)) + notes + "\n"
    with file_errors(path):
        path.write_text(text, "utf-8", newline="")
