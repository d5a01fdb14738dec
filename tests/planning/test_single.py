import pytest

from app.errors import NoDevice
from app.fleet.device import DeviceStatus
from tests.support.documents import F32, capabilities, device, graph, plan

DENSE = graph("h=MatMul(x,w) y=Relu(h)", shape=[256, 256])
FULL = {"single": {"supported": True, "flags": ["DENORM", "FMA"]}}
FLEET = [
    device("cpu", capabilities(1, floatingPoint=FULL), labels={"lab": "a"}),
    device("gpu", capabilities({F32: (0.2, 2)}, relaxed=0.15, floatingPoint={"double": {"supported": False}})),
    device("npu", capabilities({F32: (0.6, 0.1)}, relaxed=0.05, ops={"MatMul": {}, "Relu": {"maxRank": 2}})),
]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "gpu"),
        ({"preference": "low_power"}, "npu"),
        ({"relaxed": True}, "npu"),
        ({"requires": {"single": ["DENORM"]}}, "cpu"),
        ({"selector": "lab=a"}, "cpu"),
        ({"devices": ["cpu", "npu"]}, "npu"),
    ],
)
def test_the_request_decides_the_device(options, expected):
    assert plan(DENSE, *FLEET, strategy="single", **options).device == expected


def test_time_is_the_ratio_times_the_reference_and_candidates_are_ranked():
    reference = 1 + 2 * 256**3 / 50_000 + 3 * 256**2 * 4 / 10_000 + 1 + 256**2 / 50_000 + 2 * 256**2 * 4 / 10_000
    answer = plan(DENSE, *FLEET, limit=2)
    assert [(x.device, x.estimated_us) for x in answer.candidates] == [
        ("gpu", pytest.approx(0.2 * reference)),
        ("npu", pytest.approx(0.6 * reference)),
    ]
    assert (answer.candidates_total, answer.source) == (3, "estimated")


@pytest.mark.parametrize(("elements", "us"), [(100, 10), (150, 20), (10, 10), (400, 60)])
def test_timings_outrank_ratios(elements, us):
    timings = [{"op": "Relu", "type": F32, "bytes": size, "us": time} for size, time in ((800, 10), (1600, 30))]
    timed = device("d", capabilities(timings=timings, launchUs=5))
    assert plan(graph("y=Relu(x)", shape=[elements]), timed).estimated_us == us + 5


def test_a_type_without_a_row_is_a_last_resort_with_no_estimate():
    blank, slow = device("blank", capabilities({})), device("slow", capabilities(1e6))
    assert plan(DENSE, blank, slow).device == "slow"
    answer = plan(DENSE, blank)
    assert (answer.device, answer.estimated_us, answer.steps[0].estimated_us) == ("blank", None, None)
    assert any("last resort" in note for note in answer.notes)


def test_every_reason_is_given_and_repeats_are_grouped():
    model = graph("a=Tanh(x) b=Tanh(a) y=Relu(b)", shape=[2, 2, 2], type="TENSOR_FLOAT64")
    offline = device("off", capabilities(), status=DeviceStatus.OFFLINE)
    with pytest.raises(NoDevice) as refused:
        plan(model, FLEET[1], offline)
    assert [x["reasons"][0]["code"] for x in refused.value.extra["rejected"]] == ["PRECISION_UNSUPPORTED", "OFFLINE"]
    reasons = plan(model, *FLEET).rejected[1].reasons
    assert [(x.code, x.operations, x.needed, x.available) for x in reasons] == [
        ("OPERATOR_UNSUPPORTED", ["a", "b"], "Tanh", None),
        ("RANK_UNSUPPORTED", ["y"], "rank 3", "2 at most"),
    ]
