"""Lists, a page at a time."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from app.errors import Invalid
from app.schemas.common import Page

T = TypeVar("T")


def page(fetched: Sequence[T], limit: int, cursor_of: Callable[[T], object]) -> Page[T]:
    """`fetched` holds up to one item more than the limit, which shows whether a next page exists."""
    return Page(items=list(fetched[:limit]), next=str(cursor_of(fetched[limit - 1])) if len(fetched) > limit else None)


def number_in(cursor: str | None) -> int | None:
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
        raise Invalid.at("/cursor", "The cursor is not one that this list gave. Pass the last page's `next`.")
    return int(cursor) if cursor else None
