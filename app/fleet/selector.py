"""Kubernetes label selectors."""

import re
from collections.abc import Callable, Mapping

from app.errors import Invalid

LABEL_KEY = r"[A-Za-z0-9](?:[A-Za-z0-9._/-]{0,251}[A-Za-z0-9])?"
LABEL_VALUE = r"(?:[A-Za-z0-9](?:[A-Za-z0-9._-]{0,61}[A-Za-z0-9])?)?"
_MAX_LENGTH = 2000
_CLAUSE = re.compile(
    rf"(?P<absent>!\s*)?(?P<key>{LABEL_KEY})"
    rf"(?:\s*(?P<sign>==|!=|=)\s*(?P<value>{LABEL_VALUE})|\s+(?P<word>(?i:in|notin))\s*\((?P<values>[^()]*)\))?"
)
_COMMA_BETWEEN_CLAUSES = re.compile(r",(?![^()]*\))")

Labels = Mapping[str, str]


def parse_selector(text: str) -> Callable[[Labels], bool]:
    if len(text) > _MAX_LENGTH:
        raise Invalid.at("/selector", f"A selector has at most {_MAX_LENGTH} characters.")
    tests = [_clause(part.strip()) for part in _COMMA_BETWEEN_CLAUSES.split(text)] if text.strip() else []
    return lambda labels: all(test(labels) for test in tests)


def _clause(text: str) -> Callable[[Labels], bool]:
    match = _CLAUSE.fullmatch(text)
    if match is None or (match["absent"] and (match["sign"] or match["word"])):
        raise Invalid.at(
            "/selector",
            f"'{text}' is not a selector clause. Use key=value, key!=value, key in (a,b), notin, key or !key.",
        )
    key = match["key"]
    if not (match["sign"] or match["word"]):
        return lambda labels: (key in labels) != bool(match["absent"])
    values = {match["value"]} if match["sign"] else {value.strip() for value in match["values"].split(",")}
    wanted = (match["sign"] or match["word"].lower()) not in ("!=", "notin")
    return lambda labels: (labels.get(key) in values) == wanted
