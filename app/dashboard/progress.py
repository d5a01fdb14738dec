"""The benchmark that a page follows while it runs."""

from typing import Annotated, NamedTuple

from fastapi import Depends

from app.api.requests import QueryName, ServicesDep
from app.schemas.measurements import BenchmarkInfo


class FollowedBenchmark(NamedTuple):
    info: BenchmarkInfo
    without_result: int

    @property
    def is_unfinished(self) -> bool:
        return self.info.finished < self.info.total

    @property
    def share_done(self) -> float:
        return (self.info.finished + self.info.under_way) / (self.info.total or 1)


def follow(services: ServicesDep, benchmark: QueryName = None) -> FollowedBenchmark | None:
    if not benchmark:
        return None
    info = services.benchmarks.get(benchmark, with_measurements=False)
    return FollowedBenchmark(info, services.benchmarks.count_without_result(benchmark))


# The one that the page's query names.
Followed = Annotated[FollowedBenchmark | None, Depends(follow)]
