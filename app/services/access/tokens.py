"""Issues, checks and revokes tokens."""

import logging
import secrets
import time

from app.base.cache import Cache
from app.errors import Conflict, Forbidden, NotFound, RateLimited, Unauthenticated
from app.schemas.common import Page
from app.schemas.tokens import NewToken, Role, TokenInfo, TokenRequest
from app.services.access.rights import Right, require
from app.services.paging import page
from app.settings import Settings
from app.store import audit, tokens
from app.store.database import Database, lock_and_bump_version

log = logging.getLogger(__name__)

# How long another replica may go on honouring a revoked token.
_TRUST_SECONDS = 1.0
_FIRST = TokenRequest(name="admin", role=Role.ADMIN)


def _new_secret() -> str:
    return "mst_" + secrets.token_urlsafe(32)


class Tokens:
    def __init__(self, database: Database, requests_per_minute: int) -> None:
        self._allowance = requests_per_minute
        self._buckets: Cache[str, tuple[float, float]] = Cache(10_000)
        self._database = database
        self._recent: Cache[str, tuple[TokenInfo, float]] = Cache(10_000)

    def ensure_admin(self, settings: Settings) -> None:
        """Makes MUSTER_ADMIN_TOKEN the token named admin. Without it, keeps a working one in the data folder."""
        path = settings.token_file
        with self._database.write() as connection:
            lock_and_bump_version(connection)
            if settings.admin_token:
                secret = settings.admin_token.get_secret_value().strip()
                if tokens.was_issued(connection, secret):
                    if not tokens.find(connection, tokens.digest_of(secret)):
                        log.warning("MUSTER_ADMIN_TOKEN was revoked or replaced, and stays so. Set a new one.")
                    return
            elif path.exists() and tokens.find(connection, tokens.digest_of(path.read_text().strip())):
                return
            elif tokens.named(connection, _FIRST.name) and not self._database.is_sqlite:
                return  # It belongs to another replica.
            else:
                secret = _new_secret()
                path.unlink(missing_ok=True)
                path.touch(0o600)
                path.write_text(secret + "\n")
            tokens.revoke(connection, _FIRST.name)
            tokens.add(connection, _FIRST, secret)

    def recently_checked(self, secret: str) -> TokenInfo | None:
        """The token, if it was checked a moment ago. This needs no SQL."""
        info, checked_at = self._recent.get(tokens.digest_of(secret)) or (None, 0.0)
        return info if time.monotonic() - checked_at < _TRUST_SECONDS else None

    def authenticate(self, secret: str) -> TokenInfo:
        digest, checked_at = tokens.digest_of(secret), time.monotonic()
        with self._database.read() as connection:
            info = tokens.find(connection, digest)
        if info is None:
            raise Unauthenticated("The token is not known here, or was revoked. Check MUSTER_TOKEN.")
        return self._recent.put(digest, (info, checked_at))[0]

    def count_request(self, actor: TokenInfo) -> None:
        """A token bucket that holds one minute's allowance."""
        moment = time.monotonic()
        left, since = self._buckets.get(actor.name) or (self._allowance, moment)
        left = min(left + (moment - since) * self._allowance / 60, self._allowance)
        if left < 1:
            raise RateLimited(
                f"'{actor.name}' is past {self._allowance} requests a minute. "
                "Slow down, or raise MUSTER_MAX_REQUESTS_PER_MINUTE."
            )
        self._buckets.put(actor.name, (left - 1, moment))

    def create(self, actor: TokenInfo, request: TokenRequest) -> NewToken:
        require(actor, Right.ADMINISTER)
        if actor.devices and request.devices != actor.devices:
            raise Forbidden(f"A token limited to {actor.devices} can only make tokens with the same limit.")
        secret = _new_secret()
        with self._database.write() as connection:
            lock_and_bump_version(connection)
            if tokens.named(connection, request.name):
                raise Conflict(f"A token named '{request.name}' exists. Revoke it, or choose another name.")
            audit.add(
                connection, actor.name, "create token", request.name, detail=f"{request.role} {request.devices or '*'}"
            )
            return NewToken(**dict(tokens.add(connection, request, secret)), token=secret)

    def list(self, actor: TokenInfo, limit: int, cursor: str | None) -> Page[TokenInfo]:
        require(actor, Right.ADMINISTER)
        with self._database.read() as connection:
            return page(tokens.listed(connection, limit + 1, cursor or ""), limit, lambda token: token.name)

    def revoke(self, actor: TokenInfo, name: str) -> None:
        require(actor, Right.ADMINISTER)
        with self._database.write() as connection:
            if actor.devices and (target := tokens.named(connection, name)) and target.devices != actor.devices:
                raise Forbidden(f"A token limited to {actor.devices} can only revoke tokens with the same limit.")
            if not tokens.revoke(connection, name):
                raise NotFound(f"There is no token '{name}'.")
            audit.add(connection, actor.name, "revoke token", name)
        self._recent.clear()
