"""The names of devices, models and tokens."""

import hashlib
import re

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"
NAME_RULE = "1 to 128 letters, digits, dots, dashes and underscores, starting with a letter or digit"


def as_name(text: str, max_length: int = 128) -> str:
    """The nearest valid name, or "" if nothing of the text can stay."""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text)[:max_length].strip("._-")


def marked(name: str, text: str) -> str:
    """With seven more characters, which keep apart texts that give the same name, as all in Chinese do."""
    return f"{name}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}".lstrip("-")
