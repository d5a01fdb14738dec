"""`muster upload`."""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.base.text import decode, parse_json
from app.cli.common.arguments import Shapes, parse_shapes
from app.cli.common.files import parse_pairs, read_body
from app.cli.common.output import AsJson, connect, warn
from app.cli.gates.common import (
    Commit,
    FailOnFlag,
    PinFlag,
    ReportPaths,
    Threshold,
    checkout_keys,
    clear_reports,
    conclude,
    pin_first_good,
)
from app.errors import Malformed, MusterError, NotFound, UnknownFormat

if TYPE_CHECKING:
    from app.client import Client
    from app.schemas.devices import Upload


def upload(
    name: Annotated[str, typer.Argument(help="The device, or a prefix for a report of several. Registered if new.")],
    file: Annotated[Path, typer.Argument(help="A capability document or another tool's report; - for standard input.")],
    fail_on: FailOnFlag = None,
    pin: PinFlag = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would change, and store nothing.")] = False,
    report: ReportPaths = None,
    threshold: Threshold = None,
    commit: Commit = None,
    job_url: Annotated[str | None, typer.Option(envvar="CI_JOB_URL", help="A link to the job.")] = None,
    type: Annotated[str | None, typer.Option(help="CPU, GPU, ACCELERATOR or OTHER.")] = None,
    host: Annotated[str | None, typer.Option(help="The machine that the device is in.")] = None,
    label: Annotated[list[str] | None, typer.Option(help="KEY=VALUE. May be repeated.")] = None,
    index: Annotated[int | None, typer.Option(min=0, help="Take only this device of a report, from 0.")] = None,
    model: Annotated[str | None, typer.Option(help="The stored model that a benchmark or profile ran.")] = None,
    shapes: Shapes = None,
    as_json: AsJson = False,
) -> None:
    """Upload a device's capabilities, and report what changed."""
    from app.reports.gates import of_uploads

    clear_reports(report, [file])
    device_flags = {"type": type, "host": host, "labels": parse_pairs(label, "--label", "lab=east")}
    commit = checkout_keys(commit, None)["commit"]
    options = {"dry_run": dry_run, "threshold": threshold, "commit": commit, "job_url": job_url or _github_job_url()}
    with connect() as client:
        content = read_body(client, file)
        not_found = _not_found_message(client, name) if fail_on else None
        if _is_capability_document(content):
            uploads = [_upload_document(client, name, content, device_flags, options)]
        else:
            shape = [f"{key}={','.join(map(str, sizes))}" for key, sizes in parse_shapes(shapes).items()]
            case = {"device": name, "index": index, "model": model, "shape": shape or None}
            uploads = _upload_report(client, content, device_flags, options | case)
        if pin and not dry_run:
            _pin_first_good(client, uploads)
    for warning in dict.fromkeys(warning for each in uploads for warning in each.warnings):
        warn(warning)
    if not_found and uploads[0].device == name:
        warn(f"The gate had nothing to compare with. {not_found}")
    conclude(of_uploads(uploads), report, as_json, is_gate=fail_on is not None)


def _pin_first_good(client: "Client", uploads: list["Upload"]) -> None:
    for each in uploads:
        if not each.regression and client.device(each.device).baseline is None:
            client.pin_baseline(each.device, each.revision)
        if each.measured and each.measured.measurement:
            pin_first_good(client, [client.measurement(each.measured.measurement)])


def _not_found_message(client: "Client", name: str) -> str | None:
    """The server's message if there is no such device. It suggests a similar name, which shows up a typo."""
    try:
        client.device(name)
    except NotFound as error:
        return error.detail
    return None


def _github_job_url() -> str | None:
    parts = [os.environ.get(f"GITHUB_{key}") for key in ("SERVER_URL", "REPOSITORY", "RUN_ID")]
    return "{}/{}/actions/runs/{}".format(*parts) if all(parts) else None


def _is_capability_document(content: bytes) -> bool:
    """Also true of a document with broken JSON, so that the error is reported instead of a part being imported."""
    from app.capability.reading import is_yaml

    text = decode(content)
    with contextlib.suppress(Malformed):
        document = parse_json(text)
        keys = document.keys() if isinstance(document, dict) else set()
        return bool(keys & {"operandPerformance", "speed"}) and not keys & {"name", "version"}
    return '"operandPerformance"' in text or is_yaml(text)


def _is_model(content: bytes) -> bool:
    from app.formats.table import read

    try:
        read(content)
    except MusterError:
        return False
    return True


def _register(client: "Client", name: str, device_flags: dict[str, Any], details: dict[str, str]) -> None:
    """Creates the device if it is new, and applies the --type, --host and --label flags."""
    try:
        known = client.device(name)
    except NotFound:
        known = None
    if known is None or any(device_flags.values()):
        kind = device_flags["type"] or (known.type if known else details.get("type", "OTHER"))
        labels = (known.labels if known else {}) | device_flags["labels"]
        client.register(
            name, kind, host=device_flags["host"], labels=labels, product=None if known else details.get("product")
        )


def _upload_document(
    client: "Client", name: str, content: bytes, device_flags: dict[str, Any], options: dict[str, Any]
) -> "Upload":
    from app.capability.reading import read_capabilities

    document = read_capabilities(content)  # A refused document must not leave a new device behind.
    if not options["dry_run"]:
        _register(client, name, device_flags, document.details or {})
    return client.upload(name, content, **options)


def _upload_report(
    client: "Client", content: bytes, device_flags: dict[str, Any], options: dict[str, Any]
) -> list["Upload"]:
    from app.capability.document import Capabilities

    try:
        result = client.import_report(content, host=device_flags["host"], type=device_flags["type"], **options)
    except UnknownFormat:
        if _is_model(content):
            raise UnknownFormat("This is a model, not a device's report. Store it with `muster models add`.") from None
        if content.lstrip().startswith(b"{"):
            Capabilities.parse(parse_json(content))  # Probably a capability document: report its faults.
        raise
    if not result.devices:
        raise UnknownFormat("The report lists no devices, so nothing was uploaded. Is the driver installed?")
    for warning in result.warnings:
        warn(warning)
    if not options["dry_run"]:
        for device in result.devices:
            _register(client, device.name, device_flags, {})
    return [device.upload for device in result.devices if device.upload]
