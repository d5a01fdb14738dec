"""Arguments that several commands share: a model, devices and shapes."""

import contextlib
import inspect
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.base.units import parse_shape
from app.cli.common.files import default_name, parse_pairs, store_model, upload_draft
from app.cli.common.output import say
from app.errors import Invalid, NotFound, StaleRevision

if TYPE_CHECKING:
    from app.client import Client
    from app.schemas.checks import Draft
    from app.schemas.models import ModelInfo

Devices = Annotated[list[str] | None, typer.Option("--device", "-d", help="Only this device. May be repeated.")]
Selector = Annotated[str | None, typer.Option("--selector", "-l", help="A label selector, such as lab=east.")]
Shapes = Annotated[list[str] | None, typer.Option("--shape", help="INPUT=1,3,224,224 for a dynamic model.")]
Store = Annotated[
    bool | None,
    typer.Option(help="Whether a file becomes the served version of its model. [default: only if its name is new]"),
]
Signature = Annotated[str | None, typer.Option(help="The entry point of a TFLite file. [default: serving_default]")]


def _format_name(name: str | None) -> str | None:
    if name is not None and not re.fullmatch("[A-Za-z0-9]{1,16}", name):
        raise Invalid(f"--format takes up to 16 letters and digits, as in --format rknn; not '{name}'.")
    return name and name.lower()


Format = Annotated[
    str | None,
    typer.Option("--format", callback=_format_name, help="For a file or folder that Muster does not know, as in rknn."),
]
_VERSIONED_NAME = re.compile(r"(.+)@([0-9]{1,9})")


def default_command(group: typer.Typer, name: str) -> Callable[[Callable[..., None]], None]:
    """Registers a command that also runs, with the same flags, when its group is called without one."""

    def register(command: Callable[..., None]) -> None:
        def run_unless_another(context: typer.Context, **flags: object) -> None:
            if context.invoked_subcommand is None:
                command(**flags)

        # Typer reads a callback's flags from its signature.
        context = inspect.signature(run_unless_another).parameters["context"]
        signature = inspect.Signature([context, *inspect.signature(command).parameters.values()])
        run_unless_another.__signature__ = signature  # type: ignore[attr-defined]
        group.callback(invoke_without_command=True)(run_unless_another)
        group.command(name)(command)

    return register


def names_a_file(model: str, stated_format: str | None = None) -> bool:
    path = Path(model)
    # Without a format, a folder may well be called after a stored model.
    if stated_format and path.is_dir():
        return True
    return path.is_file() or len(path.parts) > 1 or path.suffix.lower() in (".onnx", ".tflite", ".json")


def find_model(
    client: "Client", model: str, store: bool | None, stated_format: str | None = None
) -> "ModelInfo | Draft":
    """A file replaces the served version only on purpose. Otherwise it is a draft, unless its name is new."""
    if not names_a_file(model, stated_format):
        return client.model(*split_reference(model))
    name = default_name(model)
    if store or (store is None and not _is_stored(client, name)):
        # If someone else has just stored that name, this file is a draft after all.
        with contextlib.suppress(StaleRevision):
            stored = store_model(client, model, name, only_if_new=not store, stated_format=stated_format)
            say(f"Stored {model} as {name}, version {stored.version}.", stderr=True)
            if len(stored.signatures) > 1:
                say(signature_note(stored), stderr=True)
            return stored
    draft = upload_draft(client, model, stated_format=stated_format)
    if draft.stored_version:
        return client.model(name, draft.stored_version)
    if store is None:
        say(f"{model} differs from the stored {name}, which stays as it is. --store would replace it.", stderr=True)
    return draft


def _is_stored(client: "Client", name: str) -> bool:
    try:
        client.model(name)
    except NotFound:
        return False
    return True


def signature_note(model: "ModelInfo") -> str:
    listed = ", ".join(model.signatures)
    return f"It runs the signature {model.signature}, of: {listed}. `muster models add --signature` chooses another."


def split_reference(reference: str) -> tuple[str, int | None]:
    """NAME or NAME@VERSION."""
    versioned = _VERSIONED_NAME.fullmatch(reference)
    return (versioned[1], int(versioned[2])) if versioned else (reference, None)


def parse_cases(values: Iterable[str] | None) -> list[dict[str, list[int]]]:
    """Several shapes for one input are several cases. They pair in order, and an input with one shape keeps it."""
    by_input: dict[str, list[list[int]]] = {}
    for value in values or ():
        for name, text in parse_pairs([value], "--shape", "x=1,3,224,224").items():
            by_input.setdefault(name, []).append(parse_shape(text))
    count = max(map(len, by_input.values()), default=1)
    for name, shapes in by_input.items():
        if len(shapes) not in (1, count):
            raise Invalid(f"--shape gives {count} cases, and {len(shapes)} shapes for '{name}'. Give it 1 or {count}.")
    return [{name: shapes[at % len(shapes)] for name, shapes in by_input.items()} for at in range(count)]


def parse_shapes(values: Iterable[str] | None) -> dict[str, list[int]]:
    shapes, *others = parse_cases(values)
    if others:
        raise Invalid("This command takes one --shape for each input. `muster bench` and `check` take several.")
    return shapes
