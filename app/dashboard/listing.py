"""A stretch of a long list, which says how much was left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Query

T = TypeVar("T")
# Where a stretch starts, counted from 0.
Start = Annotated[int, Query(ge=0, le=10**9)]


@dataclass(frozen=True)
class Stretch(Generic[T]):
    items: Sequence[T]
    start: int
    length: int
    total: int

    @classmethod
    def of(cls, everything: Sequence[T], start: int, length: int) -> "Stretch[T]":
        """A start past the end, as when the list has shrunk, gives the last stretch."""
        start = min(start, max(len(everything) - 1, 0) // length * length)
        return cls(everything[start : start + length], start, length, len(everything))

    @property
    def end(self) -> int:
        return self.start + len(self.items)
