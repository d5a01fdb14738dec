"""Takes a command's arguments out of its output, since a program that fails often repeats them."""

import re
from collections.abc import Iterable

_HIDDEN = "[hidden]"
# Shorter ones are flags and counts, and hiding them would leave little to read.
_LEAST_LENGTH = 4
_SEPARATORS = re.compile(r"""[\s'"=:@,;&?/]+""")
# What follows `token=`, `user:`, `--password ` or `Bearer ` inside a URL, a header or a script.
_VALUE = re.compile(r"""(?:[=:]\s*|(?<!\S)--?[\w-]+\s+|Bearer\s+|Basic\s+)['"]?(?=([^\s'"@,;&]+))""")


def without_arguments(arguments: Iterable[str], text: str) -> str:
    secrets = {part for argument in arguments for part in _suspect_parts(argument) if len(part) >= _LEAST_LENGTH}
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, _HIDDEN)
    return text


def _suspect_parts(argument: str) -> list[str]:
    """The whole, the values in it, and each piece that is no plain word."""
    pieces = [piece for piece in _SEPARATORS.split(argument) if not piece.isalpha()]
    return [argument, argument.partition("=")[2], *_VALUE.findall(argument), *pieces]
