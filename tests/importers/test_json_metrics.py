"""The metrics that a command prints as JSON."""

import json
import random

import pytest

from app.errors import Invalid
from app.importers.json_metrics import printed_metrics, result_of_metrics
from app.results.metrics import metrics_of

METRICS = {"medianUs": 812.5, "p90Us": 900, "loadUs": 5, "sramBytes": 1024, "energyUj": 30, "top1": 0.9, "fallbacks": 2}
PRINTED = METRICS | {"operations": 40, "runs": 200, "details": {"core": 0}}


def read(output):
    return result_of_metrics(printed_metrics(output))


@pytest.mark.parametrize(
    "output",
    [
        json.dumps(PRINTED),
        f'Loading {{model}}\n{{"level": "info"}}\n{{"medianUs": 1}}\n{json.dumps(PRINTED)}\r\n{{"level": "done"}}\nBye',
        json.dumps(PRINTED | {"p99Us": None}, indent=2).replace("\n", "\r\n"),
        json.dumps({"metrics": PRINTED}),
        json.dumps(PRINTED).replace("medianUs", "median_us").replace("p90Us", "P90US"),
    ],
)
def test_it_reads_the_same_however_it_is_printed(output):
    result = read(output)
    assert (metrics_of(result), result.details, result.notes) == (METRICS, {"core": "0"}, [])
    assert result.meter.name == "the command"


@pytest.mark.parametrize(
    ("printed", "words"),
    [
        ({"medianMs": 1}, "Did you mean 'medianUs'"),
        ({"medianUs": "5 ms"}, "without quotes or a unit"),
        ({"medianUs": float("nan")}, "must be a number"),
        ({"medianUs": 0}, "greater than 0"),
        ({"medianUs": 1, "top1": 93}, "from 0 to 1"),
        ({"medianUs": 1, "fallbacks": 1}, "needs 'operations'"),
    ],
)
def test_a_figure_that_cannot_be_one_is_named(printed, words):
    with pytest.raises(Invalid, match=words):
        read(json.dumps(printed))


def test_a_refusal_is_an_answer_and_a_stray_key_is_noted():
    assert read('{"refused": "Built for another chip."}').status == "UNSUPPORTED"
    assert "Did you mean 'peakBytes'" in read('{"medianUs": 1, "peakByte": 2}').notes[0]
    assert printed_metrics('{"level": "info"}\n{broken') is None


def test_any_values_give_a_result_or_a_refusal():
    rng, outcomes = random.Random(0), set()
    for _ in range(500):
        key, value = rng.choice(list(PRINTED)), rng.choice([-1, 0, 0.5, 7, 1e300, True, "x", [], {"a": []}])
        try:
            outcomes.add(read(json.dumps(PRINTED | {key: value})).status)
        except Invalid:
            outcomes.add("refused")
    assert outcomes == {"SUCCEEDED", "refused"}
