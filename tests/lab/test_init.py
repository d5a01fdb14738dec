import json
import random
import subprocess
import tomllib
from pathlib import Path

import jsonschema_rs
import pytest
from typer.testing import CliRunner

from app.cli.demo.models import models
from app.cli.main import cli
from app.errors import Invalid, Malformed
from app.lab.editing import with_budgets
from app.lab.file import Lab
from app.lab.proposals import Proposal, propose
from app.results.budgets import parse_budget
from app.schemas.measurements import ErrorCode, Measurement, Result
from tests.support.agents import ManualAgent, relu_graph, timed
from tests.support.processes import TOKEN

SCHEMA = (Path(__file__).parents[2] / "docs/muster.schema.json").read_text()
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"a" * 64 + b"\nsize 12345\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def muster(*arguments, **env):
    return CliRunner().invoke(cli, arguments, env=env, catch_exceptions=False).output


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


def listed():
    return {name: model.file for name, model in Lab.find().models.items()}


@pytest.mark.parametrize("has_git", [False, True])
def test_it_lists_models_and_nothing_else(has_git):
    tflite = models()["cnn-int8.tflite"]
    wanted = {
        "cnn-tflite": "cnn.tflite",
        "cnn-json": "cnn.json",
        "wake": "wake/onnx/model.onnx",
        "a-net.v2": "a/net.v2.tflite",
        "b-net.v2": "b/net.v2.tflite",
        "my-net": 'my "net".TFLITE',
    }
    others = [".cache/x.tflite", "._x.tflite", "env/pyvenv.cfg", "env/lib/x.tflite", "web/node_modules/x.tflite"]
    write(dict.fromkeys([*wanted.values(), *others], tflite))
    write({"cnn.json": relu_graph(), "wake/onnx/model.onnx": POINTER, "broken.onnx": b"", "empty.json": b""})
    write({"package.json": b"{}", "api.json": b'{"operations": 3}', "data.json": POINTER})
    Path("alias.tflite").symlink_to("cnn.tflite")
    if has_git:
        subprocess.run(["git", "init", "-q"], check=True)
        write({".gitignore": b"build\n", "build/x.tflite": tflite})
    output = muster("init")
    assert listed() == wanted
    assert "broken.onnx is left out" in output and "LFS pointer" in output and "api.json" not in output
    assert Path(Path("muster.toml").read_text().splitlines()[0].removeprefix("#:schema ")).read_text() == SCHEMA
    assert "Nothing to add" in muster("init")


def test_any_paths_get_names_of_their_own():
    rng = random.Random(0)
    parts = ["model", "a", "a-a", "a a", "-", "模型", "网络", "x" * 130, "a.b", "#", "a-onnx"]
    files = {"/".join(rng.choices(parts, k=rng.randint(1, 3))) + rng.choice([".onnx", ".tflite"]) for _ in range(80)}
    for some in (sorted(files)[::2], files):
        write(dict.fromkeys(some, POINTER))
        muster("init")
    assert sorted(listed().values()) == sorted(files)


def test_open_sizes_are_asked_for():
    write({"image.json": relu_graph((None, 3, None)), "batch.json": relu_graph((None, 3))})
    assert muster("init").count("shapes = [{ x = [1, 3, N] }]") == 1
    text = Path("muster.toml").read_text()
    Path("muster.toml").write_text(text.replace("# shapes", "shapes").replace(" N]", " 8]"))
    assert Lab.find().models["image"].terms_on().shapes == [{"x": [1, 3, 8]}]


@pytest.mark.parametrize("text", [b"# Ours\r\n[models.b]   # Why\r\nfile='./a.json'", b'selector = "x=1"\n'])
def test_it_only_adds_to_a_file(text):
    write({"muster.toml": text, "a.json": relu_graph(), "b.json": relu_graph()})
    muster("init")
    assert Path("muster.toml").read_bytes().startswith(text)
    assert sorted(Path(file).name for file in listed().values()) == ["a.json", "b.json"]


@pytest.mark.parametrize("text", [b"[models", b"models = 3", b"budget = []", b"# \xff"])
def test_a_faulty_file_is_left_alone(text):
    write({"muster.toml": text, "a.json": relu_graph()})
    with pytest.raises((Invalid, Malformed), match=r"muster\.toml"):
        muster("init")
    assert Path("muster.toml").read_bytes() == text


def test_no_model_makes_no_file():
    with pytest.raises(Invalid, match="no model"):
        muster("init")
    assert not list(Path().iterdir())


def test_budgets_come_from_stored_results(sqlite_server, name):
    devices = {f"{name}-{x}": us for x, us in (("a", 900), ("b", 1210), ("slow", 40_000))}
    sqlite_server.client.add_model(name, relu_graph())
    for device, us in devices.items():
        agent = ManualAgent(sqlite_server, device)
        sqlite_server.client.start_benchmark([name], devices=[device])
        agent.answer(timed(us, peak_bytes=None if "slow" in device else 10**7))
    rest = f'\n# The next one\n[models.{name}-new]\nfile = "b"\n\n[models.own]\nfile = "c"\nbudgets = []\n'
    Path("muster.toml").write_text(f'[models.{name}]\nfile = "a"  # Ours\n{rest}')
    output = muster("init", "--budgets", MUSTER_URL=sqlite_server.url, MUSTER_TOKEN=TOKEN)
    assert f"{name}-new has no results" in output and "own has" not in output
    assert (
        Path("muster.toml").read_text()
        == f"""[models.{name}]
file = "a"  # Ours
budgets = ["medianUs<=1.9ms"]
overrides = [
    {{devices = ["{name}-slow"], budgets = ["medianUs<=60ms"]}},
    {{devices = ["{name}-a", "{name}-b"], budgets = ["peakBytes<=18MB"]}},
]
{rest}"""
    )


