"""The manual's lists and links are true."""

import inspect
import re
from pathlib import Path

import pytest
import typer

from app.capability.document import Capabilities
from app.capability.reasons import ReasonCode
from app.capability.rules import Rule
from app.cli.main import cli
from app.client import Client
from app.engine.kernels import KERNELS
from app.errors import FaultCode, error_classes
from app.formats.tflite_operators import BUILTINS
from app.graph.composites import COMPOSITES
from app.results.metrics import METRICS
from app.schemas.measurements import Outcome
from app.schemas.placements import PlacementRequest
from app.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def keys(model):
    return [field.alias for field in model.model_fields.values()]


def quoted(page, start=""):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    return set(re.findall(r"`([^`\n]+)`", text[text.index(start) :]))


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("placement", keys(PlacementRequest)),
        ("capabilities", [*keys(Capabilities), *keys(Rule)]),
        ("graphs", [*BUILTINS, *(op for op in KERNELS if "." not in op)]),
        ("graphs", [op.rpartition(".")[2] for op in COMPOSITES if not op.startswith("tflite.")]),
        ("cli", [f"muster {name}" for name in typer.main.get_command(cli).commands]),
    ],
)
def test_everything_is_listed(page, names):
    assert set(names) - quoted(page) == set()


@pytest.mark.parametrize(
    ("page", "start", "pattern", "names"),
    [
        ("api", "## Errors", "[A-Z_]{4,}", {*error_classes(), *FaultCode}),
        (
            "results",
            "## Metrics",
            "[a-z]+(Us|Uj|Bytes|W|Db|C|Seconds|Share)|fallbacks|agreement|perplexity|offloadedLayers|firstTokenUs|[a-zA-Z]+PerSecond|top[0-9]|p[0-9]+Us",
            set(METRICS),
        ),
        ("results", "## Verdicts", "[A-Z_]{4,}", set(Outcome)),
        ("placement", "## Reasons", "[A-Z_]{4,}", set(ReasonCode)),
        ("cli", "## Settings", "MUSTER_.*", {f"MUSTER_{name.upper()}" for name in Settings.model_fields}),
    ],
)
def test_a_list_has_no_more_and_no_less(page, start, pattern, names):
    assert {word for word in quoted(page, start) if re.fullmatch(pattern, word)} == names


def test_every_method_of_the_client_is_listed_with_its_parameters():
    listed = {text.replace("*", "") for text in quoted("client", "## Methods")}
    for name, method in inspect.getmembers(Client, inspect.isfunction):
        if not name.startswith("_"):
            assert f"{name}({', '.join(list(inspect.signature(method).parameters)[1:])})" in listed


def test_every_route_is_listed(sqlite_server):
    routes = [path[3:] for path in sqlite_server.http.get("/openapi.json").json()["paths"] if path.startswith("/v1")]
    assert set(routes) - {word.split()[-1] for word in quoted("api")} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        found = page.parent / target if target else page
        assert found.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", found.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings], (target, anchor)
