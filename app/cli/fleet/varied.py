"""Tries what `--vary` and `--option cores` name, so that a mistake shows at the start and not in a tuning."""

import contextlib
from collections.abc import Iterator
from functools import partial

from app.backends.interface import BackendConfig
from app.backends.table import open_for_measuring
from app.errors import DeviceOffline, Invalid, NotRunnable
from app.measuring.isolation import ChildLost, Limits, run_isolated
from app.results.variants import variant_text


def require_working_values(config: BackendConfig) -> None:
    if not config.varied and not config.cores:
        return
    # A board that is away is waited for, and a variant that crashes is a tuning's result.
    with contextlib.suppress(DeviceOffline, ChildLost):
        list(run_isolated(partial(_try_each, config), Limits(config.time_limit_seconds, config.memory_limit_bytes)))


def _try_each(config: BackendConfig) -> Iterator[None]:
    """Runs in the child."""
    device = _device_of(config)
    for changed in config.with_each_varied_value():
        yield
        try:
            other = _device_of(changed)
        except (Invalid, NotRunnable) as error:
            raise Invalid(f"--vary {variant_text(changed.changes)} does not work. {error.detail}") from None
        if other != device:
            raise Invalid(
                f"With {variant_text(changed.changes)} it is another device: {other}, not {device}. "
                "Start another agent for that."
            )


def _device_of(config: BackendConfig) -> str:
    backend = open_for_measuring(config)
    with backend.in_effect(config):
        backend.check_options()
    return f"{backend.hardware.type} {backend.hardware.product}"
