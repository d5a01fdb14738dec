"""ExecuTorch's native module, and its one pool of threads. Every private call to the package is here.

The public `executorch.runtime` cannot set the threads, and it imports the whole exporter, which takes several times
as long as PyTorch does. It makes these same calls.
"""

import importlib
import io
import weakref
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import torch

# These link to PyTorch's libraries, so they come after it.
_native = importlib.import_module("executorch.extension.pybindings._portable_lib")
importlib.import_module("executorch.kernels.quantized")

# An operator with no overload is listed with a dot at its end, or with none.
KERNELS = {name.removesuffix(".") for name in _native._get_operator_names()}

_loaded: "weakref.WeakSet[LoadedMethod]" = weakref.WeakSet()
_threads: int | None = None


class LoadedMethod:
    def __init__(self, path: Path, name: str) -> None:
        program = _native._load_program(str(path), program_verification=_native.Verification.InternalConsistency)
        # None once it must be loaded again.
        self.native: Any = program.load_method(name)
        _loaded.add(self)


def use_threads(count: int) -> None:
    """A loaded delegate points to the pool that this replaces, so a change unloads every method first."""
    global _threads
    if count == _threads:
        return
    for method in _loaded:
        method.native = None
    with redirect_stderr(io.StringIO()):
        _native._unsafe_reset_threadpool(count)
    torch.set_num_threads(count)  # Some kernels call PyTorch's BLAS.
    _threads = count


def recipe(threads: int) -> list[str]:
    return [
        "from executorch.extension.pybindings import portable_lib",
        "from executorch.runtime import Runtime",
        f"portable_lib._unsafe_reset_threadpool({threads})  # before any method is loaded",
        f"torch.set_num_threads({threads})",
        "program = Runtime.get().load_program(model_path)",
    ]
