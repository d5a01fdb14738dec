"""The `results.txt` of MLPerf Tiny's performance and energy runs. Each gives a few windows, and then their median."""

import re
from statistics import median

from app.errors import Invalid
from app.importers.figures import NUMBER, timed_run
from app.importers.report import ReportedDevice, ToolReport
from app.schemas.measurements import Latency, MeterInfo


def _figure(label: str, unit: str) -> re.Pattern[str]:
    """The unit is required, so that a number which was cut off is not read."""
    return re.compile(rf"{label}[ \t]*(-?{NUMBER})[ \t]*{unit}", re.IGNORECASE)


_MEDIAN_RATE = _figure("Median throughput is", r"inf\./sec")
_WINDOW_RATE = _figure(r"Throughput[ \t]*:", r"inf\./sec")
_MEDIAN_UJ = _figure("Median energy cost is", "[uµ]J/inf")
_WINDOW_UJ = _figure(r"Energy/Inf\.?[ \t]*:", "[uµ]J/inf")
_WINDOW_POWER = _figure(r"Power[ \t]*:", r"([uµm])W")
_INFERENCES = re.compile(r"\bInferences[ \t]*:[ \t]*(\d{1,9})", re.IGNORECASE)
_ENERGY_HEADING = re.compile("Energy data for (?:window|trial)", re.IGNORECASE)
_ACCURACY = re.compile(r"ulp-mlperf: *(?:Top.1|AUC)", re.IGNORECASE)
# The log names neither the instrument nor how it was wired.
_METER = MeterInfo(name="MLPerf Tiny's energy monitor", covers="the supply of the device under test")


def read(text: str) -> ToolReport | None:
    *finished, rest = _logs(text)
    report = ToolReport("mlperf-tiny")
    if _MEDIAN_UJ.search(rest):
        # The later runner ends an energy run here, and gives no throughput.
        finished.append(rest)
    elif _WINDOW_UJ.search(rest) or ("ulp-ml" in rest and _WINDOW_RATE.search(rest)):
        fate = "It was left out." if finished else "Its windows were read."
        report.warnings.append(f"A run has no median, so it was cut off or invalid. {fate}")
        finished = finished or [rest]
    report.devices = [_device(log) for log in finished]
    if not report.devices and _ACCURACY.search(text):
        raise Invalid("This is MLPerf Tiny's accuracy result. Give the results.txt of its performance or energy run.")
    return report if report.devices else None


def _logs(text: str) -> list[str]:
    """Each run, and last what follows them. An energy run gives its energy first, and then its throughput."""
    logs: list[list[str]] = [[]]
    has_median_energy = False
    for line in text.splitlines():
        if has_median_energy and _ENERGY_HEADING.search(line):
            logs.append([])
            has_median_energy = False
        logs[-1].append(line)
        has_median_energy |= bool(_MEDIAN_UJ.search(line))
        if _MEDIAN_RATE.search(line):
            logs.append([])
            has_median_energy = False
    return ["\n".join(lines) for lines in logs]


def _device(log: str) -> ReportedDevice:
    uj = _median(_MEDIAN_UJ, _WINDOW_UJ, log)
    windows_w = [float(x) * (1e-3 if prefix.lower() == "m" else 1e-6) for x, prefix in _WINDOW_POWER.findall(log)]
    watts = median(windows_w) if windows_w else None
    metrics = {name: value for name, value in (("energyUj", uj), ("powerW", watts)) if value and value > 0}
    meter = None
    if "energyUj" in metrics:
        meter = _METER
    elif uj is not None or _ENERGY_HEADING.search(log):
        meter, metrics = _METER.model_copy(update={"problem": "The log gives no energy above zero."}), {}

    us, note = _time_us(log, metrics)
    latency = Latency(median_us=us, runs=sum(map(int, _INFERENCES.findall(log))) or None)
    run = timed_run(latency=latency, metrics=metrics, meter=meter, notes=[note])
    run.keeps_file_shapes = True
    return ReportedDevice("MLPerf Tiny board", run=run, is_vague=True)


def _median(stated: re.Pattern[str], of_window: re.Pattern[str], log: str) -> float | None:
    values = stated.findall(log) or of_window.findall(log)
    return median(map(float, values)) if values else None


def _time_us(log: str, metrics: dict[str, float]) -> tuple[float, str]:
    """Returns the time of one inference, and a note on how it was found."""
    per_second = _median(_MEDIAN_RATE, _WINDOW_RATE, log)
    if per_second is not None:
        if per_second <= 0:
            raise Invalid(f"The throughput is {per_second:g} inferences a second, which gives no time.")
        return 1e6 / per_second, "The time is the median of the runner's windows, each of them a mean."
    if "powerW" not in metrics:
        raise Invalid("This energy result has neither a throughput nor a power, so no time. Give all of results.txt.")
    return metrics["energyUj"] / metrics[
        "powerW"
    ], "The log has no throughput, so the time is its energy over its power."
