import random
import struct

import gguf
import pytest

from app.errors import InvalidGraph, MusterError
from app.formats.local import companions
from app.formats.table import read
from app.lab.discovery import models_under
from tests.support.language_models import TOKENS, write_model


def test_its_facts_are_those_that_the_package_reads(tmp_path):
    path = write_model(tmp_path / "chat.gguf", layers=2)
    tensors = gguf.GGUFReader(path).tensors
    graph = read(path.read_bytes())
    assert (graph.format, graph.is_outline) == ("gguf", True)
    assert graph.facts == {
        "architecture": "llama",
        "quantization": "F16",
        "context length": "512",
        "layers": "2",
        "vocabulary": str(len(TOKENS)),
        "parameters": f"{sum(x.n_elements for x in tensors):,}",
        "bytes of weights": f"{sum(x.n_bytes for x in tensors):,}",
    }


def test_a_split_model_is_its_first_shard_with_the_others(tmp_path):
    write_model(tmp_path / "chat.gguf", split_max_tensors=5)
    first, second, third = sorted(tmp_path.iterdir())
    assert companions(first) == [second.name, third.name]
    assert models_under(tmp_path) == [first.relative_to(tmp_path)]
    facts = read(first.read_bytes()).facts
    assert (facts["shards"], "parameters" in facts) == ("3", False)
    for attempt in (lambda: read(second.read_bytes()), lambda: companions(second)):
        with pytest.raises(InvalidGraph, match=r"shard 2 of 3.*-00001-of-00003\.gguf"):
            attempt()
    with pytest.raises(InvalidGraph, match="finds the others by its name"):
        companions(first.rename(tmp_path / "renamed.gguf"))


def one_key(kind, value):
    return b"GGUF" + struct.pack("<IQQQ1sI", 3, 0, 1, 1, b"k", kind) + value


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"GGUF", "ends within its header"),
        (b"GGUF" + struct.pack(">IQQ", 3, 1, 1), "little-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0), "tensors"),
        (one_key(9, struct.pack("<IQ", 8, 2**40)) + bytes(1000), "strings"),
        (one_key(9, struct.pack("<IQ", 6, 2**63)), "ends within its header"),
        (one_key(9, struct.pack("<IQ", 9, 1) * 1000), "type"),
        (one_key(4, bytes(4)), "no architecture"),
    ],
    ids=range(7),
)
def test_a_header_is_not_believed(content, words):
    with pytest.raises(InvalidGraph, match=words):
        read(content)


def test_damage_is_refused_in_words(tmp_path):
    path = write_model(tmp_path / "chat.gguf")
    whole, header_bytes = path.read_bytes(), int(gguf.GGUFReader(path).data_offset)
    chance, refused = random.Random(0), 0
    for _ in range(100):
        with pytest.raises(InvalidGraph, match="cut off"):
            read(whole[: chance.randrange(4, chance.choice([header_bytes, len(whole)]))])
    for _ in range(1500):
        damaged, at = bytearray(whole), chance.choice([chance.randrange(4, 400), chance.randrange(4, header_bytes)])
        damaged[at : at + 8] = chance.choice([chance.randbytes(8), b"\xff" * 8, bytes(8)])
        try:
            assert all(text.isprintable() for text in read(damaged).facts.values())
        except MusterError:
            refused += 1
    assert refused > 500
