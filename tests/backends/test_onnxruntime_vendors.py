"""NVIDIA's and Intel's providers. Their builds cannot share an environment with the CPU's, so it stands in for them."""

import ctypes
import os
from types import SimpleNamespace

import pytest

# isort: off
from app.backends.onnxruntime import intel, nvidia  # Their package turns telemetry off, so they come first.
import onnxruntime

# isort: on
from app.backends.interface import BackendConfig
from app.backends.machine import cpu_name
from app.backends.onnxruntime.providers import CPU
from app.backends.table import config_for, offer_of, open_for_measuring
from app.errors import Invalid, NotRunnable
from tests.support.runtimes import backend

CARDS = [b"NVIDIA H200", b"NVIDIA L4"]


class Driver:
    def __getattr__(self, name):
        return {
            "cuDeviceGet": self.choose,
            "cuDeviceGetName": lambda text, *_: setattr(text, "value", CARDS[self.index]),
            "nvmlSystemGetDriverVersion": lambda text, _: setattr(text, "value", b"580.1"),
        }.get(name, lambda *_: 0)

    def choose(self, _, index):
        self.index = index
        return 0 if index < len(CARDS) else 101


@pytest.fixture
def build(monkeypatch):
    """Like a real one, it goes on without a provider that is `broken`, and says so only in its log."""
    state = SimpleNamespace(broken=set(), calls=[])

    def session(model, options, providers, **_):
        state.calls.append(providers)
        started = [name for name, _ in providers if name not in state.broken]
        if state.broken:
            os.write(2, b"[E] Failed to load library provider.so with error: libcublasLt.so.13 is missing\n")
        return SimpleNamespace(get_providers=lambda: [*started, CPU], get_provider_options=dict, run=lambda *_: [])

    def preload():
        print("Failed to load libcurand.so.10")
        state.calls.append("preload")

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [*nvidia.PROVIDERS, intel.OPENVINO, CPU])
    monkeypatch.setattr(onnxruntime, "get_device", lambda: "CPU-OPENVINO_CPU")
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(onnxruntime, "preload_dlls", preload)
    monkeypatch.setattr(nvidia, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": lambda _: Driver()}))
    nvidia.preload.cache_clear()
    return state


@pytest.mark.parametrize(
    ("name", "broken"),
    [("CUDA", nvidia.CUDA), ("TensorRT", nvidia.TENSORRT), ("TensorRT", nvidia.CUDA), ("OpenVINO", intel.OPENVINO)],
)
def test_a_listed_provider_that_cannot_start_is_no_device(build, name, broken):
    build.broken = {broken}
    for_agent = open_for_measuring(BackendConfig(f"onnxruntime:{name}"))
    for join in (for_agent.check_options, lambda: backend(f"onnxruntime:{name}")):
        with pytest.raises(NotRunnable, match=f"{broken} did not start.*libcublasLt"):
            join()


def test_cudas_libraries_are_loaded_first_and_in_silence(build, capsys):
    backend("onnxruntime:CUDA")
    assert build.calls == ["preload", [(nvidia.CUDA, {})]]
    assert capsys.readouterr().out == ""


def test_tensorrt_has_cuda_behind_it_on_the_same_card(build):
    backend("onnxruntime:TensorRT", device_id="1", trt_fp16_enable="1")
    assert build.calls[-1] == [
        (nvidia.TENSORRT, {"device_id": "1", "trt_fp16_enable": "1"}),
        (nvidia.CUDA, {"device_id": "1"}),
    ]


def test_nvidias_device_is_the_chosen_card(build):
    found = backend("onnxruntime:CUDA", device_id="1").hardware
    assert (found.type, found.product, "driver 580.1" in found.driver_version) == ("GPU", "NVIDIA L4", True)
    with pytest.raises(NotRunnable, match="no GPU 2"):
        backend("onnxruntime:CUDA", device_id="2")
    with pytest.raises(Invalid, match="device_id"):
        backend("onnxruntime:CUDA", device_id="first")


@pytest.mark.parametrize(
    ("target", "kind", "product"),
    [
        ("CPU", "CPU", cpu_name()),
        ("GPU.1", "GPU", "Intel Arc"),
        ("NPU", "ACCELERATOR", "OpenVINO NPU"),
        ("AUTO:GPU,CPU", "OTHER", "OpenVINO AUTO:GPU,CPU"),
    ],
)
def test_openvinos_device_is_the_one_in_its_options(build, monkeypatch, target, kind, product):
    monkeypatch.setattr(intel, "device_name", {"GPU.1": "Intel Arc"}.get)
    found = backend("onnxruntime:OpenVINO", device_type=target).hardware
    assert (found.type, found.product) == (kind, product)


@pytest.mark.parametrize(("options", "threads"), [({}, "3"), ({"num_of_threads": "5"}, "5")])
def test_openvino_gets_the_threads(build, options, threads):
    opened = open_for_measuring(BackendConfig("onnxruntime:OpenVINO", threads=3, options=options))
    opened.check_options()
    assert build.calls == [[(intel.OPENVINO, {"num_of_threads": threads})]]
    assert f"num_of_threads={threads}" in opened.hardware.driver_version


def test_openvinos_npu_may_not_hand_a_model_to_the_cpu(build):
    options = backend("onnxruntime:OpenVINO", device_type="NPU").sessions.options()
    assert options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1"


def test_tensorrt_is_a_variant_of_cuda_only_if_it_starts(build):
    config = BackendConfig("onnxruntime:CUDA")
    cuda = open_for_measuring(config)
    offer = offer_of(cuda, config)
    assert (offer["provider"], offer["trt_fp16_enable"]) == (["CUDA", "Tensorrt"], ["0", "1"])
    changes = {"trt_fp16_enable": "1", "prefer_nhwc": "1"}
    open_for_measuring(config_for(changes, offer, config)).check_options()
    assert build.calls[-1] == [(nvidia.CUDA, {"prefer_nhwc": "1"})]
    tensorrt = open_for_measuring(config_for(changes | {"provider": "Tensorrt"}, offer, config))
    tensorrt.check_options()
    assert build.calls[-1] == [
        (nvidia.TENSORRT, {"trt_fp16_enable": "1"}),
        (nvidia.CUDA, {"device_id": "0", "prefer_nhwc": "1"}),
    ]
    assert (tensorrt.name, tensorrt.hardware.product) == (cuda.name, cuda.hardware.product)
    build.broken = {nvidia.TENSORRT}
    assert not {"provider", "trt_fp16_enable"} & offer_of(cuda, config).keys()
