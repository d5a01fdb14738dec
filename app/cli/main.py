"""The command's entry point."""

import atexit
import gc
import sys
import traceback
from typing import Annotated

import typer

from app import __version__
from app.cli.admin import serve, tokens, upkeep, webhooks
from app.cli.common.output import emit, print_error_json, report_error
from app.cli.demo.command import demo
from app.cli.doctor.command import doctor
from app.cli.fleet import daemons, devices, probe
from app.cli.gates import bench, check, diff, history, measurements, tune, upload
from app.cli.lab import ci, init
from app.cli.running import models, place, runs
from app.errors import MusterError, Unavailable, Unreachable

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    serve.serve,
    demo,
    probe.probe,
    upload.upload,
    init.init,
    init.schema,
    ci.ci,
    bench.bench,
    measurements.regressions,
    check.check,
    diff.diff,
    history.history,
    history.report,
    tune.tune,
    place.place,
    place.run,
    daemons.agent,
    daemons.agents,
    daemons.worker,
    daemons.scheduler,
    upkeep.prune,
    upkeep.backup,
    upkeep.restore,
    doctor,
):
    cli.command()(command)
for group in (devices, models, measurements, runs, tokens, webhooks):
    cli.add_typer(group.cli, name=group.__name__.rpartition(".")[2])
cli.add_typer(bench.cli, name="benchmarks")
cli.add_typer(tune.cli, name="variants")


def _print_version(wanted: bool) -> None:
    if wanted:
        emit(f"muster {__version__}")
        raise typer.Exit


@cli.callback()
def muster(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """A capability registry and placement service for fleets of CPUs, GPUs and NPUs.

    MUSTER_URL and MUSTER_TOKEN choose the server; without them, the one on this machine is used.
    Exit status: 0 fine, 1 regression or failed run, 2 bad input or refused, 3 server unreachable.
    """


def main() -> None:
    # Imports make many objects and little garbage. Collecting among them, and again at exit, took a third of a start.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        cli(prog_name="muster")
    except MusterError as error:
        report_error(error)
        if "--json" in sys.argv:
            print_error_json(error)
        sys.exit(3 if isinstance(error, Unreachable | Unavailable) else 2)
    except Exception:
        # Python's own exit status would be 1, which a CI job reads as a regression.
        traceback.print_exc()
        sys.exit(2)
