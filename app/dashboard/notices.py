"""A word that something was done. It travels to the next page in a cookie, signed by the viewer's session."""

import base64
import hmac
import json
from typing import NamedTuple

from fastapi import Request, Response

from app.dashboard.viewers import signature

_COOKIE = "muster_done"
# The script removes it once it is shown.
_SECONDS_KEPT = 10


class Notice(NamedTuple):
    text: str
    # The address of the form that takes it back.
    undo: str | None = None


def leave(request: Request, response: Response, notice: Notice) -> None:
    content = base64.b32encode(json.dumps(notice).encode()).decode().replace("=", "-")
    signed = signature(request, f"notice {content}")
    response.set_cookie(_COOKIE, f"{content}.{signed}", _SECONDS_KEPT, samesite="lax")


def left_for(request: Request) -> Notice | None:
    content, _, signed = request.cookies.get(_COOKIE, "").partition(".")
    if not hmac.compare_digest(signed.encode(errors="replace"), signature(request, f"notice {content}").encode()):
        return None
    return Notice(*json.loads(base64.b32decode(content.replace("-", "="))))
