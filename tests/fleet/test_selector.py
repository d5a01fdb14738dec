import random

import pytest

from app.errors import Invalid
from app.fleet.labels import parse_selector, selector_for

LABELS = {"lab": "east", "os": "Android 14", "owner": "lab@example.com", "cores": "8", "büro": "a, (b)"}


@pytest.mark.parametrize(
    ("selector", "matches"),
    {
        "": True,
        "lab=a": True,
        "lab == b": False,
        "lab!=b": True,
        "rack!=1": True,
        "lab": True,
        "!lab": False,
        "lab in (a, b),tier notin (1)": True,
        "lab in (b)": False,
        "rack notin (1)": True,
        "lab=a,rack": False,
    }.items(),
)
def test_selectors(selector, matches):
    assert parse_selector(selector)({"lab": "a", "tier": "2"}) is matches


@pytest.mark.parametrize(
    "selector",
    [
        "lab=a b",
        "lab in a",
        "!lab=a",
        "lab=a,,",
        "=a",
        "lab=a,",
        "lab in (a b)",
        "lab notin (“a”)",
        'lab="a',
        "cores>many",
        "cores=>4",
    ],
)
def test_bad_selectors(selector):
    with pytest.raises(Invalid, match="not a selector clause"):
        parse_selector(selector)


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ('lab notin ("east")', False),
        ("lab in ( 'west' , 'east' )", True),
        ('os="Android 14", owner=lab@example.com', True),
        ('büro in ("a, (b)"),lab', True),
        ("cores>4", True),
        ("cores > 8", False),
        ("cores>=8,cores<10.5", True),
        ("lab>0", False),
        ("missing<1", False),
    ],
)
def test_quoted_values_and_numbers(selector, matches):
    assert parse_selector(selector)(LABELS) is matches


def test_any_text_is_either_a_selector_or_refused():
    rng = random.Random(0)
    pieces = ["lab", " in ", " notin ", "(", ")", ",", '"', "'", "=", "!", ">", "4", " ", "east"]
    outcomes = set()
    for _ in range(3000):
        try:
            outcomes.add(parse_selector("".join(rng.choices(pieces, k=rng.randint(1, 7))))(LABELS))
        except Invalid:
            outcomes.add("refused")
    assert outcomes == {True, False, "refused"}


@pytest.mark.parametrize("value", ["Android 14", 'the "new" one', "a, (b)", "7,5", "x=y", "!", "größe"])
def test_the_selector_for_a_label_matches_that_label_alone(value):
    matches = parse_selector(selector_for("os", value))
    assert matches({"os": value}) and not matches({"os": f"{value}!"})
