"""A typed client for Muster's HTTP API. Errors come back as the classes in `app.errors`."""

import json
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from pydantic.alias_generators import to_camel

from app.base.documents import ResponseModel as ResponseModel
from app.base.manifest import Manifest as Manifest
from app.base.transfers import read_pieces as read_pieces
from app.base.transfers import without_first as without_first
from app.client.connection import OUTAGE_SECONDS, camel, segment
from app.client.model_sender import ModelContent, ModelSender, OnProgress
from app.errors import Conflict as Conflict
from app.errors import Fault as Fault
from app.errors import Invalid, NotFound, Unavailable, Unreachable, error_for
from app.errors import RateLimited as RateLimited
from app.errors import TooLarge as TooLarge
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
from app.schemas.models import MissingFiles as MissingFiles
from app.schemas.models import ModelInfo
from app.schemas.placements import Placement, Ranking, Run, SupportReport
from app.schemas.tokens import NewToken, TokenInfo
from app.schemas.tunings import Tuning
from app.schemas.variants import Offered, VariantChoice
from app.schemas.webhooks import Delivery, NewWebhook, WebhookInfo
from app.settings import LOOPBACK_HOSTS as LOOPBACK_HOSTS
from app.settings import ClientSettings as ClientSettings

_POLL_SECONDS = 0.25


def outputs_of(run: Run) -> dict[str, Array]:
    """A run's outputs as arrays. Raises the run's own error if it failed."""
    if run.error:
        raise error_for(run.error.code, run.error.detail)
    if run.outputs_dropped:
        raise NotFound(f"The outputs of run {run.id} are no longer kept. Run it again.")
    return {name: tensors.from_json(tensor.model_dump(), None) for name, tensor in (run.outputs or {}).items()}


def _no_progress(*_: object) -> None:
    pass


