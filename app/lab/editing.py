"""Adds to the text of a `muster.toml`. What is there stays as it was written."""

import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.items import AoT, InlineTable, Table

from app.base.text import printable
from app.errors import Invalid, Malformed
from app.graph.ir import Shape
from app.lab.file import FILE_NAME
from app.lab.proposals import Proposal
from app.lab.schema import SCHEMA_FILE_NAME

HEADER = f"""\
#:schema ./{SCHEMA_FILE_NAME}
# `muster bench` measures these models, and `muster check --base main` gates a change to them.
# Keys up here hold for every model. Without a selector, a model is measured on every device that takes it.
# selector = "tier=release"
# budgets = ["p99Us<=33ms"]
"""


def files_by_name(text: str) -> dict[str, str]:
    """It takes a file that has no model yet, which `Lab` would refuse."""
    try:
        models = tomllib.loads(text).get("models", {})
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Malformed(f"{FILE_NAME} is not TOML: {error}.") from None
    if not isinstance(models, dict) or not all(isinstance(entry, dict) for entry in models.values()):
        raise Invalid(f"{FILE_NAME}: give each model a table, as in [models.NAME], with its 'file'.")
    return {name: str(entry.get("file", "")) for name, entry in models.items()}


def shapes_example(open_shapes: Mapping[str, Shape | None]) -> str:
    def sizes(shape: Shape | None) -> str:
        return "..." if shape is None else ", ".join("N" if size is None else str(size) for size in shape)

    items = (f"{tomlkit.key(name).as_string()} = [{sizes(shape)}]" for name, shape in open_shapes.items())
    return f"shapes = [{{ {', '.join(items)} }}]"


def with_model(text: str, name: str, file: str, comments: Sequence[str] = ()) -> str:
    document = tomlkit.parse(text)
    if isinstance(models := document.get("models"), InlineTable):
        models[name] = {"file": file}
        return document.as_string()
    lines = ["", f"[models.{tomlkit.key(name).as_string()}]", f"file = {tomlkit.string(file).as_string()}"]
    lines += [f"# {printable(comment)}" for comment in comments]
    return text.removesuffix("\n") + "\n" + "\n".join(lines) + "\n"


def states_budgets(text: str, name: str) -> bool:
    """An empty list counts: it is how an entry declines proposals."""
    entry = tomllib.loads(text)["models"][name]
    parts = [entry, *entry.get("overrides", ()), *entry.get("scenarios", ())]
    return any(isinstance(part, dict) and "budgets" in part for part in parts)


def with_budgets(text: str, name: str, proposal: Proposal) -> str:
    document: Any = tomlkit.parse(text)
    entry = document["models"][name]
    # The comments and empty lines that end a table lead up to the next one, so they stay last.
    body = entry.value.body if isinstance(entry, Table) else []
    ending: list[Any] = []
    while body and body[-1][0] is None:
        ending.insert(0, body.pop())
    entry["budgets"] = proposal.budgets
    if proposal.overrides and "overrides" not in entry:
        entry["overrides"] = tomlkit.array().multiline(not isinstance(entry, InlineTable))
    for devices, budgets in proposal.overrides:
        override = tomlkit.table() if isinstance(entry["overrides"], AoT) else tomlkit.inline_table()
        override.update(devices=devices, budgets=budgets)
        entry["overrides"].append(override)
    body.extend(ending)
    return document.as_string()
