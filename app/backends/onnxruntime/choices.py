"""Which providers serve the same hardware, and what is worth tuning in each."""

import shutil

import onnxruntime

from app.backends.onnxruntime import intel, nvidia
from app.backends.onnxruntime.providers import CPU, WEBGPU, Provider, is_same, plugin_names, short_name
from app.errors import Invalid

PROVIDER = "provider"
SPINNING = "session.intra_op.allow_spinning"
# By the provider that a device is named for, those that can take its place.
_ALTERNATIVES = {
    CPU: ("XnnpackExecutionProvider", "DnnlExecutionProvider", "ACLExecutionProvider", intel.OPENVINO),
    nvidia.CUDA: (nvidia.TENSORRT,),
    nvidia.TENSORRT: (nvidia.CUDA,),
}
# It calls a service, and computes nothing here.
_REMOTE = "AzureExecutionProvider"
# The first value is the default, unless a session reports another.
_TUNABLE = {
    nvidia.CUDA: {"cudnn_conv_algo_search": ["EXHAUSTIVE", "HEURISTIC"], "prefer_nhwc": ["0", "1"]},
    nvidia.TENSORRT: {"trt_fp16_enable": ["0", "1"]},
    WEBGPU: {"preferredLayout": ["NHWC", "NCHW"]},
}


def alternatives_to(own: Provider) -> list[str]:
    """Those in this build, which may still lack their libraries."""
    return [name for name in _ALTERNATIVES.get(own.name, ()) if name in onnxruntime.get_available_providers()]


def require_alternative(own: Provider, wanted: str) -> None:
    names = [own.name, *alternatives_to(own)]
    if not any(is_same(name, wanted) for name in names):
        raise Invalid(
            f"The option '{PROVIDER}' chooses among those for the same hardware, here "
            f"{', '.join(map(short_name, names))}; not '{wanted}'. For other hardware, use onnxruntime:PROVIDER."
        )


def tunable_options(provider: str, reported: dict[str, str]) -> dict[str, list[str]]:
    """`reported` are the options that a session says it has. A build may have other defaults."""
    tunable = _TUNABLE.get(provider, {})
    return {key: list(dict.fromkeys([reported.get(key, values[0]), *values])) for key, values in tunable.items()}


def accelerator_providers() -> list[str]:
    """One for each kind of hardware beside the CPU, by its short name."""
    names = [*onnxruntime.get_available_providers(), *plugin_names()]
    if shutil.which("nvidia-smi"):
        names.append(nvidia.CUDA)  # If this build lacks it, trying it tells which build to install.
    left_out = {CPU, *_ALTERNATIVES[CPU], *_ALTERNATIVES[nvidia.CUDA], _REMOTE}
    return [short_name(name) for name in dict.fromkeys(names) if name not in left_out]
