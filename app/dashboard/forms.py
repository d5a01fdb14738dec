"""Reads posted forms and the planning choices in them, and acts once on a form that is sent twice."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping, Sequence
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from starlette.datastructures import ImmutableMultiDict
from starlette.formparsers import MultiPartException, MultiPartParser

from app.api.bodies import Body
from app.api.requests import body_to_parse
from app.base.cache import Cache
from app.base.units import parse_shape
from app.dashboard.viewers import Viewer, check_csrf_token
from app.errors import Invalid, Malformed
from app.graph.ir import Graph, Shape
from app.schemas.measurements import Scenario
from app.schemas.plan_options import Preference
from app.services.access.rights import Right, require

_FORM_BYTES = 256 * 1024
# By the viewer and all that the form held. Each result is the address to go to.
_recent: Cache[str, asyncio.Task[str]] = Cache(1000)


# A form's texts. Those that were left blank are absent.
Fields = ImmutableMultiDict[str, str]


async def read_form(request: Request) -> Fields:
    body = await Body(request, _FORM_BYTES).whole()
    return Fields([(key, value.replace("\0", "")) for key, value in parse_qsl(body.decode(errors="replace"))])


async def _checked_form(request: Request) -> Fields:
    form = await read_form(request)
    check_csrf_token(request, form.get("csrf"))
    return form


async def _check_upload(request: Request) -> None:
    check_csrf_token(request, request.headers.get("x-csrf-token"))


async def _checked_form_with_files(request: Request, actor: Viewer) -> tuple[Fields, dict[str, tuple[str, bytes]]]:
    """Each file is its name and its content, by its field."""
    require(actor, Right.RUN)
    if not request.headers.get("content-type", "").startswith("multipart/"):
        return await _checked_form(request), {}

    async def body() -> AsyncGenerator[bytes, None]:
        async with body_to_parse(request) as content:
            yield content

    try:
        parts = await MultiPartParser(request.headers, body()).parse()
    except (MultiPartException, ValueError):
        raise Malformed("The form cannot be read. Send it again.") from None
    texts = []
    files = {}
    for key, part in parts.multi_items():
        if isinstance(part, str):
            texts += [(key, part.replace("\0", ""))] if part else []
        elif part.filename:
            files[key] = part.filename, await part.read()
    await parts.close()
    form = Fields(texts)
    check_csrf_token(request, form.get("csrf"))
    return form, files


Form = Annotated[Fields, Depends(_checked_form)]
FormWithFiles = Annotated[tuple[Fields, dict[str, tuple[str, bytes]]], Depends(_checked_form_with_files)]
CSRF_CHECKED_UPLOAD = [Depends(_check_upload)]


async def once(request: Request, form: Fields, act: Callable[[], Coroutine[Any, Any, str]]) -> str:
    """Each view of a page has its own `view` field, so only a double click repeats a form in full."""
    if "view" not in form:
        return await act()
    key = hashlib.sha256(repr((request.state.actor.name, request.url.path, form.multi_items())).encode()).hexdigest()
    task = _recent.get(key)
    if task is None or (task.done() and (task.cancelled() or task.exception())):
        task = _recent.put(key, asyncio.create_task(act()))
    return await asyncio.shield(task)


class SizeField(NamedTuple):
    """For an input with open sizes."""

    name: str
    stated: Shape | None
    text: str


def plan_options_in(form: Fields) -> dict[str, Any]:
    return {"preference": form.get("preference", Preference.FAST_SINGLE_ANSWER), "relaxed": "relaxed" in form}


def scenario_in(form: Fields) -> dict[str, Any]:
    """The form has every scenario's fields, as in `paced_rate`. Only those of the chosen one count."""
    scenario = form.get("scenario", Scenario.BURST)
    asked: dict[str, Any] = {"scenario": scenario}
    for key in ("seconds", "rate"):
        if text := form.get(f"{scenario}_{key}"):
            asked[key] = number_of(key, text)
    return asked


def number_of(key: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise Invalid(f"'{key}' takes a number, as in 30 or 0.5; not '{text[:40]}'.") from None


def shapes_in(form: Fields) -> dict[str, list[int]]:
    """Every size must be given. One that is taken to be 1 would time a model on a single pixel."""
    shapes = {}
    for name, text in typed_shapes(form).items():
        if not text.strip() or "?" in text:
            raise Invalid(f"Give every size of '{name}', as in 1,3,224,224.")
        shapes[name] = parse_shape(text)
    return shapes


def typed_shapes(form: Fields) -> dict[str, str]:
    return {name: form.get(f"shape_{at}", "") for at, name in enumerate(form.getlist("shape_name"))}


def size_fields(graph: Graph, shapes: Mapping[str, Sequence[int | None] | None]) -> list[SizeField]:
    """Filled in from `shapes`, with a question mark for each size that is still open."""
    fields = []
    for operand in map(graph.operands.__getitem__, graph.inputs):
        if not (operand.is_static or operand.container):
            sizes = shapes.get(operand.name, operand.shape)
            text = "?" if sizes is None else ",".join("?" if size is None else str(size) for size in sizes)
            fields.append(SizeField(operand.name, operand.shape, text or "[]"))
    return fields
