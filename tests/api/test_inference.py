import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx.helper import make_node

from app.client import outputs_of
from tests.support.documents import capabilities, constant, graph, onnx_model, tensor
from tests.support.processes import TOKEN

# In a process of its own, as the client's gevent does not mix with the threads of other tests.
SCRIPT = """
import sys, numpy as np, tritonclient.http as triton
url, token, name = sys.argv[1:]
client, headers = triton.InferenceServerClient(url), {"Authorization": "Bearer " + token}
x, k = np.float32([[-1, 2], [3, -4]]), np.int64([1])
assert client.is_server_live() and client.is_server_ready() and client.is_model_ready(name, "1", headers)
assert "binary_tensor_data" in client.get_server_metadata(headers)["extensions"]
about = client.get_model_metadata(name, headers=headers)
assert (about["versions"], about["inputs"][0]) == (["1", "2"], {"name": "x", "datatype": "FP32", "shape": [-1, 2]})
for binary, packing, version in [(True, None, ""), (False, None, "1"), (True, "gzip", "2"), (False, "deflate", "")]:
    inputs = [triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x, binary)]
    inputs.append(triton.InferInput("k", k.shape, "INT64").set_data_from_numpy(k))
    wanted = None if binary else [triton.InferRequestedOutput("y", binary_data=False)]
    result = client.infer(
        name, inputs, version, wanted, "7", headers=dict(headers), parameters={"devices": name, "relaxed": True},
        request_compression_algorithm=packing, response_compression_algorithm=packing,
    )
    assert result.as_numpy("y").tolist() == [[3, 4] if version == "1" else [-3, 4]]
    said = result.get_response()
    assert (said["id"], said["parameters"]["device"], said["parameters"]["emulated"]) == ("7", name, True)
for binary in (True, False):
    wanted = [triton.InferRequestedOutput("y", binary, class_count=2)]
    top = client.infer(name, inputs, "1", wanted, headers=dict(headers)).as_numpy("y")
    assert top.astype(str).tolist() == [["4:1", "3:0"]]
assert client.get_model_config(name, headers=headers)["input"][0]["data_type"] == "TYPE_FP32"
try:
    client.infer(name, inputs[:1], headers=headers)
except triton.InferenceServerException as error:
    print(error.message())
"""


def test_the_stock_triton_client(sqlite_server, name):
    sqlite_server.add(name, capabilities())
    for op in ("Abs", "Neg"):
        model = graph(f"t={op}(x) y=Gather(t,k)", shape=[None, 2], k=tensor(1, type="TENSOR_INT64"))
        sqlite_server.client.add_model(name, json.dumps(model).encode())
    arguments = [sqlite_server.url.removeprefix("http://"), TOKEN, name]
    assert "Input 'k' is missing" in subprocess.check_output([sys.executable, "-c", SCRIPT, *arguments], text=True)


@pytest.mark.parametrize(
    ("more", "status", "words"),
    [
        ({"parameters": {"content_type": "np", "priority": 1, "timeout": 9_000_000}}, 200, "outputs"),
        ({"parameters": {"requireWorkr": True}}, 422, "Did you mean 'requireWorker'"),
        ({"outputs": [{"name": "y", "parameters": {"shared_memory_region": "r"}}]}, 422, "shared memory"),
        ({"outputs": [{"name": "y", "parameters": {"classification": "2"}}]}, 422, "a count of classes"),
        ({"inputs": 5}, 422, "not laid out as the protocol says"),
    ],
)
def test_what_is_not_served_is_refused_and_what_is_not_ours_is_passed_over(sqlite_server, name, more, status, words):
    sqlite_server.client.add_model(name, json.dumps(graph("y=Relu(x)", shape=[1])))
    inputs = [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}]
    answer = sqlite_server.http.post(f"/v2/models/{name}/infer", json={"inputs": inputs, **more})
    assert (answer.status_code, words in answer.text) == (status, True), answer.text


def test_like_calls_share_a_plan_only_until_the_fleet_changes(server, name):
    inputs = [{"name": "x", "datatype": "FP32", "shape": [1], "data": [-1]}]
    body = {"inputs": inputs, "parameters": {"selector": f"lab={name}"}}

    def infer():
        answer = server.http.post(f"/v2/models/{name}/infer", json=body).json()
        about = answer["parameters"]
        return about["device"], answer["outputs"][0]["data"], server.client.get_run(about["run"]).placement

    first, second = f"{name}-1", f"{name}-2"
    server.client.add_model(name, json.dumps(graph("y=Abs(x)", shape=[1])))
    server.add(first, capabilities(0.5), labels={"lab": name})
    assert infer() == infer() == infer()
    server.add(second, capabilities(0.1), labels={"lab": name})
    assert infer()[:2] == (second, [1])
    server.client.upload(second, capabilities(0.1, ops="Neg"))
    assert infer()[:2] == (first, [1])
    server.client.add_model(name, json.dumps(graph("y=Relu(x)", shape=[1])))
    assert infer()[:2] == (first, [0])
    server.client.quarantine(first, "Overheats")
    assert "Overheats" in server.http.post(f"/v2/models/{name}/infer", json=body).json()["error"]


@pytest.mark.parametrize("kind", ["sqlite_server", "postgres_server", "process_server"])
def test_calls_made_together_each_get_their_own_answer_and_stored_run(request, kind, name):
    server = request.getfixturevalue(kind)
    table = constant(10.0 * np.arange(200))
    model = graph("y=Gather(table,x)", x=tensor(1, type="TENSOR_INT64"), table=table)
    server.client.add_model(name, json.dumps(model))

    def infer(index):
        inputs = [{"name": "x", "datatype": "INT64", "shape": [1], "data": [index]}]
        return server.http.post(f"/v2/models/{name}/infer", json={"inputs": inputs}).json()

    indices = [999 if n % 17 == 16 else n for n in range(120)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(infer, indices))
    for index, answer in zip(indices, answers, strict=True):
        if index == 999:
            assert "error" in answer
        else:
            stored = server.client.get_run(answer["parameters"]["run"])
            assert answer["outputs"][0]["data"] == outputs_of(stored)["y"].tolist() == [10 * index]
    assert len(list(server.client.runs(model=name))) == len(indices)


def test_health_has_bodies_and_a_model_that_cannot_be_called_is_not_ready(sqlite_server, name):
    get = sqlite_server.http.get
    assert (get("/v2/health/live").json(), get("/v2/health/ready").json()) == ({"live": True}, {"ready": True})
    model = onnx_model([make_node("SequenceConstruct", ["x"], ["y"])], {"x": np.float32([1])}, ["y"])
    sqlite_server.client.add_model(name, model.SerializeToString())
    answer = get(f"/v2/models/{name}/ready")
    assert (answer.status_code, answer.json()) == (400, {"name": name, "ready": False})
