"""llama.cpp's own programs, here and on a device."""

import hashlib
from pathlib import Path

import pytest

from app.backends.interface import BackendConfig
from app.backends.table import offer_of, open_for_measuring
from app.errors import Invalid, RunFailed
from app.measuring.locks import TIMING_THE_CORES, claims_of
from app.schemas.agents import Task
from app.schemas.measurements import Lengths
from tests.backends.test_tools import tool
from tests.support import boards
from tests.support.language_models import TOKENS, program, write_model

# A real GPU's first run compiles its kernels for half a minute. This keeps its arguments beside itself.
WITH_A_GPU = """#!/bin/sh
echo "$@" > "$0.arguments"
case "$*" in
--list-devices) printf 'Available devices:\\n  Vulkan0: Mali (G610) (800 MiB, 70 MiB free)\\n' ;;
*jsonl) echo "load_tensors: offloaded $(cat "$0.layers")/3 layers to GPU"
    echo '{"backends": "Vulkan", "gpu_info": "Mali", "n_prompt": 0, "n_gen": 8, "avg_ts": 20}' ;;
*) echo "build: abcdef0 (7)" ;;
esac
"""


def task_for(path):
    fixed = {"inputs": [], "outputs": [], "own_inputs": False, "reduced_precision": False, "seconds": 0.1}
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    return Task(digest=digest, format="gguf", lengths=Lengths(prompt=32, answer=8), **fixed)


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "chat.gguf")


@pytest.mark.parametrize("kind", ["ssh", "dropbear", "adb"])
def test_a_device_is_timed_and_scores_a_text_as_this_machine_does(kind, model, tmp_path, monkeypatch):
    task, text = task_for(model), b"It's a $(text), with \\n in it. " * 5
    expected = tool("llama.cpp", tool=program()).perplexity(model, task, text)
    assert expected == pytest.approx(len(TOKENS), rel=0.5)
    with boards.device(kind, tmp_path, monkeypatch) as (backend, _, options):
        opened = tool(backend, **options, tool=program(), folder=tmp_path / "a $folder")
        result = opened.benchmark(model, task)
        assert opened.perplexity(model, task, text) == expected
    assert (opened.hardware.type, result.error, result.latency.runs) == ("CPU", None, 5)
    assert set(result.metrics) == {"promptTokensPerSecond", "tokensPerSecond", "firstTokenUs", "offloadedLayers"}
    assert result.peak_bytes > model.stat().st_size
    assert not list(tmp_path.rglob("*.text"))


def test_what_it_cannot_do_is_said(model, tmp_path):
    opened = tool("llama.cpp", tool=program())
    assert claims_of(opened, "another-name") == [TIMING_THE_CORES]
    with pytest.raises(RunFailed, match="fewer than 64 tokens"):
        opened.perplexity(model, task_for(model), b"Short")
    unknown = write_model(tmp_path / "new.gguf", architecture="unheard")
    error = opened.benchmark(unknown, task_for(unknown)).error
    assert (error.code, "unheard" in error.detail) == ("REFUSED", True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tool": "/nowhere/llama-bench"}, "on the PATH"),
        ({"flags": "-p 8"}, "--lengths"),
        ({"flags": "--nonsense"}, "--nonsense"),
        ({"gpu-layers": "8", "type": "CPU"}, "is a CPU"),
    ],
)
def test_a_wrong_option_is_refused(options, words):
    with pytest.raises(Invalid, match=words):
        tool("llama.cpp", **{"tool": program()} | options)


def test_a_gpu_offers_its_layers_and_must_take_some(model, tmp_path):
    bench = boards.script(tmp_path / "llama-bench", WITH_A_GPU)
    config = BackendConfig("llama.cpp", options={"tool": str(bench)})
    assert offer_of(open_for_measuring(config), config)["gpu-layers"][0] == "all"

    def measured(offloaded, **options):
        Path(f"{bench}.layers").write_text(str(offloaded))
        opened = tool("llama.cpp", tool=bench, **options)
        return opened, opened.benchmark(model, task_for(model)), Path(f"{bench}.arguments").read_text()

    opened, result, arguments = measured(2, **{"gpu-layers": 2})
    assert (opened.hardware.type, opened.hardware.product) == ("GPU", "Mali (G610)")
    assert (result.metrics["offloadedLayers"], result.fallback_count, "-ngl 2 " in arguments) == (2, 1, True)
    assert opened.recipe(config) == ["llama-cli -t 1 -ngl 2"]
    assert measured(0)[1].error.code == "REFUSED"
    assert "-ngl 0 -dev none" in measured(0, type="CPU")[2]
