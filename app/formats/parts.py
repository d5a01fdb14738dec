"""How a reader gets at a model's other files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

# Muster's own engine takes no larger model, and the server reads no weights of one.
MAX_ENGINE_BYTES = 2**31
_PARAMETER_BYTES = 256 * 1024


@dataclass(frozen=True)
class Parts:
    # By path, relative to the model's folder.
    sizes: Mapping[str, int]
    # From a path, an offset and a length.
    read: Callable[[str, int, int], memoryview]
    # If false, only tensors small enough to be shapes or scales are read, and nothing may run the graph.
    with_weights: bool = True

    def reads(self, length: int) -> bool:
        return self.with_weights or length <= _PARAMETER_BYTES
