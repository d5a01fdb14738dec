"""Opens a back end by name."""

from app.backends.interface import Backend, NumpyBackend
from app.base.extras import require
from app.engine.program import Target
from app.errors import Invalid


def open_backend(name: str, threads: int = 1, memory_limit_bytes: int = Target.memory_limit_bytes) -> Backend:
    family, _, provider = name.partition(":")
    if name.lower() == "numpy":
        return NumpyBackend(threads, memory_limit_bytes)
    if name.lower() == "cupy":
        require("cupy")
        from app.backends.cupy import CupyBackend

        return CupyBackend(memory_limit_bytes)
    if family.lower() == "onnxruntime":
        require("onnxruntime")
        from app.backends.onnxruntime import OnnxRuntimeBackend

        return OnnxRuntimeBackend(provider or "CPU", threads)
    raise Invalid(f"There is no back end '{name}'. Use numpy, cupy or onnxruntime:PROVIDER.")
