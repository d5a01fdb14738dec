"""Says which optional part of the install is missing."""

from importlib.util import find_spec

from app.errors import MissingExtra

_WORKER_MODULES = ("distributed", "cryptography")
_SERVER_MODULES = (
    "fastapi",
    "uvicorn",
    "sqlalchemy",
    "alembic",
    "asv",
    "fsspec",
    "safetensors",
    "python_multipart",
    *_WORKER_MODULES,
)


def require(extra: str, *modules: str) -> None:
    """Raises unless these modules, which the extra installs, are there."""
    for module in modules:
        if find_spec(module) is None:
            raise MissingExtra(
                f"This needs the '{extra}' extra ({module} is not installed). "
                f"Install Muster again with it; in a checkout: pip install '.[{extra}]'"
            )


def require_server() -> None:
    require("server", *_SERVER_MODULES)


def require_worker() -> None:
    require("worker", *_WORKER_MODULES)
