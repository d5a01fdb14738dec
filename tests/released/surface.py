"""Lists everything that programs may rely on, one fact to a line. A later release may only add lines.

It imports nothing else of the tests, so that `record.py` can run it under the interpreter of an older release.
"""

import inspect
import json
import sys
import typing

import typer
from pydantic import BaseModel

from app import client, errors, onnx_backend
from app.cli.main import cli
from app.settings import Settings


def surface(openapi, metrics):
    """`openapi` and `metrics` are what a running server answers at /openapi.json and /metrics."""
    facts = [
        *routes(openapi),
        *commands("muster", typer.main.get_command(cli)),
        *(f"setting MUSTER_{name.upper()}" for name in Settings.model_fields),
        *(f"metric {line.split()[2]}" for line in metrics.splitlines() if line.startswith("# TYPE muster_")),
        *python_names(),
    ]
    return sorted(set(facts))


def routes(openapi):
    schemas = openapi["components"]["schemas"]
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield route
            for parameter in operation.get("parameters", ()):
                yield f"{route} {parameter['in']} {parameter['name']}"
                if not parameter.get("required"):
                    yield f"{route} {parameter['in']} {parameter['name']} is optional"
            for content in operation.get("requestBody", {}).get("content", {}).values():
                yield from keys(f"{route} takes ", content["schema"], schemas, is_request=True)
            for status, response in operation["responses"].items():
                if status.startswith("2"):
                    for content in response.get("content", {}).values():
                        yield from keys(f"{route} gives ", content["schema"], schemas, is_request=False)


def keys(place, schema, schemas, is_request, entered=()):
    """Keys are named by their path from the route, so that a schema's own name is free to change."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        if name not in entered:
            yield from keys(place, schemas[name], schemas, is_request, (*entered, name))
        return
    for value in schema.get("enum", ()):
        yield f"{place} = {value}"
    for key, inner in schema.get("properties", {}).items():
        may_be_left_out = is_request and key not in schema.get("required", ())
        yield f"{place}/{key}"
        if may_be_left_out:
            yield f"{place}/{key} is optional"
        yield from keys(f"{place}/{key}", inner, schemas, is_request, entered)
    for inner in [*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")]:
        if isinstance(inner, dict):
            yield from keys(place, inner, schemas, is_request, entered)


def commands(words, command):
    yield words
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for position, argument in enumerate(arguments):
        yield f"{words} argument {position}"
        if not argument.required:
            yield f"{words} argument {position} is optional"
    for option in command.params:
        if option not in arguments:
            yield from (f"{words} {flag}" for flag in option.opts + option.secondary_opts)
            if not option.required:
                yield f"{words} {option.opts[0]} is optional"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from commands(f"{words} {name}", subcommand)


def python_names():
    methods = inspect.getmembers(client.Client, inspect.isfunction)
    public = {f"client.Client.{name}": method for name, method in methods if not name.startswith("_")}
    public["client.Client"] = client.Client.__init__
    public["client.outputs_of"] = client.outputs_of
    for name in ("is_compatible", "prepare", "run_model", "run_node", "supports_device"):
        public[f"onnx_backend.{name}"] = getattr(onnx_backend, name)
    for name, function in public.items():
        yield from parameters(name, function)
        if name.startswith("client."):
            yield from attributes(f"{name}()", typing.get_type_hints(function)["return"])
    for name, error in inspect.getmembers(errors, inspect.isclass):
        if issubclass(error, errors.MusterError):
            yield f"errors.{name} has the code {error.code}"
            yield from (f"errors.{name} is a {base.__name__}" for base in error.__mro__)


def parameters(name, function):
    yield name
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield f"{name} takes keyword options"
            continue
        yield f"{name} parameter {position} is {parameter.name}"
        if parameter.default is not parameter.empty:
            yield f"{name} parameter {parameter.name} is optional"


def attributes(place, annotation, entered=()):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel) and annotation not in entered:
        annotation.model_rebuild()
        for name, field in annotation.model_fields.items():
            yield f"{place}.{name}"
            yield from attributes(f"{place}.{name}", field.annotation, (*entered, annotation))
    for inner in typing.get_args(annotation):
        yield from attributes(place, inner, entered)


if __name__ == "__main__":
    print(*surface(**json.load(sys.stdin)), sep="\n")
