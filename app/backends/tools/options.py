"""What the options of `command`, `ssh` and `adb` share."""

import shlex
import shutil
from collections.abc import Sequence

from app.backends.interface import BackendConfig
from app.errors import Invalid, suggestion
from app.fleet.device import DeviceType


def refuse_unknown(config: BackendConfig, known: Sequence[str]) -> None:
    """A varied one may be a placeholder's, which the caller checks."""
    for key in config.options:
        if key not in known and key not in config.varied:
            raise Invalid(
                f"The back end {config.family} has no option '{key}'.{suggestion(key, known)} "
                f"It has {', '.join(known)} and threads."
            )


def required(config: BackendConfig, key: str, example: str) -> str:
    if not config.options.get(key):
        raise Invalid(f"The back end {config.family} needs the option '{key}', as in --option '{key}={example}'.")
    return config.options[key]


def words(key: str, text: str) -> list[str]:
    """Splits an option as a shell would, but expands nothing."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise Invalid(f"The option '{key}' cannot be split into arguments. {error}.") from None


def program_in(key: str, text: str) -> list[str]:
    arguments = words(key, text)
    if arguments and not shutil.which(arguments[0]):
        raise Invalid(
            f"The first word of the option '{key}' is no program that can be run here. "
            "Give its full path, and make it executable. No shell reads the option."
        )
    return arguments


def chosen_type(config: BackendConfig, default: str) -> str:
    given = config.options.get("type", default)
    if given.upper() not in DeviceType.__members__:
        raise Invalid(f"The option 'type' is one of {', '.join(DeviceType.__members__)}, not '{given}'.")
    return given.upper()
