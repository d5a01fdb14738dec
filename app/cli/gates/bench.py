"""`muster bench` and `muster benchmarks`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.base.units import counted
from app.cli.common.arguments import Devices, Format, Selector, Shapes, Store, default_command, find_model, parse_cases
from app.cli.common.files import parse_pairs
from app.cli.common.output import AsJson, Limit, connect, emit, newest, print_list, say, warn
from app.cli.gates.common import (
    Branch,
    Budgets,
    Commit,
    FailOnFlag,
    LabPath,
    Lengths,
    PinFlag,
    Rate,
    ReportPaths,
    Scenario,
    Seconds,
    Threshold,
    Wait,
    checkout_keys,
    clear_reports,
    conclude,
    follow,
    parse_lengths,
    pin_first_good,
    print_report,
)
from app.cli.gates.data_sets import Labels, State, data_set_keys
from app.errors import Invalid

if TYPE_CHECKING:
    from app.schemas.checks import Draft
    from app.schemas.models import ModelInfo


def bench(
    models: Annotated[
        list[str] | None, typer.Argument(help="Each NAME, NAME@VERSION, or a file. With none, all of muster.toml.")
    ] = None,
    devices: Devices = None,
    selector: Selector = None,
    shapes: Shapes = None,
    lengths: Lengths = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--inputs",
            "-i",
            help="An .npz, or NAME=FILE.npy. Kept with the model; with --labels or --state, a data set. "
            "For a language model, a text.",
        ),
    ] = None,
    labels: Labels = None,
    state: State = None,
    store: Store = None,
    stated_format: Format = None,
    budgets: Budgets = None,
    variant: Annotated[
        list[str] | None, typer.Option(help="SETTING=VALUE, or 'defaults', instead of the model's own variant.")
    ] = None,
    scenario: Scenario = None,
    rate: Rate = None,
    seconds: Seconds = None,
    wait: Wait = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the benchmark's id, and do not wait.")] = False,
    fail_on: FailOnFlag = None,
    threshold: Threshold = None,
    pin: PinFlag = False,
    lab: LabPath = None,
    commit: Commit = None,
    branch: Branch = None,
    report: ReportPaths = None,
    as_json: AsJson = False,
) -> None:
    """Measure models on devices, each in the device's own runtime. Exit with 1 on a failure or wrong outputs."""
    from app.reports.gates import of_benchmark

    if detach and (fail_on or pin or report):
        raise Invalid("--fail-on, --pin and --report need the results, so they cannot go with --detach.")
    clear_reports(report, [*(models or ()), *(inputs or ())])
    if not models:
        from app.cli.lab.gates import LabJob, refuse_flags

        refuse_flags({"--shape": shapes, "--inputs": inputs, "--labels": labels, "--state": state, "--store": store})
        refuse_flags({"--variant": variant, "--scenario": scenario, "--rate": rate, "--detach": detach})
        refuse_flags({"--lengths": lengths, "--format": stated_format})
        if store is False:
            raise Invalid("To measure a lab and store nothing, use `muster check`.")
        terms = {"seconds": seconds, "wait": wait, "threshold": threshold, "budgets": budgets}
        job = LabJob.of(lab, commit, branch, devices=devices, selector=selector, **terms)
        found, is_check = job.bench(pin), not job.is_on_main()
        conclude(found, report, as_json, is_gate=fail_on is not None or is_check)
        return
    if lab:
        raise Invalid("Name a model, or give --lab, not both.")
    cases, asked_lengths = parse_cases(shapes), parse_lengths(lengths)
    with connect() as client:
        files = [find_model(client, model, store, stated_format) for model in models]
        is_data_set = labels or state or files[0].is_language_model
        data_set = data_set_keys(client, inputs, files[0], labels, state) if is_data_set else {}
        benchmark = client.start_benchmark(
            **_naming(files, None if data_set else inputs),
            **data_set,
            devices=devices or None,
            selector=selector,
            shapes=cases,
            variant=_asked_variant(variant),
            lengths=asked_lengths,
            scenario=scenario,
            rate=rate,
            seconds=seconds,
            wait_seconds=wait,
            threshold=threshold,
            budgets=budgets or None,
            **checkout_keys(commit, branch),
        )
        if detach:
            emit(benchmark.model_dump_json(indent=2) if as_json else benchmark.id)
            return
        (benchmark,) = follow(client, benchmark)
        if pin:
            pin_first_good(client, benchmark.measurements)
    if fail_on and (first := sum(x.outcome == "NO_BASELINE" and not x.error for x in benchmark.measurements)):
        warn(f"{counted(first, 'measurement')} had no baseline to compare with.")
    conclude(of_benchmark(benchmark), report, as_json, is_gate=fail_on is not None)


def _asked_variant(values: list[str] | None) -> dict[str, str] | None:
    return parse_pairs([x for x in values if x != "defaults"], "--variant", "threads=4") if values else None


def _naming(files: "list[ModelInfo | Draft]", input_arguments: list[str] | None) -> dict[str, Any]:
    """The keys by which a request names these files and their inputs."""
    from app.cli.common.arrays import read_inputs
    from app.schemas.checks import Draft

    drafts = {file.id: file for file in files if isinstance(file, Draft)}
    models = {f"{file.name}@{file.version}": file for file in files if not isinstance(file, Draft)}
    by_key: dict[str, ModelInfo | Draft] = {**models, **drafts}
    inputs = {key: read_inputs(input_arguments, file) for key, file in by_key.items()} if input_arguments else None
    return {"models": list(models), "drafts": list(drafts) or None, "inputs": inputs}


cli = typer.Typer(help="List, show and cancel benchmarks.", rich_markup_mode=None)


@default_command(cli, "list")
def list_benchmarks(limit: Limit = 50, as_json: AsJson = False) -> None:
    """List benchmarks, newest first."""
    with connect() as client:
        benchmarks = newest(client.benchmarks(), limit)
    rows = (
        (x.id, f"{x.created_at:%Y-%m-%d %H:%M}", x.created_by, x.status, f"{x.finished} of {x.total}")
        for x in benchmarks
    )
    headers = ("Id", "Started (UTC)", "By", "Status", "Finished>")
    print_list(as_json, benchmarks, headers, rows, "No benchmarks. Try: muster bench MODEL")


@cli.command()
def show(id: str, as_json: AsJson = False) -> None:
    """Show a benchmark's table as it stands."""
    from app.reports.gates import of_benchmark

    with connect() as client:
        print_report(of_benchmark(client.benchmark(id)), as_json)


@cli.command()
def cancel(id: str) -> None:
    """Cancel what is left of a benchmark. Its finished measurements stay."""
    with connect() as client:
        say(f"The benchmark is {client.cancel_benchmark(id).status}.")
