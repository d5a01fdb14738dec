"""Who may do what."""

from enum import Enum
from fnmatch import fnmatchcase

from app.errors import Forbidden
from app.schemas.tokens import Role, TokenInfo


class Right(Enum):
    """Each value is the action in words, for error messages, and the roles that may take it besides admin."""

    READ = "read and plan", (Role.READ, Role.RUN, Role.UPLOAD, Role.WORKER)
    RUN = "run graphs", (Role.RUN,)
    STORE_MODELS = "store models", (Role.RUN, Role.UPLOAD)
    BENCHMARK = "start and cancel benchmarks and checks", (Role.RUN, Role.UPLOAD)
    MEASURE = "do an agent's work", (Role.AGENT, Role.WORKER)
    UPLOAD = "change devices", (Role.UPLOAD, Role.WORKER)
    OVERRULE = "quarantine and remove devices, accept regressions and remove measurements", (Role.UPLOAD,)
    JOIN = "join the cluster", (Role.WORKER,)
    ADMINISTER = "administer the server", ()

    def __init__(self, action: str, roles: tuple[Role, ...]) -> None:
        self.action = action
        self.roles = roles


def may(actor: TokenInfo, right: Right, device: str | None = None) -> bool:
    in_scope = device is None or fnmatchcase(device, actor.devices or "*")
    return in_scope and (actor.role is Role.ADMIN or actor.role in right.roles)


def require(actor: TokenInfo, right: Right, device: str | None = None) -> None:
    if not may(actor, right):
        needed = " or ".join([*right.roles, Role.ADMIN])
        raise Forbidden(
            f"The token '{actor.name}' has the role {actor.role}; to {right.action}, use one with {needed}."
        )
    if not may(actor, right, device):
        raise Forbidden(f"The token '{actor.name}' may change only devices named {actor.devices}, not '{device}'.")


def require_on_model(actor: TokenInfo, right: Right, model: str) -> None:
    require(actor, right)
    if not fnmatchcase(model, actor.models or "*"):
        raise Forbidden(f"The token '{actor.name}' may change only models named {actor.models}, not '{model}'.")
