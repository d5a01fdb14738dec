"""A typed client for Muster's HTTP API. Errors come back as the classes in `app.errors`."""

import contextlib
import json
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypeGuard, TypeVar
from urllib.parse import quote, urlsplit

import httpx
import numpy as np
from pydantic.alias_generators import to_camel

from app.base.documents import ResponseModel
from app.base.manifest import Manifest
from app.base.transfers import read_pieces, without_first
from app.errors import Conflict, Fault, Invalid, NotFound, RateLimited, TooLarge, Unavailable, Unreachable, error_for
from app.graph import framed_tensors, tensors
from app.graph.ir import Array
from app.schemas.agents import AgentInfo
from app.schemas.checks import Check, Draft
from app.schemas.common import Limits, Page
from app.schemas.devices import (
    Comparison,
    DeviceInfo,
    Import,
    InventoryImport,
    Prune,
    Revision,
    RevisionInfo,
    Ticket,
    Upload,
    WorkerInfo,
)
from app.schemas.histories import History
from app.schemas.measurements import Benchmark, BenchmarkInfo, DataSetInfo, Measurement
from app.schemas.models import MissingFiles, ModelInfo
from app.schemas.placements import Placement, Ranking, Run, SupportReport
from app.schemas.tokens import NewToken, TokenInfo
from app.schemas.tunings import Tuning
from app.schemas.variants import Offered, VariantChoice
from app.schemas.webhooks import Delivery, NewWebhook, WebhookInfo
from app.settings import LOOPBACK_HOSTS, ClientSettings

T = TypeVar("T", bound=ResponseModel)
# A file's bytes, whole or in pieces; the path of a file or a folder; or a manifest of files that the server has.
ModelContent = bytes | Iterable[bytes] | str | os.PathLike[str] | Manifest
# It is told "Reading" or "Uploading", and how many of how many bytes are done.
OnProgress = Callable[[str, int, int], None]
_POLL_SECONDS = 0.25
_OUTAGE_SECONDS = 120
_PROBLEM_KEYS = ("type", "title", "status", "code", "detail", "errors")


def outputs_of(run: Run) -> dict[str, Array]:
    """A run's outputs as arrays. Raises the run's own error if it failed."""
    if run.error:
        raise error_for(run.error.code, run.error.detail)
    if run.outputs_dropped:
        raise NotFound(f"The outputs of run {run.id} are no longer kept. Run it again.")
    return {name: tensors.from_json(tensor.model_dump(), None) for name, tensor in (run.outputs or {}).items()}


