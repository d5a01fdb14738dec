"""What every page shares: who is looking, the guard on forms, and rendering."""

import asyncio
import hashlib
import hmac
import math
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode

import jinja2
from fastapi import Depends, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from app import __version__
from app.api.bodies import chunks
from app.api.requests import admit, authenticate, services_of
from app.base import units
from app.errors import Forbidden, Unauthenticated
from app.graph.ir import describe_shape
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, may

COOKIE = "muster_session"
_FORM_BYTES = 64 * 1024
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def heat(ratio: float) -> int:
    """From 0, sixteen times faster than the reference CPU, to 6, four times slower."""
    return min(max(round(math.log2(ratio)) + 4, 0), 6)


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("app.dashboard"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(duration=units.duration, size=units.size, counted=units.counted, heat=heat)
_templates.filters.update(shape=describe_shape, moment=lambda time: f"{time:%Y-%m-%d %H:%M}" if time else "")
_templates.globals.update(version=__version__, Right=Right)


def csrf_token(request: Request) -> str:
    return hmac.new(request.cookies.get(COOKIE, "").encode(errors="replace"), b"forms", hashlib.sha256).hexdigest()


async def viewer(request: Request) -> TokenInfo:
    if "authorization" in request.headers:
        return await authenticate(request)
    actor = await asyncio.to_thread(services_of(request).sessions.holder, request.cookies.get(COOKIE, ""))
    if actor is None:
        raise Unauthenticated("")
    return admit(request, actor)


def check_origin(request: Request, given: str | None) -> None:
    """A browser sends cookies with any site's form, but only our own pages know the token. It sends no bearer."""
    if "authorization" not in request.headers and not hmac.compare_digest(
        (given or "").encode(), csrf_token(request).encode()
    ):
        raise Forbidden("This form did not come from a current page of Muster. Reload the page and try again.")


async def fields(request: Request) -> dict[str, str]:
    body = b"".join([chunk async for chunk in chunks(request, _FORM_BYTES)])
    return {key: value.replace("\0", "") for key, value in parse_qsl(body.decode(errors="replace"))}


async def _guarded_fields(request: Request) -> dict[str, str]:
    form = await fields(request)
    check_origin(request, form.pop("csrf", None))
    return form


async def _guarded_upload(request: Request) -> None:
    check_origin(request, request.headers.get("x-csrf-token"))


Viewer = Annotated[TokenInfo, Depends(viewer)]
Form = Annotated[dict[str, str], Depends(_guarded_fields)]
GUARDED_UPLOAD = [Depends(_guarded_upload)]


def render(request: Request, template: str, status: int = 200, **context: Any) -> HTMLResponse:
    actor = getattr(request.state, "actor", None)

    def link(**changes: Any) -> str:
        """This page with some of its query changed."""
        kept = [(key, value) for key, value in request.query_params.multi_items() if key not in changes]
        return request.url.path + f"?{urlencode(kept + [pair for pair in changes.items() if pair[1]])}".rstrip("?")

    shared = {"actor": actor, "csrf": csrf_token(request), "link": link, "path": request.url.path}
    allowed = {"may": lambda right, device=None: actor is not None and may(actor, right, device)}
    return HTMLResponse(_templates.get_template(template).render(**shared, **allowed, **context), status, _HEADERS)


def go_to(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303)
