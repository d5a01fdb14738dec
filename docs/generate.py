"""Fills the manual's lists from the code. `make docs` runs it, and a test fails while a list is out of date."""

import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer
from fastapi import FastAPI

from app import errors
from app.api.problems import status_of
from app.api.routes import install
from app.backends import option_meanings
from app.backends.table import BACKENDS
from app.capability.reasons import ReasonCode
from app.cli.main import cli
from app.client import Client
from app.engine.kernels import KERNELS
from app.formats.tflite_operators import BUILTINS
from app.graph.composites import COMPOSITES
from app.reports.measurements import FAILURES
from app.results.metric_meanings import MEANINGS
from app.results.metrics import METRICS, SHARE, Metric
from app.settings import MIB, Settings

FOLDER = Path(__file__).parent
_BLOCK = re.compile(r"(<!--generated:(\w+)-->\n).*?(<!--end-->)", re.DOTALL)


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    head, *body = ("| " + " | ".join(map(str, row)) + " |" for row in (headings, *rows))
    return "\n".join([head, "|" + "---|" * len(headings), *body]).replace("|  |", "| |")


def _names(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in names), 120, break_long_words=False)


def _first_sentence(text: str) -> str:
    return text.split("\n")[0].partition(". ")[0].removesuffix(".")


def commands() -> str:
    def rows() -> Iterator[tuple[str, str]]:
        group: Any = typer.main.get_command(cli)
        for name, command in group.commands.items():
            below = getattr(command, "commands", ())
            yield f"`{name}`", ", ".join(f"`{x}`" for x in below) or _first_sentence(command.help)

    return _table(("`muster`", "Does, or has the commands"), rows())


def settings() -> str:
    def default_of(name: str, value: Any) -> str:
        return f"{value // MIB:,} MiB" if name.endswith("_bytes") else "" if value is None else str(value)

    fields = Settings.model_fields.items()
    rows = ((f"`MUSTER_{name.upper()}`", default_of(name, x.default), x.description) for name, x in fields)
    return _table(("Variable", "Default", "Meaning"), rows)


def _room_of(metric: Metric) -> str:
    if metric.room is None:
        return ""
    share, amount, takes_threshold = metric.room
    parts = [f"{share:.0%}" if share else "Threshold" if takes_threshold else ""]
    if amount:
        parts.append(f"{100 * amount:g} point" if metric.unit is SHARE else metric.write(amount))
    return " + ".join(filter(None, parts)) or "None at all"


def metrics() -> str:
    return _table(("Metric", "Is", "Room"), ((f"`{x}`", MEANINGS[x], _room_of(METRICS[x])) for x in METRICS))


def options() -> str:
    names_by_options: dict[int, list[str]] = {}
    for name, family in BACKENDS.items():
        names_by_options.setdefault(id(family.options), []).append(name)
    groups = {"Every back end": option_meanings.OF_ALL}
    groups |= {" and ".join(names): BACKENDS[names[0]].options for names in names_by_options.values()}

    def table_of(meanings: dict[str, str]) -> str:
        rows = ((key if key == option_meanings.OTHERS else f"`{key}`", text) for key, text in meanings.items())
        return _table(("Option", "Is"), rows)

    return "\n\n".join(f"### {title}\n\n{table_of(dict(meanings))}" for title, meanings in groups.items() if meanings)


def routes() -> str:
    app = FastAPI()
    install(app)
    by_resource = defaultdict(list)
    for path, methods in app.openapi()["paths"].items():
        if path.startswith("/v1/"):
            resource, slash, rest = path.removeprefix("/v1/").partition("/")
            by_resource[resource].append(f"{'/'.join(methods).upper()} `{slash}{rest}`".removesuffix(" ``"))
    return _table(("Under `/v1`", "Takes"), ((f"`/{name}`", "; ".join(x)) for name, x in sorted(by_resource.items())))


def error_codes() -> str:
    def row(kind: type[errors.MusterError]) -> tuple[str, object, str]:
        status = status_of(kind(""))
        is_of_no_answer = issubclass(kind, errors.RunFailed) or (status == 500 and kind is not errors.MusterError)
        return f"`{kind.code}`", "" if is_of_no_answer else status, (kind.__doc__ or "").removesuffix(".")

    return _table(("Code", "Status", "Means"), map(row, errors.error_classes().values()))


def fault_codes() -> str:
    return _names(errors.FaultCode)


def failure_codes() -> str:
    return _table(("Code", "Means"), ((f"`{code}`", text.removesuffix(".")) for code, text in FAILURES.items()))


def reason_codes() -> str:
    return _names(ReasonCode)


def client_methods() -> str:
    return _names(name for name, _ in inspect.getmembers(Client, inspect.isfunction) if not name.startswith("_"))


def tuned_kernels() -> str:
    return _names(sorted(op for op in KERNELS if "." not in op))


def tflite_builtins() -> str:
    return _names(sorted(BUILTINS))


def composites() -> str:
    def of(domain: str) -> str:
        return _names(sorted(op.removeprefix(f"{domain}.") for op in COMPOSITES if op.startswith(f"{domain}.")))

    return (
        f"In `com.microsoft`:\n{of('com.microsoft')}.\n\nOf ONNX Runtime, in ONNX's own domain:\n{of('onnxruntime')}."
    )


def filled(text: str) -> str:
    return _BLOCK.sub(lambda block: f"{block[1]}{globals()[block[2]]()}\n{block[3]}", text)


if __name__ == "__main__":
    for page in FOLDER.rglob("*.md"):
        page.write_text(filled(page.read_text()))
