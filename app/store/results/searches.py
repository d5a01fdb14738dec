"""A tuning is a benchmark with a search for each model and device. A search's trials are its measurements."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from app.base.documents import ResponseModel
from app.schemas.agents import Task
from app.store.database import Connection
from app.store.tables import searches


class SearchTerms(ResponseModel):
    metric: str
    budgets: list[str]
    # That of a final.
    task: Task
    incumbent: dict[str, str]
    explores: bool = True
    limit_seconds: float | None = None
    started_at: datetime
    started_by: str


class Conclusion(ResponseModel):
    """With the ids of measurements."""

    default: str | None = None
    best: str | None = None
    speed_up: float | None = None
    reason: str | None = None


class StoredSearch(NamedTuple):
    device: str
    model: str
    terms: SearchTerms
    conclusion: Conclusion | None = None


def add(connection: Connection, tuning_id: str, added: Sequence[StoredSearch]) -> None:
    rows = [{"device": x.device, "model": x.model, "terms": x.terms.model_dump(mode="json")} for x in added]
    connection.execute(searches.insert().values(benchmark_id=tuning_id), rows)


def of_tuning(connection: Connection, tuning_id: str, **equal: str) -> list[StoredSearch]:
    query = sa.select(searches).filter_by(benchmark_id=tuning_id, **equal).order_by(searches.c.model, searches.c.device)
    return [
        StoredSearch(
            row.device,
            row.model,
            SearchTerms.model_validate(row.terms),
            None if row.conclusion is None else Conclusion.model_validate(row.conclusion),
        )
        for row in connection.execute(query)
    ]


def count(connection: Connection, tuning_id: str) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(searches.c.benchmark_id == tuning_id)) or 0


def conclude(connection: Connection, tuning_id: str, search: StoredSearch, conclusion: Conclusion) -> None:
    this = searches.update().filter_by(benchmark_id=tuning_id, device=search.device, model=search.model)
    connection.execute(this.values(conclusion=conclusion.model_dump(mode="json")))
