"""Prints placements and runs: the answer first, then the reasons."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from app.base.units import counted, duration, energy
from app.capability.reasons import Reason
from app.cli.common.output import say, table, warn
from app.graph.ir import Array
from app.graph.tensors import to_values
from app.results.variants import variant_text
from app.schemas.accuracy import Accuracy
from app.schemas.placements import Placement, Ranking, Run, RunStep
from app.schemas.plan_options import Preference
from app.schemas.plans import Estimated, Evidence, PlanStep

_ROWS_SHOWN = 12
_REASONS_SHOWN = 3
_VALUES_SHOWN = 6


def _where(reason: Reason) -> str:
    more = f" and {reason.count - 1} more" if reason.count > 1 else ""
    return f"{reason.operation}{more}" if reason.operation else ""


class _Figures:
    """The time and the energy of some plans. Energy is shown if one of them has it, or if the request is about it."""

    def __init__(self, placement: Placement, shown: Sequence[Estimated]) -> None:
        preference = placement.options.get("preference")
        self._wants_sustained = preference == Preference.SUSTAINED_SPEED
        self._has_energy = preference == Preference.LOW_POWER or any(x.energy_uj is not None for x in shown)
        self.headers = ["Time>", "Energy>"] if self._has_energy else ["Time>"]

    def cells(self, figure: Estimated) -> list[str]:
        return [self._time(figure), _energy(figure)] if self._has_energy else [self._time(figure)]

    def _time(self, figure: Estimated) -> str:
        if figure.estimated_us is None:
            return "no estimate"
        scenario = ", sustained" if figure.sustained else ", burst" if self._wants_sustained else ""
        return f"{duration(figure.estimated_us)} ({figure.source}{scenario})"


def _energy(figure: Estimated) -> str:
    if figure.energy_uj is None:
        return "energy unknown"
    estimated = "" if figure.energy_evidence == Evidence.MEASURED else "estimated, "
    return f"{energy(figure.energy_uj)} ({estimated}{figure.energy_evidence})"


def _runs(figure: Estimated) -> str:
    return "yes" if figure.checked else "unknown"


def print_choice(placement: Placement) -> None:
    figures = _Figures(placement, [placement])
    best = f"Best: {' + '.join(placement.shares)}, {', '.join(figures.cells(placement))}"
    if placement.checked:
        say(best, "bold green")
    else:
        say(f"{best}; whether it runs there is unknown", "bold yellow")
    if placement.variant:
        say(f"  With {variant_text(placement.variant)}.")
    if placement.memory:
        say(f"  {placement.memory.describe()}")
    for note in placement.notes:
        say(f"  {note}", "dim")
    if not placement.is_on_one_device:
        _print_steps(placement)


def print_placement(placement: Placement, ranking: Ranking | None = None) -> None:
    print_choice(placement)
    if placement.advice:
        say()
        say("Advice", "bold")
        for advice in placement.advice:
            say(f"  {advice.detail}")
    if suggested := placement.next_measurement:
        say()
        say("Measure next", "bold")
        scenario = " --scenario sustained" if suggested.sustained else ""
        say(f"  {suggested.detail} Run: muster bench {placement.model or 'MODEL'} -d {suggested.device}{scenario}")
    if ranking and ranking.total > 1:
        _print_hosts(placement, ranking)
    _print_devices(placement)


def _print_steps(placement: Placement) -> None:
    say()
    between = duration(sum(move.estimated_us for move in placement.movements))
    proof = {"exact": "no plan is cheaper", "bounded": "the best of a bounded search", "rule": "by rule"}
    say(
        f"{counted(len(placement.steps), 'step')}, with {between} between them; "
        f"{proof.get(placement.search, placement.search)}",
        "bold",
    )
    table(("Device", "Time>", "Operations>", ""), islice(_step_rows(placement.steps), _ROWS_SHOWN))


def _step_rows(steps: list[PlanStep], within: str = "") -> Iterator[tuple[str, str, int, str]]:
    """The steps inside an If or a Loop follow its own."""
    for step in steps:
        label = within + " .. ".join(dict.fromkeys(step.operations[:1] + step.operations[-1:]))
        yield step.device, duration(step.estimated_us), len(step.operations), label
        for key, subgraph in step.subgraphs.items():
            yield from _step_rows(subgraph.steps, f"{label} > {key} > ")


def _print_hosts(placement: Placement, ranking: Ranking) -> None:
    say()
    say(counted(ranking.total, "host"), "bold")
    figures = _Figures(placement, ranking.items)
    rows = []
    for entry in ranking.items:
        shares = ", ".join(f"{device} {share:.0%}" for device, share in entry.shares.items())
        blocker = entry.blockers[0].detail if entry.blockers else "No plan meets the request."
        if entry.device:
            rows.append((entry.host, _runs(entry), *figures.cells(entry), shares))
        else:
            rows.append((entry.host, "cannot", *[""] * len(figures.headers), blocker))
    table(("Host", "Runs", *figures.headers, "Share of the work"), rows)


def _print_devices(placement: Placement) -> None:
    if placement.candidates:
        say()
        all_checked = sum(bool(x.checked) for x in placement.candidates) == placement.candidates_total
        say(f"{counted(placement.candidates_total, 'device')} {'can' if all_checked else 'may'} run it alone", "bold")
        figures = _Figures(placement, placement.candidates)
        has_variants = any(each.variant for each in placement.candidates)
        listed = []
        for each in placement.candidates:
            time, *more = figures.cells(each)
            more += [variant_text(each.variant)] if has_variants else []
            listed.append((each.device, each.host, _runs(each), time, each.evidence, *more))
        more_headers = figures.headers[1:] + (["Variant"] if has_variants else [])
        table(("Device", "Host", "Runs", "Time>", "Evidence", *more_headers), listed)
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


def _manner(step: RunStep) -> str:
    return f"{', '.join(step.caveats)}: not the device's own time" if step.caveats else "measured"


def _passes(step: RunStep) -> str:
    return f"; {step.passes} passes in all" if step.passes > 1 else ""


def warn_of_fallbacks(run: Run) -> None:
    for fallback in run.fallbacks:
        what = f"{fallback.device} failed, so the {fallback.scope} ran on a numpy worker instead"
        warn(f"{what}. {fallback.cause.detail} With --no-fallback the run fails.")


def print_run(run: Run) -> None:
    say()
    say(f"Run {run.id}: {run.status}", "bold red" if run.error else "bold")
    if run.error:
        say(f"  {run.error.detail}")
    rows = ((x.device, x.worker, duration(x.us), _manner(x) + _passes(x)) for x in run.steps[:_ROWS_SHOWN])
    table(("Device", "Worker", "Time>", ""), rows)
    if run.profile:
        say()
        say("Slowest operations", "bold")
        slowest = sorted(run.profile, key=lambda time: -time.us)[:_ROWS_SHOWN]
        table(("Operation", "Operator", "Time>"), ((x.operation, x.op, duration(x.us)) for x in slowest))
    for recorded in run.recorded:
        verdict = "A regression." if recorded.regression else "No regression."
        say(f"{recorded.device}: its timings are now revision {recorded.revision}. {verdict}")
    if run.accuracy:
        _print_accuracy(run.accuracy)


def _print_accuracy(accuracy: Accuracy) -> None:
    say()
    say(f"Accuracy: {accuracy.summary}", "bold" if accuracy.passed else "bold red")
    if accuracy.independent is False:
        say("  This only compared numpy with itself, so it says nothing of any device.", "yellow")
    rows = []
    for output in accuracy.outputs:
        largest_error = None if output.max_error is None else f"{output.max_error:.3g}"
        rows.append((output.name, output.mismatched, output.elements, largest_error, output.remark))
    table(("Output", "Off>", "Of>", "Largest error>", ""), rows)
    for finding in accuracy.findings:
        say(f"First {finding.kind}: {finding.operation} ({finding.op}). {finding.detail}")


def print_outputs(outputs: Mapping[str, Array]) -> None:
    def first_values(array: Array) -> str:
        values = to_values(array.ravel()[:_VALUES_SHOWN])
        return " ".join(f"{value:.5g}" if isinstance(value, float) else str(value) for value in values)

    say()
    rows = ((name, array.dtype, list(array.shape), first_values(array)) for name, array in outputs.items())
    table(("Output", "Type", "Shape", "First values"), rows)
