"""Who is looking at a page, and whether a form really came from them."""

import asyncio
import hashlib
import hmac
from typing import Annotated

from fastapi import Depends, Request

from app.api.requests import admit, authenticate, services_of
from app.errors import Forbidden, Unauthenticated
from app.schemas.tokens import TokenInfo

COOKIE = "muster_session"


async def viewer(request: Request) -> TokenInfo:
    if "authorization" in request.headers:
        return await authenticate(request)
    actor = await asyncio.to_thread(services_of(request).sessions.holder, request.cookies.get(COOKIE, ""))
    if actor is None:
        raise Unauthenticated("")
    return admit(request, actor)


Viewer = Annotated[TokenInfo, Depends(viewer)]


def signature(request: Request, text: str) -> str:
    session = request.cookies.get(COOKIE, "")
    return hmac.new(session.encode(errors="replace"), text.encode(errors="replace"), hashlib.sha256).hexdigest()


def csrf_token(request: Request) -> str:
    return signature(request, "forms")


def check_csrf_token(request: Request, given: str | None) -> None:
    """Refuses forms from other sites. Bearer requests are exempt, as a browser never adds that header by itself."""
    if "authorization" in request.headers:
        return
    if not hmac.compare_digest((given or "").encode(), csrf_token(request).encode()):
        raise Forbidden("This form did not come from a current page of Muster. Reload the page and try again.")
