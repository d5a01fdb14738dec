"""Keeps a model's state between the calls of a sequence, in this replica's memory. Use it on the event loop."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from app.errors import Invalid, NotFound, NotRunnable, TooLarge, Unavailable
from app.formats.pte_file import STATE_FACT
from app.formats.tflite_file import holds_state
from app.graph.codec import dequantize, quantize
from app.graph.ir import Array
from app.schemas.models import ModelInfo, TensorInfo
from app.services.models.catalog import Models
from app.services.models.pairing import fed_back, state_pairs
from app.settings import Settings


class SequenceCall(NamedTuple):
    id: str
    starts: bool
    ends: bool
    # Outputs, each with the input that gets it in the next call.
    state: Mapping[str, str]


@dataclass
class Sequence:
    # It stays on this version.
    model: ModelInfo
    pairs: list[tuple[TensorInfo, TensorInfo]]
    # By input name, for the next call.
    state: dict[str, Array]
    used_at: float = field(default_factory=time.monotonic)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.state.values())

    def inputs_with(self, given: Mapping[str, Array]) -> dict[str, Array]:
        kept = {x.name: self.state[x.name] for _, x in self.pairs if x.alias not in given}
        return kept | dict(given)

    def carry(self, outputs: Mapping[str, Array]) -> None:
        self.state = {to.name: quantize(dequantize(outputs[of.name], of), to) for of, to in self.pairs}


class Sequences:
    def __init__(self, models: Models, settings: Settings) -> None:
        self._models = models
        self._settings = settings
        self._open: dict[tuple[str, str, str], Sequence] = {}

    @contextlib.asynccontextmanager
    async def turn(
        self, caller: str, name: str, version: int | None, call: SequenceCall, inputs: Mapping[str, Array]
    ) -> AsyncIterator[Sequence]:
        """Calls of one sequence run one at a time. One that fails leaves the state as it was."""
        key = caller, name, call.id
        self._forget_idle()
        if call.starts:
            started = await asyncio.to_thread(self._start, name, version, call, inputs)
            self._require_room(started, key)
            self._open[key] = started
        sequence = self._open.get(key)
        if sequence is None or version not in (None, sequence.model.version):
            raise NotFound(
                f"The sequence '{call.id}' is not open for this model here. It ended, was idle for "
                f"{self._settings.sequence_idle_seconds:g} s, or began on another replica. Send sequence_start."
            )
        async with sequence.turn:
            yield sequence
            sequence.used_at = time.monotonic()
        has_outgrown = self._bytes_held() > self._settings.sequence_state_bytes
        if (call.ends or has_outgrown) and self._open.get(key) is sequence:
            del self._open[key]
        if has_outgrown and not call.ends:
            raise TooLarge("The sequence's state has grown too large to keep. Raise MUSTER_SEQUENCE_STATE_BYTES.")

    def _start(self, name: str, version: int | None, call: SequenceCall, inputs: Mapping[str, Array]) -> Sequence:
        model = self._models.get(name, version)
        has_variables = model.format == "tflite" and holds_state(self._models.header(model))
        if has_variables or (model.format == "pte" and STATE_FACT in model.facts):
            raise NotRunnable(
                f"{name} holds its state in variables, which start afresh in every call, so a sequence would get "
                "wrong answers. Export it with the state as inputs and outputs."
            )
        left_out = [x for x in model.inputs if x.name not in inputs and x.alias not in inputs]
        pairs = state_pairs(call.state, model) if call.state else [(fed_back(x, model), x) for x in left_out]
        if not call.state and len({output.name for output, _ in pairs}) < len(pairs):
            raise Invalid("Several inputs were left out that are alike. Give the parameter state, as OUTPUT=INPUT.")
        shapes = {x.name: [1 if size is None else size for size in x.shape or ()] for _, x in pairs}
        return Sequence(model, pairs, {x.name: quantize(np.zeros(shapes[x.name], np.float32), x) for _, x in pairs})

    def _require_room(self, started: Sequence, key: tuple[str, str, str]) -> None:
        is_full = len(self._open) >= self._settings.max_sequences and key not in self._open
        if is_full or self._bytes_held() + started.nbytes > self._settings.sequence_state_bytes:
            raise Unavailable(
                "No more sequences can be kept. End some with sequence_end, or raise MUSTER_MAX_SEQUENCES or "
                "MUSTER_SEQUENCE_STATE_BYTES."
            )

    def _bytes_held(self) -> int:
        return sum(sequence.nbytes for sequence in self._open.values())

    def _forget_idle(self) -> None:
        oldest = time.monotonic() - self._settings.sequence_idle_seconds
        self._open = {key: x for key, x in self._open.items() if x.used_at > oldest or x.turn.locked()}
