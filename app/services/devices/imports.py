"""Stores what another tool's report says about its devices."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

from app.base.names import as_name, marked
from app.capability.merge import merged
from app.errors import Invalid
from app.fleet.device import Device, DeviceType
from app.fleet.snapshot import Fleet
from app.importers.detect import read_report
from app.importers.evidence import may_have_fallen_back, result_on
from app.importers.pairing import paired_kernels
from app.importers.report import ReportedDevice, ToolReport, unique_names
from app.schemas.devices import DeviceUpdate, Import, ImportedDevice, ImportOptions, Upload
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.devices.inventory import Devices
from app.services.devices.logged_models import LoggedModel, find_logged_model
from app.services.devices.uploads import Uploads
from app.services.fleet_cache import FleetCache
from app.services.measurements.observations import Observations
from app.services.models.catalog import Models

_PREFIX_LENGTH = 60


@dataclass(frozen=True)
class _Entry:
    """One device of a report, ready to be stored."""

    name: str
    reported: ReportedDevice
    # The part of a capability document that the report gives.
    stated: Mapping[str, Any]
    # The stored model that the report's times are of.
    model: LoggedModel | None


@dataclass(eq=False)
class Imports:
    _fleet_cache: FleetCache
    _devices: Devices
    _uploads: Uploads
    _models: Models
    _observations: Observations

    def import_report(self, actor: TokenInfo, content: bytes, options: ImportOptions) -> Import:
        """With neither a host nor a device, nothing is stored."""
        report = read_report(content)
        reported = _chosen_devices(report, options.index)
        names = device_names(reported, options, self._fleet_cache.fleet(), report.warnings)
        storing = bool(options.host or options.device)
        if storing:
            for name in names.values():
                require(actor, Right.UPLOAD, name)
        entries = [
            self._entry(name, device, names, options, report.warnings)
            for name, device in zip(names.values(), reported, strict=True)
        ]
        # Every device is valid before any is stored.
        documents = [merged(None, entry.stated) for entry in entries]
        imported = [
            ImportedDevice(
                name=entry.name,
                product=entry.reported.product,
                type=entry.reported.type or DeviceType.OTHER,
                vendor=entry.reported.vendor,
                capabilities=document.to_json(),
                samples_us=entry.reported.run.samples_us if entry.reported.run else None,
                upload=self._store(actor, entry, options) if storing else None,
            )
            for entry, document in zip(entries, documents, strict=True)
        ]
        regression = any(device.upload.regression for device in imported if device.upload)
        return Import(regression=regression, format=report.format, devices=imported, warnings=report.warnings)

    def _entry(
        self, name: str, reported: ReportedDevice, names: Mapping[str, str], options: ImportOptions, warnings: list[str]
    ) -> _Entry:
        stated = dict(reported.stated)
        if "transfers" in stated:
            rows = stated["transfers"]
            stated["transfers"] = [row | {"to": names[row["to"]]} if row.get("to") in names else row for row in rows]
        run = reported.run
        if run is None:
            return _Entry(name, reported, stated, None)
        known = self._fleet_cache.fleet().find(name)
        wanted = options.type or (known.type if known else DeviceType.OTHER)
        if (result := result_on(reported, wanted)) is not run.result:
            # Nothing in the log is of this device.
            run = replace(run, result=result, samples_us=[], operation_us={}, kernels=[])
            reported, stated = ReportedDevice(name, wanted, run=run), {}
        model = find_logged_model(self._models, run, options.model, options.shapes)
        if run.ignored_flags:
            warnings.append(f"The program ran without {', '.join(run.ignored_flags)}, which it does not know.")
        if run.result.error:
            warnings.append(run.result.error.detail)
        if model and not (options.model or run.model):
            warnings.append(f"The profile fits {model.info.name}, so it is kept as a run of that. If not, use --model.")
        if model and run.kernels and not paired_kernels(run, model.resolved.graph):
            warnings.append("XNNPACK's rows cannot be paired with the model's operations, so they give no timings.")
        if model is None:
            which = f"the model '{run.model}'" if run.model else "its model, and name it with `model` or --model"
            warnings.append(f"The whole run is neither kept nor judged. For that, first store {which}.")
        elif timings := model.timings(run):
            stated |= {"timings": timings, "sources": {"timings": "measured"}}
        return _Entry(name, reported, stated, model)

    def _store(self, actor: TokenInfo, entry: _Entry, options: ImportOptions) -> Upload:
        if not options.dry_run:
            known = self._fleet_cache.fleet().find(entry.name)
            self._devices.put(actor, entry.name, _device_update(known, entry.reported, options.host))
        upload = self._uploads.upload(actor, entry.name, partial(merged, stated=entry.stated), options)
        if entry.model is None or entry.reported.run is None:
            return upload
        measured = self._observations.add_logged(
            actor,
            entry.name,
            entry.model.info,
            entry.model.resolved,
            entry.reported.run.result,
            options,
            entry.reported.run.lengths,
        )
        # Scripts go by `regression` alone, so it is also true for what could not be told.
        is_worse = measured.verdict is not None and not measured.verdict.outcome.is_pass
        return upload.model_copy(update={"measured": measured, "regression": upload.regression or is_worse})


def _chosen_devices(report: ToolReport, index: int | None) -> list[ReportedDevice]:
    if index is None:
        return report.devices
    if index >= len(report.devices):
        raise Invalid.at("/index", f"The report has {len(report.devices)} devices, counted from 0.")
    return [report.devices[index]]


def _device_update(known: Device | None, reported: ReportedDevice, host: str | None) -> DeviceUpdate:
    """A report only fills in what the device's record lacks."""
    fields = {"type": known.type if known and known.type is not DeviceType.OTHER else reported.type or DeviceType.OTHER}
    texts = {
        "vendor": None if known and known.vendor else reported.vendor,
        "product": None if known and known.product else reported.product,
        "host": host,
    }
    return DeviceUpdate.model_validate(fields | {key: text[:255] for key, text in texts.items() if text})


