"""What every page shares: the signed-in user, CSRF protection, and rendering."""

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
from app.api.bodies import whole_body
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


def _check_csrf_token(request: Request, given: str | None) -> None:
    """Refuses forms from other sites. Bearer requests are exempt, as a browser never adds that header by itself."""
    if "authorization" in request.headers:
        return
    if not hmac.compare_digest((given or "").encode(), csrf_token(request).encode()):
        raise Forbidden("This form did not come from a current page of Muster. Reload the page and try again.")


async def read_form(request: Request) -> dict[str, str]:
    body = await whole_body(request, _FORM_BYTES)
    return {key: value.replace("\0", "") for key, value in parse_qsl(body.decode(errors="replace"))}


async def _checked_form(request: Request) -> dict[str, str]:
    form = await read_form(request)
    _check_csrf_token(request, form.pop("csrf", None))
    return form


async def _check_upload(request: Request) -> None:
    _check_csrf_token(request, request.headers.get("x-csrf-token"))


Viewer = Annotated[TokenInfo, Depends(viewer)]
Form = Annotated[dict[str, str], Depends(_checked_form)]
CSRF_CHECKED_UPLOAD = [Depends(_check_upload)]


def render(request: Request, template: str, status: int = 200, **context: Any) -> HTMLResponse:
    actor = getattr(request.state, "actor", None)

    def link(**changes: Any) -> str:
        """This page with some of its query changed."""
        kept = [(key, value) for key, value in request.query_params.multi_items() if key not in changes]
        changed = [(key, value) for key, value in changes.items() if value]
        query = urlencode(kept + changed)
        return f"{request.url.path}?{query}" if query else request.url.path

    shared = {"actor": actor, "csrf": csrf_token(request), "link": link, "path": request.url.path}
    allowed = {"may": lambda right, device=None: actor is not None and may(actor, right, device)}
    return HTMLResponse(_templates.get_template(template).render(**shared, **allowed, **context), status, _HEADERS)


def redirect(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303)
