"""The inputs that are kept with a model, for its benchmarks. Their tensors are a file."""

import sqlalchemy as sa

from app.store.database import Connection
from app.store.tables import model_inputs


def put(connection: Connection, model: str, digest: str | None) -> None:
    """None removes them."""
    connection.execute(model_inputs.delete().where(model_inputs.c.model == model))
    if digest:
        connection.execute(model_inputs.insert().values(model=model, digest=digest))


def digest_of(connection: Connection, model: str) -> str | None:
    return connection.scalar(sa.select(model_inputs.c.digest).where(model_inputs.c.model == model))
