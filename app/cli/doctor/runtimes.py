"""The back ends, each tried in a process of its own, so that one which crashes is only a finding."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from app.backends.interface import Backend, BackendConfig, Hardware
from app.backends.table import BACKENDS, open_for_measuring
from app.cli.doctor import onnxruntime_builds
from app.cli.doctor.diagnosis import Diagnosis
from app.errors import MusterError, RunFailed
from app.graph.ir import Array, Graph, Operand, Operation
from app.graph.resolve import resolve
from app.measuring.isolation import ChildLost, Limits, run_isolated
from app.measuring.probe.files import run_operation
from app.settings import Settings

_SECONDS_EACH = 60
# A compiler has no default target, and any one shows whether it works.
_TRIED_AS = {"vela": "vela:ethos-u55-128"}


@dataclass(frozen=True)
class Working:
    config: BackendConfig
    hardware: Hardware
    # The back ends for other hardware that its runtime knows of.
    accelerators: list[str]
    can_vary_cores: bool


def examine_installed(settings: Settings) -> Iterator[Diagnosis]:
    """Tries each installed back end on its default device, and the provider that ONNX Runtime's build is for."""
    for name, family in BACKENDS.items():
        if family.is_probe_only or not (family.extra or name == "numpy"):
            continue
        if fault := _fault_of_install(name):
            yield fault
        elif family.is_installed:
            more = onnxruntime_builds.own_backends() if name == onnxruntime_builds.PLAIN else []
            yield from (examine_backend(BackendConfig.of(settings, x)) for x in (_TRIED_AS.get(name, name), *more))
        else:
            yield Diagnosis(name, "skipped", f"Not installed. The '{family.extra}' extra has it.")


def examine_backend(config: BackendConfig) -> Diagnosis:
    found = try_backend(config)
    if isinstance(found, Diagnosis):
        return found
    return Diagnosis(config.name, "ok", f"{found.hardware.product}; {found.hardware.driver_version}")


def try_backend(config: BackendConfig, stop: threading.Event | None = None) -> Working | Diagnosis:
    """A diagnosis here is a fault."""
    if fault := _fault_of_install(config.family, config.suffix):
        return fault
    limits = Limits(_SECONDS_EACH, config.memory_limit_bytes)
    try:
        (working,) = run_isolated(partial(_trial, config), limits, stop)
    except (MusterError, ChildLost) as error:
        return Diagnosis(config.name, "fault", error.detail, _remedy(config))
    return working


def _fault_of_install(family: str, suffix: str = "") -> Diagnosis | None:
    return onnxruntime_builds.fault(suffix) if family == onnxruntime_builds.PLAIN else None


def _remedy(config: BackendConfig) -> str:
    advice = "Check its name and its device's driver, or install it again"
    if config.family == onnxruntime_builds.PLAIN:
        return f"{advice}: {onnxruntime_builds.reinstall(config.suffix)}"
    family = BACKENDS.get(config.family)
    if family and family.program:
        return f"Check that {family.program} runs by hand, or install it again."
    wanted = f"'.[{family.extra}]'" if family and family.extra else "."
    return f"{advice}: pip install --force-reinstall {wanted}"


def _trial(config: BackendConfig) -> Iterator[Working]:
    """Runs in the child."""
    try:
        opened = open_for_measuring(config)
        opened.check_options()
        # Muster writes the trial as a graph or as a TFLite file.
        if isinstance(opened, Backend) and (opened.takes_graphs or "tflite" in opened.formats):
            _check_adds(opened)
    except (ImportError, OSError) as error:
        raise RunFailed(f"Its library cannot be loaded: {error}") from None
    yield Working(config, opened.hardware, opened.accelerators(), opened.can_vary_cores)


def _check_adds(backend: Backend) -> None:
    x = np.arange(16, dtype=np.float32).reshape(1, 2, 2, 4)
    doubled = _doubled(backend, x) if backend.takes_graphs else run_operation(backend, "Add", [x, x])
    if not np.array_equal(doubled, x + x):
        raise RunFailed("It adds two small tensors wrongly.")


def _doubled(backend: Backend, x: Array) -> Array:
    addition = Operation("add", "Add", ("x", "x"), ("y",))
    loaded = backend.load(resolve(Graph({"x": Operand("x", x.dtype, x.shape)}, (addition,), ("x",), ("y",))))
    loaded.prepare({"x": x})
    return np.asarray(loaded.run({"x": x})["y"])
