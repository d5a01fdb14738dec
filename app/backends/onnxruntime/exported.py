"""Muster's own graphs on ONNX Runtime: steps of a split plan, JSON graphs, and the probe's."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from app.backends.failures import failing_as
from app.backends.onnx_export import INNER, MARK, export
from app.backends.onnxruntime.profile import Kernel, profile
from app.backends.onnxruntime.sessions import Sessions
from app.base.cache import Cache
from app.errors import Invalid, NotRunnable, RunFailed
from app.graph.codec import canonical
from app.graph.expand import is_plain
from app.graph.ir import Graph, Operation
from app.graph.resolve import resolve

_SESSIONS_KEPT = 8
_LONGEST_FUSION = 5
# From opset 21 on, this optimizer writes int8 nodes that ONNX Runtime itself then refuses.
_SKIPPED_OPTIMIZERS = ("QDQPropagationTransformer",)


class ExportedGraph:
    """The graph is written out as ONNX for each set of input shapes."""

    def __init__(self, graph: Graph, sessions: Sessions) -> None:
        self._graph = graph
        self._sessions = sessions
        self._by_shapes: Cache[Hashable, tuple[Graph, Any]] = Cache(_SESSIONS_KEPT)

    def prepare(self, inputs: Mapping[str, Any]) -> None:
        self._for(inputs)

    def run(self, inputs: Mapping[str, Any], times_us: dict[str, float] | None = None) -> dict[str, Any]:
        graph, session = self._for(inputs)
        values = (inputs[name] for name in graph.inputs)
        feed = {f"in{index}": canonical(x) if isinstance(x, np.ndarray) else x for index, x in enumerate(values)}
        with failing_as(RunFailed, f"{self._sessions.provider.name} failed"):
            results = session.run(None, feed) if times_us is None else self._profile(graph, feed, times_us)
        return dict(zip(graph.outputs, results, strict=True))

    def _for(self, inputs: Mapping[str, Any]) -> tuple[Graph, Any]:
        shapes = {name: x.shape for name in self._graph.inputs if isinstance(x := inputs[name], np.ndarray)}

        def make() -> tuple[Graph, Any]:
            try:
                graph = resolve(self._graph, shapes)
            except Invalid as error:
                raise RunFailed(error.detail) from None
            return graph, self._start(graph, self._sessions.options())

        return self._by_shapes.obtain(tuple(shapes.items()), make)

    def _start(self, graph: Graph, options: Any) -> Any:
        # Without VNNI, 8-bit products saturate unless they are told to be exact.
        options.add_session_config_entry("session.x64quantprecision", "1")
        if not self._sessions.provider.is_plain_cpu:
            # Otherwise the CPU's abilities and times would pass for the provider's.
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        with failing_as(NotRunnable, "The graph cannot be written as ONNX"):
            content = export(graph).SerializeToString()
        return self._sessions.start(content, options, _SKIPPED_OPTIMIZERS)

    def _profile(self, graph: Graph, feed: Mapping[str, Any], times_us: dict[str, float]) -> Any:
        results, kernels = profile(lambda options: self._start(graph, options), self._sessions.options(), feed)
        outermost = [kernel for kernel in kernels if INNER not in kernel.name]
        for name, us in _by_operation(graph, outermost).items():
            times_us[name] = times_us.get(name, 0.0) + us
        return results


def _by_operation(graph: Graph, kernels: Sequence[Kernel]) -> dict[str, float]:
    """Empty where a provider has compiled several operations into nodes that name none of them."""
    owners = [_owner(graph, kernel) for kernel in kernels]
    owner = next(filter(None, owners), graph.operations[0] if len(graph.operations) == 1 else None)
    times = dict.fromkeys((operation.name for operation in graph.operations), 0.0)
    for kernel, named in zip(kernels, owners, strict=True):
        # A node that the optimizer added, such as a change of layout, counts toward the one before it.
        owner = named or owner
        if owner is None:
            return {}
        times[owner.name] += kernel.us
    return times


def _owner(graph: Graph, kernel: Kernel) -> Operation | None:
    """A fused node is often named after its last part, but its time belongs to the part whose operator it has."""
    mark = MARK.search(kernel.name)
    if mark is None:
        return None
    marked = graph.operations[int(mark[1])]
    earlier: Operation | None = marked
    for _ in range(_LONGEST_FUSION):
        if earlier is None or earlier in graph.setup:
            break
        if kernel.op.endswith(earlier.op):
            return earlier
        if earlier is marked and not is_plain(marked):
            break
        earlier = graph.producers.get(earlier.reads[0]) if earlier.reads else None
    return marked
