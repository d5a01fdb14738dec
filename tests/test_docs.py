"""The manual's lists and links are true."""

import re
from pathlib import Path

import pytest

from app.capability.document import Capabilities
from app.capability.rules import Rule
from app.results.metric_meanings import MEANINGS
from app.results.metrics import METRICS
from app.schemas.measurements import Outcome
from app.schemas.placements import PlacementRequest
from docs import generate

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def keys(model):
    return [field.alias for field in model.model_fields.values()]


@each_page
def test_the_generated_lists_are_up_to_date(page):
    assert page.read_text() == generate.filled(page.read_text()), "Run `make docs`."


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("placement", keys(PlacementRequest)),
        ("devices", [*keys(Capabilities), *keys(Rule)]),
        ("results", list(Outcome)),
    ],
)
def test_a_written_list_is_whole(page, names):
    quoted = re.findall(r"`([^`\n]+)`", (ROOT / "docs" / "reference" / f"{page}.md").read_text())
    assert set(names) - set(quoted) == set()


def test_every_metric_has_a_meaning():
    assert set(MEANINGS) == set(METRICS)


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)}" not in readme] == []


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        found = page.parent / target if target else page
        assert found.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", found.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings], (target, anchor)
