"""A vendor's delegate library, which has TFLite's external delegate interface."""

import ctypes
import hashlib
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import load_delegate

from app.backends.interface import Hardware
from app.backends.litert.native_log import failing_as
from app.backends.litert.options import Options
from app.errors import Invalid, NotRunnable

_ENTRY_POINTS = ("tflite_plugin_create_delegate", "tflite_plugin_destroy_delegate")


def delegate_hardware(options: Options, runtime_version: str) -> Hardware:
    """The interface tells neither the hardware nor a version, so the library's name and digest stand for them."""
    path = Path(options.library)
    if not path.is_file():
        raise Invalid(f"There is no file '{path}'. Give the delegate's full path in the option 'library'.")
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
    return Hardware("ACCELERATOR", path.name, ", ".join([runtime_version, f"{path.name} {digest}", *options.stated()]))


def start_delegate(options: Options) -> Any:
    path = str(Path(options.library).absolute())
    with failing_as(NotRunnable):
        # LiteRT prints a traceback as it cleans up after a library that it cannot use, so that is ruled out first.
        try:
            library = ctypes.CDLL(path)
        except OSError as error:
            raise NotRunnable(f"The delegate library cannot be loaded: {error}.") from None
        for name in _ENTRY_POINTS:
            if not hasattr(library, name):
                raise NotRunnable(f"{path} is not an external delegate: it has no function {name}.")
        return load_delegate(path, dict(options.delegate_options))
