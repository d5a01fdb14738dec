"""Says which optional part of the install is missing."""

from importlib.util import find_spec

from app.errors import MissingExtra

_MODULES = {
    "server": ("fastapi", "uvicorn", "sqlalchemy", "alembic", "fsspec", "distributed", "cryptography"),
    "worker": ("distributed", "cryptography"),
    "postgres": ("psycopg",),
    "cupy": ("cupy",),
    "onnxruntime": ("onnxruntime",),
}


def require(extra: str) -> None:
    missing = [module for module in _MODULES[extra] if find_spec(module) is None]
    if missing:
        raise MissingExtra(
            f"This needs the '{extra}' extra ({missing[0]} is not installed). "
            f"Install Muster again with it; in a checkout: pip install '.[{extra}]'"
        )
