"""GGUF, llama.cpp's format for language models. Only the header is read.

The `gguf` package gives the format's keys, types and sizes. Its own reader is not used: it takes seconds over a
vocabulary, and believes any count that a header states. The package is slow to import, so that waits for a GGUF file.
"""

import math
import re
import struct
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from app.errors import InvalidGraph
from app.graph.ir import Graph
from app.graph.outline import outline

# The facts that other code goes by. Each is a number with commas, and is absent if the file does not tell.
CONTEXT_LENGTH, VOCABULARY, WEIGHT_BYTES = "context length", "vocabulary", "bytes of weights"

_MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_MAX_KEYS = 10_000
_MAX_TENSORS = 100_000
_MAX_RANK = 4
# In all arrays together. The largest vocabularies have under a million, with their merges.
_MAX_STRINGS = 2_000_000
_MAX_TEXT_BYTES = 200
_MAX_SHARDS = 10_000
_SHARD_NAME = re.compile(r"(.*)-00001-of-([0-9]{5})\.gguf", re.DOTALL)
_LENGTH = struct.Struct("<Q")
# By the name of a value's type.
_SCALAR_CODES = {"UINT8": "B", "INT8": "b", "UINT16": "H", "INT16": "h", "UINT32": "I", "INT32": "i", "BOOL": "?"}
_SCALAR_CODES |= {"UINT64": "Q", "INT64": "q", "FLOAT32": "f", "FLOAT64": "d"}


class _Tensor(NamedTuple):
    elements: int
    type: int
    # From the start of the weights.
    offset: int


@dataclass(frozen=True)
class _Header:
    # An array stands as its length.
    values: dict[str, str | int | float]
    tensors: list[_Tensor]
    length: int

    def count(self, key: str) -> int | None:
        value = self.values.get(key)
        return value if isinstance(value, int) and value >= 0 else None


def recognises(content: memoryview) -> bool:
    return content[:4] == _MAGIC


def read(content: memoryview, max_operations: int) -> Graph:
    from gguf import Keys

    header = _Parser(content).header()
    shards = _shard_count(header)
    architecture = header.values.get(Keys.General.ARCHITECTURE)
    if not isinstance(architecture, str) or not architecture:
        raise _damaged("it names no architecture")
    if shards == 1 and not header.tensors:
        raise InvalidGraph("This GGUF file holds no weights, only a vocabulary or settings. Give the model's own file.")
    weight_bytes = _weight_bytes(header, len(content))

    def size(key: str) -> int | None:
        return header.count(key.replace("{arch}", architecture))

    counts = {
        CONTEXT_LENGTH: size(Keys.LLM.CONTEXT_LENGTH),
        "layers": size(Keys.LLM.BLOCK_COUNT),
        VOCABULARY: header.count(Keys.Tokenizer.LIST) or size(Keys.LLM.VOCAB_SIZE),
    }
    # The first shard lists only its own tensors.
    if shards > 1:
        counts["shards"] = shards
    else:
        counts |= {"parameters": sum(tensor.elements for tensor in header.tensors), WEIGHT_BYTES: weight_bytes}
    texts = {"name": header.values.get(Keys.General.NAME), "architecture": architecture}
    texts["quantization"] = _quantization(header)
    facts = {key: str(text) for key, text in texts.items() if text}
    return outline("gguf", facts=facts | {key: f"{count:,}" for key, count in counts.items() if count})


def counted_fact(facts: dict[str, str], key: str) -> int | None:
    return int(facts[key].replace(",", "")) if key in facts else None


def named_files(content: memoryview, name: str) -> list[str]:
    """A split model's other shards. llama.cpp finds them by the first one's name."""
    shards = _shard_count(_Parser(content).header())
    if shards == 1:
        return []
    named = _SHARD_NAME.fullmatch(name)
    if not named or int(named[2]) != shards:
        raise InvalidGraph(
            f"{name} is the first of {shards} shards, and llama.cpp finds the others by its name. "
            f"Let that end in -00001-of-{shards:05}.gguf."
        )
    return [f"{named[1]}-{number:05}-of-{shards:05}.gguf" for number in range(2, shards + 1)]


def is_later_shard(path: Path) -> bool:
    return bool(re.search(r"-(?!00001)[0-9]{5}-of-[0-9]{5}\.gguf$", path.name))


def _shard_count(header: _Header) -> int:
    from gguf import Keys

    shards = header.count(Keys.Split.LLM_KV_SPLIT_COUNT) or 1
    if shards > _MAX_SHARDS:
        raise _damaged(f"it claims {shards} shards")
    if index := header.count(Keys.Split.LLM_KV_SPLIT_NO):
        raise InvalidGraph(
            f"This is shard {index + 1} of {shards} of a GGUF model. "
            f"Give the first, whose name ends in -00001-of-{shards:05}.gguf, with the others beside it."
        )
    return shards


