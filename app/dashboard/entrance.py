"""The pages that need no token: signing in and out, and the API's documentation."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from app.api.requests import ServicesDep
from app.dashboard.pages import COOKIE, Form, fields, go_to, render
from app.errors import Forbidden, Unauthenticated
from app.services.access.sessions import SESSION_LIFE

router = APIRouter()
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


def _enter(request: Request, session: str, destination: str) -> Response:
    response = go_to(destination if _OWN_PATH.fullmatch(destination) else "/")
    secure, seconds = request.url.scheme == "https", int(SESSION_LIFE.total_seconds())
    response.set_cookie(COOKIE, session, seconds, secure=secure, httponly=True, samesite="lax")
    return response


@router.get("/sign-in")
def sign_in_page(request: Request, services: ServicesDep, code: str = "", next: str = "/") -> Response:
    try:
        return (
            _enter(request, services.sessions.redeem(code), next)
            if code
            else render(request, "sign_in.html", next=next)
        )
    except Unauthenticated as refusal:
        return render(request, "sign_in.html", 401, next=next, problem=refusal.detail)


@router.post("/sign-in")
def sign_in(request: Request, services: ServicesDep, form: Annotated[dict[str, str], Depends(fields)]) -> Response:
    # There is no session yet to tie a token to, so the browser's own word about the form's origin decides.
    origin = request.headers.get("origin")
    own = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not (own or request.headers.get("sec-fetch-site") == "same-origin"):
        raise Forbidden("Sign in from Muster's own page.")
    try:
        return _enter(request, services.sessions.open(form.get("token", "")), form.get("next", "/"))
    except Unauthenticated as refusal:
        return render(request, "sign_in.html", 401, next=form.get("next", "/"), problem=refusal.detail)


@router.post("/sign-out")
def sign_out(request: Request, services: ServicesDep, form: Form) -> Response:
    services.sessions.close(request.cookies.get(COOKIE, ""))
    response = go_to("/sign-in")
    response.delete_cookie(COOKIE)
    return response


@router.get("/docs")
def api_docs(request: Request) -> Response:
    return render(request, "docs.html", api=request.app.openapi())
