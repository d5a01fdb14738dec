"""A worker on another machine: it joins through the API, and joins again whenever it loses the server."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from app import __version__
from app.backends.interface import Hardware
from app.capability.document import Capabilities
from app.capability.merge import leaves_nothing_to_probe, remeasured
from app.client import Client
from app.errors import Conflict, NotFound, RateLimited, Unavailable, Unreachable
from app.serving.cluster import launch
from app.serving.cluster.tls import Credentials, new_key
from app.serving.messages import WorkerConfig

log = logging.getLogger(__name__)

_RETRY_SECONDS = 3
_UNLISTED_SECONDS = 30
_TRANSIENT_ERRORS = (Unreachable, Unavailable, Conflict, RateLimited, OSError)


@dataclass(frozen=True)
class RemoteWorker:
    client: Client
    config: WorkerConfig
    hardware: Hardware
    scratch_dir: Path
    # Where the server reaches this worker. None is the address through which this machine reaches the scheduler.
    listen: str | None
    port: int
    # Called only if the server has no full probe of this driver version. None for `--quick`.
    probe: Callable[[], Capabilities] | None

    async def serve(self) -> None:
        """Serves until it is cancelled. A refusal that waiting cannot cure, such as a bad token, is raised."""
        while True:
            try:
                scheduler, credentials = await asyncio.to_thread(self._join)
                await asyncio.to_thread(self.probe_if_needed)
                await self._work(scheduler, credentials)
            except _TRANSIENT_ERRORS as error:
                log.warning("%s Trying again in %d s.", error, _RETRY_SECONDS)
            await asyncio.sleep(_RETRY_SECONDS)

    def _join(self) -> tuple[str, Credentials]:
        """The private key is made here and never leaves this machine."""
        private_key, public_key = new_key()
        ticket = self.client.join(
            name=self.config.name,
            type=self.hardware.type,
            public_key=public_key,
            version=__version__,
            dask_version=launch.DASK_VERSION,
        )
        host = ticket.scheduler_host or urlsplit(self.client.url).hostname or ""
        credentials = Credentials(ticket.authority, ticket.certificate, private_key)
        return launch.address(host, ticket.scheduler_port), credentials

    def probe_if_needed(self) -> None:
        if self.probe is None:
            return
        name = self.config.name
        current = None
        with contextlib.suppress(NotFound):
            current = Capabilities.model_validate(self.client.capabilities(name).capabilities)
        if current and current.driver_version == self.hardware.driver_version and leaves_nothing_to_probe(current):
            return
        self.client.register(name, self.hardware.type, product=self.hardware.product)
        self.client.upload(name, remeasured(current, self.probe()).to_json())

    async def _work(self, scheduler: str, credentials: Credentials) -> None:
        async with launch.worker(
            scheduler, credentials, self.config, self.scratch_dir, self.listen, self.port
        ) as nanny:
            last_listed = time.monotonic()
            announced = False
            while launch.is_running(nanny):
                listed = await asyncio.to_thread(self._is_listed)
                if listed and not announced:
                    announced = True
                    print(f"{self.config.name} is taking work.", flush=True)
                if listed is not False:
                    last_listed = time.monotonic()
                elif time.monotonic() - last_listed > _UNLISTED_SECONDS:
                    raise Unreachable(
                        f"The server cannot reach this worker at {nanny.worker_address}. "
                        "Give an address that it can reach with --listen, and open that port with --port."
                    )
                await asyncio.sleep(5 if listed else 0.5)
        raise Unreachable(f"The scheduler at {scheduler} went away.")

    def _is_listed(self) -> bool | None:
        """Returns None while the API does not answer: other replicas may still be sending work."""
        with contextlib.suppress(*_TRANSIENT_ERRORS):
            return any(worker.name == self.config.name for worker in self.client.workers())
        return None
