"""The user's own program as a meter, for a bench meter or a smart plug. It may hold a secret: never quote it."""

import re
import time
from collections.abc import Sequence
from functools import partial

from app.backends.tools import process
from app.measuring.sensors.interface import Meter, Reading, Readings, SensorFault

_WATTS = {"uW": 1e-6, "mW": 1e-3, "W": 1, "kW": 1e3}
_JOULES = {"uJ": 1e-6, "mJ": 1e-3, "J": 1, "kJ": 1e3, "mWh": 3.6, "Wh": 3600, "kWh": 3.6e6}
_READING = re.compile(r"\s*\+?(\d+\.?\d*(?:[eE][-+]?\d{1,2})?)\s*([A-Za-z]+)\s*")
_LIMIT_SECONDS = 10
_PAUSE_SECONDS = 0.2


def of(arguments: Sequence[str]) -> Meter:
    return Meter("command", "what the user's own meter is wired to", partial(_readings, arguments))


def _readings(arguments: Sequence[str]) -> Readings:
    while True:
        try:
            ended = process.run(arguments, _LIMIT_SECONDS)
        except OSError as error:
            raise SensorFault(f"Its command cannot be started: {error.strerror}.") from None
        if ended.status != 0:
            how = f"took over {_LIMIT_SECONDS} s" if ended.status is None else f"ended with status {ended.status}"
            raise SensorFault(f"Its command {how}. Run it by hand to see why.")
        yield _reading_in(ended.last_line)
        time.sleep(_PAUSE_SECONDS)


def _reading_in(line: str) -> Reading:
    parts = _READING.fullmatch(re.sub("[\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]", "u", line))
    factor = (_WATTS | _JOULES).get(parts[2]) if parts else None
    if parts is None or factor is None:
        units = ", ".join([*_WATTS, *_JOULES])
        raise SensorFault(f"Its command's last line must be a number and a unit, as in '4.2 W'. The units are {units}.")
    return Reading(float(parts[1]) * factor, is_count=parts[2] in _JOULES)