def _read_if_there(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None


def _default_url() -> str:
    settings = ClientSettings.load()
    return settings.url or _read_if_there(settings.url_file) or settings.local_url


def _default_token(on_this_machine: bool) -> str | None:
    settings = ClientSettings.load()
    if settings.token:
        return settings.token.get_secret_value()
    # The admin token never leaves this machine unasked.
    if not on_this_machine:
        return None
    return settings.admin_token.get_secret_value() if settings.admin_token else _read_if_there(settings.token_file)


def _camel(options: Mapping[str, Any]) -> dict[str, Any]:
    return {to_camel(key): value for key, value in options.items() if value is not None}


def _is_path(content: ModelContent) -> TypeGuard[str | os.PathLike[str]]:
    """Text is a JSON graph if it starts as one."""
    return isinstance(content, os.PathLike) or (isinstance(content, str) and not content.lstrip().startswith("{"))


def _no_progress(*_: object) -> None:
    pass


def _by_name(inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(inputs, Mapping):
        raise Invalid('Give the inputs by name, as in {"x": array}. `model(NAME).inputs` lists the names.')
    return inputs


def _tensors_json(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tensors.to_json(x, True) if isinstance(x, np.ndarray) else x for name, x in _by_name(inputs).items()}


def _report_scope(models: Sequence[str] | None, selector: str | None, since: datetime | None) -> dict[str, Any]:
    return _camel({"model": models, "selector": selector, "since": since and since.isoformat()})


def _is_repeatable(method: str, path: str, options: Mapping[str, Any]) -> bool:
    is_safe = method in ("GET", "PUT") or path == "/v1/imports" or "Idempotency-Key" in options.get("headers", ())
    # A body that is streamed can be read only once.
    return is_safe and isinstance(options.get("content", b""), bytes)


def _segment(name: str) -> str:
    return quote(name, safe="").replace(".", "%2E")


class Client:
    """Without arguments it uses MUSTER_URL and MUSTER_TOKEN, or else the server on this machine.

    Keyword options are the API's keys in snake_case, as in `place(model="m", require_worker=True)`.
    """

    # Seconds before each new try.
    retry_pauses: tuple[float, ...] = (0.2, 1, 2)

    def __init__(
        self, url: str | None = None, token: str | None = None, transport: httpx.BaseTransport | None = None
    ) -> None:
        url = (url or _default_url()).strip().rstrip("/")
        self.url = url if "://" in url else f"http://{url}"
        try:
            on_this_machine = urlsplit(self.url).hostname in LOOPBACK_HOSTS
            token = token or _default_token(on_this_machine)
            self._http = httpx.Client(
                base_url=self.url,
                headers={"Authorization": f"Bearer {token.strip()}"} if token else None,
                timeout=httpx.Timeout(660, connect=10),
                transport=transport,
                trust_env=not on_this_machine,
            )
        except (httpx.InvalidURL, ValueError) as error:
            raise Invalid(f"MUSTER_URL or MUSTER_TOKEN cannot be used: {type(error).__name__}. Check both.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Any route, with httpx's options. Raises for an error. A call that is safe to repeat rides out an outage."""
        pauses = self.retry_pauses if _is_repeatable(method, path, options) else ()
        for pause in pauses:
            try:
                return self._request_once(method, path, **options)
            except (Unreachable, Unavailable, RateLimited):
                time.sleep(pause)
        return self._request_once(method, path, **options)

    def _request_once(self, method: str, path: str, **options: Any) -> httpx.Response:
        with self._network_errors():
            response = self._http.request(method, path, **options)
        self._raise_for_problem(response)
        return response

    def download(self, path: str, start: int = 0, **options: Any) -> Iterator[bytes]:
        """The answer to a GET from that byte on, a piece at a time."""
        if start:
            options["headers"] = {**options.get("headers", {}), "Range": f"bytes={start}-"}
        with self._network_errors(), self._http.stream("GET", path, **options) as response:
            self._raise_for_problem(response)
            yield from without_first(0 if response.status_code == 206 else start, response.iter_bytes())

    @contextlib.contextmanager
    def _network_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            raise Unreachable(
                f"No answer from {self.url} ({str(error) or type(error).__name__}). "
                "Start the server with `muster serve`, or set MUSTER_URL."
            ) from None

    def _raise_for_problem(self, response: httpx.Response) -> None:
        if response.is_success:
            return
        response.read()
        if "problem+json" not in response.headers.get("content-type", ""):
            raise Unreachable(f"{self.url} answered {response.status_code}, but not as Muster does. Check MUSTER_URL.")
        problem = response.json()
        faults = [Fault(fault["pointer"], fault["code"], fault["detail"]) for fault in problem.get("errors", ())]
        extra = {key: value for key, value in problem.items() if key not in _PROBLEM_KEYS}
        raise error_for(problem["code"], problem["detail"], faults, **extra)

    def _call(self, answer: type[T], method: str, path: str, **options: Any) -> T:
        response = self.request(method, path, **options)
        if "json" not in response.headers.get("content-type", ""):
            raise Unreachable(f"{self.url} answered, but not as Muster does. Check MUSTER_URL.")
        return answer.from_server(response.content)

    def _all(self, item: type[T], path: str, **filters: Any) -> Iterator[T]:
        cursor = None
        while True:
            params = _camel({**filters, "limit": 500, "cursor": cursor})
            page: Page[T] = self._call(Page[item], "GET", path, params=params)  # type: ignore[valid-type]
            yield from page.items
            if (cursor := page.next) is None:
                return

    def devices(self, selector: str | None = None) -> Iterator[DeviceInfo]:
        return self._all(DeviceInfo, "/v1/devices", selector=selector)

    def device(self, name: str) -> DeviceInfo:
        return self._call(DeviceInfo, "GET", f"/v1/devices/{_segment(name)}")

    def register(self, name: str, type: str | None = None, **fields: Any) -> DeviceInfo:
        """Only a new device needs a type. What is left out keeps its value."""
        return self._call(DeviceInfo, "PUT", f"/v1/devices/{_segment(name)}", json=_camel({"type": type, **fields}))

    def register_many(self, devices: Iterable[Mapping[str, Any]]) -> list[DeviceInfo]:
        return self._call(Page[DeviceInfo], "POST", "/v1/devices", json={"devices": list(devices)}).items

    def import_inventory(self, content: bytes, dry_run: bool = False) -> InventoryImport:
        """`content` is a spreadsheet of devices, saved as CSV."""
        return self._call(InventoryImport, "POST", "/v1/inventory", content=content, params={"dryRun": dry_run})

    def label(self, name: str, labels: Mapping[str, str | None]) -> DeviceInfo:
        """None removes a label. Those that are left out stay."""
        return self._call(DeviceInfo, "PATCH", f"/v1/devices/{_segment(name)}/labels", json={"labels": dict(labels)})

    def remove_device(self, name: str) -> None:
        self.request("DELETE", f"/v1/devices/{_segment(name)}")

    def delete_measurements(self, name: str) -> None:
        """All of a device's, for good."""
        self.request("DELETE", f"/v1/devices/{_segment(name)}/measurements")

    def limits(self) -> Limits:
        return self._call(Limits, "GET", "/v1/limits")

    def capabilities(self, name: str, revision: int | None = None) -> Revision:
        path = f"/v1/devices/{_segment(name)}/capabilities"
        return self._call(Revision, "GET", path, params=_camel({"revision": revision}))

    def revisions(self, name: str) -> Iterator[RevisionInfo]:
        return self._all(RevisionInfo, f"/v1/devices/{_segment(name)}/revisions")

    def upload(
        self, name: str, document: Mapping[str, Any] | bytes, if_revision: int | None = None, **options: Any
    ) -> Upload:
        body = {"content": document} if isinstance(document, bytes) else {"json": document}
        headers = {} if if_revision is None else {"If-Match": f'"{if_revision}"'}
        path = f"/v1/devices/{_segment(name)}/capabilities"
        return self._call(Upload, "PUT", path, params=_camel(options), headers=headers, **body)

    def import_report(self, content: bytes, **options: Any) -> Import:
        return self._call(Import, "POST", "/v1/imports", content=content, params=_camel(options))

    def observe(self, name: str, **observation: Any) -> None:
        body = {to_camel(key): value for key, value in observation.items()}
        self.request("POST", f"/v1/devices/{_segment(name)}/observations", json=body)

    def pin_baseline(self, name: str, revision: int | None) -> None:
        """None unpins it."""
        method, body = ("DELETE", None) if revision is None else ("PUT", {"revision": revision})
        self.request(method, f"/v1/devices/{_segment(name)}/baseline", json=body)

    def accept(self, name: str, revision: int) -> RevisionInfo:
        return self._call(RevisionInfo, "POST", f"/v1/devices/{_segment(name)}/revisions/{revision}/accept")

    def undo_acceptance(self, name: str, revision: int) -> None:
        self.request("DELETE", f"/v1/devices/{_segment(name)}/revisions/{revision}/accept")

    def prune(self, older_than_days: float, dry_run: bool = False) -> Prune:
        return self._call(
            Prune, "POST", "/v1/prune", json={"olderThanDays": older_than_days}, params={"dryRun": dry_run}
        )

    def compare(self, first: str, second: str) -> Comparison:
        """Each is NAME or NAME@REVISION."""
        return self._call(Comparison, "GET", "/v1/comparisons", params={"from": first, "to": second})

    def models(self) -> Iterator[ModelInfo]:
        return self._all(ModelInfo, "/v1/models")

    def model(self, name: str, version: int | None = None) -> ModelInfo:
        return self._call(ModelInfo, "GET", f"/v1/models/{_segment(name)}", params=_camel({"version": version}))

    def model_versions(self, name: str) -> Iterator[ModelInfo]:
        """Newest first."""
        return self._all(ModelInfo, f"/v1/models/{_segment(name)}/versions")

    def add_model(
        self,
        name: str,
        content: ModelContent,
        signature: str | None = None,
        only_if_new: bool = False,
        format: str | None = None,
        on_progress: OnProgress = _no_progress,
    ) -> ModelInfo:
        """`signature` chooses an entry point of a TFLite file. `only_if_new` refuses to replace a stored model.

        `format` names one that Muster does not recognise. Given a path, it finds the model's other files.
        """
        body, params = self._model_body(content, name, format, on_progress)
        headers = {"If-None-Match": "*"} if only_if_new else {}
        params |= _camel({"signature": signature})
        return self._call(
            ModelInfo, "PUT", f"/v1/models/{_segment(name)}", content=body, params=params, headers=headers
        )

    def _model_body(
        self, content: ModelContent, name: str | None, stated_format: str | None, on_progress: OnProgress
    ) -> tuple[Any, dict[str, Any]]:
        """With the keys of the query that say what it is."""
        if _is_path(content):
            path = Path(content)
            try:
                content = self._send_files(path, name, stated_format, on_progress)
            except OSError as error:
                raise Invalid(f"{error.filename or path}: {error.strerror or error}.") from None
        if isinstance(content, Manifest):
            return content.model_dump_json().encode(), {"manifest": True}
        return content.encode() if isinstance(content, str) else content, _camel({"format": stated_format})

    def _send_files(
        self, path: Path, name: str | None, stated_format: str | None, on_progress: OnProgress
    ) -> bytes | Iterable[bytes] | Manifest:
        """Returns what is left to send: a small model itself, or the manifest."""
        from app.formats.sending import LocalModel  # It imports onnx, which takes a while.

        if not (path.is_file() or path.is_dir()):
            return read_pieces(path.open("rb"))
        model = LocalModel.at(path, stated_format)
        if (body := model.as_one_body()) is not None:
            return body
        if (total := model.total_bytes) > (limit := self.limits().max_model_bytes):
            raise TooLarge(
                f"{path} has {total} bytes, and the server takes {limit}. "
                "Check that it is the right file, or raise MUSTER_MAX_MODEL_BYTES."
            )
        with contextlib.suppress(NotFound):
            stored = self.model(name) if name and len(model.files) > 1 else None
            if stored and not stored.parts and (body := model.gathered_as(stored.digest, stored.bytes)):
                return body
        manifest = model.manifest(lambda done: on_progress("Reading", done, total))
        self._upload_parts(manifest, model.files, on_progress)
        return manifest

    def _upload_parts(self, manifest: Manifest, files: Mapping[str, Path], on_progress: OnProgress) -> None:
        """Sends what the server lacks. After a cut it goes on from there, for as long as that gets it further."""
        by_digest = {part.digest: part for part in manifest.parts}
        total = sum(part.bytes for part in by_digest.values())
        done, furthest, deadline = 0, -1, 0.0

        def counted(path: Path, offset: int) -> Iterator[bytes]:
            nonlocal done
            with path.open("rb") as file:
                file.seek(offset)
                for piece in read_pieces(file):
                    yield piece
                    on_progress("Uploading", done := done + len(piece), total)

        while True:
            try:
                missing = self._call(MissingFiles, "POST", "/v1/uploads", json=manifest.to_json()).missing
                done = total - sum(by_digest[each.digest].bytes - each.received for each in missing)
                if done > furthest:
                    furthest, deadline = done, time.monotonic() + _OUTAGE_SECONDS
                for each in missing:
                    part = by_digest[each.digest]
                    offset = each.received if each.received <= part.bytes else 0
                    self.request(
                        "PUT",
                        f"/v1/uploads/{part.digest}",
                        params={"bytes": part.bytes, "offset": offset},
                        content=counted(files[part.path], offset),
                    )
                return
            except (Unreachable, Unavailable, RateLimited, Conflict):
                if time.monotonic() > deadline or not self.retry_pauses:
                    raise
                time.sleep(self.retry_pauses[-1])

    def remove_model(self, name: str, version: int | None = None) -> None:
        """Without a version, all of them."""
        self.request("DELETE", f"/v1/models/{_segment(name)}", params=_camel({"version": version}))

    def model_file(self, name: str, version: int | None = None, part: str | None = None) -> bytes:
        """Of a model with several parts, a tar file, unless `part` has the path of one."""
        return self.request(
            "GET", f"/v1/models/{_segment(name)}/file", params=_camel({"version": version, "part": part})
        ).content

    def keep_inputs(self, name: str, inputs: Mapping[str, Any] | None, version: int | None = None) -> None:
        """For the model's benchmarks. None removes them."""
        path = f"/v1/models/{_segment(name)}/inputs"
        if inputs is None:
            self.request("DELETE", path)
        else:
            self.request("PUT", path, params=_camel({"version": version}), json={"inputs": _tensors_json(inputs)})

    def start_benchmark(self, models: Sequence[str], **request: Any) -> Benchmark:
        """Each model is NAME or NAME@VERSION. `inputs` has, for any of them, tensors by input name."""
        if request.get("inputs"):
            request["inputs"] = {model: _tensors_json(inputs) for model, inputs in request["inputs"].items()}
        return self._call(Benchmark, "POST", "/v1/benchmarks", json=_camel({"models": list(models), **request}))

    def benchmark(self, benchmark_id: str, brief: bool = False) -> Benchmark:
        return self._call(Benchmark, "GET", f"/v1/benchmarks/{_segment(benchmark_id)}", params={"brief": brief})

    def wait_for_benchmark(
        self, benchmark_id: str, on_progress: Callable[[BenchmarkInfo], None] = lambda _: None
    ) -> Benchmark:
        """Rides out a restart of the server, as the benchmark does."""
        last_answer = time.monotonic()
        while True:
            try:
                progress = self.benchmark(benchmark_id, brief=True)
                on_progress(progress)
                if progress.finished == progress.total:
                    return self.benchmark(benchmark_id)
                last_answer = time.monotonic()
            except (Unreachable, Unavailable):
                if time.monotonic() - last_answer > _OUTAGE_SECONDS:
                    raise
            time.sleep(_POLL_SECONDS)

    def cancel_benchmark(self, benchmark_id: str) -> Benchmark:
        return self._call(Benchmark, "POST", f"/v1/benchmarks/{_segment(benchmark_id)}/cancel")

    def benchmarks(self) -> Iterator[BenchmarkInfo]:
        return self._all(BenchmarkInfo, "/v1/benchmarks")

    def add_draft(
        self,
        content: ModelContent,
        name: str | None = None,
        signature: str | None = None,
        format: str | None = None,
        on_progress: OnProgress = _no_progress,
    ) -> Draft:
        """A file to check, as `add_model` takes it. It makes no model version."""
        body, params = self._model_body(content, name, format, on_progress)
        params |= _camel({"name": name, "signature": signature})
        return self._call(Draft, "POST", "/v1/drafts", content=body, params=params)

    def add_data_set(self, content: bytes | Iterable[bytes]) -> DataSetInfo:
        """An .npz, whole or in pieces. Benchmarks and checks take its id as `data_set`."""
        return self._call(DataSetInfo, "POST", "/v1/data-sets", content=content)

    def start_check(self, draft_id: str, inputs: Mapping[str, Any] | None = None, **request: Any) -> Check:
        """Its id is also a benchmark's, so `wait_for_benchmark` waits for it."""
        body = _camel({"draft": draft_id, "inputs": inputs and _tensors_json(inputs), **request})
        return self._call(Check, "POST", "/v1/checks", json=body)

    def check(self, check_id: str) -> Check:
        return self._call(Check, "GET", f"/v1/checks/{_segment(check_id)}")

    def start_tuning(self, models: Sequence[str], **request: Any) -> Tuning:
        """Its id is also a benchmark's, so `wait_for_benchmark` waits for it."""
        return self._call(Tuning, "POST", "/v1/tunings", json=_camel({"models": list(models), **request}))

    def tuning(self, tuning_id: str) -> Tuning:
        return self._call(Tuning, "GET", f"/v1/tunings/{_segment(tuning_id)}")

    def variants(self, **filters: Any) -> Iterator[VariantChoice]:
        """Those that were tuned or set. Narrow by `model` or `device`."""
        return self._all(VariantChoice, "/v1/variants", **filters)

    def offered_variants(self, device: str) -> dict[str, list[str]]:
        return self._call(Offered, "GET", f"/v1/devices/{_segment(device)}/variants").variants

    def set_variant(self, model: str, device: str, variant: Mapping[str, str]) -> VariantChoice:
        path = f"/v1/devices/{_segment(device)}/variants/{_segment(model)}"
        return self._call(VariantChoice, "PUT", path, json={"variant": dict(variant)})

    def clear_variant(self, model: str, device: str) -> None:
        self.request("DELETE", f"/v1/devices/{_segment(device)}/variants/{_segment(model)}")

    def measurements(self, **filters: Any) -> Iterator[Measurement]:
        """Newest first. Narrow by `model`, `device`, `status` or `open`."""
        return self._all(Measurement, "/v1/measurements", **filters)

    def measurement(self, measurement_id: str) -> Measurement:
        return self._call(Measurement, "GET", f"/v1/measurements/{_segment(measurement_id)}")

    def remove_measurement(self, measurement_id: str) -> None:
        self.request("DELETE", f"/v1/measurements/{_segment(measurement_id)}")

    def accept_measurement(self, measurement_id: str) -> Measurement:
        return self._call(Measurement, "POST", f"/v1/measurements/{_segment(measurement_id)}/accept")

    def undo_measurement_acceptance(self, measurement_id: str) -> None:
        self.request("DELETE", f"/v1/measurements/{_segment(measurement_id)}/accept")

    def pin_measurement(self, measurement_id: str, pinned: bool = True) -> None:
        self.request("PUT" if pinned else "DELETE", f"/v1/measurements/{_segment(measurement_id)}/pin")

    def history(
        self, model: str, device: str, shapes: Mapping[str, Sequence[int]] | None = None, scenario: str | None = None
    ) -> History:
        """The lasting steps in each series that matches."""
        shape = [f"{name}={','.join(map(str, sizes))}" for name, sizes in (shapes or {}).items()]
        params = _camel({"device": device, "shape": shape, "scenario": scenario})
        return self._call(History, "GET", f"/v1/models/{_segment(model)}/history", params=params)

    def report_page(
        self, models: Sequence[str] | None = None, selector: str | None = None, since: datetime | None = None
    ) -> Iterator[bytes]:
        """One HTML page that stands alone, a piece at a time."""
        return self.download("/v1/report.html", params=_report_scope(models, selector, since))

    def results_csv(
        self, models: Sequence[str] | None = None, selector: str | None = None, since: datetime | None = None
    ) -> Iterator[bytes]:
        """A row for each result and metric, a piece at a time."""
        return self.download("/v1/results.csv", params=_report_scope(models, selector, since))

    def regressed_revisions(self) -> Iterator[RevisionInfo]:
        """The open ones. `measurements(open=True)` gives the other kind of regression."""
        return self._all(RevisionInfo, "/v1/regressions")

    def agents(self) -> Iterator[AgentInfo]:
        return self._all(AgentInfo, "/v1/agents")

    def place(self, **request: Any) -> Placement:
        """Give `model` or `graph`."""
        return self._call(Placement, "POST", "/v1/placements", json=_camel(request))

    def rank(self, cursor: str | None = None, **request: Any) -> Ranking:
        return self._call(Ranking, "POST", "/v1/rankings", json=_camel(request), params=_camel({"cursor": cursor}))

    def support(self, device: str, **request: Any) -> SupportReport:
        return self._call(SupportReport, "POST", f"/v1/devices/{_segment(device)}/support", json=_camel(request))

    def run(self, inputs: Mapping[str, Any], wait: bool = True, **request: Any) -> Placement:
        """Places and runs. `outputs_of(placement.run)` gives the arrays."""
        described, raw = framed_tensors.detach(_by_name(inputs))
        text = json.dumps({"encoding": "base64", **_camel(request), "inputs": described}).encode()
        headers = {"Idempotency-Key": uuid.uuid4().hex, framed_tensors.LENGTH_HEADER: str(len(text))}
        if not wait:
            headers["Prefer"] = "respond-async"
        return self._call(Placement, "POST", "/v1/placements", content=b"".join([text, *raw]), headers=headers)

    def runs(self, **filters: Any) -> Iterator[Run]:
        """Newest first, without their outputs. Narrow by `status`, `model` or `device`."""
        return self._all(Run, "/v1/runs", **filters)

    def get_run(self, run_id: str) -> Run:
        return self._call(Run, "GET", f"/v1/runs/{_segment(run_id)}")

    def wait(self, run_id: str) -> Run:
        """The server ends every run by its deadline, so this ends too."""
        pause = 0.01
        while (run := self.get_run(run_id)).finished_at is None:
            time.sleep(pause := min(pause * 2, 1))
        return run

    def cancel(self, run_id: str) -> Run:
        return self._call(Run, "POST", f"/v1/runs/{_segment(run_id)}/cancel")

    def quarantine(self, name: str, reason: str | None) -> DeviceInfo:
        """None releases it."""
        method, body = ("DELETE", None) if reason is None else ("PUT", {"reason": reason})
        return self._call(DeviceInfo, method, f"/v1/devices/{_segment(name)}/quarantine", json=body)

    def join(self, **request: Any) -> Ticket:
        return self._call(Ticket, "POST", "/v1/workers/join", json=_camel(request))

    def workers(self) -> Iterator[WorkerInfo]:
        return self._all(WorkerInfo, "/v1/workers")

    def tokens(self) -> Iterator[TokenInfo]:
        return self._all(TokenInfo, "/v1/tokens")

    def create_token(self, name: str, role: str, devices: str | None = None, models: str | None = None) -> NewToken:
        body = _camel({"name": name, "role": role, "devices": devices, "models": models})
        return self._call(NewToken, "POST", "/v1/tokens", json=body)

    def revoke_token(self, name: str) -> None:
        self.request("DELETE", f"/v1/tokens/{_segment(name)}")

    def webhooks(self) -> Iterator[WebhookInfo]:
        return self._all(WebhookInfo, "/v1/webhooks")

    def add_webhook(self, name: str, url: str, **request: Any) -> NewWebhook:
        return self._call(NewWebhook, "POST", "/v1/webhooks", json=_camel({"name": name, "url": url, **request}))

    def remove_webhook(self, name: str) -> None:
        self.request("DELETE", f"/v1/webhooks/{_segment(name)}")

    def test_webhook(self, name: str) -> Delivery:
        """Queues a test event. `delivery` tells how it went."""
        return self._call(Delivery, "POST", f"/v1/webhooks/{_segment(name)}/test")

    def deliveries(self, **filters: Any) -> Iterator[Delivery]:
        """Newest first. Narrow by `webhook` or `failed`."""
        return self._all(Delivery, "/v1/deliveries", **filters)

    def delivery(self, delivery_id: str) -> Delivery:
        return self._call(Delivery, "GET", f"/v1/deliveries/{_segment(delivery_id)}")

    def retry_delivery(self, delivery_id: str) -> Delivery:
        return self._call(Delivery, "POST", f"/v1/deliveries/{_segment(delivery_id)}/retry")
