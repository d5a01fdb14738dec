"""What a device's labels may hold."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from app.base.documents import refuse
from app.errors import FaultCode

MAX_LABELS = 64
MAX_VALUE_LENGTH = 2000
KEY_PATTERN = r"[^\W_](?:[\w./-]{0,251}[^\W_])?"


def as_key(text: str) -> str:
    """The nearest valid key in lower case, or "" if nothing of the text can stay."""
    return re.sub(r"[^\w./]+", "-", text.lower())[:253].strip("./_-")


def _checked_key(key: str) -> str:
    if not re.fullmatch(KEY_PATTERN, key):
        hint = f" Try '{as_key(key)}'." if as_key(key) else ""
        raise refuse(FaultCode.INVALID_VALUE, f"A label's key has letters and digits, with . _ / or - between.{hint}")
    return key


LabelKey = Annotated[str, AfterValidator(_checked_key)]
LabelValue = Annotated[str, Field(max_length=MAX_VALUE_LENGTH)]
Labels = dict[LabelKey, LabelValue]
