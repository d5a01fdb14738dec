"""`muster upload`."""

import contextlib
import json
import os
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.base.text import decode, parse_json
from app.cli.files import check_folder_of, pairs, read_bytes, using
from app.cli.output import AsJson, connect, emit, say
from app.errors import Malformed, MusterError, NotFound, UnknownFormat

if TYPE_CHECKING:
    from app.client import Client
    from app.schemas.devices import Upload


class FailOn(StrEnum):
    REGRESSION = "regression"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    JUNIT = "junit"


_BY_SUFFIX = {".json": Format.JSON, ".md": Format.MARKDOWN, ".xml": Format.JUNIT}


def upload(
    name: Annotated[str, typer.Argument(help="The device, or a prefix for a report of several. Registered if new.")],
    file: Annotated[Path, typer.Argument(help="A capability document or another tool's report; - for standard input.")],
    fail_on: Annotated[FailOn | None, typer.Option(case_sensitive=False, help="Exit with 1 on a regression.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would change, and store nothing.")] = False,
    format: Annotated[Format, typer.Option(case_sensitive=False, help="Of standard output.")] = Format.TEXT,
    report: Annotated[list[Path] | None, typer.Option(help="Also write a .json, .md or .xml (JUnit) file.")] = None,
    threshold: Annotated[float | None, typer.Option(min=0, help="Allowed slowdown, as in 0.15.")] = None,
    commit: Annotated[str | None, typer.Option(envvar=["GITHUB_SHA", "CI_COMMIT_SHA"], help="What was tested.")] = None,
    job_url: Annotated[str | None, typer.Option(envvar="CI_JOB_URL", help="A link to the job.")] = None,
    type: Annotated[str | None, typer.Option(help="CPU, GPU, ACCELERATOR or OTHER.")] = None,
    host: Annotated[str | None, typer.Option(help="The machine that the device is in.")] = None,
    label: Annotated[list[str] | None, typer.Option(help="KEY=VALUE. May be repeated.")] = None,
    index: Annotated[int | None, typer.Option(min=0, help="Take only this device of a report, from 0.")] = None,
    model: Annotated[str | None, typer.Option(help="The stored model that a benchmark or profile ran.")] = None,
    as_json: AsJson = False,
) -> None:
    """Upload a device's capabilities, and report what changed."""
    content, facts = read_bytes(file), {"type": type, "host": host, "labels": pairs(label, "--label", "lab=east")}
    options = {"dry_run": dry_run, "threshold": threshold, "commit": commit, "job_url": job_url or _github_job()}
    for path in report or ():
        check_folder_of(path)
    with connect() as client:
        unknown = _why_unknown(client, name) if fail_on else None
        if _is_own_format(content):
            uploads = [_upload_document(client, name, content, facts, options)]
        else:
            uploads = _upload_report(client, content, facts, options | {"device": name, "index": index, "model": model})
    emit(_rendered(uploads, Format.JSON if as_json else format))
    for warning in dict.fromkeys(warning for each in uploads for warning in each.warnings):
        say(f"Warning: {warning}", "yellow", stderr=True)
    if unknown and uploads[0].device == name:
        say(f"Warning: The gate had nothing to compare with. {unknown}", "yellow", stderr=True)
    for path in report or ():
        with using(path):
            path.write_text(_rendered(uploads, _BY_SUFFIX.get(path.suffix.lower(), Format.TEXT)) + "\n", "utf-8")
    if fail_on and any(each.regression for each in uploads):
        raise typer.Exit(1)


def _why_unknown(client: "Client", name: str) -> str | None:
    """The server's answer names the nearest device, which gives a mistyped name away."""
    try:
        client.device(name)
    except NotFound as error:
        return error.detail
    return None


def _github_job() -> str | None:
    parts = [os.environ.get(f"GITHUB_{key}") for key in ("SERVER_URL", "REPOSITORY", "RUN_ID")]
    return "{}/{}/actions/runs/{}".format(*parts) if all(parts) else None


def _is_own_format(content: bytes) -> bool:
    """A damaged document counts too, so that its fault is reported and half of it is never imported."""
    with contextlib.suppress(Malformed):
        document = parse_json(content)
        return (
            isinstance(document, dict)
            and "operandPerformance" in document
            and not {"name", "version"} & document.keys()
        )
    return '"operandPerformance"' in decode(content)


def _is_model(content: bytes) -> bool:
    from app.readers.formats import read

    try:
        read(content)
    except MusterError:
        return False
    return True


def _register(client: "Client", name: str, facts: dict[str, Any], details: dict[str, str]) -> None:
    try:
        known = client.device(name)
    except NotFound:
        known = None
    if known is None or any(facts.values()):
        kind = facts["type"] or (known.type if known else details.get("type", "OTHER"))
        labels = (known.labels if known else {}) | facts["labels"]
        client.register(
            name, kind, host=facts["host"], labels=labels, product=None if known else details.get("product")
        )


def _upload_document(
    client: "Client", name: str, content: bytes, facts: dict[str, Any], options: dict[str, Any]
) -> "Upload":
    from app.capability.document import Capabilities

    document = Capabilities.parse(parse_json(content))  # A refused document must not leave a new device behind.
    if not options["dry_run"]:
        _register(client, name, facts, document.details or {})
    return client.upload(name, content, **options)


def _upload_report(client: "Client", content: bytes, facts: dict[str, Any], options: dict[str, Any]) -> list["Upload"]:
    from app.capability.document import Capabilities

    try:
        result = client.import_report(content, host=facts["host"], **options)
    except UnknownFormat:
        if _is_model(content):
            raise UnknownFormat("This is a model, not a device's report. Store it with `muster models add`.") from None
        if content.lstrip().startswith(b"{"):
            Capabilities.parse(parse_json(content))  # It was probably meant as one, so these faults say more.
        raise
    if not result.devices:
        raise UnknownFormat("The report lists no devices, so nothing was uploaded. Is the driver installed?")
    for warning in result.warnings:
        say(f"Warning: {warning}", "yellow", stderr=True)
    for device in result.devices if not options["dry_run"] else ():
        _register(client, device.name, facts, {})
    return [device.upload for device in result.devices if device.upload]


def _rendered(uploads: list["Upload"], kind: Format) -> str:
    from app.cli import gate

    if kind is Format.JSON:
        return json.dumps([each.model_dump(mode="json", exclude={"capabilities"}) for each in uploads], indent=2)
    return {Format.TEXT: gate.as_text, Format.MARKDOWN: gate.as_markdown, Format.JUNIT: gate.as_junit}[kind](uploads)
