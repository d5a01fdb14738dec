"""Operator names as users spell them."""

from collections.abc import Collection
from functools import cache

from app.errors import suggestion
from app.graph.composites import COMPOSITES
from app.graph.operators import split_domain, standard_operators


@cache
def _spellings() -> dict[str, str]:
    return {op.lower(): op for op in [*standard_operators(), *COMPOSITES]} | {"notequal": "muster.NotEqual"}


def known_operators() -> Collection[str]:
    return _spellings().values()


def canonical_operator(name: str) -> str | None:
    """A known operator in any letter case, a vendor's own as it is, or None."""
    return _spellings().get(name.lower(), None if split_domain(name)[0] in ("", "muster") else name)


def unknown_operator_hint(name: str) -> str:
    hint = suggestion(name, known_operators())
    return hint or " Use its ONNX name; a vendor's own operator needs its domain, as in 'com.example.MyOp'."


def counted_as(op: str) -> str:
    """The operator that rules and timings know an operation of `op` by."""
    return COMPOSITES[op].counts_as if op in COMPOSITES else op
