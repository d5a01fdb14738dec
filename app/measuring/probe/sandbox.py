"""Keeps a back end open in a child process for a probe's tests, so that a hang or a crash costs only one test."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

from app.backends.interface import Backend
from app.errors import MusterError, RunFailed, WorkerLost
from app.measuring.isolation import Child, ChildLost, Limits
from app.schemas.measurements import ErrorCode

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")
_START_SECONDS = 120
# This is set only in the child.
_backend: Backend | None = None


class Sandbox(AbstractContextManager["Sandbox"]):
    def __init__(self, open_backend: Callable[[], Backend], seconds: float = 15) -> None:
        self._open_backend = open_backend
        self._seconds = seconds
        self._child: Child | None = None

    def __exit__(self, *_: object) -> None:
        if self._child:
            self._child.close()
            self._child = None

    def call(self, function: Callable[Concatenate[Backend, P], T], *arguments: P.args, **_: P.kwargs) -> T:
        return self.call_within(self._seconds, function, *arguments)

    def call_within(self, seconds: float, function: Callable[..., T], *arguments: Any) -> T:
        if self._child is None:
            # A trivial call, so that opening the back end does not count against the first test's time.
            self._call(bool, (), _START_SECONDS)
        return self._call(function, arguments, seconds)

    def _call(self, function: Callable[..., T], arguments: tuple[Any, ...], seconds: float) -> T:
        self._child = self._child or Child()
        try:
            (result,) = self._child.stream(partial(_apply, self._open_backend, function, arguments), Limits(seconds))
        except ChildLost as lost:
            self.__exit__()
            if lost.reason is ErrorCode.TIMED_OUT:
                raise WorkerLost(f"it did not end within {seconds:g} s") from None
            log.warning("%s", lost.detail)
            raise WorkerLost("it crashed the process") from None
        return result


def _apply(open_backend: Callable[[], Backend], function: Callable[..., T], arguments: tuple[Any, ...]) -> Iterator[T]:
    global _backend
    try:
        _backend = _backend or open_backend()
        yield function(_backend, *arguments)
    except MusterError:
        raise
    except Exception as error:
        raise RunFailed(repr(error)) from None
