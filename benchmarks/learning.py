"""Predicts each real time in a table from all the others, as Muster would for a device that has not measured it.

The table is a CSV file with the columns submission (the device), model and ms.
"""

import argparse
import csv
from pathlib import Path

import numpy as np

from app.fleet.snapshot import Fleet
from app.planning.learning.history import History, PastTime
from benchmarks.support import table
from tests.support.documents import capabilities, device


def main(path):
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    times = [PastTime(row["submission"], row["model"], float(row["ms"]) * 1e3, None, None) for row in rows]
    fleet = Fleet.of(*(device(name, capabilities({}), "CPU") for name in dict.fromkeys(x.device for x in times)))
    factors, errors = [], []
    for hidden in times:
        history = History([time for time in times if time is not hidden], fleet)
        if hidden.device in history.devices:
            fits = history.fit(hidden.case, None, np.full(len(history.devices), np.nan))
            row = history.devices.index(hidden.device)
            factors.append(max(fits.us[row] / hidden.us, hidden.us / fits.us[row]))
            errors.append(fits.error[row])
    held = np.mean(np.array(factors) <= errors)
    table(
        ("Estimates", "Median factor off", "Nine in ten within", "Ranges hold", "Median span"),
        [(len(factors), *np.quantile(factors, [0.5, 0.9]), f"{held:.0%}", np.median(errors) ** 2)],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    main(parser.parse_args().table)
