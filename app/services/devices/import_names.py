"""Chooses the name that each device of a report is stored under."""

from itertools import count

from app.base.names import as_name, marked
from app.capability.document import TOOL_SETTINGS
from app.fleet.device import Device
from app.fleet.snapshot import Fleet
from app.importers.report import ReportedDevice, unique_names
from app.schemas.devices import ImportOptions

_PREFIX_LENGTH = 60


def device_names(
    reported: list[ReportedDevice], options: ImportOptions, fleet: Fleet, warnings: list[str]
) -> dict[str, str]:
    """From each device's name within the report to the name that it is stored under."""
    own_names = unique_names(device.product for device in reported)
    if options.device and len(reported) == 1:
        return dict.fromkeys(own_names, options.device)
    if options.device or not options.host:
        prefix = as_name(options.device or "", _PREFIX_LENGTH)
        return {name: f"{prefix}-{name}".lstrip("-") for name in own_names}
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
    stored = known.capabilities.tool_settings if known and known.capabilities else None
    stated = reported.stated.get("details", {}).get(TOOL_SETTINGS)
    return bool(stored and stated and stored != stated)
