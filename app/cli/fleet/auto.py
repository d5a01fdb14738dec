"""`--backend auto`: the back ends that work on this machine."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from app.backends.cores import require_usable
from app.backends.interface import BackendConfig
from app.backends.table import BACKENDS
from app.cli.common.output import say
from app.cli.doctor.diagnosis import Diagnosis
from app.cli.doctor.runtimes import Working, try_backend
from app.errors import Invalid, NotRunnable

_LAST_RESORT = "numpy"


def working_backends(shared: BackendConfig, must_compute: bool) -> list[Working]:
    """Each has the options of `shared`. Prints what is left out, and why."""
    _require_shared_options(shared)
    families = {name: family for name, family in BACKENDS.items() if family.is_automatic}
    if must_compute:
        families = {name: family for name, family in families.items() if not family.program}
    for name, family in families.items():
        if not family.is_installed:
            by_pip = f"It is not installed. In a checkout: pip install '.[{family.extra}]'"
            _say_left_out(name, f"There is no {family.program} on the PATH." if family.program else by_pip)
    runtimes = _those_that_work(shared, [name for name, family in families.items() if family.is_installed])
    accelerators = _those_that_work(shared, [name for runtime in runtimes for name in runtime.accelerators])
    if runtimes:
        _say_left_out(_LAST_RESORT, f"It is Muster's own engine, and no runtime to ship. Use --backend {_LAST_RESORT}.")
    found = [*runtimes, *accelerators] or _those_that_work(shared, [_LAST_RESORT])
    if not found:
        raise NotRunnable("No back end works on this machine with these options.")
    return [replace(x, config=replace(x.config, varied=_varied_by(x, shared))) for x in found]


def _varied_by(backend: Working, shared: BackendConfig) -> dict[str, Sequence[str]]:
    """Threads and cores are of little use to an accelerator. What is not varied stays at its first value."""
    if backend.hardware.type != "CPU":
        return {}
    return {key: values for key, values in shared.varied.items() if key != "cores" or backend.can_vary_cores}


def _require_shared_options(shared: BackendConfig) -> None:
    if shared.suffix:
        raise Invalid(f"There is no back end '{shared.name}'. Nothing follows 'auto'.")
    if shared.options:
        raise Invalid(
            f"--backend auto takes only what all back ends share: threads, cores, and the meter's and thermometer's "
            f"options. For '{next(iter(shared.options))}', name the back end that has it."
        )
    for config in (shared, *shared.with_each_varied_value()):
        require_usable(config.cores)


def _those_that_work(shared: BackendConfig, names: list[str]) -> list[Working]:
    stop = threading.Event()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        try:
            trials = list(pool.map(lambda name: try_backend(replace(shared, name=name, varied={}), stop), names))
        finally:
            stop.set()  # After Ctrl-C, the pool would wait for a runtime that hangs.
    working = []
    for name, trial in zip(names, trials, strict=True):
        if isinstance(trial, Diagnosis):
            # An accelerator's runtime works already, so installing that again would not help.
            _say_left_out(name, trial.detail, trial.remedy if name in BACKENDS else None)
        elif trial.hardware.is_software:
            advice = f"Install a real GPU's driver, or use --backend {name}."
            _say_left_out(name, f"{trial.hardware.product} is a program on the CPU. {advice}")
        else:
            working.append(trial)
    return working


def _say_left_out(name: str, reason: str, remedy: str | None = None) -> None:
    say(f"Left out {name}: {reason}")
    if remedy:
        say(f"  {remedy}")
