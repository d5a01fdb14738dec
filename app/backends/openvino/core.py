"""Reads, compiles and runs models on one of OpenVINO's devices, with the user's options."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import openvino
from openvino import opset13

from app.backends import native
from app.base.manifest import Manifest
from app.errors import Invalid, MusterError, NotRunnable, RunFailed, suggestion
from app.graph.ir import Array

CPU = "CPU"
PRECISION = "INFERENCE_PRECISION_HINT"
_THREADS = "INFERENCE_NUM_THREADS"
_AUTO = "AUTO"
# AUTO starts on the CPU while it compiles, and moves back to it after an error, unless it is told not to.
_NO_FALLBACK = {"ENABLE_STARTUP_FALLBACK": "NO", "ENABLE_RUNTIME_FALLBACK": "NO"}
# The core takes these itself, so no device lists them.
_CORE_PROPERTIES = ("CACHE_DIR", "CACHE_MODE", "ENABLE_MMAP", "DEVICE_PROPERTIES")
_SOURCE_LOCATION = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:")
# numpy has no type of its own for these, so OpenVINO would hand over their bits as another type.
_FOREIGN_TYPES = ("bf16", "f8e4m3", "f8e5m2", "f8e8m0", "f4e2m1", "i4", "u4", "u2", "i2", "string")


class DeviceCompiler:
    def __init__(self, target: str, threads: int, properties: Mapping[str, str]) -> None:
        """`target` is as OpenVINO spells it: a device such as GPU.1, or a list such as HETERO:NPU,CPU."""
        self.core = openvino.Core()
        self.target = target
        self._threads = threads
        self._properties = dict(properties)
        if _THREADS in properties:
            raise Invalid(f"Use the option 'threads' in place of {_THREADS}.")
        self._require_devices()
        self.core.set_property(CPU, {_THREADS: threads})
        if target.partition(":")[0] == _AUTO:
            self._refuse_unknown_properties()
            if self._may_choose_an_accelerator():
                self._properties = _NO_FALLBACK | self._properties
        # The hardware that this back end stands for. Only compiling tells which that is.
        self.device = self._main_device()

    def read_file(self, path: Path, file_format: str) -> Any:
        """OpenVINO picks its reader by a file's suffix, which a stored file lacks."""
        if Manifest.around(path):
            return self.read(path)  # It has its own name, and its parts beside it.
        with tempfile.TemporaryDirectory() as folder:
            link = Path(folder) / f"model.{'xml' if file_format == 'openvino' else file_format}"
            link.symlink_to(path.resolve())
            return self.read(link)

    def read(self, source: Path | bytes) -> Any:
        with failing_as(NotRunnable, "OpenVINO cannot read the model"):
            return self.core.read_model(source)

    def compile(self, model: Any, defaults: Mapping[str, str] | None = None, profiled: bool = False) -> Any:
        """The user's options outrank `defaults`."""
        properties = {**(defaults or {}), **self._properties, **({"PERF_COUNT": "YES"} if profiled else {})}
        with failing_as(NotRunnable, f"OpenVINO cannot compile the model for {self.target}"):
            compiled = self.core.compile_model(model, self.target, properties)
        used = execution_devices(compiled)
        if self.device not in used:
            raise NotRunnable(f"OpenVINO would run the model on {', '.join(used)}, and none of it on {self.device}.")
        return compiled

    def devices_by_node(self, model: Any) -> dict[str, str]:
        """How HETERO shares the model out."""
        with failing_as(NotRunnable, f"OpenVINO cannot compile the model for {self.target}"):
            return dict(self.core.query_model(model, self.target, self._properties))

    def value_used(self, key: str) -> str | None:
        """A property as a compiled model has it, spelled as an option. None if it does not tell."""
        compiled = self._compile_trial()
        if key not in compiled.get_property("SUPPORTED_PROPERTIES"):
            return None
        value = compiled.get_property(key)
        return str(value.get_type_name() if isinstance(value, openvino.Type) else getattr(value, "name", value))

    def recipe(self) -> list[str]:
        return [
            "core = openvino.Core()",
            f"core.set_property({CPU!r}, {{{_THREADS!r}: {self._threads}}})",
            f"model = core.compile_model(model_path, {self.target!r}, {self._properties!r})",
        ]

    def _require_devices(self) -> None:
        """A plain device that is missing would fail only when compiling, in words that do not say so."""
        available = self.core.available_devices
        is_plain = ":" not in self.target and self.target != _AUTO
        if is_plain and self.target.partition(".")[0] not in {name.partition(".")[0] for name in available}:
            raise NotRunnable(
                f"OpenVINO has no device '{self.target}'. It has: {', '.join(available)}. "
                "A GPU or an NPU needs Intel's driver."
            )

    def _may_choose_an_accelerator(self) -> bool:
        """Whether AUTO has an accelerator to choose. Without one it needs its fallback to the CPU."""
        named = self.target.partition(":")[2]
        kinds = {name.partition(".")[0] for name in self.core.available_devices} - {CPU}
        return any(not named or kind in named for kind in kinds)

    def _refuse_unknown_properties(self) -> None:
        """A device does this itself, but AUTO drops what none of its devices knows."""
        known = set(_CORE_PROPERTIES)
        for device in (_AUTO, *self.core.available_devices):
            known.update(self.core.get_property(device, "SUPPORTED_PROPERTIES"))
        for key in self._properties:
            if key not in known:
                raise Invalid(f"None of OpenVINO's devices here has the option '{key}'.{suggestion(key, known)}")

    def _compile_trial(self) -> Any:
        x = opset13.parameter([1, 8], openvino.Type.f32)
        trial = openvino.Model([opset13.relu(x)], [x])
        with failing_as(Invalid, f"OpenVINO cannot use {self.target} with these options"):
            return self.core.compile_model(trial, self.target, self._properties)

    def _main_device(self) -> str:
        used = execution_devices(self._compile_trial())
        if len(used) > 1 and not self.target.startswith("HETERO"):
            raise Invalid(f"{self.target} would give each run to any of {', '.join(used)}. Name one of them.")
        return next((device for device in used if device != CPU), CPU)


