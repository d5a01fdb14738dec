"""An Ethos-U board as the user described it, and the flags that tell Vela of it."""

import configparser
import hashlib
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Self

from app.backends.interface import BackendConfig
from app.base.text import decode
from app.base.units import parse_size
from app.errors import Invalid

# For each family, a system and a memory mode of Arm's own vela.ini.
_DEFAULTS = {
    "ethos-u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "ethos-u65": ("Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "ethos-u85": ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}
_ARMS_INI = "Arm/vela.ini"
_MEMORIES = ("sram", "flash", "dram")
_SET_BY_MUSTER = ("accelerator-config", "output-dir", "output-format", "enable-debug-db", "debug-force-legacy-core")
_SRAM_TARGET = "arena-cache-size"
_AREAS = ("const_mem_area", "arena_mem_area", "cache_mem_area")


@dataclass(frozen=True)
class Board:
    accelerator: str
    ini_text: str
    # What the board has, by kind of memory, as far as the user said.
    available_bytes: Mapping[str, int]
    # Vela's own, without their dashes.
    options: Mapping[str, str]

    @classmethod
    def of(cls, config: BackendConfig) -> Self:
        accelerator = config.suffix.lower()
        family, _, macs = accelerator.rpartition("-")
        if family not in _DEFAULTS or not macs.isdecimal():
            raise Invalid(
                f"'{config.name}' names no Ethos-U. Give its family and its multiply-adds per cycle, "
                "as in vela:ethos-u55-128, vela:ethos-u65-256 or vela:ethos-u85-256."
            )
        options = {key.lstrip("-").lower().replace("_", "-"): value for key, value in config.options.items()}
        if taken := next((key for key in _SET_BY_MUSTER if key in options), None):
            raise Invalid(f"Muster decides Vela's option '{taken}' itself. Leave it out.")
        available_bytes = {
            kind: parse_size(options.pop(f"{kind}-bytes"), f"The option '{kind}-bytes'")
            for kind in _MEMORIES
            if f"{kind}-bytes" in options
        }
        ini_text = _read_ini(options.pop("config", _ARMS_INI))
        sections = _parsed(ini_text).sections()
        system, mode = _DEFAULTS[family]
        options["system-config"] = _chosen(sections, "System_Config", options.get("system-config"), system)
        options["memory-mode"] = _chosen(sections, "Memory_Mode", options.get("memory-mode"), mode)
        if "sram" in available_bytes:
            options.setdefault(_SRAM_TARGET, str(available_bytes["sram"]))
        return cls(accelerator, ini_text, available_bytes, options)

    @property
    def macs_per_cycle(self) -> int:
        return int(self.accelerator.rpartition("-")[2])

    @property
    def has_own_ini(self) -> bool:
        return self.ini_text != _read_ini(_ARMS_INI)

    def memory_modes(self) -> list[str]:
        """The chosen one, and one for each other layout that this system allows. Some differ only in an SRAM's size."""
        ini = _parsed(self.ini_text)
        system, chosen = f"System_Config.{self.options['system-config']}", self.options["memory-mode"]
        # A U55 cannot write through its second port.
        writable = ("Sram",) if self.accelerator.startswith("ethos-u55") else ("Sram", "Dram")
        by_layout: dict[tuple[str, ...], str] = {}
        for mode in (chosen, *_names(ini.sections(), "Memory_Mode")):
            ports = tuple(_inherited(ini, f"Memory_Mode.{mode}", area) for area in _AREAS)
            constants, arena, cache = (_inherited(ini, system, f"{port}_port") for port in ports)
            if mode == chosen or (constants and arena in writable and cache == "Sram"):
                by_layout.setdefault(ports, mode)
        return list(by_layout.values())

    def aiming_for(self, sram_bytes: int) -> "Board":
        return replace(self, options={**self.options, _SRAM_TARGET: str(sram_bytes)})

    def flags(self) -> list[str]:
        """A flag that takes no value is given as true or false."""
        flags = [f"--accelerator-config={self.accelerator}"]
        for key, value in self.options.items():
            if value.lower() != "false":
                flags.append(f"--{key}" if value.lower() == "true" else f"--{key}={value}")
        return flags

    def command_line(self) -> str:
        config = "YOUR_VELA_INI" if self.has_own_ini else _ARMS_INI
        return shlex.join(["vela", "model.tflite", f"--config={config}", *self.flags()])

    def stated(self) -> list[str]:
        """Lists every setting that changes a result. The user's vela.ini counts by its content, wherever it lies."""
        stated = {**self.options, **{f"{kind}-bytes": str(count) for kind, count in self.available_bytes.items()}}
        if self.has_own_ini:
            stated["config"] = hashlib.sha256(self.ini_text.encode()).hexdigest()[:12]
        return [self.accelerator, *(f"{key}={value}" for key, value in sorted(stated.items()))]


def _read_ini(name: str) -> str:
    """Returns the file as plain text with Unix line ends, since Vela reads nothing else."""
    source = files("ethosu") / "config_files" / name if name == _ARMS_INI else Path(name).expanduser()
    try:
        return "\n".join(decode(source.read_bytes()).splitlines()) + "\n"
    except OSError as error:
        raise Invalid(f"The option 'config' names a vela.ini, and {name} cannot be read: {error.strerror}.") from None


def _parsed(ini_text: str) -> configparser.ConfigParser:
    parser = configparser.ConfigParser()
    try:
        parser.read_string(ini_text, "the option 'config'")
    except configparser.Error as error:
        raise Invalid(f"The vela.ini cannot be read. {' '.join(str(error).split())[:500]}") from None
    return parser


def _inherited(ini: configparser.ConfigParser, section: str, key: str) -> str:
    for _ in ini.sections():  # Sections that inherit in a circle end this way too.
        if ini.has_option(section, key):
            return ini.get(section, key, raw=True)
        section = ini.get(section, "inherit", raw=True, fallback="")
    return ""


def _names(sections: list[str], kind: str) -> list[str]:
    return [section.removeprefix(f"{kind}.") for section in sections if section.startswith(f"{kind}.")]


def _chosen(sections: list[str], kind: str, wanted: str | None, default: str) -> str:
    """The name of one section of this kind. A file that has only one needs no choice."""
    names = _names(sections, kind)
    if wanted is None and len(names) == 1:
        return names[0]
    for name in names:
        if name.lower() == (wanted or default).lower():
            return name
    option = kind.lower().replace("_", "-")
    remedy = f"Set the option '{option}' to one of: {', '.join(names)}." if names else "Add that section."
    raise Invalid(f"The vela.ini has no [{kind}.{wanted or default}]. {remedy}")