def _quantization(header: _Header) -> str | None:
    """As the file names its mix of types, or else the type of most of its weights."""
    from gguf import GGMLQuantizationType, Keys, LlamaFileType

    mixes = {mix.value: mix.name.partition("_")[2] for mix in LlamaFileType}
    if (stated := header.count(Keys.General.FILE_TYPE)) is not None and mixes.get(stated):
        return mixes[stated]
    elements_by_type: Counter[int] = Counter()
    for tensor in header.tensors:
        elements_by_type[tensor.type] += tensor.elements
    names = {kind.value: kind.name for kind in GGMLQuantizationType}
    return next((names.get(kind) for kind, _ in elements_by_type.most_common(1)), None)


def _weight_bytes(header: _Header, file_bytes: int) -> int | None:
    """None if a type is newer than the package. Refuses a file that ends before its weights do."""
    from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, Keys

    alignment = header.count(Keys.General.ALIGNMENT) or GGUF_DEFAULT_ALIGNMENT
    start = header.length + -header.length % alignment
    blocks = {kind.value: block for kind, block in GGML_QUANT_SIZES.items()}
    total = 0
    for tensor in header.tensors:
        block_elements, block_bytes = blocks.get(tensor.type, (1, 0))
        length = tensor.elements * block_bytes // block_elements
        if start + tensor.offset + length > file_bytes:
            raise _damaged("it ends before its weights do")
        total += length
    return total if all(tensor.type in blocks for tensor in header.tensors) else None


def _damaged(cause: str) -> InvalidGraph:
    return InvalidGraph(f"This GGUF file is damaged or cut off: {cause}. Download or convert it again.")


class _Parser:
    def __init__(self, content: memoryview) -> None:
        from gguf import GGUFValueType

        self._content = content
        self._at = len(_MAGIC)
        self._strings_left = _MAX_STRINGS
        self._type_names = {kind.value: kind.name for kind in GGUFValueType}

    def header(self) -> _Header:
        try:
            if (version := self._number("I")) not in _VERSIONS:
                raise InvalidGraph(
                    f"Muster reads little-endian GGUF files of version 2 or 3, and this one says {version}. "
                    "Convert the model again."
                )
            tensor_count, key_count = self._count("Q", _MAX_TENSORS, "tensors"), self._count("Q", _MAX_KEYS, "keys")
            values = {self._text(): self._value() for _ in range(key_count)}
            tensors = [self._tensor() for _ in range(tensor_count)]
        except (struct.error, OverflowError):
            self._at = len(self._content) + 1
        if self._at > len(self._content):
            raise _damaged("it ends within its header")
        return _Header(values, tensors, self._at)

    def _number(self, code: str) -> int:
        (number,) = struct.unpack_from(f"<{code}", self._content, self._at)
        self._at += struct.calcsize(f"<{code}")
        return number

    def _count(self, code: str, most: int, noun: str) -> int:
        if (count := self._number(code)) > most:
            raise _damaged(f"it claims {count} {noun}")
        return count

    def _text(self) -> str:
        """Only its start, and only what can be shown."""
        length = self._number("Q")
        start, self._at = self._at, self._at + length
        text = str(self._content[start : start + min(length, _MAX_TEXT_BYTES)], "utf-8", "replace")
        return text if text.isprintable() else "".join(filter(str.isprintable, text))

    def _value(self) -> str | int | float:
        kind = self._type_names.get(self._number("I"))
        if kind == "STRING":
            return self._text()
        return self._skip_array() if kind == "ARRAY" else self._number(_scalar_code(kind))

    def _skip_array(self) -> int:
        kind = self._type_names.get(self._number("I"))
        if kind != "STRING":
            count = self._number("Q")
            self._at += count * struct.calcsize(f"<{_scalar_code(kind)}")
            return count
        count = self._count("Q", self._strings_left, "more strings")
        self._strings_left -= count
        for _ in range(count):
            self._at += _LENGTH.size + _LENGTH.unpack_from(self._content, self._at)[0]
        return count

    def _tensor(self) -> _Tensor:
        self._text()
        sizes = [self._number("Q") for _ in range(self._count("I", _MAX_RANK, "axes for a tensor"))]
        return _Tensor(math.prod(sizes), self._number("I"), self._number("Q"))


def _scalar_code(kind: str | None) -> str:
    if kind not in _SCALAR_CODES:
        raise _damaged("a value has a type that llama.cpp does not know")
    return _SCALAR_CODES[kind]
