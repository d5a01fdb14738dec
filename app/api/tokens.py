"""Access tokens."""

from fastapi import APIRouter

from app.api import examples
from app.api.problems import documented
from app.api.requests import Body, Caller, Cursor, Limit, PathName, ServicesDep, accepts
from app.base.text import parse_json
from app.schemas.common import Page
from app.schemas.tokens import NewToken, TokenInfo, TokenRequest

router = APIRouter(prefix="/tokens", tags=["tokens"], responses=documented(403))


@router.post(
    "", status_code=201, responses=documented(400, 409, 413), openapi_extra=accepts(TokenRequest, ci=examples.TOKEN)
)
def create_token(services: ServicesDep, actor: Caller, body: Body) -> NewToken:
    return services.tokens.create(actor, TokenRequest.parse(parse_json(body)))


@router.get("")
def list_tokens(services: ServicesDep, actor: Caller, limit: Limit = 100, cursor: Cursor = None) -> Page[TokenInfo]:
    return services.tokens.list(actor, limit, cursor)


@router.delete("/{name}", status_code=204, responses=documented(404))
def revoke_token(services: ServicesDep, actor: Caller, name: PathName) -> None:
    services.tokens.revoke(actor, name)
