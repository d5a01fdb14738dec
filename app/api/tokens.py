"""Access tokens."""

from typing import Annotated

from fastapi import APIRouter

from app.api import examples
from app.api.document_route import DocumentRoute, with_examples
from app.api.guards import needs
from app.api.problems import documented
from app.api.requests import Caller, Cursor, Limit, PathName, ServicesDep
from app.schemas.common import Page
from app.schemas.tokens import NewToken, TokenInfo, TokenRequest
from app.services.access.rights import Right

router = APIRouter(prefix="/tokens", tags=["tokens"], responses=documented(403), route_class=DocumentRoute)


@router.post("", status_code=201, responses=documented(400, 409, 413), dependencies=[needs(Right.ADMINISTER)])
def create_token(
    services: ServicesDep, actor: Caller, request: Annotated[TokenRequest, with_examples(ci=examples.TOKEN)]
) -> NewToken:
    return services.tokens.create(actor, request)


@router.get("")
def list_tokens(services: ServicesDep, actor: Caller, limit: Limit = 100, cursor: Cursor = None) -> Page[TokenInfo]:
    return services.tokens.list(actor, limit, cursor)


@router.delete("/{name}", status_code=204, responses=documented(404))
def revoke_token(services: ServicesDep, actor: Caller, name: PathName) -> None:
    services.tokens.revoke(actor, name)
