"""Every back end. To add one, write its class and give it a row."""

import pkgutil
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any

from app.backends import option_meanings
from app.backends.interface import Backend, BackendConfig, BaseBackend, option_key
from app.base.extras import require
from app.errors import Invalid
from app.results.variants import changes_in, require_offered


@dataclass(frozen=True)
class Family:
    # "module:Class", or a function that chooses one. It is imported on first use, as its library may be absent.
    implementation: str
    # The extra that installs its library, and the modules to look for.
    extra: str | None = None
    modules: tuple[str, ...] = ()
    # What may follow the colon in `--backend`.
    suffix: str | None = None
    # What its own options mean, beside those that all have.
    options: Mapping[str, str] = field(default_factory=dict)
    # Whether it only measures hardware, and runs no model.
    is_probe_only: bool = False
    # Whether `--backend auto` tries it: it runs models on this machine, and needs no option.
    is_automatic: bool = False
    # The program that it drives, which is looked for on the PATH. Such a back end only measures.
    program: str | None = None
    # The suffixes that need another extra, by how their names start in lower case.
    suffix_extras: Mapping[str, str] = field(default_factory=dict)

    def extra_for(self, suffix: str) -> str | None:
        return next((x for start, x in self.suffix_extras.items() if suffix.lower().startswith(start)), self.extra)

    @property
    def is_installed(self) -> bool:
        return bool(shutil.which(self.program)) if self.program else all(map(find_spec, self.modules))


BACKENDS = {
    "numpy": Family("app.backends.numpy:NumpyBackend"),
    "cupy": Family("app.backends.cupy:CupyBackend", "cupy", ("cupy",), is_automatic=True),
    "litert": Family(
        "app.backends.litert.backend:LiteRtBackend",
        "litert",
        ("ai_edge_litert",),
        "[gpu|external]",
        options=option_meanings.LITERT,
        is_automatic=True,
    ),
    "onnxruntime": Family(
        "app.backends.onnxruntime.backend:open_provider",
        "onnxruntime",
        ("onnxruntime",),
        "PROVIDER",
        options=option_meanings.ONNXRUNTIME,
        is_automatic=True,
        suffix_extras={"cuda": "onnxruntime-gpu", "tensorrt": "onnxruntime-gpu", "openvino": "onnxruntime-openvino"},
    ),
    "openvino": Family(
        "app.backends.openvino.backend:OpenVinoBackend",
        "openvino",
        ("openvino",),
        "DEVICE",
        options=option_meanings.OPENVINO,
        is_automatic=True,
    ),
    "executorch": Family(
        "app.backends.executorch.backend:ExecuTorchBackend", "executorch", ("executorch", "torch"), is_automatic=True
    ),
    "vela": Family(
        "app.backends.vela.compiler:VelaCompiler", "vela", ("ethosu",), "ACCELERATOR", options=option_meanings.VELA
    ),
    "opencl": Family(
        "app.backends.opencl.backend:OpenClBackend",
        "opencl",
        ("pyopencl",),
        options=option_meanings.OPENCL,
        is_probe_only=True,
    ),
    "llama.cpp": Family(
        "app.backends.tools.llama_cpp:LocalLlamaCpp",
        program="llama-bench",
        options=option_meanings.LLAMA_CPP,
        is_automatic=True,
    ),
    "command": Family("app.backends.tools.command:CommandTool", options=option_meanings.COMMAND),
    "ssh": Family("app.backends.tools.remote:open_remote", options=option_meanings.REMOTE),
    "adb": Family("app.backends.tools.remote:open_remote", options=option_meanings.REMOTE),
}


def usage() -> str:
    return ", ".join(f"{name}:{family.suffix}" if family.suffix else name for name, family in BACKENDS.items())


def open_backend(config: BackendConfig) -> Backend:
    """Opens it for a worker or a probe, which must compute."""
    return open_for_measuring(config).for_computing(config)


def open_for_measuring(config: BackendConfig) -> BaseBackend:
    if is_probe_only(config):
        raise Invalid(
            f"The back end {config.family} runs no models, so it is only for `muster probe --backend {config.family}`. "
            "To measure models on a GPU, use litert:gpu, onnxruntime:PROVIDER, openvino:GPU or cupy."
        )
    backend: BaseBackend = implementation_of(config)(config)
    if "cores" in config.varied and not backend.can_vary_cores:
        raise Invalid(f"{backend.name} settles on its cores as it starts, so they cannot vary. Use --option cores=.")
    if config.cores:
        driver_version = f"{backend.hardware.driver_version}, cores={config.cores}"
        backend.hardware = replace(backend.hardware, driver_version=driver_version)
    return backend


def offer_of(backend: BaseBackend, config: BackendConfig) -> dict[str, list[str]]:
    """The back end's own settings, without those that the user fixed, and with those that the user varies."""
    decided = {*config.fixed, *map(option_key, config.varied)}
    own = {key: values for key, values in backend.settings(config).items() if option_key(key) not in decided}
    return {key: list(values) for key, values in {**own, **config.varied}.items() if len(values) > 1}


def config_for(variant: Mapping[str, str], offer: Mapping[str, Sequence[str]], config: BackendConfig) -> BackendConfig:
    """Raises Invalid for what was not offered, so that a server cannot set any other option."""
    require_offered(variant, offer, "The device")
    return config.with_changes(changes_in(variant, offer))


def is_probe_only(config: BackendConfig) -> bool:
    return config.family in BACKENDS and BACKENDS[config.family].is_probe_only


def implementation_of(config: BackendConfig) -> Callable[[BackendConfig], Any]:
    """Checks the name, the options and the install, and then imports the back end's class."""
    family = BACKENDS.get(config.family)
    if family is None or (config.suffix and not family.suffix):
        raise Invalid(f"There is no back end '{config.name}'. Use one of: {usage()}.")
    if config.options and not family.options:
        raise Invalid(
            f"The back end {config.family} takes only 'threads' and 'cores', not '{next(iter(config.options))}'."
        )
    if extra := family.extra_for(config.suffix):
        require(extra, *family.modules)
    return pkgutil.resolve_name(family.implementation)
