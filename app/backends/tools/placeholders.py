"""`{NAME}` in a program's arguments. The words are split first, so no value can become two arguments."""

import re
from collections.abc import Collection, Iterable, Mapping

from app.backends.cores import ALL_CORES
from app.backends.interface import BackendConfig
from app.errors import Invalid, suggestion

_NAME = r"[A-Za-z][\w.-]*"
_PLACEHOLDER = re.compile(rf"\{{(?P<escaped>\{{{_NAME}\}})\}}|\{{(?P<name>{_NAME})\}}", re.ASCII)
# A shell's ${HOME} and curl's %{http_code} are their own.
_OTHERS_SIGNS = ("$", "%")


def names_in(words: Iterable[str]) -> set[str]:
    return {found["name"] for word in words for found in _PLACEHOLDER.finditer(word) if found["name"]}


def filled(words: Iterable[str], values: Mapping[str, str]) -> list[str]:
    return [_PLACEHOLDER.sub(lambda x: x["escaped"] or values.get(x["name"], x[0]), word) for word in words]


def settings_of(config: BackendConfig) -> dict[str, str]:
    """The values of `threads` and of what the user varies."""
    values = {**config.options, "threads": str(config.threads), "cores": config.cores or ALL_CORES}
    return {name: values[name] for name in ("threads", *config.varied)}


def require_known(key: str, words: Iterable[str], known: Collection[str]) -> None:
    for word in words:
        for found in _PLACEHOLDER.finditer(word):
            name = found["name"]
            if name and name not in known and not word[: found.start()].endswith(_OTHERS_SIGNS):
                raise Invalid(
                    f"Nothing replaces {found[0]} in the option '{key}'.{suggestion(name, known)} "
                    f"Give its values with --vary {name}=a,b, or write {{{found[0]}}} for the text itself."
                )


def require_used(key: str, names: Iterable[str], used: Collection[str]) -> None:
    for name in names:
        if name not in used:
            raise Invalid(f"Nothing uses '{name}'. Put {{{name}}} in the option '{key}', or leave it out.")
