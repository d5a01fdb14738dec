"""Prints placements and runs: the answer first, then the reasons."""

from app.capability.reasons import Reason
from app.cli.output import say, table
from app.schemas.placements import Placement, Run
from app.units import counted, duration

_ROWS_SHOWN = 12
_REASONS_SHOWN = 3


def _where(reason: Reason) -> str:
    more = f" and {reason.count - 1} more" if reason.count > 1 else ""
    return f"{reason.operation}{more}" if reason.operation else ""


def print_placement(placement: Placement) -> None:
    devices = " + ".join(placement.shares)
    time = (
        "no estimate" if placement.estimated_us is None else f"{duration(placement.estimated_us)} ({placement.source})"
    )
    say(f"Best: {devices}, {time}", "bold green")
    for note in placement.notes:
        say(f"  {note}", "dim")
    if placement.candidates:
        say()
        say(f"{counted(placement.candidates_total, 'device')} can run it alone", "bold")
        table(("Device", "Host", "Time>"), ((x.device, x.host, duration(x.estimated_us)) for x in placement.candidates))
    if placement.rejected:
        say()
        say(f"{counted(placement.rejected_total, 'device')} cannot", "bold")
        rows = []
        for rejection in placement.rejected:
            shown = [(reason.detail, _where(reason)) for reason in rejection.reasons[:_REASONS_SHOWN]]
            if hidden := len(rejection.reasons) - len(shown):
                shown.append((f"{counted(hidden, 'more reason')}; --json lists them", ""))
            rows += [("" if at else rejection.device, *row) for at, row in enumerate(shown)]
        table(("Device", "Why not", "At"), rows)


def print_run(run: Run) -> None:
    say()
    say(f"Run {run.id}: {run.status}", "bold red" if run.error else "bold")
    if run.error:
        say(f"  {run.error.detail}")
    manner = {True: "emulated: not the device's own time", False: "measured"}
    rows = ((x.device, x.worker, duration(x.us), manner[x.emulated]) for x in run.steps[:_ROWS_SHOWN])
    table(("Device", "Worker", "Time>", ""), rows)
