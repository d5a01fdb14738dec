"""A client reads what a newer server sends, and says so when it cannot."""

import enum
import inspect
import json
import subprocess
import typing

import httpx
import pytest
from pydantic import BaseModel

from app.base.documents import Choice
from app.client import Client
from app.errors import VersionMismatch
from app.schemas.devices import DeviceUpdate
from tests.support.documents import capabilities
from tests.support.processes import MUSTER, environment
from tests.support.stub_server import answering

DEVICE = {
    **dict.fromkeys(("vendor", "product", "host", "quarantine", "baseline", "driverVersion", "uploadedAt")),
    "name": "d",
    "type": "QUANTUM",
    "status": "SLEEPING",
    "labels": {},
    "revision": 1,
    "newKey": 1,
}


def client_answered_with(body):
    return Client("http://127.0.0.1:1", "token", httpx.MockTransport(lambda _: httpx.Response(200, json=body)))


def test_a_new_choice_is_kept_as_its_text():
    device = client_answered_with(DEVICE).device("d")
    assert (device.type, device.status, f"{device.status}") == ("QUANTUM", "SLEEPING", "SLEEPING")
    assert device.model_dump(mode="json")["type"] == "QUANTUM"
    with pytest.raises(ValueError, match="QUANTUM"):
        DeviceUpdate(type="QUANTUM")


def test_an_answer_that_cannot_be_read_names_the_remedy():
    with pytest.raises(VersionMismatch, match=r"at /labels\. Install the server's version"):
        client_answered_with(DEVICE | {"labels": 3}).device("d")


def closed_sets_in(annotation, seen):
    if typing.get_origin(annotation) is typing.Literal or (
        inspect.isclass(annotation) and issubclass(annotation, enum.Enum) and not issubclass(annotation, Choice)
    ):
        yield annotation
    elif inspect.isclass(annotation) and issubclass(annotation, BaseModel) and annotation not in seen:
        seen.add(annotation)
        for field in annotation.model_fields.values():
            yield from closed_sets_in(field.annotation, seen)
    for inner in typing.get_args(annotation):
        yield from closed_sets_in(inner, seen)


def test_every_set_of_values_in_an_answer_can_grow():
    methods = (method for name, method in inspect.getmembers(Client, inspect.isfunction) if not name.startswith("_"))
    seen = set()
    assert [x for method in methods for x in closed_sets_in(typing.get_type_hints(method)["return"], seen)] == []
    assert len(seen) > 20


def test_the_command_line_shows_a_newer_device_and_never_exits_as_for_a_regression():
    document = capabilities(newKey=1, floatingPoint={"half": {"supported": True, "flags": ["NEW_FLAG"]}})
    revision = {
        **dict.fromkeys(("comparedWith", "driverVersion", "commit", "jobUrl", "acceptedBy")),
        "device": "d",
        "revision": 1,
        "regression": False,
        "changes": [],
        "affectedModels": [],
        "uploadedAt": "2030-01-01T00:00:00Z",
        "uploadedBy": "ci",
        "capabilities": document,
    }
    answers = {"/v1/devices/d": DEVICE, "/v1/devices/d/capabilities": revision, "/v1/devices/odd": {"name": 1}}
    with answering({path: json.dumps(body) for path, body in answers.items()}) as url:
        shown, odd = (
            subprocess.run([*MUSTER, "devices", "show", x], env=environment(url=url), capture_output=True, text=True)
            for x in ("d", "odd")
        )
    assert (shown.returncode, "QUANTUM, SLEEPING" in shown.stdout) == (0, True), shown.stderr
    assert (odd.returncode, "Install the server's version" in odd.stderr) == (2, True)
