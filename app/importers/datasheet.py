"""Muster's own document in a data sheet's vocabulary, so that it can be dropped wherever a report can."""

from typing import Any

from app.capability.datasheet import is_datasheet
from app.capability.document import Capabilities
from app.capability.reading import is_yaml, read_yaml
from app.importers.report import Report, ReportedDevice, device_type


def read_text(text: str) -> Report | None:
    return _report(read_yaml(text)) if is_yaml(text) else None


def read_json(document: Any) -> Report | None:
    is_own = isinstance(document, dict) and document.keys() & {"operandPerformance", "operations", "speed"}
    return _report(Capabilities.parse(document)) if is_own and is_datasheet(document) else None


def _report(document: Capabilities) -> Report:
    details = document.details or {}
    kind = device_type(details.get("type"))
    device = ReportedDevice(details.get("product", "Device"), kind, details.get("vendor"), document.to_json())
    return Report("datasheet", [device])
