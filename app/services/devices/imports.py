"""Takes in what other tools wrote, and what users observed."""

import re
from functools import partial
from typing import Any

from app.capability.merge import merged
from app.errors import Invalid, NotFound
from app.fleet.device import DeviceType
from app.graph.work import work_of
from app.importers.detect import read_report
from app.importers.report import Report, ReportedDevice, unique_names
from app.schemas.devices import DeviceUpdate, Import, ImportedDevice, ImportOptions, ObservationRequest, Upload
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.devices.inventory import Devices
from app.services.devices.revisions import CapabilityRevisions
from app.services.fleet_cache import FleetCache
from app.services.models.catalog import Models
from app.services.models.graphs import Graphs, ResolvedModel
from app.services.models.observations import Observations, conditions_of, driver_of
from app.store.observations import Observation


class Imports:
    def __init__(
        self,
        fleet_cache: FleetCache,
        devices: Devices,
        revisions: CapabilityRevisions,
        models: Models,
        graphs: Graphs,
        observations: Observations,
    ) -> None:
        self._fleet_cache, self._devices, self._revisions = fleet_cache, devices, revisions
        self._models, self._graphs, self._observations = models, graphs, observations

    def observe(self, actor: TokenInfo, name: str, request: ObservationRequest) -> None:
        require(actor, Right.UPLOAD, name)
        driver = driver_of(self._fleet_cache.fleet().get(name))
        resolved = self._resolved(request.model, request.version, request.shapes) if request.model else None
        key = name, driver, resolved.digest if resolved else "", request.op or ""
        found = [Observation(*key, "", wrong=request.wrong)] if "wrong" in request.model_fields_set else []
        if resolved and request.samples_us:
            found.append(Observation(*key, conditions_of(resolved, request.relaxed), request.samples_us))
        self._observations.record(*found, actor=actor.name)

    def _resolved(self, model: str, version: int | None = None, shapes: Any = None) -> ResolvedModel:
        return self._graphs.with_shapes(self._graphs.load(self._models.get(model, version).digest), shapes or {})

    def take(self, actor: TokenInfo, content: bytes, options: ImportOptions) -> Import:
        """With neither a host nor a device, nothing is stored."""
        report, storing = read_report(content), bool(options.host or options.device)
        names = self._names(report, options)
        for name in names if storing else ():
            require(actor, Right.UPLOAD, name)
        stored_as = dict(zip(unique_names(x.product for x in report.devices), names, strict=True))
        parts = [self._stated(found, report, options, stored_as) for found in report.devices]
        documents = [merged(None, stated) for stated in parts]  # Every device is valid before any is stored.
        entries = []
        for name, found, stated, document in zip(names, report.devices, parts, documents, strict=True):
            upload = self._store(actor, name, found, stated, options) if storing else None
            about = {
                "name": name,
                "product": found.product,
                "type": found.type or DeviceType.OTHER,
                "vendor": found.vendor,
            }
            samples = found.latency.samples_us if found.latency else None
            entries.append(ImportedDevice(**about, capabilities=document.to_json(), samples_us=samples, upload=upload))
        return Import(format=report.format, devices=entries, warnings=report.warnings)

    def _names(self, report: Report, options: ImportOptions) -> list[str]:
        if options.index is not None:
            if options.index >= len(report.devices):
                raise Invalid.at("/index", f"The report has {len(report.devices)} devices, counted from 0.")
            report.devices = [report.devices[options.index]]
        if options.device and len(report.devices) == 1:
            return [options.device]
        prefix = re.sub(r"[^A-Za-z0-9._-]+", "-", options.device or options.host or "")[:60].strip("._-")
        return [f"{prefix}-{name}".lstrip("-") for name in unique_names(found.product for found in report.devices)]

    def _stated(
        self, found: ReportedDevice, report: Report, options: ImportOptions, names: dict[str, str]
    ) -> dict[str, Any]:
        stated = dict(found.stated)
        if "transfers" in stated:
            stated["transfers"] = [row | {"to": names.get(row["to"], row["to"])} for row in stated["transfers"]]
        if (latency := found.latency) is None:
            return stated
        try:
            graph = self._resolved(model := options.model or latency.model or "").graph
        except NotFound:
            if options.model:
                raise
            which = (
                f"the model '{latency.model}'" if latency.model else "its model, and name it with `model` or --model"
            )
            report.warnings.append(f"The time of the whole run is not kept. To keep it, first store {which}.")
            latency.model = None
            return stated
        latency.model = model
        works = (
            (work_of(graph.producers[x], graph), us) for x, us in latency.operation_us.items() if x in graph.producers
        )
        rows = [
            {"op": x.op, "type": x.type, "variant": x.variant, "bytes": x.bytes, "flops": x.flops, "us": us}
            for x, us in works
            if x.type is not None
        ]
        return stated | ({"timings": rows, "sources": {"timings": "measured"}} if rows else {})

    def _store(
        self, actor: TokenInfo, name: str, found: ReportedDevice, stated: dict[str, Any], options: ImportOptions
    ) -> Upload:
        known = self._fleet_cache.fleet().find(name)
        if not options.dry_run:
            facts = {"vendor": found.vendor, "product": found.product, "host": options.host}
            new = {
                key: value[:255]
                for key, value in facts.items()
                if value and (key == "host" or not getattr(known, key, None))
            }
            kind = known.type if known and known.type is not DeviceType.OTHER else found.type or DeviceType.OTHER
            self._devices.put(actor, name, DeviceUpdate.model_validate({"type": kind, **new}))
        upload = self._revisions.upload(actor, name, partial(merged, stated=stated), options)
        if (latency := found.latency) and latency.model and latency.samples_us and not options.dry_run:
            self.observe(
                actor, name, ObservationRequest.parse({"model": latency.model, "samplesUs": latency.samples_us[-1000:]})
            )
        return upload
