"""Stores capability revisions, and says what each one changed."""

import re
from collections.abc import Callable, Collection
from typing import Any

from app.capability.changes import changes
from app.capability.document import Capabilities
from app.errors import Invalid, NotFound, StaleRevision
from app.fleet.device import Device, DeviceType
from app.graph.types import OperandType
from app.schemas.common import Page
from app.schemas.devices import Comparison, Revision, RevisionInfo, Upload, UploadOptions
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.devices.impact import affected_models
from app.services.fleet_cache import FleetCache
from app.services.models.catalog import Models
from app.services.models.graphs import Graphs
from app.services.paging import number_in, page
from app.store import audit, devices
from app.store.database import Database, lock_and_bump_version

# Makes the new document from the current one.
Edit = Callable[[Capabilities | None], Capabilities]


def _document(revision: Revision) -> Capabilities:
    return Capabilities.model_validate(revision.capabilities)


class CapabilityRevisions:
    def __init__(
        self, database: Database, fleet_cache: FleetCache, graphs: Graphs, models: Models, threshold: float
    ) -> None:
        self._database, self._fleet_cache, self._graphs, self._models = database, fleet_cache, graphs, models
        self._threshold = threshold

    def get(self, name: str, number: int | None = None) -> Revision:
        device = self._fleet_cache.fleet().get(name)
        with self._database.read() as connection:
            found = devices.revision(connection, name, number)
        if found is None and device.revision is None:
            raise NotFound(f"'{name}' has no capabilities yet. Send them with `muster upload {name} FILE`.")
        if found is None:
            raise NotFound(f"'{name}' has no revision {number}; its current one is {device.revision}.")
        return found

    def history(self, name: str, limit: int, cursor: str | None = None) -> Page[RevisionInfo]:
        self._fleet_cache.fleet().get(name)
        with self._database.read() as connection:
            return page(devices.history(connection, name, limit + 1, number_in(cursor)), limit, lambda x: x.revision)

    def regressions(self, limit: int) -> list[RevisionInfo]:
        """The latest that nobody has accepted."""
        with self._database.read() as connection:
            return devices.regressions(connection, limit)

    def ratios(self, name: str, count: int) -> dict[OperandType, dict[int, float]]:
        """Over the latest revisions."""
        since = (self._fleet_cache.fleet().get(name).revision or 0) - count
        with self._database.read() as connection:
            return devices.ratios(connection, name, since)

    def referred_to(self, reference: str) -> Revision:
        """By NAME, or NAME@REVISION."""
        name, _, number = reference.partition("@")
        if not re.fullmatch(r"[0-9]{0,9}", number):
            raise Invalid(f"'{reference[:150]}' is neither NAME nor NAME@REVISION.")
        return self.get(name, int(number) if number else None)

    def compare(self, first: str, second: str, threshold: float | None = None) -> Comparison:
        a, b = self.referred_to(first), self.referred_to(second)
        found = changes(_document(a), _document(b), self._threshold if threshold is None else threshold)
        return Comparison(from_=f"{a.device}@{a.revision}", to=f"{b.device}@{b.revision}", changes=found)

    def upload(
        self, actor: TokenInfo, name: str, edit: Edit, options: UploadOptions, expected: Collection[str] | None = None
    ) -> Upload:
        """`expected` lists the revisions that may be current, or holds "*" for any."""
        require(actor, Right.UPLOAD, name)
        fleet = self._fleet_cache.fleet()
        device = fleet.find(name) or Device(name, DeviceType.OTHER) if options.dry_run else fleet.get(name)
        # Planning every model is slow, so it is done before the store is locked, and kept if nothing moved meanwhile.
        with self._database.read() as connection:
            seen = devices.revision(connection, name), devices.revision(connection, name, device.baseline)
        document, verdict = self._judge(device, *seen, edit, options, with_models=True)
        with self._database.write() as connection:
            version = lock_and_bump_version(connection)
            current = devices.revision(connection, name)
            if expected is not None and not (current and ("*" in expected or str(current.revision) in expected)):
                state = f"at revision {current.revision}" if current else "without capabilities"
                raise StaleRevision(f"'{name}' is {state}, which If-Match does not name. Read it again, then retry.")
            if not options.dry_run and not devices.exists(connection, name):
                raise NotFound(f"The device '{name}' was just removed.")
            if current != seen[0]:
                base = seen[1] if device.baseline else current
                document, late = self._judge(device, current, base, edit, options, with_models=False)
                verdict = late | {"affected_models": verdict["affected_models"] if late["regression"] else []}
            about = {"uploaded_by": actor.name, "commit": options.commit, "job_url": options.job_url, **verdict}
            outcome = devices.add_revisions(connection, {name: document}, version, about, options.dry_run)
            number, is_new = outcome.get(name, (1, True))
            if is_new and not options.dry_run:
                audit.add(connection, actor.name, "upload capabilities", name, detail=f"revision {number}")
        if not is_new and current and not device.baseline:
            # A retried job uploads the same document again, and must get the same answer.
            verdict = {key: getattr(current, key) for key in verdict}
        if not is_new and current and current.accepted_by:
            verdict["regression"] = False
        stored = is_new and not options.dry_run
        return Upload(
            device=name,
            revision=number,
            stored=stored,
            unchanged=not is_new,
            capabilities=document.to_json(),
            **verdict,
        )

    def _judge(
        self,
        device: Device,
        current: Revision | None,
        base: Revision | None,
        edit: Edit,
        options: UploadOptions,
        with_models: bool,
    ) -> tuple[Capabilities, dict[str, Any]]:
        document = edit(_document(current) if current else None)
        threshold = self._threshold if options.threshold is None else options.threshold
        found = changes(_document(base), document, threshold) if base else []
        worse, hurt = any(change.regression for change in found), []
        if base and with_models and any(change.regression or change.kind == "setting" for change in found):
            fleet = self._fleet_cache.fleet()
            hurt = affected_models(self._models, self._graphs, fleet, device, _document(base), document, threshold)
        return document, {
            "compared_with": base.revision if base else None,
            "changes": [change.model_dump(mode="json") for change in found],
            "affected_models": [model.model_dump(mode="json") for model in hurt],
            "regression": worse or bool(hurt),
        }

    def pin(self, actor: TokenInfo, name: str, number: int | None) -> None:
        """Uploads are compared with this revision from now on, or, with None, each with the one before it."""
        require(actor, Right.JUDGE, name)
        self._fleet_cache.fleet().get(name) if number is None else self.get(name, number)
        with self._database.write() as connection:
            devices.update(connection, [name], lock_and_bump_version(connection), baseline=number)
            audit.add(connection, actor.name, "pin baseline" if number else "unpin baseline", name, detail=number)

    def accept(self, actor: TokenInfo, name: str, number: int) -> RevisionInfo:
        """Its regressions stop counting. A pinned baseline moves forward to it."""
        require(actor, Right.JUDGE, name)
        self.get(name, number)
        pinned = self._fleet_cache.fleet().get(name).baseline
        with self._database.write() as connection:
            devices.update(
                connection, [name], lock_and_bump_version(connection), baseline=pinned and max(pinned, number)
            )
            devices.accept(connection, name, number, actor.name)
            audit.add(connection, actor.name, "accept revision", name, detail=number)
        return self.get(name, number)
