"""What a device's labels may hold, and Kubernetes label selectors with quoted values and comparisons."""

import math
import operator
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Annotated

from pydantic import AfterValidator, Field

from app.base.documents import refuse
from app.errors import FaultCode, Invalid

MAX_LABELS = 64
MAX_VALUE_LENGTH = 2000
KEY_PATTERN = r"[^\W_](?:[\w./-]{0,251}[^\W_])?"
Test = Callable[[Mapping[str, str]], bool]

_MAX_SELECTOR_LENGTH = 2000
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_NUMBER = r"[+-]?[0-9]+(?:\.[0-9]+)?"
# As a spreadsheet saves it. "1,024" could be either of two numbers, so it is none.
_SAVED_NUMBER = re.compile(
    r"(?P<number>[+-]?(?![1-9][0-9]{0,2},[0-9]{3}(?![0-9eE]))[0-9]+(?:[.,][0-9]+)?(?:[eE][+-]?[0-9]+)?)\s*(?P<unit>[^\W\d]*)"
)
# Typographic quotes are no part of a bare value, so that a selector from a word processor is refused and not misread.
_VALUE = r""""(?:[^"]|"")*+"|'[^']*'|[^\s,()=!<>"'\u2018-\u201f]*+"""
_CLAUSE = re.compile(
    rf"""\s*+(?:
        !\s*+(?P<absent>{KEY_PATTERN})
        | (?P<key>{KEY_PATTERN}) (?:
            \s*+(?P<sign>==|!=|=) \s*+(?P<value>{_VALUE})
            | \s*+(?P<comparison>[<>]=?) \s*+(?P<number>{_NUMBER})
            | \s++(?P<word>(?i:in|notin)) \s*+\((?P<values>(?>\s*+(?:{_VALUE})\s*+,)*+\s*+(?:{_VALUE})\s*+)\)
        )?
    )\s*+(?:,(?=\s*\S)|\Z)""",
    re.VERBOSE,
)
_LISTED_VALUE = re.compile(rf"\s*({_VALUE})\s*,")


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


def parse_selector(text: str) -> Test:
    if len(text) > _MAX_SELECTOR_LENGTH:
        raise Invalid.at("/selector", f"A selector has at most {_MAX_SELECTOR_LENGTH} characters.")
    tests = []
    rest = text.strip()
    while rest:
        clause = _CLAUSE.match(rest)
        if clause is None:
            raise Invalid.at(
                "/selector",
                f"'{rest.strip()[:100]}' is not a selector clause. Use key=value, key!=value, key in (a,b), notin, "
                'key>4, key or !key, and quote a value with spaces: os="Android 14".',
            )
        tests.append(_test_of(clause))
        rest = rest[clause.end() :]
    return lambda labels: all(test(labels) for test in tests)


def _test_of(clause: re.Match[str]) -> Test:
    key = clause["key"]
    if absent := clause["absent"]:
        return lambda labels: absent not in labels
    if clause["comparison"]:
        compare = _COMPARISONS[clause["comparison"]]
        return lambda labels: compare(as_number(key, labels.get(key, "")), float(clause["number"]))
    if clause["sign"]:
        return _is_among(key, [clause["value"]], wanted=clause["sign"] != "!=")
    if clause["word"]:
        return _is_among(key, _LISTED_VALUE.findall(clause["values"] + ","), wanted=clause["word"].lower() == "in")
    return lambda labels: key in labels


def _is_among(key: str, written: list[str], wanted: bool) -> Test:
    values = set(map(_unquoted, written))
    return lambda labels: (labels.get(key) in values) == wanted


def _unquoted(written: str) -> str:
    """Between double quotes, two of them stand for one."""
    if written.startswith('"'):
        return written[1:-1].replace('""', '"')
    return written[1:-1] if written.startswith("'") else written


def selector_for(key: str, value: str) -> str:
    """It matches this very label, or only its key if the value is too long for a selector."""
    is_plain = re.fullmatch(r"[\w.-]+", value)
    selector = f"{key}={value}" if is_plain else key + '="' + value.replace('"', '""') + '"'
    return selector if len(selector) <= _MAX_SELECTOR_LENGTH else key


def as_number(key: str, value: str) -> float:
    """NaN for text that is no number, so that every comparison fails. A unit must be the one that ends the key."""
    found = _SAVED_NUMBER.fullmatch(unicodedata.normalize("NFKC", value))
    if found is None or (found["unit"] and not key.lower().endswith(f"-{found['unit'].lower()}")):
        return math.nan
    return float(found["number"].replace(",", "."))
