"""Text that reads alike in Slack and Mattermost. Inline code is the only markup that the two share."""

import re
from collections.abc import Sequence

from app.base.text import printable

_MAX_CHARACTERS = 300
_MAX_ITEMS = 5
# A backtick would end the code. Both products act on <...> even inside code, and only Slack undoes escapes there.
_LOOK_ALIKES = str.maketrans("`<>&", "'\u2039\u203a\uff06")
# Slack finds addresses inside code too. These are the places in a mention, a URL or a host name that break it.
_JOINTS = re.compile(r"(?<=@)|(?<=:)(?=\S)|(?<=\.)(?=[^\W\d_]{2})")
_ZERO_WIDTH_SPACE = "\u200b"


def quoted(text: str) -> str:
    """Anything that a user or a device wrote, as inline code that cannot become a mention, a link or markup."""
    line = printable(text).strip() or "?"
    if len(line) > _MAX_CHARACTERS:
        line = line[:_MAX_CHARACTERS] + "…"
    return f"`{_JOINTS.sub(_ZERO_WIDTH_SPACE, line.translate(_LOOK_ALIKES))}`"


def _first_few(texts: Sequence[str]) -> list[str]:
    shown = [quoted(text) for text in texts[:_MAX_ITEMS]]
    return [*shown, f"and {len(texts) - _MAX_ITEMS} more"] if len(texts) > _MAX_ITEMS else shown


def in_a_row(texts: Sequence[str]) -> str:
    return ", ".join(_first_few(texts))


def with_bullets(headline: str, texts: Sequence[str]) -> str:
    return "\n• ".join([headline, *_first_few(texts)])
