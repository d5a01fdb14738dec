"""Starts ONNX Runtime's sessions on one provider, and reads where their nodes ran and for how long."""

import json
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime

from app.backends.interface import KernelTime
from app.backends.native import captured, failing_as, repeat_for
from app.backends.onnxruntime import nvidia, qnn
from app.backends.onnxruntime.providers import CPU, FATAL_ONLY, QNN, Provider
from app.errors import Invalid, NotRunnable

OPTIMIZATION = "graph_optimization_level"
_LEVELS = {
    "disable": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
# The keys of session settings start with these. Every other option is the provider's.
_SETTING_PREFIXES = ("session.", "optimization.", "mlas.", "ep.")
_INFO = 1
_REFUSALS = (
    re.compile(r"\] (?P<reason>\w+ kernel not found in registries for Op type: \S+) node name: (?P<node>.*)"),
    re.compile(r"fallback to CPU execution for node:? (?P<node>.*) because (?P<reason>the CPU execution path[^.\n]*)"),
    re.compile(r"\] (?P<reason>Force CPU execution) for node: (?P<node>.*)"),
)
_KERNEL_SUFFIX = "_kernel_time"
_MAX_WARM_RUNS = 5


class SessionFactory:
    def __init__(self, provider: Provider, threads: int, options: Mapping[str, str]) -> None:
        self.provider = provider
        self.threads = threads
        others = dict(options)
        self.optimization = others.pop(OPTIMIZATION, "all").lower()
        self._settings = {key: value for key, value in others.items() if key.startswith(_SETTING_PREFIXES)}
        self._provider_options = {key: value for key, value in others.items() if key not in self._settings}
        if self.optimization not in _LEVELS:
            raise Invalid(f"The option '{OPTIMIZATION}' is one of {', '.join(_LEVELS)}, not '{self.optimization}'.")
        if provider.is_plain_cpu and self._provider_options:
            raise Invalid(
                f"{provider.name} has no option '{next(iter(self._provider_options))}'. It takes threads, "
                f"{OPTIMIZATION}, and session settings such as session.intra_op.allow_spinning."
            )

    def with_provider_options(self, more: Mapping[str, str]) -> "SessionFactory":
        options = {OPTIMIZATION: self.optimization, **self._settings, **self._provider_options, **more}
        return SessionFactory(self.provider, self.threads, options)

    def options(self) -> Any:
        """ONNX Runtime's defaults, but for what the user chose. Each can start one session."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = FATAL_ONLY
        options.graph_optimization_level = _LEVELS[self.optimization]
        with failing_as(Invalid, "ONNX Runtime refuses a session setting"):
            for key, value in self._settings.items():
                options.add_session_config_entry(key, value)
        if not self.provider.is_plain_cpu:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        return options

    def start(self, model: Path | bytes, options: Any, skipped_optimizers: Sequence[str] = ()) -> Any:
        name = self.provider.name
        built_in = self._built_in()
        with failing_as(NotRunnable, f"{name} cannot run the model"):
            if self.provider.is_plugin:
                options.add_provider_for_devices(self.provider.devices, self._provider_options)
            session = onnxruntime.InferenceSession(
                model, options, built_in or None, enable_fallback=False, disabled_optimizers=skipped_optimizers
            )
        # ONNX Runtime only warns of a provider that fails to start, and goes on with the CPU.
        for wanted in (name, *dict(built_in)):
            if wanted not in session.get_providers():
                raise NotRunnable(f"{wanted} did not start. Check its libraries, its driver and its options.")
        return session

    def recipe(self) -> list[str]:
        lines = [
            "options = onnxruntime.SessionOptions()",
            f"options.intra_op_num_threads = {self.threads}",
            f"options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.{_LEVELS[self.optimization].name}",
            *(f"options.add_session_config_entry({key!r}, {value!r})" for key, value in self._settings.items()),
        ]
        if not self.provider.is_plugin:
            return [*lines, f"session = onnxruntime.InferenceSession(model_path, options, {self._built_in()!r})"]
        return [
            *lines,
            "# After onnxruntime.register_execution_provider_library for the plugin:",
            f"devices = [x for x in onnxruntime.get_ep_devices() if x.ep_name == {self.provider.name!r}]",
            f"options.add_provider_for_devices([devices[{self.provider.device_index}]], {self._provider_options!r})",
            "session = onnxruntime.InferenceSession(model_path, options)",
        ]

    def _built_in(self) -> list[tuple[str, dict[str, str]]]:
        if self.provider.is_plugin:
            return []
        if self.provider.name == nvidia.TENSORRT:
            return nvidia.with_cuda_behind(self._provider_options)
        return [(self.provider.name, self._provider_options)]


class NodeAssignment(NamedTuple):
    accelerated: bool
    reason: str | None = None


def partition_count(session: Any, provider: str) -> int:
    return sum(part.ep_name == provider for part in session.get_provider_graph_assignment_info())


def start_explained(model: Path | bytes, sessions: SessionFactory) -> tuple[Any, dict[str, NodeAssignment]]:
    """Starts a session, and says by name where each node went that the basic optimizations left."""
    options = sessions.options()
    options.log_severity_level = _INFO
    with captured() as log, tempfile.TemporaryDirectory() as folder:
        if sessions.provider.name == QNN:
            sessions = sessions.with_provider_options(qnn.tracing_to(Path(folder)))
        session = sessions.start(model, options)
        traced = qnn.traced_reasons(Path(folder))
    logged = {found["node"]: found["reason"] for refusal in _REFUSALS for found in refusal.finditer(log.text)}
    reasons = logged | traced
    parts = session.get_provider_graph_assignment_info()
    providers = {node.name: part.ep_name for part in parts for node in part.get_nodes()}
    return session, {
        name: NodeAssignment(False, reasons.get(name)) if provider == CPU else NodeAssignment(True)
        for name, provider in providers.items()
    }


def profile(start: Callable[[Any], Any], options: Any, feed: Mapping[str, Any], seconds: float = 0) -> list[KernelTime]:
    """Profiles the fastest warm run within `seconds`. A session gives its profile only once, so this starts one.

    Only the CPU's kernels are listed. For another provider's, the profile may have just the time taken to queue them.
    """
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(folder) / "profile")
        session = start(options)
        try:
            session.run(None, feed)
            repeat_for(lambda: session.run(None, feed), seconds, _MAX_WARM_RUNS)
        finally:
            path = Path(session.end_profiling())
        events = json.loads(path.read_text(errors="replace"), strict=False)
    runs = [event for event in events if event["name"] == "model_run"]
    # The profiler stops at a million events, which a long loop can reach before any warm run ends.
    if len(runs) < 2:
        return []
    fastest = min(runs[1:], key=lambda run: run["dur"])
    during = (event for event in events if 0 <= event["ts"] - fastest["ts"] <= fastest["dur"])
    return [
        KernelTime(event["name"].removesuffix(_KERNEL_SUFFIX), event["args"]["op_name"], event["dur"])
        for event in during
        if event["name"].endswith(_KERNEL_SUFFIX) and event["args"]["provider"] == CPU
    ]
