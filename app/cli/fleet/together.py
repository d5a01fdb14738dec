"""Several agents, or several workers, in one process. One that is refused says so, and the others go on."""

import asyncio
import contextlib
import queue
import signal
import threading
from collections.abc import Awaitable, Callable, Mapping

from app.cli.common.output import say
from app.errors import MusterError


def run_in_threads(runs: Mapping[str, Callable[[], None]]) -> None:
    """By their devices' names. Ctrl-C ends the process, with which every measurement's process ends."""
    endings: queue.SimpleQueue[tuple[str, Exception | None]] = queue.SimpleQueue()

    def run(name: str) -> None:
        try:
            runs[name]()
            endings.put((name, None))
        except Exception as error:
            endings.put((name, error))

    for name in runs:
        threading.Thread(target=run, args=(name,), daemon=True).start()
    refusals = []
    for _ in runs:
        name, error = endings.get()
        if isinstance(error, MusterError):
            refusals.append(_said(name, error))
        elif error:
            raise error
    if refusals:
        raise refusals[-1]


async def serve_until_signal(runs: Mapping[str, Callable[[], Awaitable[None]]], stopping: threading.Event) -> None:
    """By their devices' names. SIGTERM and Ctrl-C cancel them all, and wait for each to wind down."""
    refusals = []

    async def run(name: str) -> None:
        try:
            await runs[name]()
        except MusterError as error:
            refusals.append(_said(name, error) if len(runs) > 1 else error)

    tasks = [asyncio.create_task(run(name)) for name in runs]
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, lambda: [task.cancel() for task in tasks])
    try:
        for ending in asyncio.as_completed(tasks):
            with contextlib.suppress(asyncio.CancelledError):
                await ending
    finally:
        stopping.set()
    if len(refusals) == len(runs):
        raise refusals[-1]


def _said(name: str, error: MusterError) -> MusterError:
    say(f"{name} has stopped: {error.detail}", "red", stderr=True)
    return error
