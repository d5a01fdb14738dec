"""A worker on another machine: it joins through the API, and keeps coming back."""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from app import __version__
from app.backends.interface import Hardware
from app.capability.document import Capabilities
from app.client import Client
from app.cluster import launch
from app.cluster.tls import Credentials, new_key
from app.errors import Conflict, NotFound, RateLimited, Unavailable, Unreachable
from app.worker.messages import WorkerConfig

log = logging.getLogger(__name__)

_RETRY_SECONDS = 3
_UNLISTED_SECONDS = 30
_PASSING = (Unreachable, Unavailable, Conflict, RateLimited, OSError)


class RemoteWorker:
    """`measure` is called only if the server has no figures for this driver version."""

    def __init__(
        self,
        client: Client,
        config: WorkerConfig,
        hardware: Hardware,
        folder: Path,
        listen: tuple[str | None, int],
        measure: Callable[[], Capabilities] | None,
    ) -> None:
        self._client, self._config, self._hardware = client, config, hardware
        self._folder, self._listen, self._measure = folder, listen, measure

    async def serve(self) -> None:
        """Until SIGTERM or Ctrl-C. A refusal that waiting cannot cure, such as a bad token, is raised."""
        task = asyncio.create_task(self._keep_joining())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    async def _keep_joining(self) -> None:
        while True:
            try:
                await self._work(*await asyncio.to_thread(self._join))
            except _PASSING as error:
                log.warning("%s Trying again in %d s.", error, _RETRY_SECONDS)
            await asyncio.sleep(_RETRY_SECONDS)

    def _join(self) -> tuple[str, Credentials]:
        """The key is made here and never leaves this machine."""
        (private, public), name = new_key(), self._config.name
        versions = {"version": __version__, "dask_version": launch.DASK_VERSION}
        ticket = self._client.join(name=name, type=self._hardware.type, public_key=public, **versions)
        with contextlib.suppress(NotFound):
            if self._measure and self._client.device(name).driver_version != self._hardware.driver_version[:255]:
                self._client.register(name, self._hardware.type, product=self._hardware.product[:255])
                self._client.upload(name, self._measure().to_json())
        host = ticket.scheduler_host or urlsplit(self._client.url).hostname or ""
        return launch.address(host, ticket.scheduler_port), Credentials(ticket.authority, ticket.certificate, private)

    async def _work(self, scheduler: str, credentials: Credentials) -> None:
        async with launch.worker(scheduler, credentials, self._config, self._folder, *self._listen) as nanny:
            listed_at, announced = time.monotonic(), False
            while launch.is_running(nanny):
                if (listed := await asyncio.to_thread(self._is_listed)) and not announced:
                    announced = True
                    print(f"{self._config.name} is taking work.", flush=True)
                if listed is not False:
                    listed_at = time.monotonic()
                elif time.monotonic() - listed_at > _UNLISTED_SECONDS:
                    raise Unreachable(
                        f"The server cannot reach this worker at {nanny.worker_address}. "
                        "Give an address that it can reach with --listen, and open that port with --port."
                    )
                await asyncio.sleep(5 if listed else 0.5)
        raise Unreachable(f"The scheduler at {scheduler} went away.")

    def _is_listed(self) -> bool | None:
        """None while the API does not answer: other replicas may still be sending work."""
        with contextlib.suppress(*_PASSING):
            return any(worker.name == self._config.name for worker in self._client.workers())
        return None
