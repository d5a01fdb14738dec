"""A worker's back end, opened once for each variant that runs ask for."""

import contextlib
from typing import NamedTuple

from app.backends.interface import Backend, BackendConfig
from app.backends.table import config_for, offer_of, open_backend
from app.base.cache import Cache
from app.results.variants import Variant

_KEPT = 64


class OpenVariant(NamedTuple):
    backend: Backend
    config: BackendConfig

    def in_effect(self) -> contextlib.AbstractContextManager[object]:
        """Opening the back end has put its defaults into effect, except for `cores`. That spares most runs the cost."""
        is_needed = self.config.changes or self.config.cores
        return self.backend.in_effect(self.config) if is_needed else contextlib.nullcontext()


class WorkerVariants:
    def __init__(self, backend: Backend, config: BackendConfig) -> None:
        self.defaults = OpenVariant(backend, config)
        self.offer = offer_of(backend, config)
        self._opened: Cache[frozenset[tuple[str, str]], OpenVariant] = Cache(_KEPT)

    def get(self, variant: Variant) -> OpenVariant:
        """Raises Invalid for one that was not offered."""
        if not variant:
            return self.defaults
        return self._opened.obtain(frozenset(variant.items()), lambda: self._open(variant))

    def _open(self, variant: Variant) -> OpenVariant:
        config = config_for(variant, self.offer, self.defaults.config)
        return OpenVariant(open_backend(config), config) if config.changes else self.defaults
