"""A data sheet goes in wherever a document or a report does."""

from pathlib import Path

import pytest

from tests.support.documents import capabilities, graph

EXAMPLE = (Path(__file__).parents[2] / "examples/npu.yaml").read_bytes()


def test_yaml_is_uploaded_and_imported_alike(server, name):
    imported = server.client.import_report(EXAMPLE, device=name).devices[0]
    assert (imported.type, imported.upload.warnings) == ("ACCELERATOR", [])
    assert server.client.upload(name, EXAMPLE).unchanged
    report = server.client.support(name, graph=graph("y=Add(x,x)"))
    assert report.operations[0].reasons[0].detail.startswith("ADD input 0: needs TENSOR_FLOAT32")
    assert report.memory.peak_working_bytes == 2 * 64 * 64 * 4


def test_an_upload_warns_that_float16_was_read_as_a_scalar(server, name):
    assert '"vocabulary": "datasheet"' in server.add(name, capabilities({"float16": 1})).warnings[0]


@pytest.mark.parametrize(
    ("number", "kind"), [(1, "OTHER"), (2, "CPU"), ("3", "GPU"), (4, "ACCELERATOR"), (0, None), (True, None)]
)
def test_a_device_type_may_be_nnapis_number(sqlite_server, name, number, kind):
    answer = sqlite_server.http.put(f"/v1/devices/{name}", json={"type": number})
    assert (answer.json()["type"] if answer.is_success else None) == kind
