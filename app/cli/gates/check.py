"""`muster check`."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from app.base.units import parse_size
from app.cli.common.arguments import Devices, Format, Selector, Shapes, Signature, names_a_file, parse_cases
from app.cli.common.files import upload_draft
from app.cli.common.output import AsJson, connect
from app.cli.gates.common import (
    Branch,
    Budgets,
    Commit,
    LabPath,
    Lengths,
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
)
from app.cli.gates.data_sets import DataSetFiles, Labels, State, data_set_keys
from app.errors import Invalid

if TYPE_CHECKING:
    from app.schemas.checks import Check


def check(
    file: Annotated[
        str | None, typer.Argument(help="The changed model's file. It makes no version. With none, all of muster.toml.")
    ] = None,
    base: Annotated[
        str | None, typer.Option(help="With no file: only what changed since this git ref, against what it had.")
    ] = None,
    devices: Devices = None,
    selector: Selector = None,
    budgets: Budgets = None,
    max_us: Annotated[float | None, typer.Option(min=0, help="Short for a budget on medianUs.")] = None,
    max_bytes: Annotated[
        str | None, typer.Option(help="Short for one on peakBytes, or a compiler's sramBytes.")
    ] = None,
    fully_accelerated: Annotated[bool, typer.Option("--fully-accelerated", help="Short for 'fallbacks<=0'.")] = False,
    against: Annotated[str | None, typer.Option(help="NAME, NAME@VERSION or a file that it must match.")] = None,
    threshold: Threshold = None,
    inputs: DataSetFiles = None,
    labels: Labels = None,
    state: State = None,
    min_agreement: Annotated[
        float | None, typer.Option(min=0, max=1, help="The least top-1 agreement with --against, such as 0.98.")
    ] = None,
    shapes: Shapes = None,
    lengths: Lengths = None,
    signature: Signature = None,
    stated_format: Format = None,
    scenario: Scenario = None,
    rate: Rate = None,
    seconds: Seconds = None,
    wait: Wait = None,
    lab: LabPath = None,
    commit: Commit = None,
    branch: Branch = None,
    report: ReportPaths = None,
    as_json: AsJson = False,
) -> None:
    """Gate a changed model. Exit with 0 only if it passes on every chosen device."""
    from app.reports.gates import of_check
    from app.results.budgets import parse_budget

    clear_reports(report, filter(None, [file, against, *(inputs or ())]))
    if file is None:
        from app.cli.lab.gates import LabJob, refuse_flags

        refuse_flags({"--shape": shapes, "--inputs": inputs, "--labels": labels, "--state": state, "--rate": rate})
        refuse_flags({"--against": against, "--signature": signature, "--scenario": scenario, "--max-us": max_us})
        refuse_flags({"--max-bytes": max_bytes, "--fully-accelerated": fully_accelerated})
        refuse_flags({"--min-agreement": min_agreement, "--lengths": lengths, "--format": stated_format})
        terms = {"seconds": seconds, "wait": wait, "threshold": threshold, "budgets": budgets}
        job = LabJob.of(lab, commit, branch, devices=devices, selector=selector, **terms)
        conclude(job.check(base), report, as_json, is_gate=True)
        return
    if base or lab:
        raise Invalid("--base and --lab are for a whole muster.toml. Leave out the file, or give it --against.")
    for budget in budgets or ():
        parse_budget(budget)  # A mistake is named before any file is sent.
    if min_agreement is not None and not (against and inputs):
        raise Invalid("--min-agreement compares two files over a data set. Give --against and --inputs too.")
    budget_bytes = None if max_bytes is None else parse_size(max_bytes, "--max-bytes")
    cases, asked_lengths = parse_cases(shapes), parse_lengths(lengths)
    with connect() as client:
        draft = upload_draft(client, file, signature, stated_format=stated_format)
        other = None
        if against and names_a_file(against, stated_format):
            other = upload_draft(client, against, signature, stated_format=stated_format)
        started = client.start_check(
            draft.id,
            devices=devices or None,
            selector=selector,
            max_us=max_us,
            max_bytes=budget_bytes,
            fully_accelerated=fully_accelerated,
            budgets=budgets or None,
            against=None if other else against,
            against_draft=other and other.id,
            threshold=threshold,
            **data_set_keys(client, inputs, draft, labels, state),
            min_agreement=min_agreement,
            shapes=cases,
            lengths=asked_lengths,
            scenario=scenario,
            rate=rate,
            seconds=seconds,
            wait_seconds=wait,
            **checkout_keys(commit, branch),
        )
        follow(client, client.benchmark(started.id))
        finished = client.check(started.id)
    flags = []
    for flag, values in (("--inputs", inputs), ("--state", state), ("--shape", shapes)):
        for value in values or ():
            flags += [flag, value]
    if signature:
        flags += ["--signature", signature]
    found = of_check(finished)
    hints = _diff_commands(finished, file, against, flags)
    conclude(replace(found, legend=[*found.legend, *hints]), report, as_json, is_gate=True)


def _diff_commands(finished: "Check", file: str, against: str | None, flags: list[str]) -> Iterator[str]:
    """For the first device that found the file less accurate, and the first that computed it wrongly."""
    from app.reports.gates import has_lost_accuracy

    arguments_by_fault: dict[str, list[str]] = {}
    for row in finished.devices:
        if row.against and has_lost_accuracy(row):
            other = f"{row.against.model}@{row.against.model_version}" if row.against.model else against
            arguments_by_fault.setdefault("lost the accuracy", [other or file, file, "-d", row.device])
        if row.measurement and row.measurement.accuracy and not row.measurement.accuracy.passed:
            arguments_by_fault.setdefault("departs from the reference", [file, "-d", row.device])
    for fault, arguments in arguments_by_fault.items():
        yield f"To find the layer that {fault}, run: muster diff {shlex.join([*arguments, *flags])}"
