"""What each runtime offers works, takes effect, and comes with lines that do the same."""

import os
import shlex
import subprocess
import sys

import numpy as np
import psutil
import pytest

from app.backends.interface import BackendConfig
from app.backends.table import config_for, offer_of, open_for_measuring
from app.errors import Invalid
from app.formats.tflite_writer import Table, TfliteWriter
from app.measuring.isolation import Limits, run_isolated
from app.settings import Settings
from tests.support.ethos import pooling
from tests.support.runtimes import IMAGE, network, outputs_of, saved


def sum_with_itself():
    writer = TfliteWriter()
    x = writer.input(np.float32, IMAGE.shape)
    writer.outputs.append(writer.tensor(np.float32, IMAGE.shape))
    writer.operation("ADD", [x, x], writer.outputs, Table("AddOptions"))
    return writer.content()


def model_for(name, folder):
    return saved(folder, sum_with_itself() if name == "litert" else network())


def each_variant(config):
    """Those that differ from the defaults in one setting, with their configs."""
    offer = offer_of(open_for_measuring(config), config)
    variants = [{key: value} for key, values in offer.items() for value in values[1:]]
    return [config_for(variant, offer, config) for variant in variants]


def offer(name, options=None, varied=None):
    config = BackendConfig.of(Settings(), name, options, varied)
    return offer_of(open_for_measuring(config), config)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("litert", {"xnnpack"}),
        ("onnxruntime", {"graph_optimization_level", "session.intra_op.allow_spinning"}),
        ("openvino", {"PERFORMANCE_HINT"}),
    ],
)
def test_every_value_runs_on_the_same_device(name, settings, tmp_path):
    path, plain = model_for(name, tmp_path), open_for_measuring(BackendConfig(name))
    (expected,) = outputs_of(plain.open(path), IMAGE)
    assert settings <= offer(name).keys()
    for config in each_variant(BackendConfig(name)):
        varied = open_for_measuring(config)
        with varied.in_effect(config):
            (found,) = outputs_of(varied.open(path), IMAGE)
        np.testing.assert_allclose(found, expected, atol=0.02 * expected.max())
        assert (varied.hardware.type, varied.hardware.product) == (plain.hardware.type, plain.hardware.product)


def applied(name, folder, **changes):
    """Runs the recipe, and returns the names that it sets."""
    config = BackendConfig(name).with_changes(changes)
    path = model_for(name, folder).rename(folder / ("m.tflite" if name == "litert" else "m.onnx"))
    lines = open_for_measuring(config).recipe(config)
    names = {"model_path": str(path), name: sys.modules.get(name)}
    exec("\n".join(lines), names)
    return names


def test_onnx_runtimes_recipe_sets_what_was_measured(tmp_path):
    spinning = "session.intra_op.allow_spinning"
    names = applied("onnxruntime", tmp_path, threads="3", graph_optimization_level="extended", **{spinning: "0"})
    options = names["session"].get_session_options()
    assert (options.intra_op_num_threads, options.get_session_config_entry(spinning)) == (3, "0")
    assert options.graph_optimization_level.name == "ORT_ENABLE_EXTENDED"


def test_openvinos_recipe_sets_what_was_measured(tmp_path):
    model = applied("openvino", tmp_path, PERFORMANCE_HINT="THROUGHPUT", INFERENCE_PRECISION_HINT="f32")["model"]
    assert (model.get_property("PERFORMANCE_HINT"), model.get_property("INFERENCE_NUM_THREADS")) == ("THROUGHPUT", 1)
    assert model.get_property("INFERENCE_PRECISION_HINT").get_type_name() == "f32"


@pytest.mark.parametrize("xnnpack", ["true", "false"])
def test_literts_recipe_sets_what_was_measured(tmp_path, xnnpack):
    model = applied("litert", tmp_path, xnnpack=xnnpack)["model"]
    model.allocate_tensors()
    assert any(x["op_name"] == "DELEGATE" for x in model._get_ops_details()) == (xnnpack == "true")  # noqa: SLF001


def test_what_the_user_fixes_is_not_offered_and_rules_out_what_it_clashes_with():
    assert not {"xnnpack", "precision"} & offer("litert", {"xnnpack": "false"}).keys()
    assert "PERFORMANCE_HINT" not in offer("openvino", {"performance_hint": "THROUGHPUT"})
    assert offer("onnxruntime", varied={"threads": ["3", "5"]})["threads"] == ["3", "5"]


def test_a_provider_for_other_hardware_is_no_variant():
    with pytest.raises(Invalid, match="same hardware, here CPU"):
        offer("onnxruntime", {"provider": "WebGPU"})


class ThreadsAtWork:
    """Runs in a child, as OpenVINO settles on its cores once. Yields the cores of each thread that the model has."""

    def __init__(self, config, path):
        self.config, self.path = config, path

    def __call__(self):
        backend = open_for_measuring(self.config)
        before = {x.id for x in psutil.Process().threads()} - {os.getpid()}
        with backend.in_effect(self.config):
            model = backend.open(self.path)
            outputs_of(model, IMAGE)
            yield [os.sched_getaffinity(x.id) for x in psutil.Process().threads() if x.id not in before]


@pytest.mark.parametrize(("name", "least_threads"), [("litert", 3), ("onnxruntime", 3), ("openvino", 1)])
def test_a_runtimes_threads_keep_to_the_cores(name, least_threads, tmp_path):
    core = max(os.sched_getaffinity(0))
    config = BackendConfig(name).with_changes({"threads": "3", "cores": str(core)})
    (cores_by_thread,) = run_isolated(ThreadsAtWork(config, model_for(name, tmp_path)), Limits(60))
    assert len(cores_by_thread) >= least_threads
    assert all(cores == {core} for cores in cores_by_thread)


def test_cores_cannot_vary_where_a_library_settles_on_them():
    with pytest.raises(Invalid, match="cannot vary"):
        offer("openvino", varied={"cores": ["all", "0"]})


@pytest.mark.parametrize(
    ("accelerator", "modes"),
    [
        ("ethos-u55-128", ["Shared_Sram", "Sram_Only"]),
        ("ethos-u65-256", ["Dedicated_Sram_384KB", "Sram_Only", "Shared_Sram"]),
    ],
)
def test_vela_offers_each_layout_that_the_system_allows(accelerator, modes):
    assert offer(f"vela:{accelerator}") == {"memory-mode": modes, "optimise": ["Performance", "Size"]}


def test_velas_recipe_is_a_command_that_compiles(tmp_path):
    config = BackendConfig("vela:ethos-u65-256").with_changes({"memory-mode": "Shared_Sram", "optimise": "Size"})
    (line,) = open_for_measuring(config).recipe(config)
    (tmp_path / "model.tflite").write_bytes(pooling())
    command = [sys.executable, "-m", "ethosu.vela", *shlex.split(line)[1:]]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert ("Shared_Sram" in printed, "--optimise=Size" in line) == (True, True)
