"""Opens a back end by name."""

from app.errors import Invalid
from app.runtime.backend import Backend, NumpyBackend
from app.runtime.program import Target


def open_backend(name: str, threads: int = 1, memory_limit_bytes: int = Target.memory_limit_bytes) -> Backend:
    if name.lower() == "numpy":
        return NumpyBackend(threads, memory_limit_bytes)
    raise Invalid(f"There is no back end '{name}'. Use numpy.")
