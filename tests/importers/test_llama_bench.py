"""llama-bench's tables, and the verdicts on their rates."""

import json

import pytest

from app.errors import Invalid
from app.importers.detect import read_report
from app.results.judge import Baseline, Terms, judge
from tests.support.language_models import saved_table, write_model


def markdown(*rows, backend="CPU", log=""):
    header = "| model | size | backend | threads | test | t/s |\n| --- | ---: | --- | ---: | ---: | ---: |\n"
    lines = (
        f"| llama 1B Q4_0 | 1.50 GiB | {backend} | {threads} | {test} | {rate} |\n" for threads, test, rate in rows
    )
    return (log + header + "".join(lines)).encode()


def json_lines(prompt_ms=(1000,) * 5, answer_ms=(2000,) * 5, **keys):
    shared = {"backends": "Vulkan", "gpu_info": "", "n_gpu_layers": 99, "n_threads": 4, "avg_ts": 1, **keys}
    tests = ((500, 0, prompt_ms), (0, 100, answer_ms))
    rows = ({**shared, "n_prompt": p, "n_gen": n, "samples_ns": [x * 10**6 for x in ms]} for p, n, ms in tests)
    return "\n".join(map(json.dumps, rows)).encode()


def result_of(table):
    (device,) = read_report(table).devices
    return device.run.result


@pytest.mark.parametrize("form", ["md", "json", "jsonl", "csv"])
def test_a_real_table_is_read_with_its_log_and_as_windows_saves_it(tmp_path, form):
    text = saved_table(write_model(tmp_path / "chat.gguf"), form, "-p", "16", "-n", "8", "-v")
    (device,) = read_report(text.encode()).devices
    result = device.run.result
    assert (device.type, device.settings) == ("CPU", "on=llama.cpp CPU, threads=1")
    assert device.run.lengths.as_shapes == {"prompt": [16], "answer": [8]}
    assert result.metrics["tokensPerSecond"] == pytest.approx(1e6 / result.latency.median_us)
    assert result.metrics["promptTokensPerSecond"] == pytest.approx(16e6 / result.metrics["firstTokenUs"])
    assert result.peak_bytes > device.run.weight_bytes
    assert result_of(f"> llama-bench\n{text}".replace("\n", "\r\n").encode("utf-16")) == result


def test_rates_are_of_the_median_run():
    metrics = result_of(json_lines((900, 1000, 5000), (2000, 9000, 1900))).metrics
    assert metrics == {"promptTokensPerSecond": 500, "firstTokenUs": 1e6, "tokensPerSecond": 50, "offloadedLayers": 0}


def test_each_setting_and_each_length_is_a_run():
    rows = [(1, "pp64", "8.00 ± 1"), (1, "pp512", "9.00 ± 1"), (1, "tg32", "4.00 ± 1"), (2, "tg32", "5.00 ± 1")]
    report = read_report(markdown(*rows, (2, "tg32 @ d512", "1.00 ± 0"), (2, "pp8+tg8", "1.00 ± 0")))
    runs = [(x.settings[-1], x.run.lengths.prompt, x.run.result.metrics["tokensPerSecond"]) for x in report.devices]
    assert runs == [("1", 64, 4), ("1", 512, 4), ("2", 0, 5)]
    assert "2 rows" in report.warnings[0]
    with pytest.raises(Invalid, match="4,00"):
        read_report(markdown((1, "tg32", "4,00 ± 1,00")))


@pytest.mark.parametrize(
    ("table", "kind"),
    [
        (json_lines(), "CPU"),
        (json_lines(gpu_info="Mali-G610"), "GPU"),
        (json_lines(gpu_info="Mali-G610", n_gpu_layers=0), "CPU"),
        (markdown((1, "tg8", "4.00"), backend="Vulkan"), None),
        (markdown((1, "tg8", "4.00"), backend="Vulkan", log="ggml_vulkan: No devices found.\n"), "CPU"),
        (markdown((1, "tg8", "4.00"), backend="CUDA", log="ggml_cuda_init: found 1 CUDA devices:\n"), "GPU"),
    ],
    ids=range(6),
)
def test_what_was_built_in_does_not_say_what_ran(table, kind):
    (device,) = read_report(table).devices
    assert (device.type, device.run.missing_evidence is None) == (kind, kind is not None)
    assert device.run.result.metrics.get("offloadedLayers") == (0 if kind == "CPU" else None)


@pytest.mark.parametrize(
    ("times", "outcome", "quoted"),
    [
        ({"answer_ms": [2200] * 5, "prompt_ms": [500] * 5}, "PASSED", []),
        ({"answer_ms": [3000] * 5}, "REGRESSION", ["tokensPerSecond"]),
        ({"prompt_ms": [1500] * 5}, "REGRESSION", ["promptTokensPerSecond"]),
        ({"answer_ms": [2000, 2000, 2500, 3500, 4000]}, "TOO_NOISY", ["tokensPerSecond"]),
        ({"prompt_ms": [1000, 1000, 1300, 1800, 2000]}, "TOO_NOISY", ["promptTokensPerSecond"]),
    ],
)
def test_a_slowdown_has_one_reason(times, outcome, quoted):
    verdict = judge(result_of(json_lines(**times)), Baseline.of(result_of(json_lines())), Terms(0.15))
    assert (verdict.outcome, verdict.metrics, len(verdict.reasons)) == (outcome, quoted, len(quoted))
