"""What is checked before a route reads its body or does its work."""

from dataclasses import dataclass
from typing import Any

from fastapi import Depends, Request, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute

from app.api.requests import AnyCaller
from app.errors import FaultCode, Invalid, pointer, suggestion
from app.services.access.rights import Right, require


@dataclass(frozen=True)
class RoleCheck:
    """Services check rights too. This does so first, since reading a body costs memory."""

    right: Right

    async def __call__(self, actor: AnyCaller) -> None:
        require(actor, self.right)


def needs(right: Right) -> Any:
    """For the `dependencies` of a route that has a body."""
    return Depends(RoleCheck(right))


async def refuse_unknown_query_keys(request: Request) -> None:
    """On a route that writes, a key that is passed over may have been meant to hold it back, as `dryRun` does."""
    if request.method in ("GET", "HEAD") or not request.query_params:
        return
    known = _query_keys(request.scope["route"])
    for key in request.query_params:
        if key not in known:
            hint = suggestion(key, known) or f" This route takes: {', '.join(known) or 'none'}."
            raise Invalid.at(pointer(key[:100]), f"Unknown query key '{key[:100]}'.{hint}", FaultCode.UNKNOWN_KEY)


def _query_keys(route: APIRoute) -> list[str]:
    fields = get_flat_params(route.dependant)
    return [field.alias for field in fields if not isinstance(field.field_info, params.Path | params.Header)]
