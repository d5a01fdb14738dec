"""`muster models`."""

from typing import TYPE_CHECKING, Annotated

import typer

from app.base.units import counted, size
from app.cli.common.arguments import Format, Signature, default_command, signature_note, split_reference
from app.cli.common.files import store_model
from app.cli.common.output import AsJson, connect, print_json, print_list, say, table

if TYPE_CHECKING:
    from app.schemas.models import ModelInfo

cli = typer.Typer(help="Store, list, show and remove models.", rich_markup_mode=None)


@default_command(cli, "list")
def list_models(as_json: AsJson = False) -> None:
    """List the latest version of each model."""
    with connect() as client:
        models = list(client.models())
    rows = ((x.name, x.version, x.format, size(x.bytes), x.operations or None) for x in models)
    headers = ("Name", "Version>", "Format", "Size>", "Operations>")
    print_list(as_json, models, headers, rows, "No models. Try: muster models add FILE")


@cli.command()
def add(
    file: Annotated[str, typer.Argument(help="The path or URL of a model's file. With --format, any file or folder.")],
    name: Annotated[str | None, typer.Option(help="[default: the file's name]")] = None,
    signature: Signature = None,
    stated_format: Format = None,
    as_json: AsJson = False,
) -> None:
    """Store a model, with the other files that it consists of."""
    with connect() as client:
        _print_model(store_model(client, file, name, signature, stated_format=stated_format), as_json)


@cli.command()
def show(name: str, version: int | None = None, as_json: AsJson = False) -> None:
    """Show a model's inputs, outputs and operators."""
    with connect() as client:
        _print_model(client.model(name, version), as_json)


@cli.command()
def remove(name: Annotated[str, typer.Argument(help="NAME for every version, or NAME@VERSION.")]) -> None:
    """Remove a model, or one version of it."""
    with connect() as client:
        client.remove_model(*split_reference(name))
    say(f"Removed {name}.")


def _print_model(model: "ModelInfo", as_json: bool) -> None:
    from app.graph.ir import describe_shape

    if as_json:
        print_json(model)
        return
    about = f"{model.format}, {size(model.bytes)}"
    if len(model.parts) > 1:
        about += f" in {len(model.parts)} files"
    if model.operations or model.has_graph:
        about += f", {counted(model.operations, 'operation')}"
    say(f"{model.name}, version {model.version}: {about}", "bold")
    rows = []
    for side, tensors in (("input", model.inputs), ("output", model.outputs)):
        for tensor in tensors:
            shape = None if tensor.shape is None else tuple(tensor.shape)
            name = f"{tensor.name}, or {tensor.alias}" if tensor.alias else tensor.name
            rows.append((side, name, tensor.type, describe_shape(shape)))
    table(("", "", "", ""), rows)
    if len(model.signatures) > 1:
        say(signature_note(model))
    table(("", ""), model.facts.items())
    if model.operators:
        say("Operators: " + ", ".join(f"{op} ({count})" for op, count in model.operators.items()))
    if not model.has_graph:
        say(f"Muster reads no graph from it, so only a device that takes {model.format} files measures or runs it.")
    elif model.unrunnable:
        remedy = "It can be placed but not run" if model.format == "json" else "Only a vendor's runtime can run it"
        say(f"{remedy}: Muster has no kernel for {', '.join(model.unrunnable)}.", "yellow")