def measured(device, size, result=None, **metrics):
    keys = dict(result or timed(1)) | {"metrics": metrics}
    return Measurement.model_construct(**keys, device=device, shapes={"x": [size]})


def test_todays_results_meet_the_proposed_budgets():
    rng = random.Random(0)
    text = 'budgets = ["energyUj<=5"]\n[models.m]\nfile = "m"\nshapes = [{ x = [1] }, { x = [2] }]\n'
    for _ in range(40):
        results = []
        for device in "abcd":
            names = ["medianUs", "energyUj", *rng.sample(["peakBytes", "sramBytes"], rng.randint(0, 2))]
            for size in (1, 2):
                figures = {name: 10 ** rng.uniform(-1, 9) for name in names}
                results.append(measured(device, size, **figures, top1=rng.random()))
        model = Lab.parse(Path("lab"), text.encode()).models["m"]
        proposal = propose(model, results, {device: {} for device in "abcd"})
        model = Lab.parse(Path("lab"), with_budgets(text, "m", proposal).encode()).models["m"]
        for result in results:
            kept, *proposed = model.terms_on(result.device).budgets
            budgets = {budget.metric.name: budget for budget in map(parse_budget, proposed)}
            assert kept == "energyUj<=5" and {*budgets, "energyUj"} == set(result.metrics)
            assert all(budget.allows(result.metrics[name]) for name, budget in budgets.items())


def test_a_device_that_refuses_the_model_today_gets_no_budget():
    model = Lab.parse(Path("lab"), b'[models.m]\nfile = "m"').models["m"]
    results = [
        measured("cpu", 1, medianUs=100, peakBytes=1e6),
        measured("npu", 1, Result.failure(ErrorCode.REFUSED, "")),
    ]
    proposal = propose(model, results, {"cpu": {}, "npu": {}})
    assert (proposal.budgets, [devices for devices, _ in proposal.overrides]) == ([], [["cpu"]])


def test_only_a_good_newest_result_of_the_entrys_case_counts():
    model = Lab.parse(Path("lab"), b'devices = ["a"]\n[models.m]\nfile = "m"\nshapes = { x = [1] }').models["m"]
    others = [measured("a", 9, medianUs=900), measured("b", 1, medianUs=900)]
    good, crashed = measured("a", 1, medianUs=100), measured("a", 1, Result.failure(ErrorCode.CRASHED, ""))
    devices = {"a": {}, "b": {}}
    assert propose(model, [*others, good, crashed], devices) == Proposal(["medianUs<=150us"], [])
    assert propose(model, [*others, crashed, good], devices) is None


@pytest.mark.parametrize(
    "text",
    [
        'models = { m = { file = "m" } }\n',
        '[models]\nm.file = "m"\nm.wait = 1\nn.file = "n"\n',
        'models.m.file = "m"\n',
        '[models.m]\nfile = "m"\n\n[[models.m.overrides]]\ndevices = ["b"]\nskip = true\n\n[models.n]\nfile = "n"\n',
        '[models.m]\nfile = "m"\n[models.n]\nfile = "n"\n[models.m.shapes]\nx = [1]\n',
    ],
)
def test_budgets_fit_into_any_layout(text):
    wanted = tomllib.loads(text)
    wanted["models"]["m"]["budgets"] = ["medianUs<=1ms"]
    wanted["models"]["m"].setdefault("overrides", []).append({"devices": ["a"], "budgets": ["medianUs<=9ms"]})
    assert tomllib.loads(with_budgets(text, "m", Proposal(["medianUs<=1ms"], [(["a"], ["medianUs<=9ms"])]))) == wanted


FULL = """
main = "trunk"
selector = "tier=release"
threshold = 0.1
wait = 60
overrides = [{ selector = "kind=mcu", skip = true }]

[models.detector]
file = "detector.tflite"
signature = "detect"
devices = ["pi"]
shapes = [{ image = [1, 3, 240, 320] }, { image = [1, 3, 480, 640] }]
scenarios = ["burst", { name = "paced", rate = 30, seconds = 10, budgets = ["missedShare<=1%"] }]
overrides = [{ devices = ["pi"], shapes = { image = [1, 3, 120, 160] }, budgets = ["p99Us<=33ms"] }]

[models.wake]
file = "wake.onnx"
inputs = "clips.npz"
labels = "word"
state = { next = "memory" }
seconds = 2
"""


def test_the_published_schema_is_the_codes():
    assert muster("schema") == SCHEMA, "Run: muster schema > docs/muster.schema.json"


def test_the_schema_and_the_reader_agree():
    validator = jsonschema_rs.validator_for(json.loads(SCHEMA))
    Lab.parse(Path("lab"), FULL.encode())
    validator.validate(tomllib.loads(FULL))
    faults = {"wait": "waits", "labels": "label", "skip": "skips", "rate": "fps", "burst": "brust", "= 60": "= -1"}
    for right, wrong in (faults | {"models.wake": 'models."a b"', 'file = "wake.onnx"': ""}).items():
        assert not validator.is_valid(tomllib.loads(FULL.replace(right, wrong))), wrong
        with pytest.raises(Invalid):
            Lab.parse(Path("lab"), FULL.replace(right, wrong).encode())
