"""Predicts each real energy from all the others, as Muster would for a device that has not metered that model.

The folder holds MLPerf Tiny's energy results, as BOARD/MODEL.txt.
"""

import argparse
from pathlib import Path

import numpy as np

from app.fleet.snapshot import Fleet
from app.importers.detect import read_report
from app.planning.learning.history import History, PastTime
from benchmarks.support import table
from tests.support.documents import capabilities, device


def past_time(path):
    result = read_report(path.read_bytes()).devices[0].run.result
    us = result.latency.median_us
    return PastTime(path.parent.name, path.stem, us, None, None, watts=result.metrics["energyUj"] / us)


def errors(hidden, history):
    """As shares of the real energy."""
    row = history.watts.devices.index(hidden.device)

    def off(us, case):
        watts, _ = history.watts.fit(np.full(len(history.watts.devices), us), case)
        return abs(watts[row] * us / (hidden.watts * hidden.us) - 1)

    fits = history.fit(hidden.case, None, np.full(len(history.devices), np.nan))
    fitted_us = fits.us[history.devices.index(hidden.device)]
    return {
        "Its time is measured": off(hidden.us, hidden.case),
        "The same, without the fleet": off(hidden.us, None),
        "Its time is fitted too": off(fitted_us, hidden.case),
    }


def main(folder):
    times = [past_time(path) for path in sorted(folder.glob("*/*.txt"))]
    fleet = Fleet.of(*(device(name, capabilities({}), "CPU") for name in dict.fromkeys(x.device for x in times)))
    found = [errors(hidden, History([time for time in times if time is not hidden], fleet)) for hidden in times]
    rows = []
    for label in found[0]:
        shares = np.quantile([each[label] for each in found], [0.5, 0.9, 1])
        rows.append((label, len(found), *(f"{share:.1%}" for share in shares)))
    table(("", "Estimates", "Median error", "Nine in ten within", "Worst"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
