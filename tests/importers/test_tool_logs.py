import random

import pytest

from app.errors import Invalid
from app.importers.detect import read_report
from tests.support.tool_logs import LOGS


def devices_in(text, encoding="utf-8"):
    return read_report(text.encode(encoding)).devices


@pytest.mark.parametrize(
    ("kind", "product", "device_type", "model", "min_load_first_peak"),
    [
        ("litert-benchmark", "LiteRT GPU", "GPU", "tiny", (2000, 40_000, 9000, None)),
        ("onnxruntime-perf-test", "ONNX Runtime", None, None, (2000, 40_000, 9000, 7_000_000)),
        ("openvino-benchmark", "OpenVINO NPU", "ACCELERATOR", None, (2000, 40_000, 9000, None)),
        ("trtexec", "Kite", "GPU", "tiny", (2000, 40_000, None, None)),
        ("mlperf-tiny", "MLPerf Tiny board", None, None, (None, None, None, None)),
    ],
)
def test_each_tool_gives_its_figures(kind, product, device_type, model, min_load_first_peak):
    report = read_report(LOGS[kind].encode())
    (device,) = report.devices
    result = device.run.result
    assert (report.format, device.product, device.type, device.run.model) == (kind, product, device_type, model)
    assert (result.latency.median_us, result.latency.runs) == (2500, 50)
    assert result.latency.max_us == (None if kind == "mlperf-tiny" else 4000)
    assert (result.latency.min_us, result.load_us, result.first_us, result.peak_bytes) == min_load_first_peak


@pytest.mark.parametrize("kind", LOGS)
def test_two_runs_in_a_windows_paste_are_two_devices(kind):
    pasted = f"PS> bench\n{LOGS[kind]}\nPS> bench\n{LOGS[kind]}".replace("\n", "\r\n")
    assert devices_in(pasted, "utf-16") == devices_in(LOGS[kind]) * 2


@pytest.mark.parametrize("kind", LOGS)
def test_a_damaged_log_is_read_or_refused(kind):
    rng = random.Random(kind)
    for _ in range(100):
        start = rng.randrange(len(LOGS[kind]))
        damaged = LOGS[kind][:start] + rng.choice(["", "0", ".", "e999", "\n"]) + LOGS[kind][start + rng.randrange(9) :]
        try:
            assert all(us > 0 for device in devices_in(damaged) for us in device.run.samples_us)
        except Invalid:
            continue


def test_a_mean_says_that_it_is_one():
    (device,) = devices_in(LOGS["onnxruntime-perf-test"].partition("Min Latency")[0])
    assert device.run.result.latency.median_us == 2700
    assert "mean" in device.run.result.notes[0]


@pytest.mark.parametrize(
    ("line", "runs", "max_us"),
    [
        ("count=50 first=2600 curr=2400 min=2000 max=4000 avg=2500 std=9", 50, 4000),
        ("count=1 curr=2500", 1, 2500),
        ("count=3 curr=2500(all same)", 3, 2500),
    ],
)
def test_benchmark_model_gives_the_slowest_of_its_timed_runs(line, runs, max_us):
    warm_up = "count=2 first=9000 curr=3000 min=3000 max=9000 avg=6000 std=3000"
    summary = "Inference timings in us: Init: 900, First inference: 9000, Warmup (avg): 6000, Inference (avg): 2500"
    (device,) = devices_in(f"STARTING!\n{warm_up}\n{line}\n{summary}")
    assert (device.run.result.latency.runs, device.run.result.latency.max_us) == (runs, max_us)
