"""Reading muster.toml."""

import random
from pathlib import Path

import pytest

from app.errors import MusterError
from app.lab.file import Lab

FULL = """
selector = "tier=release"
budgets = ["p99Us<=33ms", "peakBytes<=64MiB"]

[[overrides]]
selector = "class=mcu"
budgets = ["p99Us<=200ms"]

[models.detector]
file = 'models\\détecteur.onnx'
shapes = { image = [1, 3, 240, 320] }
scenarios = ["burst", "Sustained", { name = "paced", rate = 30, budgets = ["powerW<=2W"] }]
budgets = ["peakBytes<=1MiB", "missedShare<=1%"]

[[models.detector.overrides]]
devices = ["tiny"]
skip = true

[models.wake]
file = "wake.tflite"
devices = ["pi"]
"""


def parsed(content):
    return Lab.parse(Path("muster.toml"), content if isinstance(content, bytes) else content.encode())


def test_inner_keys_replace_outer_ones_and_budgets_merge_by_metric():
    detector, wake = parsed(FULL).models.values()
    assert (detector.file, detector.choosing.selector) == ("models/détecteur.onnx", "tier=release")
    assert (wake.choosing.devices, wake.choosing.selector) == (["pi"], None)
    terms = detector.terms_on("m4", {"class": "mcu"})
    assert [terms.budgets_in(x) for x in terms.scenarios] == [
        ["p99Us<=200ms", "peakBytes<=1MiB"],
        [],
        ["missedShare<=1%", "powerW<=2W"],
    ]
    assert terms.shapes == [{"image": [1, 3, 240, 320]}]
    assert detector.terms_on("pi", {}).budgets[0] == "p99Us<=33ms"
    assert detector.terms_on("tiny", {}) is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_it_reads_the_same_however_an_editor_saved_it(encoding):
    assert parsed(FULL.replace("\n", "\r\n").encode(encoding)).models == parsed(FULL).models


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ('budgets = ["peak', 'budget = ["peak', "'budget'. Did you mean 'budgets'"),
        ("[models.wake]", "[model.wake]", "'model'. Did you mean 'models'"),
        ("rate = 30", "rte = 30", "'rte'. Did you mean 'rate'"),
        ("skip", "skp", "'skp'. Did you mean 'skip'"),
        ("rate = 30, ", "", "needs one"),
        ("powerW", "powerWatts", "Did you mean 'powerW'"),
        ("missedShare<=1%", "missedShare<1%", "no budget"),
        ('"burst", "Sustained", { name = "paced", rate = 30, budgets = ["powerW<=2W"] }', '"burst"', "needs `paced`"),
        ('devices = ["tiny"]', "", "which devices"),
        ("class=mcu", "class==(", "selector"),
        ('devices = ["pi"]', 'labels = "word"', "Give it as 'inputs'"),
        ("[models.wake]", "[models.wake", "not TOML"),
    ],
)
def test_a_mistake_is_named(right, wrong, words):
    with pytest.raises(MusterError) as refusal:
        parsed(FULL.replace(right, wrong))
    assert words in refusal.value.detail


def test_any_damage_is_read_or_refused_in_words():
    rng, refused = random.Random(0), 0
    for _ in range(400):
        at = rng.randrange(len(FULL))
        try:
            parsed(FULL[:at] + rng.choice(["", "[", "1", '"', "\n", "{}", "-", "."]) + FULL[at + rng.randrange(6) :])
        except MusterError:
            refused += 1
    assert 200 < refused < 400
