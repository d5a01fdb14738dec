"""Reads and compares stored revisions, and records what people decide about them."""

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import timedelta

from app.base.names import natural
from app.base.units import counted
from app.capability.changes import changes
from app.capability.document import Capabilities
from app.capability.index import CapabilityIndex
from app.errors import Invalid, NotFound
from app.graph.types import OperandType
from app.schemas.common import Page
from app.schemas.devices import Comparison, Prune, Revision, RevisionInfo
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, may, require
from app.services.fleet_cache import FleetCache
from app.services.overrules import Overrules
from app.services.paging import number_in, page
from app.store.access import audit
from app.store.database import Database, now
from app.store.fleet import revisions
from app.store.fleet.revisions import RevisionSeries


@dataclass(eq=False)
class Revisions:
    _database: Database
    _fleet_cache: FleetCache
    _overrules: Overrules
    _default_threshold: float

    def get(self, name: str, number: int | None = None) -> Revision:
        device = self._fleet_cache.fleet().get(name)
        found = self._database.fetch(revisions.find, name, number)
        if found is None and device.revision is None:
            raise NotFound(f"'{name}' has no capabilities yet. Send them with `muster upload {name} FILE`.")
        if found is None:
            raise NotFound(f"'{name}' has no revision {number}; its current one is {device.revision}.")
        return found

    def by_reference(self, reference: str) -> Revision:
        """NAME, or NAME@REVISION."""
        name, _, number = reference.partition("@")
        if not re.fullmatch(r"[0-9]{0,9}", number):
            raise Invalid(f"'{reference[:150]}' is neither NAME nor NAME@REVISION.")
        return self.get(name, int(number) if number else None)

    def history(self, name: str, limit: int, cursor: str | None = None) -> Page[RevisionInfo]:
        self._fleet_cache.fleet().get(name)
        with self._database.read() as connection:
            return page(revisions.history(connection, name, limit + 1, number_in(cursor)), limit, lambda x: x.revision)

    def open_regressions(self, limit: int, cursor: str | None = None) -> Page[RevisionInfo]:
        with self._database.read() as connection:
            return page(revisions.open_regressions(connection, limit + 1, cursor or ""), limit, lambda x: x.device)

    def by_driver(self, names: Collection[str]) -> Iterator[tuple[str | None, Iterator[CapabilityIndex]]]:
        """Each driver that these devices have had, with documents under it. Lowest version first, and unnamed last."""
        with self._database.read() as connection:
            found = revisions.ends_of_each_driver(connection, names)
            found.sort(key=lambda row: (row[0] is None, natural(row[0] or ""), row[0] or ""))
            for driver, rows in itertools.groupby(found, key=lambda row: row[0]):
                yield driver, filter(None, (revisions.index_of(connection, name, number) for _, name, number in rows))

    def exec_times(self, name: str, numbers: Collection[int]) -> dict[OperandType, dict[int, float]]:
        """Each tensor type's ratio in these revisions."""
        return self._database.fetch(revisions.exec_times, name, numbers)

    def compare(self, first: str, second: str, threshold: float | None = None) -> Comparison:
        old = self.by_reference(first)
        new = self.by_reference(second)
        found = changes(
            Capabilities.model_validate(old.capabilities),
            Capabilities.model_validate(new.capabilities),
            self._default_threshold if threshold is None else threshold,
        )
        return Comparison(from_=f"{old.device}@{old.revision}", to=f"{new.device}@{new.revision}", changes=found)

    def pin(self, actor: TokenInfo, name: str, number: int | None) -> None:
        """Uploads are compared with this revision from now on, or, with None, each with the last good one."""
        require(actor, Right.OVERRULE, name)
        device = self._fleet_cache.fleet().get(name)
        if chosen := number or device.baseline:
            entry_id = RevisionSeries.id_of(self.get(name, chosen).revision)
            self._overrules.pin(actor, RevisionSeries(name), entry_id, pinned=number is not None, detail=number)

    def accept(self, actor: TokenInfo, name: str, number: int) -> RevisionInfo:
        require(actor, Right.OVERRULE, name)
        entry_id = RevisionSeries.id_of(self.get(name, number).revision)
        self._overrules.accept(actor, RevisionSeries(name), entry_id, "accept revision", number)
        return self.get(name, number)

    def undo_acceptance(self, actor: TokenInfo, name: str, number: int) -> None:
        require(actor, Right.OVERRULE, name)
        entry_id = RevisionSeries.id_of(self.get(name, number).revision)
        self._overrules.undo_acceptance(actor, RevisionSeries(name), entry_id, number)

    def prune(self, actor: TokenInfo, older_than_days: float, dry_run: bool) -> Prune:
        """Prunes only the devices that the token may change."""
        require(actor, Right.ADMINISTER)
        with self._database.versioned_write() as connection:
            found = revisions.prunable(connection, now() - timedelta(days=older_than_days))
            chosen = {name: old for name, old in found.items() if may(actor, Right.ADMINISTER, name)}
            if not dry_run:
                for old in chosen.values():
                    revisions.prune(connection, old)
                details = {name: counted(len(old), "revision") for name, old in chosen.items()}
                audit.add_each(connection, actor.name, "prune revisions", details)
        return Prune(
            removed=not dry_run,
            revisions={name: [each.number for each in old] for name, old in chosen.items()},
            bytes=sum(each.packed_bytes for old in chosen.values() for each in old),
        )
