"""The geometry of a sliding window, for convolutions and poolings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from app.graph.ir import Operation
from app.graph.operators import attribute

# Below this, Winograd's transforms cost more than they save.
_WINOGRAD_MIN_CHANNELS = 32
# Below this, reading the larger, transformed weights costs more than it saves.
_WINOGRAD_MIN_TILES = 36


@dataclass(frozen=True)
class Window:
    """Each field has one entry per spatial axis."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    # The padding that the operation states, before and after.
    pads: tuple[tuple[int, int], ...]
    outputs: tuple[int, ...]

    @classmethod
    def of(cls, operation: Operation, kernel: Sequence[int], inputs: Sequence[int], outputs: Sequence[int]) -> "Window":
        """For a transposed convolution, `inputs` are its outputs and `outputs` its inputs."""
        rank = len(kernel)
        strides = tuple(attribute(operation, "strides") or (1,) * rank)
        dilations = tuple(attribute(operation, "dilations") or (1,) * rank)
        stated = attribute(operation, "pads") or (0,) * 2 * rank
        mode = attribute(operation, "auto_pad", "NOTSET")
        pads = tuple(zip(stated[:rank], stated[rank:], strict=True))
        if mode.startswith("SAME") or "output_shape" in operation.attributes:
            extra = attribute(operation, "output_padding") or (0,) * rank
            reach = cls(tuple(kernel), strides, dilations, pads, tuple(outputs)).reach
            totals = [max(far + more - size, 0) for far, more, size in zip(reach, extra, inputs, strict=True)]
            befores = [total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals]
            pads = tuple((before, total - before) for before, total in zip(befores, totals, strict=True))
        return cls(tuple(kernel), strides, dilations, pads, tuple(outputs))

    @property
    def reach(self) -> list[int]:
        """How far the windows stretch along each axis, padding included."""
        axes = zip(self.outputs, self.strides, self.kernel, self.dilations, strict=True)
        return [(count - 1) * stride + (size - 1) * dilation + 1 for count, stride, size, dilation in axes]

    def borders(self, inputs: Sequence[int]) -> list[tuple[int, int]]:
        """The padding that the windows really touch."""
        axes = zip(self.pads, self.reach, inputs, strict=True)
        return [(before, max(far - before - size, 0)) for (before, _), far, size in axes]


def winograd_tile(window: Window, channels: int, filters: int) -> int | None:
    """The side of the output tile for an ungrouped convolution, or None where the direct method is better."""
    plain = window.kernel == (3, 3) and window.strides == window.dilations == (1, 1)
    if plain and min(channels, filters) >= _WINOGRAD_MIN_CHANNELS:
        for tile in (4, 2):
            if math.prod(math.ceil(size / tile) for size in window.outputs) >= _WINOGRAD_MIN_TILES:
                return tile
    return None
