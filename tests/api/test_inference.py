import json
import subprocess
import sys

from tests.support.documents import capabilities, graph, tensor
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
