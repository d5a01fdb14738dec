"""Prints placements and runs: the answer first, then the reasons."""

from collections.abc import Mapping

from app.capability.reasons import Reason
from app.cli.output import say, table
from app.graph.ir import Array
from app.graph.tensors import to_values
from app.schemas.placements import Placement, Run
from app.units import counted, duration

_ROWS_SHOWN = 12
_REASONS_SHOWN = 3
_VALUES_SHOWN = 6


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
    if run.profile:
        say()
        say("Slowest operations", "bold")
        slowest = sorted(run.profile, key=lambda time: -time.us)[:_ROWS_SHOWN]
        table(("Operation", "Operator", "Time>"), ((x.operation, x.op, duration(x.us)) for x in slowest))
    if run.accuracy:
        say()
        passed = run.accuracy.passed
        say(f"Accuracy: {'within' if passed else 'outside'} tolerance", "bold" if passed else "bold red")
        errors = ((x, None if x.max_error is None else f"{x.max_error:.3g}") for x in run.accuracy.outputs)
        table(("Output", "Off>", "Of>", "Largest error>"), ((x.name, x.mismatched, x.elements, y) for x, y in errors))
        for finding in run.accuracy.findings:
            say(f"First {finding.kind}: {finding.operation} ({finding.op}). {finding.detail}")


def print_outputs(outputs: Mapping[str, Array]) -> None:
    def first_values(array: Array) -> str:
        values = to_values(array.ravel()[:_VALUES_SHOWN])
        return " ".join(f"{value:.5g}" if isinstance(value, float) else str(value) for value in values)

    say()
    rows = ((name, array.dtype, list(array.shape), first_values(array)) for name, array in outputs.items())
    table(("Output", "Type", "Shape", "First values"), rows)
