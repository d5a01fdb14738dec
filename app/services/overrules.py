"""What people decide about a result: accepting it, or pinning it as the baseline. It is the same for both gates."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from app.errors import Invalid
from app.results.series import Entry, pins_after_accepting, pins_after_pinning, pins_after_undoing
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.store.access import audit
from app.store.database import Connection, Database


class Series(Protocol):
    """The measurements of one case on a device, or the revisions of its capabilities."""

    @property
    def device(self) -> str: ...

    def entries(self, connection: Connection) -> list[Entry]: ...

    def set_pins(self, connection: Connection, pinned: Collection[str]) -> None:
        """Makes these the only pinned entries. Call it last: it brings all that follows from the marks up to date."""

    def set_accepted(
        self, connection: Connection, entry_id: str, by: str | None, pins_before: list[str] | None
    ) -> None:
        """`pins_before` is given if accepting moves a pin."""

    def pins_before_accepting(self, connection: Connection, entry_id: str) -> list[str] | None: ...


@dataclass(eq=False)
class Overrules:
    _database: Database

    def accept(self, actor: TokenInfo, series: Series, entry_id: str, action: str, detail: str | int) -> None:
        """It is no longer an open regression, and the baseline starts anew from it."""
        require(actor, Right.OVERRULE, series.device)
        with self._database.versioned_write() as connection:
            entries = series.entries(connection)
            pins = pins_after_accepting(entries, _entry_with_id(entries, entry_id))
            before = {each.id for each in entries if each.is_pinned}
            to_restore = series.pins_before_accepting(connection, entry_id) if pins == before else sorted(before)
            series.set_accepted(connection, entry_id, actor.name, to_restore)
            series.set_pins(connection, pins)
            audit.add(connection, actor.name, action, series.device, detail=detail)

    def undo_acceptance(self, actor: TokenInfo, series: Series, entry_id: str, detail: str | int) -> None:
        """Results that were judged meanwhile keep their verdicts."""
        require(actor, Right.OVERRULE, series.device)
        with self._database.versioned_write() as connection:
            entries = series.entries(connection)
            accepted = _entry_with_id(entries, entry_id)
            pins = pins_after_undoing(entries, accepted, series.pins_before_accepting(connection, entry_id))
            series.set_accepted(connection, entry_id, None, None)
            series.set_pins(connection, pins)
            audit.add(connection, actor.name, "undo acceptance", series.device, detail=detail)

    def pin(self, actor: TokenInfo, series: Series, entry_id: str, pinned: bool, detail: str | int | None) -> None:
        """A pinned baseline stays where it is, even after a lasting gain."""
        require(actor, Right.OVERRULE, series.device)
        with self._database.versioned_write() as connection:
            entries = series.entries(connection)
            chosen = _entry_with_id(entries, entry_id)
            if pinned and not chosen.works:
                raise Invalid("It did not run with right outputs, so it cannot be a baseline. Accept it instead.")
            series.set_pins(connection, pins_after_pinning(entries, chosen, pinned))
            action = "pin baseline" if pinned else "unpin baseline"
            audit.add(connection, actor.name, action, series.device, detail=detail)


def _entry_with_id(entries: list[Entry], entry_id: str) -> Entry:
    found = next((entry for entry in entries if entry.id == entry_id), None)
    if found is None:
        raise Invalid("Only a stored model's finished benchmark or observation can be accepted or pinned.")
    return found
