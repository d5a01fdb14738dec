"""`muster history` and `muster report`."""

import re
import shutil
import statistics
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.base.units import counted
from app.cli.common.arguments import Selector, parse_shapes
from app.cli.common.files import check_writable, file_errors
from app.cli.common.output import AsJson, connect, console, print_json, say, spinner, table, warn
from app.errors import Invalid

if TYPE_CHECKING:
    from app.schemas.histories import Change, SeriesHistory

_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 60
# The bars span at least this share of the highest, so that a little noise looks flat.
_LEAST_SPAN = 0.25
_AGE = re.compile(r"([0-9]{1,4})([hdw])")
_AGE_UNITS = {"h": timedelta(hours=1), "d": timedelta(days=1), "w": timedelta(weeks=1)}


def history(
    model: Annotated[str, typer.Argument(help="A stored model's name.")],
    device: Annotated[str, typer.Option("--device", "-d", help="The device that it was measured on.")],
    shape: Annotated[list[str] | None, typer.Option(help="Only at this shape, as in x=1,3,224,224.")] = None,
    scenario: Annotated[str | None, typer.Option(help="Only burst, sustained or paced.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find the lasting steps in a model's results, and what caused each."""
    with connect() as client:
        found = client.history(model, device, parse_shapes(shape), scenario)
    if found.series_left_out:
        warn(f"{found.series_left_out} older series are left out. Choose one with --shape or --scenario.")
    if as_json:
        print_json(found)
        return
    for series in found.series:
        _print_series(series)
        _print_changes([change for change in found.changes if change.case == series.case])
        say()
    if not found.series:
        say(f"{model} has no result on {device}. Try: muster bench {model} -d {device}")


def _print_series(series: "SeriesHistory") -> None:
    from app.reports.histories import case_text, leading_metric

    say(f"{series.model} on {series.device}, {case_text(series)}", "bold")
    results = ("The latest " if series.has_older else "") + counted(len(series.results), "result")
    say(f"{results}, from {series.results[0].created_at:%Y-%m-%d} to {series.results[-1].created_at:%Y-%m-%d}", "dim")
    if (metric := leading_metric(series)) and not console().options.ascii_only:
        having = [each for each in series.results if metric.name in each.metrics]
        values = [each.metrics[metric.name] for each in having]
        say(f"{metric.label} {_sparkline(values)} {metric.write(values[-1], having[-1].is_compiled)}")


def _sparkline(values: Sequence[float]) -> str:
    per_bar = -(-len(values) // _MOST_BARS)
    levels = [statistics.median(values[at : at + per_bar]) for at in range(0, len(values), per_bar)]
    low, high = min(levels), max(levels)
    span = max(high - low, _LEAST_SPAN * high) or 1
    return "".join(_BARS[round((level - low) / span * (len(_BARS) - 1))] for level in levels)


def _print_changes(changes: Sequence["Change"]) -> None:
    from app.reports.histories import by_result, cause_text, short_commit, size_text
    from app.results.metrics import METRICS

    if not changes:
        say("No lasting step. One needs two or three results on each side.")
    for group in by_result(changes):
        first = group[0]
        commit = f", at commit {short_commit(first.commit)}" if first.commit else ""
        say(f"From {first.created_at:%Y-%m-%d %H:%M} UTC{commit}: {cause_text(first)}")
        rows = []
        # A newer server may know more metrics.
        for change in (each for each in group if each.metric in METRICS):
            metric = METRICS[change.metric]
            levels = (metric.write(value, change.is_estimate) for value in (change.before, change.after))
            rows.append((metric.label, *levels, size_text(change), "worse" if change.is_worse else "better"))
        table(("Metric", "Before>", "After>", "Step>", ""), rows)


def report(
    output: Annotated[Path, typer.Option("--output", "-o", help="A page (.html), or a table of results (.csv).")],
    since: Annotated[str | None, typer.Option(help="As in 12h, 7d, 4w or 2026-01-31. [default: all results]")] = None,
    selector: Selector = None,
    models: Annotated[list[str] | None, typer.Option("--model", "-m", help="Only this model. May be repeated.")] = None,
) -> None:
    """Write one page on the whole lab that opens without a server, or every result as CSV."""
    suffix = output.suffix.lower()
    if suffix not in (".html", ".csv"):
        raise Invalid(f"{output}: a report's name ends in .html or .csv.")
    start = _parse_since(since) if since else None
    check_writable(output)
    # The last report stays whole until the new one has arrived.
    with connect() as client, spinner("Reading the results"), file_errors(output), tempfile.TemporaryFile() as arrived:
        download = client.report_page if suffix == ".html" else client.results_csv
        arrived.writelines(download(models, selector, start))
        arrived.seek(0)
        with output.open("wb") as file:
            shutil.copyfileobj(arrived, file)
    say(f"Wrote {output}.")


def _parse_since(text: str) -> datetime:
    if age := _AGE.fullmatch(text):
        return datetime.now(UTC) - int(age[1]) * _AGE_UNITS[age[2]]
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise Invalid(
            f"--since takes an age such as 12h, 7d or 4w, or a date such as 2026-01-31; not '{text}'."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
