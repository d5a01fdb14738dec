"""Opens `onnxruntime:PROVIDER` as a runtime, or as a compiler where the provider only simulates its hardware."""

from app.backends.compiler import Compiler
from app.backends.interface import BackendConfig
from app.backends.onnxruntime import qnn
from app.backends.onnxruntime.backend import OnnxRuntimeBackend
from app.backends.onnxruntime.providers import QNN
from app.backends.runtime import Runtime


def open_provider(config: BackendConfig) -> Runtime | Compiler:
    backend = OnnxRuntimeBackend(config)
    provider = backend.sessions.provider
    if provider.name != QNN or not qnn.is_simulated(provider):
        return backend
    # This imports onnx and Muster's reader, which running a file does not need.
    from app.backends.onnxruntime.hexagon import HexagonCompiler

    return HexagonCompiler(backend, config.options.get("soc_model"))