def execution_devices(compiled: Any) -> list[str]:
    found = compiled.get_property("EXECUTION_DEVICES")
    # The NPU gives one name and not a list. AUTO puts a device that only stands in for another in brackets.
    return [name.strip("()") for name in ([found] if isinstance(found, str) else found)]


def in_own_words(kind: type[MusterError], what: str, error: Exception) -> MusterError:
    """Quotes OpenVINO's error without the lines of its source that it passed through."""
    words = " ".join(_SOURCE_LOCATION.sub("", str(error)).split())
    return native.quoting(kind, what, RuntimeError(words) if words else error)


failing_as = partial(native.failing_as, quote=in_own_words)


class InferRequest:
    def __init__(self, compiled: Any) -> None:
        for port in (*compiled.inputs, *compiled.outputs):
            if (kind := port.element_type.get_type_name()) in _FOREIGN_TYPES:
                raise NotRunnable(f"Muster cannot exchange tensors of the type {kind} with OpenVINO.")
        self.compiled = compiled
        self._input_count = len(compiled.inputs)
        self._output_count = len(compiled.outputs)
        with failing_as(NotRunnable, "OpenVINO cannot start the model"):
            self.native = compiled.create_infer_request()

    def bind(self, inputs: Sequence[Array]) -> None:
        require_count(inputs, self._input_count)
        with failing_as(RunFailed, "OpenVINO refuses the inputs"):
            for index, array in enumerate(inputs):
                self.native.set_input_tensor(index, openvino.Tensor(np.require(array, requirements="C")))
            self.native.reset_state()

    def invoke(self) -> None:
        # A context manager would add a microsecond to what is timed.
        try:
            self.native.infer(share_outputs=True)
        except RuntimeError as error:
            raise in_own_words(RunFailed, "OpenVINO failed", error) from error

    def outputs(self) -> list[Array]:
        return [self.native.get_output_tensor(index).data.copy() for index in range(self._output_count)]


def require_count(inputs: Sequence[Array], count: int) -> None:
    if len(inputs) != count:
        raise RunFailed(f"The model takes {count} inputs, not {len(inputs)}.")