def _by_name(inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(inputs, Mapping):
        raise Invalid('Give the inputs by name, as in {"x": array}. `model(NAME).inputs` lists the names.')
    return inputs


def _tensors_json(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tensors.to_json(x, True) if isinstance(x, np.ndarray) else x for name, x in _by_name(inputs).items()}


def _report_scope(models: Sequence[str] | None, selector: str | None, since: datetime | None) -> dict[str, Any]:
    return camel({"model": models, "selector": selector, "since": since and since.isoformat()})


class Client(ModelSender):
    """Without arguments it uses MUSTER_URL and MUSTER_TOKEN, or else the server on this machine.

    Keyword options are the API's keys in snake_case, as in `place(model="m", require_worker=True)`.
    """

    def devices(self, selector: str | None = None) -> Iterator[DeviceInfo]:
        return self._all(DeviceInfo, "/v1/devices", selector=selector)

    def device(self, name: str) -> DeviceInfo:
        return self._call(DeviceInfo, "GET", f"/v1/devices/{segment(name)}")

    def register(self, name: str, type: str | None = None, **fields: Any) -> DeviceInfo:
        """Only a new device needs a type. What is left out keeps its value."""
        return self._call(DeviceInfo, "PUT", f"/v1/devices/{segment(name)}", json=camel({"type": type, **fields}))

    def register_many(self, devices: Iterable[Mapping[str, Any]]) -> list[DeviceInfo]:
        return self._call(Page[DeviceInfo], "POST", "/v1/devices", json={"devices": list(devices)}).items

    def import_inventory(self, content: bytes, dry_run: bool = False) -> InventoryImport:
        """`content` is a spreadsheet of devices, saved as CSV."""
        return self._call(InventoryImport, "POST", "/v1/inventory", content=content, params={"dryRun": dry_run})

    def label(self, name: str, labels: Mapping[str, str | None]) -> DeviceInfo:
        """None removes a label. Those that are left out stay."""
        return self._call(DeviceInfo, "PATCH", f"/v1/devices/{segment(name)}/labels", json={"labels": dict(labels)})

    def remove_device(self, name: str) -> None:
        self.request("DELETE", f"/v1/devices/{segment(name)}")

    def delete_measurements(self, name: str) -> None:
        """All of a device's, for good."""
        self.request("DELETE", f"/v1/devices/{segment(name)}/measurements")

    def limits(self) -> Limits:
        return self._call(Limits, "GET", "/v1/limits")

    def capabilities(self, name: str, revision: int | None = None) -> Revision:
        path = f"/v1/devices/{segment(name)}/capabilities"
        return self._call(Revision, "GET", path, params=camel({"revision": revision}))

    def revisions(self, name: str) -> Iterator[RevisionInfo]:
        return self._all(RevisionInfo, f"/v1/devices/{segment(name)}/revisions")

    def upload(
        self, name: str, document: Mapping[str, Any] | bytes, if_revision: int | None = None, **options: Any
    ) -> Upload:
        body = {"content": document} if isinstance(document, bytes) else {"json": document}
        headers = {} if if_revision is None else {"If-Match": f'"{if_revision}"'}
        path = f"/v1/devices/{segment(name)}/capabilities"
        return self._call(Upload, "PUT", path, params=camel(options), headers=headers, **body)

    def import_report(self, content: bytes, **options: Any) -> Import:
        return self._call(Import, "POST", "/v1/imports", content=content, params=camel(options))

    def observe(self, name: str, **observation: Any) -> None:
        body = {to_camel(key): value for key, value in observation.items()}
        self.request("POST", f"/v1/devices/{segment(name)}/observations", json=body)

    def pin_baseline(self, name: str, revision: int | None) -> None:
        """None unpins it."""
        method, body = ("DELETE", None) if revision is None else ("PUT", {"revision": revision})
        self.request(method, f"/v1/devices/{segment(name)}/baseline", json=body)

    def accept(self, name: str, revision: int) -> RevisionInfo:
        return self._call(RevisionInfo, "POST", f"/v1/devices/{segment(name)}/revisions/{revision}/accept")

    def undo_acceptance(self, name: str, revision: int) -> None:
        self.request("DELETE", f"/v1/devices/{segment(name)}/revisions/{revision}/accept")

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
        return self._call(ModelInfo, "GET", f"/v1/models/{segment(name)}", params=camel({"version": version}))

    def model_versions(self, name: str) -> Iterator[ModelInfo]:
        """Newest first."""
        return self._all(ModelInfo, f"/v1/models/{segment(name)}/versions")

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
        params |= camel({"signature": signature})
        return self._call(ModelInfo, "PUT", f"/v1/models/{segment(name)}", content=body, params=params, headers=headers)

    def remove_model(self, name: str, version: int | None = None) -> None:
        """Without a version, all of them."""
        self.request("DELETE", f"/v1/models/{segment(name)}", params=camel({"version": version}))

    def model_file(self, name: str, version: int | None = None, part: str | None = None) -> bytes:
        """Of a model with several parts, a tar file, unless `part` has the path of one."""
        return self.request(
            "GET", f"/v1/models/{segment(name)}/file", params=camel({"version": version, "part": part})
        ).content

    def keep_inputs(self, name: str, inputs: Mapping[str, Any] | None, version: int | None = None) -> None:
        """For the model's benchmarks. None removes them."""
        path = f"/v1/models/{segment(name)}/inputs"
        if inputs is None:
            self.request("DELETE", path)
        else:
            self.request("PUT", path, params=camel({"version": version}), json={"inputs": _tensors_json(inputs)})

    def start_benchmark(self, models: Sequence[str], **request: Any) -> Benchmark:
        """Each model is NAME or NAME@VERSION. `inputs` has, for any of them, tensors by input name."""
        if request.get("inputs"):
            request["inputs"] = {model: _tensors_json(inputs) for model, inputs in request["inputs"].items()}
        return self._call(Benchmark, "POST", "/v1/benchmarks", json=camel({"models": list(models), **request}))

    def benchmark(self, benchmark_id: str, brief: bool = False) -> Benchmark:
        return self._call(Benchmark, "GET", f"/v1/benchmarks/{segment(benchmark_id)}", params={"brief": brief})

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
                if time.monotonic() - last_answer > OUTAGE_SECONDS:
                    raise
            time.sleep(_POLL_SECONDS)

    def cancel_benchmark(self, benchmark_id: str) -> Benchmark:
        return self._call(Benchmark, "POST", f"/v1/benchmarks/{segment(benchmark_id)}/cancel")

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
        params |= camel({"name": name, "signature": signature})
        return self._call(Draft, "POST", "/v1/drafts", content=body, params=params)

    def add_data_set(self, content: bytes | Iterable[bytes]) -> DataSetInfo:
        """An .npz, whole or in pieces. Benchmarks and checks take its id as `data_set`."""
        return self._call(DataSetInfo, "POST", "/v1/data-sets", content=content)

    def start_check(self, draft_id: str, inputs: Mapping[str, Any] | None = None, **request: Any) -> Check:
        """Its id is also a benchmark's, so `wait_for_benchmark` waits for it."""
        body = camel({"draft": draft_id, "inputs": inputs and _tensors_json(inputs), **request})
        return self._call(Check, "POST", "/v1/checks", json=body)

    def check(self, check_id: str) -> Check:
        return self._call(Check, "GET", f"/v1/checks/{segment(check_id)}")

    def start_tuning(self, models: Sequence[str], **request: Any) -> Tuning:
        """Its id is also a benchmark's, so `wait_for_benchmark` waits for it."""
        return self._call(Tuning, "POST", "/v1/tunings", json=camel({"models": list(models), **request}))

    def tuning(self, tuning_id: str) -> Tuning:
        return self._call(Tuning, "GET", f"/v1/tunings/{segment(tuning_id)}")

    def variants(self, **filters: Any) -> Iterator[VariantChoice]:
        """Those that were tuned or set. Narrow by `model` or `device`."""
        return self._all(VariantChoice, "/v1/variants", **filters)

    def offered_variants(self, device: str) -> dict[str, list[str]]:
        return self._call(Offered, "GET", f"/v1/devices/{segment(device)}/variants").variants

    def set_variant(self, model: str, device: str, variant: Mapping[str, str]) -> VariantChoice:
        path = f"/v1/devices/{segment(device)}/variants/{segment(model)}"
        return self._call(VariantChoice, "PUT", path, json={"variant": dict(variant)})

    def clear_variant(self, model: str, device: str) -> None:
        self.request("DELETE", f"/v1/devices/{segment(device)}/variants/{segment(model)}")

    def measurements(self, **filters: Any) -> Iterator[Measurement]:
        """Newest first. Narrow by `model`, `device`, `status` or `open`."""
        return self._all(Measurement, "/v1/measurements", **filters)

    def measurement(self, measurement_id: str) -> Measurement:
        return self._call(Measurement, "GET", f"/v1/measurements/{segment(measurement_id)}")

    def remove_measurement(self, measurement_id: str) -> None:
        self.request("DELETE", f"/v1/measurements/{segment(measurement_id)}")

    def accept_measurement(self, measurement_id: str) -> Measurement:
        return self._call(Measurement, "POST", f"/v1/measurements/{segment(measurement_id)}/accept")

    def undo_measurement_acceptance(self, measurement_id: str) -> None:
        self.request("DELETE", f"/v1/measurements/{segment(measurement_id)}/accept")

    def pin_measurement(self, measurement_id: str, pinned: bool = True) -> None:
        self.request("PUT" if pinned else "DELETE", f"/v1/measurements/{segment(measurement_id)}/pin")

    def history(
        self, model: str, device: str, shapes: Mapping[str, Sequence[int]] | None = None, scenario: str | None = None
    ) -> History:
        """The lasting steps in each series that matches."""
        shape = [f"{name}={','.join(map(str, sizes))}" for name, sizes in (shapes or {}).items()]
        params = camel({"device": device, "shape": shape, "scenario": scenario})
        return self._call(History, "GET", f"/v1/models/{segment(model)}/history", params=params)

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
        return self._call(Placement, "POST", "/v1/placements", json=camel(request))

    def rank(self, cursor: str | None = None, **request: Any) -> Ranking:
        return self._call(Ranking, "POST", "/v1/rankings", json=camel(request), params=camel({"cursor": cursor}))

    def support(self, device: str, **request: Any) -> SupportReport:
        return self._call(SupportReport, "POST", f"/v1/devices/{segment(device)}/support", json=camel(request))

    def run(self, inputs: Mapping[str, Any], wait: bool = True, **request: Any) -> Placement:
        """Places and runs. `outputs_of(placement.run)` gives the arrays."""
        described, raw = framed_tensors.detach(_by_name(inputs))
        text = json.dumps({"encoding": "base64", **camel(request), "inputs": described}).encode()
        headers = {"Idempotency-Key": uuid.uuid4().hex, framed_tensors.LENGTH_HEADER: str(len(text))}
        if not wait:
            headers["Prefer"] = "respond-async"
        return self._call(Placement, "POST", "/v1/placements", content=b"".join([text, *raw]), headers=headers)

    def runs(self, **filters: Any) -> Iterator[Run]:
        """Newest first, without their outputs. Narrow by `status`, `model` or `device`."""
        return self._all(Run, "/v1/runs", **filters)

    def get_run(self, run_id: str) -> Run:
        return self._call(Run, "GET", f"/v1/runs/{segment(run_id)}")

    def wait(self, run_id: str) -> Run:
        """The server ends every run by its deadline, so this ends too."""
        pause = 0.01
        while (run := self.get_run(run_id)).finished_at is None:
            time.sleep(pause := min(pause * 2, 1))
        return run

    def cancel(self, run_id: str) -> Run:
        return self._call(Run, "POST", f"/v1/runs/{segment(run_id)}/cancel")

    def quarantine(self, name: str, reason: str | None) -> DeviceInfo:
        """None releases it."""
        method, body = ("DELETE", None) if reason is None else ("PUT", {"reason": reason})
        return self._call(DeviceInfo, method, f"/v1/devices/{segment(name)}/quarantine", json=body)

    def join(self, **request: Any) -> Ticket:
        return self._call(Ticket, "POST", "/v1/workers/join", json=camel(request))

    def workers(self) -> Iterator[WorkerInfo]:
        return self._all(WorkerInfo, "/v1/workers")

    def tokens(self) -> Iterator[TokenInfo]:
        return self._all(TokenInfo, "/v1/tokens")

    def create_token(self, name: str, role: str, devices: str | None = None, models: str | None = None) -> NewToken:
        body = camel({"name": name, "role": role, "devices": devices, "models": models})
        return self._call(NewToken, "POST", "/v1/tokens", json=body)

    def revoke_token(self, name: str) -> None:
        self.request("DELETE", f"/v1/tokens/{segment(name)}")

    def webhooks(self) -> Iterator[WebhookInfo]:
        return self._all(WebhookInfo, "/v1/webhooks")

    def add_webhook(self, name: str, url: str, **request: Any) -> NewWebhook:
        return self._call(NewWebhook, "POST", "/v1/webhooks", json=camel({"name": name, "url": url, **request}))

    def remove_webhook(self, name: str) -> None:
        self.request("DELETE", f"/v1/webhooks/{segment(name)}")

    def test_webhook(self, name: str) -> Delivery:
        """Queues a test event. `delivery` tells how it went."""
        return self._call(Delivery, "POST", f"/v1/webhooks/{segment(name)}/test")

    def deliveries(self, **filters: Any) -> Iterator[Delivery]:
        """Newest first. Narrow by `webhook` or `failed`."""
        return self._all(Delivery, "/v1/deliveries", **filters)

    def delivery(self, delivery_id: str) -> Delivery:
        return self._call(Delivery, "GET", f"/v1/deliveries/{segment(delivery_id)}")

    def retry_delivery(self, delivery_id: str) -> Delivery:
        return self._call(Delivery, "POST", f"/v1/deliveries/{segment(delivery_id)}/retry")
