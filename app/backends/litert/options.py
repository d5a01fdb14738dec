"""The processors that the back end can use, and the options of each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

from app.backends.interface import SWITCH, BackendConfig
from app.errors import Invalid, suggestion

T = TypeVar("T")


class Processor(StrEnum):
    CPU = "cpu"
    GPU = "gpu"
    EXTERNAL = "external"


_PRECISIONS = {
    **dict.fromkeys(("float32", "fp32", "f32", "single"), "float32"),
    **dict.fromkeys(("float16", "fp16", "f16", "half"), "float16"),
}
# The fields of LiteRT's GpuOptions that a user may set.
_GPU_SWITCHES = ("constant_tensor_sharing", "infinite_float_capping", "allow_src_quantized_fc_conv_ops")
_OWN_OPTIONS = {
    Processor.CPU: ("threads", "xnnpack", "precision"),
    Processor.GPU: ("threads", "xnnpack", "precision", *_GPU_SWITCHES),
    Processor.EXTERNAL: ("threads", "xnnpack", "library"),
}


@dataclass(frozen=True)
class Options:
    processor: Processor = Processor.CPU
    threads: int = 1
    # On a GPU or an external delegate, this is about the operations that fall back to the CPU.
    xnnpack: bool = True
    precision: str = "float32"
    gpu_switches: Mapping[str, bool] = field(default_factory=dict)
    library: str = ""
    # Only the external delegate can tell whether these are right.
    delegate_options: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, config: BackendConfig) -> "Options":
        processor = _choice("What follows 'litert:'", config.suffix or "cpu", {x.value: x for x in Processor})
        own = {key: value for key, value in config.options.items() if key in _OWN_OPTIONS[processor]}
        others = {key: value for key, value in config.options.items() if key not in own}
        if others and processor is not Processor.EXTERNAL:
            raise _unknown_option(config.name, next(iter(others)), _OWN_OPTIONS[processor])
        options = cls(
            processor,
            config.threads,
            xnnpack=_choice("The option 'xnnpack'", own.get("xnnpack", "true"), SWITCH),
            precision=_choice("The option 'precision'", own.get("precision", "float32"), _PRECISIONS),
            gpu_switches={key: _choice(f"The option '{key}'", own[key], SWITCH) for key in own.keys() & _GPU_SWITCHES},
            library=own.get("library", ""),
            delegate_options=others,
        )
        if processor is Processor.EXTERNAL and not options.library:
            hint = "".join(f" '{key}' is not it." for key in others if suggestion(key, ["library"]))
            raise Invalid(f"litert:external needs the option 'library', as in library=/usr/lib/libdelegate.so.{hint}")
        if processor is Processor.CPU and options.precision == "float16" and not options.xnnpack:
            raise Invalid("On the CPU only XNNPACK computes in float16. Leave out xnnpack=false or precision=float16.")
        return options

    @property
    def needs_compiled_model(self) -> bool:
        """LiteRT's Interpreter reaches neither the GPU nor float16."""
        return self.processor is Processor.GPU or self.precision == "float16"

    def stated(self) -> list[str]:
        """The options as KEY=VALUE, in one spelling and order, so that equal ones give an equal driver version."""
        stated = [f"threads={self.threads}"]
        if not self.xnnpack:
            stated.append("xnnpack=false")
        if self.processor is Processor.GPU or self.precision != "float32":
            stated.append(f"precision={self.precision}")
        stated += sorted(f"{key}=true" for key, is_on in self.gpu_switches.items() if is_on)
        return stated + sorted(f"{key}={value}" for key, value in self.delegate_options.items())


def _choice(subject: str, given: str, spellings: Mapping[str, T]) -> T:
    if given.lower() not in spellings:
        raise Invalid(f"{subject} must be one of {', '.join(spellings)}, not '{given}'.{suggestion(given, spellings)}")
    return spellings[given.lower()]


def _unknown_option(backend: str, key: str, known: tuple[str, ...]) -> Invalid:
    return Invalid(f"The back end {backend} has no option '{key}'.{suggestion(key, known)} It has: {', '.join(known)}.")
