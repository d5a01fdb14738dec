"""The two things that run in a session: the user's own ONNX file, and a graph that Muster exported."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from app.backends.interface import KernelTime
from app.backends.native import failing_as, quoting
from app.backends.onnx_guard import require_self_contained
from app.backends.onnxruntime import nvidia, providers, qnn
from app.backends.onnxruntime.providers import QNN
from app.backends.onnxruntime.sessions import OPTIMIZATION, SessionFactory, partition_count, profile, start_explained
from app.errors import NotRunnable, RunFailed
from app.graph.ir import Array
from app.schemas.measurements import OperationResult

_REASONS_SHOWN = 5
# From opset 21 on, this optimizer writes int8 nodes that ONNX Runtime itself then refuses.
_SKIPPED_OPTIMIZERS = ("QDQPropagationTransformer",)


class OnnxRuntimeModel:
    """One session serves every input shape."""

    def __init__(self, path: Path, sessions: SessionFactory) -> None:
        require_self_contained(path)
        self._path = path
        self._sessions = sessions
        self._session = sessions.start(path, sessions.options())
        provider = sessions.provider
        if not provider.is_plain_cpu and not partition_count(self._session, provider.name):
            raise _nothing_taken(path, sessions)
        self._input_names = [x.name for x in self._session.get_inputs()]
        self._output_names = [x.name for x in self._session.get_outputs()]
        self._feed: dict[str, Array] = {}
        self._outputs: list[Any] = []

    def bind(self, inputs: Sequence[Array]) -> None:
        if len(inputs) != len(self._input_names):
            raise RunFailed(f"The model takes {len(self._input_names)} inputs, not {len(inputs)}.")
        # ONNX Runtime would copy any other layout again in every run.
        contiguous = (np.require(x, requirements="C") if isinstance(x, np.ndarray) else x for x in inputs)
        self._feed = dict(zip(self._input_names, contiguous, strict=True))

    def invoke(self) -> None:
        # A context manager would add a microsecond to what is timed.
        try:
            self._outputs = self._session.run(self._output_names, self._feed)
        except MemoryError:
            raise
        except Exception as error:
            raise quoting(RunFailed, f"{self._sessions.provider.name} failed", error) from error

    def outputs(self) -> list[Array]:
        return copy.deepcopy(self._outputs)

    def operations(self) -> list[OperationResult]:
        # This imports onnx and Muster's reader, which running a file does not need.
        from app.backends.onnxruntime.operations import operations_of

        return operations_of(self._path, self._sessions, self._feed)

    def details(self) -> Mapping[str, str]:
        details = {"providers": ", ".join(self._session.get_providers()), OPTIMIZATION: self._sessions.optimization}
        if precision := _precision_of(self._session, self._sessions.provider.name):
            details["precision"] = precision
        return details | (qnn_details(self._session) if self._sessions.provider.name == QNN else {})


def _precision_of(session: Any, provider: str) -> str | None:
    """The coarsest that its options allow. NVIDIA's providers multiply in TF32 by default, from Ampere on."""
    options = session.get_provider_options().get(provider, {})
    match provider:
        case nvidia.CUDA:
            return "float32" if options.get("use_tf32") == "0" else "tf32"
        case nvidia.TENSORRT:
            flags = {"bfloat16": "trt_bf16_enable", "float16": "trt_fp16_enable"}
            return next((name for name, flag in flags.items() if options.get(flag) == "1"), "tf32")
        case providers.WEBGPU:
            return "float32"
    return None


def qnn_details(session: Any) -> dict[str, str]:
    return {"precision": qnn.PRECISION, "partitions": str(partition_count(session, QNN))}


def _nothing_taken(path: Path, sessions: SessionFactory) -> NotRunnable:
    _, assigned = start_explained(path, sessions)
    reasons = dict.fromkeys(x.reason for x in assigned.values() if x.reason)
    said = "".join(f" {reason}." for reason in list(reasons)[:_REASONS_SHOWN])
    name = sessions.provider.name
    fallback = "CUDA or the CPU" if name == nvidia.TENSORRT else "the CPU"
    return NotRunnable(f"{name} takes none of the model's nodes, so {fallback} would run them all.{said}")


class ExportSession:
    def __init__(self, sessions: SessionFactory, content: bytes) -> None:
        self._sessions = sessions
        self._content = content
        self._session = self._start(sessions.options())

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        with failing_as(RunFailed, f"{self._sessions.provider.name} failed"):
            return self._session.run(None, _feed(inputs))

    def kernels(self, inputs: Sequence[Any]) -> Sequence[KernelTime]:
        if not self._sessions.provider.is_plain_cpu:
            return []
        with failing_as(RunFailed, f"{self._sessions.provider.name} failed"):
            return profile(self._start, self._sessions.options(), _feed(inputs))

    def _start(self, options: Any) -> Any:
        # Without VNNI, 8-bit products saturate unless they are told to be exact.
        options.add_session_config_entry("session.x64quantprecision", "1")
        if not self._sessions.provider.is_plain_cpu:
            # Otherwise the CPU's abilities and times would pass for the provider's.
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        return self._sessions.start(self._content, options, _SKIPPED_OPTIMIZERS)


def _feed(inputs: Sequence[Any]) -> dict[str, Any]:
    return {f"in{index}": value for index, value in enumerate(inputs)}
