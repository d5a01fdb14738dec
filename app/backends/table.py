"""Every back end. To add one, write its class and give it a row."""

import pkgutil
from dataclasses import dataclass
from importlib.util import find_spec

from app.backends.interface import Backend, BackendConfig
from app.base.extras import require
from app.errors import Invalid


@dataclass(frozen=True)
class Family:
    # "module:Class". It is imported on first use, since its library may not be installed.
    implementation: str
    # The extra that installs its library, and the modules to look for.
    extra: str | None = None
    modules: tuple[str, ...] = ()
    # What may follow the colon in `--backend`.
    variant: str | None = None
    # Whether it has options beside `threads`.
    has_options: bool = False

    @property
    def is_installed(self) -> bool:
        return all(find_spec(module) for module in self.modules)


BACKENDS = {
    "numpy": Family("app.backends.numpy:NumpyBackend"),
    "cupy": Family("app.backends.cupy:CupyBackend", "cupy", ("cupy",)),
    "litert": Family(
        "app.backends.litert.backend:LiteRtBackend", "litert", ("ai_edge_litert",), "[gpu|external]", has_options=True
    ),
    "onnxruntime": Family(
        "app.backends.onnxruntime.backend:OnnxRuntimeBackend",
        "onnxruntime",
        ("onnxruntime",),
        "PROVIDER",
        has_options=True,
    ),
    "openvino": Family(
        "app.backends.openvino.backend:OpenVinoBackend", "openvino", ("openvino",), "DEVICE", has_options=True
    ),
}


def usage() -> str:
    return ", ".join(f"{name}:{family.variant}" if family.variant else name for name, family in BACKENDS.items())


def open_backend(config: BackendConfig) -> Backend:
    family = BACKENDS.get(config.family)
    if family is None or (config.variant and not family.variant):
        raise Invalid(f"There is no back end '{config.name}'. Use one of: {usage()}.")
    if config.options and not family.has_options:
        raise Invalid(
            f"The back end {config.family} has only the option 'threads', not '{next(iter(config.options))}'."
        )
    if family.extra:
        require(family.extra, *family.modules)
    backend: Backend = pkgutil.resolve_name(family.implementation)(config)
    return backend