def device_names(
    reported: list[ReportedDevice], options: ImportOptions, fleet: Fleet, warnings: list[str]
) -> dict[str, str]:
    """Maps each device's name within the report to the name that it is stored under."""
    own_names = unique_names(device.product for device in reported)
    if options.device and len(reported) == 1:
        return dict.fromkeys(own_names, _name_for_settings(options.device, reported[0], fleet, warnings))
    if options.device or not options.host:
        prefix = as_name(options.device or "", _PREFIX_LENGTH)
        return {
            name: _name_for_settings(f"{prefix}-{name}".lstrip("-"), device, fleet, warnings)
            for name, device in zip(own_names, reported, strict=True)
        }
    names: dict[str, str] = {}
    for own_name, device in zip(own_names, reported, strict=True):
        usual = _name_in_host(own_name, options.host, fleet)
        candidates = (usual if number == 1 else f"{usual}-{number}" for number in count(1))
        name = next(x for x in candidates if x not in names.values() and not _has_other_settings(fleet.find(x), device))
        if name != usual:
            warnings.append(f"{usual} was measured with other settings, so this is {name}.")
        elif device.is_vague and fleet.find(name):
            warnings.append(
                f"The report does not name its hardware, and was taken to be of {name}. "
                "For another device in this host, give a name: `muster upload NAME FILE`, or ?device=NAME."
            )
        names[own_name] = name
    return names


def _name_in_host(own_name: str, host: str, fleet: Fleet) -> str:
    """Two hosts never share a device, even where their names lose all that tells them apart."""
    prefix = as_name(host, _PREFIX_LENGTH)
    plain = f"{prefix}-{own_name}".lstrip("-")
    known = fleet.find(plain)
    if known and known.host == host:
        return plain
    is_another_hosts = known is not None and as_name(known.host or "", _PREFIX_LENGTH) == prefix
    if host.isascii() and prefix and not is_another_hosts:
        return plain
    return f"{marked(prefix[: _PREFIX_LENGTH - 7], host)}-{own_name}"


def _has_other_settings(known: Device | None, reported: ReportedDevice) -> bool:
    return reported.has_other_settings(known.capabilities.tool_settings if known and known.capabilities else None)


def _name_for_settings(name: str, reported: ReportedDevice, fleet: Fleet, warnings: list[str]) -> str:
    """The user's name, unless that device has other settings. A fallback stays with it, and so fails its gate."""
    known = fleet.find(name)
    if not known or not _has_other_settings(known, reported) or may_have_fallen_back(reported, known.type):
        return name
    # A number could give the name of another of the user's devices.
    other = marked(name[:_PREFIX_LENGTH], reported.settings or "")
    warnings.append(f"{name} was measured with other settings, so this is {other}, with {reported.settings}.")
    return other
