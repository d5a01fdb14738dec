"""The settings of `command`, `ssh` and `adb`."""

import os
import shlex
from pathlib import Path

import pytest

from app.backends.interface import BackendConfig
from app.backends.table import config_for, offer_of, open_for_measuring
from app.errors import Invalid
from app.settings import Settings
from tests.backends.test_tools import measure
from tests.support import boards
from tests.support.ethos import pooling

RECORDING = boards.BENCHMARK_MODEL + 'grep Cpus_allowed_list /proc/self/status > "$0.cores" # xnnpack_force_fp16\n'


@pytest.fixture
def program(tmp_path):
    return boards.script(tmp_path / "benchmark_model", RECORDING)


def chosen(name, options, **varied):
    return BackendConfig.of(Settings(), name, {key: str(value) for key, value in options.items()}, varied)


def arguments_with(variant, config, program):
    """Those that the program got, and the recipe."""
    config = config_for(variant, offer_of(open_for_measuring(config), config), config)
    (model := program.with_name("m.tflite")).write_bytes(pooling())
    opened = open_for_measuring(config)
    assert measure(opened, model).status == "SUCCEEDED"
    return Path(f"{program}.arguments").read_text().splitlines(), opened.recipe(config)


def test_a_commands_values_stay_single_arguments_and_its_recipe_has_no_secret(program):
    run = shlex.join([str(program), "--graph={model}", "{mode}", "-t{threads}", "{{mode}}", "${HOME}", "swordfish"])
    config = chosen("command", {"run": run}, mode=["a", "b; $(c) {model}"], threads=["1", "4"])
    arguments, recipe = arguments_with({"mode": "b; $(c) {model}", "threads": "4"}, config, program)
    assert arguments[1:] == ["b; $(c) {model}", "-t4", "{mode}", "${HOME}", "swordfish"]
    assert recipe == ["threads=4", "mode='b; $(c) {model}'"]


@pytest.mark.parametrize(
    ("name", "options", "varied", "words"),
    [
        ("command", {"run": "true {model}"}, {"mode": ["a", "b"]}, "Nothing uses 'mode'"),
        ("command", {"run": "true {model}"}, {"threads": ["1", "2"]}, "Nothing uses 'threads'"),
        ("command", {"run": "true {model}", "cores": "0"}, {}, "Nothing uses 'cores'"),
        ("command", {"run": "true {model} {thread} {mode}"}, {"mode": ["a", "b"]}, "Did you mean 'threads'"),
        ("command", {"run": "true {model} {rate}"}, {"rate": ["1", "2"]}, "cannot vary"),
        ("ssh", {"tool": "benchmark_model"}, {"mode": ["a", "b"]}, "Nothing uses 'mode'"),
        ("ssh", {"tool": "trtexec"}, {"threads": ["1", "2"]}, "Nothing uses 'threads'"),
        ("ssh", {"tool": "benchmark_model", "flags": "--x={mode}"}, {"threads": ["1", "2"]}, "Nothing replaces {mode}"),
        ("ssh", {"tool": "benchmark_model"}, {"delegate": ["cpu", "gpu"]}, "different hardware"),
        ("ssh", {"tool": "benchmark_model", "precision": "int8"}, {}, "float32 or float16"),
    ],
)
def test_a_mistake_is_explained_before_any_device_is_asked(name, options, varied, words):
    with pytest.raises(Invalid, match=words):
        open_for_measuring(chosen(name, options, **varied))


@pytest.mark.parametrize("kind", ["ssh", "dropbear", "adb"])
def test_a_board_gets_the_variant(kind, program, tmp_path, monkeypatch):
    core = max(os.sched_getaffinity(0))
    with boards.device(kind, tmp_path, monkeypatch) as (name, _, options):
        options |= {"tool": program, "folder": tmp_path, "flags": "--note={note}"}
        config = chosen(name, options, note=["a", "b; $(false)"], cores=["all", str(core)], threads=["1", "3"])
        variant = {"note": "b; $(false)", "cores": str(core), "threads": "3", "precision": "float16"}
        arguments, (recipe,) = arguments_with(variant, config, program)
        assert open_for_measuring(config).board == Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    flags = ["--note=b; $(false)", "--xnnpack_force_fp16=true", "--use_xnnpack=true", "--num_threads=3"]
    assert (arguments[:4], shlex.split(recipe)) == (flags, ["taskset", f"{1 << core:x}", "benchmark_model", *flags])
    assert Path(f"{program}.cores").read_text().split()[1] == str(core)


def test_a_phone_offers_its_own_cores_and_only_the_flags_of_its_build(tmp_path, monkeypatch):
    old_build = boards.script(tmp_path / "benchmark_model", boards.BENCHMARK_MODEL)
    *slow, fast = sorted(os.sched_getaffinity(0))
    clocks = f'case $1 in */cpu{fast}/*) echo 1024 ;; */cpu_capacity) echo 400 ;; *) exec /bin/cat "$@" ;; esac'
    boards.script(tmp_path / "bin" / "cat", f"#!/bin/sh\n{clocks}\n")
    with boards.phone(tmp_path, monkeypatch) as (_, options):
        on_cpu, on_gpu = (chosen("adb", options | {"tool": old_build} | more) for more in ({}, {"delegate": "gpu"}))
        offer = offer_of(open_for_measuring(on_cpu), on_cpu)
        assert offer_of(open_for_measuring(on_gpu), on_gpu) == {}
    assert (offer["delegate"], "precision" in offer) == (["xnnpack", "cpu"], False)
    if slow:
        assert (offer["cores"][:2], offer["threads"][-1]) == (["all", str(fast)], str(len(slow) + 1))
