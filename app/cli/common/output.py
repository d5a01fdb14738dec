"""Printing. Text from users and devices is never read as markup, and its control characters are escaped."""

import contextlib
import dataclasses
import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import IO, TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from app.base.text import printable
from app.errors import MusterError

if TYPE_CHECKING:
    from rich.console import Console

    from app.client import Client

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option(min=1, help="The most to list.")]
Undo = Annotated[bool, typer.Option("--undo", help="Take an acceptance back.")]
T = TypeVar("T")
Rows = Iterable[Sequence[object]]
_PIPE_WIDTH = 200
_LONGEST_UNWRAPPED = 24
_GAP = 2


def connect() -> "Client":
    from app.client import Client

    return Client()


def _discard(stream: IO[str]) -> None:
    """Sends further output nowhere, so that a pipe closed early (as by `head`) does not change the exit status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def emit(text: str) -> None:
    """Prints text as it is, for programs to read."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        _discard(sys.stdout)


@cache
def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    class Output(Console):
        def on_broken_pipe(self) -> None:
            _discard(self.file)

    has_width = "COLUMNS" in os.environ or (sys.stderr if stderr else sys.stdout).isatty()
    width = None if has_width else _PIPE_WIDTH
    return Output(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def say(text: str = "", style: str | None = None, stderr: bool = False) -> None:
    console(stderr).print(printable(text), style=style, soft_wrap=True)


def warn(text: str) -> None:
    say(f"Warning: {text}", "yellow", stderr=True)


def print_json(value: Any) -> None:
    emit(json.dumps(value, indent=2, default=lambda model: model.model_dump(mode="json")))


def table(headers: Sequence[str], rows: Rows, empty: str = "", spare: Sequence[str] = ()) -> None:
    """A header that ends in > aligns its column to the right. `empty` is printed if there are no rows.

    The `spare` columns are left out, in that order, until the table fits.
    """
    from rich.table import Table

    cells = [["-" if cell is None else printable(cell) for cell in row] for row in rows]
    if not cells:
        if empty:
            say(empty)
        return
    names = [header.rstrip(">") for header in headers]
    columns = list(zip(names, *cells, strict=False))
    left_out = _beyond_the_width(columns, spare)
    kept = [at for at, name in enumerate(names) if name not in left_out]
    grid = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headers))
    for at, width in zip(kept, _fitted_widths([columns[at] for at in kept]), strict=True):
        is_number = headers[at].endswith(">")
        grid.add_column(names[at], justify="right" if is_number else "left", overflow="fold", max_width=width)
    for row in cells:
        grid.add_row(*(row[at] for at in kept))
    console().print(grid)
    if left_out:
        console().print(f"A wider terminal also shows {', '.join(x for x in names if x in left_out)}.", style="dim")


def _widest(texts: Iterable[str]) -> int:
    from rich.cells import cell_len

    return max(map(cell_len, texts), default=0)


def _widest_word(column: Sequence[str]) -> int:
    return _widest(word for cell in column for word in cell.split())


def _least_width(column: Sequence[str]) -> int:
    """A long cell can wrap between its words."""
    return max(_widest_word(column), min(_widest(column), _LONGEST_UNWRAPPED))


def _fitted_widths(columns: Sequence[Sequence[str]]) -> list[int]:
    """Wraps between words first. Left to itself, Rich cuts the widest column, and an id could not be copied."""
    room = console().width - _GAP * (len(columns) - 1)
    widths = [min(_widest(column), room) for column in columns]
    words = [_widest_word(column) for column in columns]
    while sum(widths) > room and (wrappable := [at for at, width in enumerate(widths) if width > words[at]]):
        widths[max(wrappable, key=lambda at: widths[at])] -= 1
    return widths


def _beyond_the_width(columns: Sequence[Sequence[str]], spare: Sequence[str]) -> set[str]:
    widths = {column[0]: _least_width(column) + _GAP for column in columns}
    left_out = set()
    for name in spare:
        if name in widths and sum(widths.values()) - _GAP > console().width:
            del widths[name]
            left_out.add(name)
    return left_out


def newest(items: Iterable[T], limit: int) -> list[T]:
    """Says so if there are more, on standard error, which leaves JSON as it is."""
    found = list(itertools.islice(items, limit + 1))
    if len(found) > limit:
        warn(f"Only the newest {limit} are listed. Give a larger --limit for more.")
    return found[:limit]


def print_list(
    as_json: bool, items: Any, headers: Sequence[str], rows: Rows, empty: str = "", spare: Sequence[str] = ()
) -> None:
    """Prints the items as JSON, or else their rows as a table."""
    if as_json:
        print_json(items)
    else:
        table(headers, rows, empty, spare)


@contextlib.contextmanager
def spinner(text: str) -> Iterator[None]:
    """A spinner on a terminal, and nothing in a log."""
    from rich.text import Text

    with console(stderr=True).status(Text(printable(text))):
        yield


def report_error(error: MusterError) -> None:
    if len(error.faults) > 1:
        say(f"Error: {len(error.faults)} faults.", "bold red", stderr=True)
        for fault in error.faults:
            say(f"  {fault.pointer or '/'}: {fault.detail}", stderr=True)
    else:
        where = f" (at {error.faults[0].pointer})" if error.faults and error.faults[0].pointer else ""
        say(f"Error: {error.detail}{where}", "bold red", stderr=True)
    for rejection in error.extra.get("rejected", ()):
        for reason in rejection["reasons"]:
            at = f" [{reason['operation']}]" if reason["operation"] else ""
            line = f"{rejection['device']}: {reason['detail']}{at}"
            if line not in error.detail:
                say(f"  {line}", stderr=True)
    for advice in error.extra.get("advice", ()):
        say(f"  Advice: {advice['detail']}", stderr=True)


def print_error_json(error: MusterError) -> None:
    """With the keys of the API's errors."""
    faults = [dataclasses.asdict(fault) for fault in error.faults]
    print_json({"code": error.code, "detail": error.detail, "errors": faults, **error.extra})
