"""What `muster bench`, `check` and `upload` share: their flags, their reports and their exit status."""

import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.base.units import counted
from app.cli.common.files import check_folder_of, file_errors
from app.cli.common.output import console, print_json, say, table
from app.errors import Invalid

if TYPE_CHECKING:
    from app.client import Client
    from app.reports.report import Report
    from app.schemas.measurements import Benchmark, BenchmarkInfo, Measurement

# What a narrow terminal can best do without comes first. A figure that fails is quoted below the table anyway.
_SPARE_COLUMNS = (
    *("p99", "p90", "First", "Load", "Power", "Flash", "DRAM", "Throttled after", "First token", "SRAM"),
    *("Accelerated", "Memory", "Baseline", "Outputs"),
)


class FailOn(StrEnum):
    """Both mean anything but a pass."""

    REGRESSION = "regression"
    DOUBT = "doubt"


FailOnFlag = Annotated[
    FailOn | None, typer.Option(case_sensitive=False, help="Exit with 1 on a regression, or if that cannot be told.")
]
Budgets = Annotated[
    list[str] | None, typer.Option("--budget", help="On any metric, as in 'p99Us<=5ms'. May be repeated.")
]
Commit = Annotated[str | None, typer.Option(help="What is measured. [default: the CI's, or git's]")]
Branch = Annotated[str | None, typer.Option(help="The commit's branch. [default: the CI's, or git's]")]
LabPath = Annotated[Path | None, typer.Option("--lab", help="With no model. [default: the nearest muster.toml]")]
Threshold = Annotated[float | None, typer.Option(min=0, help="Allowed slowdown, as in 0.15.")]
PinFlag = Annotated[bool, typer.Option("--pin", help="Pin a good result as the baseline, unless one is pinned.")]
ReportPaths = Annotated[list[Path] | None, typer.Option(help="Also write a .json, .csv, .md or JUnit .xml file.")]
Seconds = Annotated[
    float | None, typer.Option(help="The longest to repeat one model for. [default: 3; sustained 300; paced 30]")
]
Scenario = Annotated[str | None, typer.Option(help="burst, sustained, or paced with --rate. [default: burst]")]
Rate = Annotated[float | None, typer.Option(help="Frames a second, for --scenario paced.")]
Lengths = Annotated[
    list[str] | None,
    typer.Option(help="A language model's PROMPT+ANSWER, in tokens. Each is a case. [default: 512+128]"),
]
Wait = Annotated[int | None, typer.Option(min=0, help="Seconds to wait for an offline device. [default: 300]")]


def parse_lengths(values: Sequence[str] | None) -> list[dict[str, int]] | None:
    cases = []
    for value in values or ():
        if not (found := re.fullmatch(r" *([1-9][0-9]{0,6}) *\+ *([1-9][0-9]{0,6}) *", value)):
            raise Invalid(f"--lengths takes the tokens of the prompt and of the answer, as in 512+128; not '{value}'.")
        cases.append({"prompt": int(found[1]), "answer": int(found[2])})
    return cases or None


def clear_reports(paths: Sequence[Path] | None, inputs: Iterable[str | Path]) -> None:
    """A runner may keep its workspace, and an earlier job's pass must not outlive a gate that cannot start."""
    from app.reports.formats import BY_SUFFIX

    read = {Path(each).resolve() for each in inputs}
    for path in paths or ():
        if path.suffix.lower() not in BY_SUFFIX:
            raise Invalid(f"The name of a report says its format. End {path} with one of {', '.join(BY_SUFFIX)}.")
        if path.resolve() in read:
            raise Invalid(f"The report would replace {path}, which this command reads. Give it another name.")
        check_folder_of(path)
        with file_errors(path):
            path.unlink(missing_ok=True)


def write_reports(report: "Report", paths: Sequence[Path] | None) -> None:
    from app.reports.formats import BY_SUFFIX

    for path in paths or ():
        with file_errors(path):
            path.write_text(BY_SUFFIX[path.suffix.lower()](report), "utf-8", newline="")


def conclude(report: "Report", paths: Sequence[Path] | None, as_json: bool, is_gate: bool) -> None:
    """Writes and prints the report, and exits with 1 unless it has passed."""
    write_reports(report, paths)
    print_report(report, as_json)
    if not report.has_passed(is_gate):
        raise typer.Exit(1)


def print_report(report: "Report", as_json: bool = False) -> None:
    if as_json:
        print_json(report.data)
        return
    table(*report.table, spare=_SPARE_COLUMNS)
    for remark in report.remarks:
        say(remark, "yellow")
    say(report.headline, "green" if report.has_passed() else "bold red")


def pin_first_good(client: "Client", measurements: Iterable["Measurement"]) -> None:
    for measurement in measurements:
        verdict = measurement.verdict
        is_good = verdict and verdict.outcome.is_pass and not verdict.loose and not measurement.error
        if verdict and is_good and measurement.model and not verdict.baseline_was_pinned:
            client.pin_measurement(measurement.id)


def follow(client: "Client", *benchmarks: "Benchmark", is_tuning: bool = False) -> "list[Benchmark]":
    """Shows progress until they end. Ctrl-C cancels them, and keeps what has been measured."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    total = sum(benchmark.total for benchmark in benchmarks)
    if not total:
        return list(benchmarks)
    if is_tuning:
        say(f"Tuning {benchmarks[0].id}. Ctrl-C cancels it.", stderr=True)
    else:
        name = f"Benchmark {benchmarks[0].id}" if len(benchmarks) == 1 else counted(len(benchmarks), "benchmark")
        say(f"{name}: {counted(total, 'measurement')}.", stderr=True)
    waits = {each.device: benchmark.wait_seconds for benchmark in benchmarks for each in benchmark.measurements}
    for device in client.devices():
        if device.name in waits and device.status not in ("AVAILABLE", "BUSY"):
            say(f"{device.name} is {device.status}. Waiting up to {waits[device.name]} s.", "yellow", stderr=True)
    # A search decides as it goes how many trials it needs.
    trials_done = TextColumn("{task.completed:.0f} trials done")
    counts = [trials_done] if is_tuning else [TaskProgressColumn(), MofNCompleteColumn()]
    ended: list[Benchmark] = []
    try:
        with Progress(BarColumn(), *counts, TimeElapsedColumn(), console=console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=None if is_tuning else total)

            def show(progress: "BenchmarkInfo") -> None:
                bar.update(task, completed=sum(x.total for x in ended) + progress.finished + progress.under_way)

            for benchmark in benchmarks:
                ended.append(client.wait_for_benchmark(benchmark.id, show))
            return ended
    except KeyboardInterrupt:
        return [client.cancel_benchmark(benchmark.id) for benchmark in benchmarks]


def checkout_keys(commit: str | None, branch: str | None) -> dict[str, Any]:
    """For a model that is named, a repository that git will not read is no reason to stop."""
    from app.lab.git import Repository, checkout_of

    try:
        repository = Repository.around(Path.cwd())
    except Invalid:
        repository = None
    return dict(checkout_of(repository, commit, branch))
