import json
import random

import pytest

from app.base.text import parse_json
from app.capability.document import Capabilities
from app.errors import Invalid, Malformed, TooLarge
from app.graph.types import OperandType
from tests.support.documents import F32, capabilities


def faults(document):
    try:
        Capabilities.parse(document)
    except Invalid as error:
        return {(fault.code, fault.pointer): fault.detail for fault in error.faults}
    return {}


@pytest.mark.parametrize("seed", range(50))
def test_every_planted_fault_is_found_and_no_other(seed):
    rng = random.Random(seed)
    kinds = rng.choices([kind for kind in OperandType if kind.name != "SUBGRAPH"], k=rng.randint(0, 8))
    kinds = sorted(kinds) if seed % 2 else kinds
    rows, expected = [], set()
    for at, kind in enumerate(kinds):
        value = rng.choice([0.5, 2, 1e-40, 3.4028235e38, 0, -1, 1e-50, 1e39, 10**400, float("nan")])
        spelling = rng.choice([kind.name, kind.name.lower(), kind.value])
        rows.append({"type": spelling, "info": {"execTime": value, "powerUsage": 1}})
        if value not in (0.5, 2, 1e-40, 3.4028235e38):
            expected.add(("NOT_POSITIVE", f"/operandPerformance/{at}/info/execTime"))
        if kind in kinds[:at]:
            expected.add(("DUPLICATE_TYPE", f"/operandPerformance/{at}/type"))
        elif at and kind < kinds[at - 1]:
            expected.add(("NOT_SORTED", f"/operandPerformance/{at}/type"))
    assert faults({"operandPerformance": rows}).keys() == expected


@pytest.mark.parametrize(
    ("document", "code", "pointer", "advice"),
    [
        (capabilities({8: 1, 3: 1}), "NOT_SORTED", "/operandPerformance/1/type", "FLOAT32 (3), TENSOR_FLOAT16 (8)"),
        (capabilities({"SUBGRAPH": 1}), "UNKNOWN_TYPE", "/operandPerformance/0/type", "leave it out"),
        (capabilities({"TENSOR_FLOAT33": 1}), "UNKNOWN_TYPE", "/operandPerformance/0/type", F32),
        (capabilities(True, launchUs=0) | {"operandPerformance": 1}, "INVALID_VALUE", "/operandPerformance", "list"),
        (capabilities(driverVersoin="1"), "UNKNOWN_KEY", "/driverVersoin", "'driverVersion'"),
        (capabilities(driverVersion=""), "INVALID_VALUE", "/driverVersion", "at least 1"),
        (capabilities(ops={"Conv": {"maxRnk": 1}}), "UNKNOWN_KEY", "/operations/Conv/maxRnk", "'maxRank'"),
        (capabilities(ops="Rellu"), "UNKNOWN_OPERATOR", "/operations/Rellu", "'Relu'"),
        (capabilities(ops="Relu RELU"), "DUPLICATE", "/operations/RELU", "twice"),
        (capabilities(extensions=[{"name": "nodots"}]), "INVALID_VALUE", "/extensions/0/name", "pattern"),
        (capabilities(extensions=[{"name": "a.b"}] * 2), "DUPLICATE", "/extensions/1/name", "keep one"),
        ({}, "MISSING", "/operandPerformance", "required"),
    ],
)
def test_a_fault_says_where_it_is_and_what_to_do(document, code, pointer, advice):
    assert advice in faults(document)[code, pointer]


def test_spellings_of_one_document_are_equal():
    def spelt(op, flags, kind):
        return capabilities({kind: 1}, ops=op, floatingPoint={"single": {"supported": True, "flags": flags}})

    plain = Capabilities.parse(spelt("Relu", ["INF_NAN", "FMA"], F32))
    assert Capabilities.parse(spelt("relu", ["fma", "Inf_NaN", "FMA"], 3)).to_json() == plain.to_json()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_json_reads_the_same_however_it_was_saved(encoding):
    document = capabilities(driverVersion="1.0-é")
    text = json.dumps(document, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    assert parse_json(f"\r\n{text}\r\n".encode(encoding)) == document


@pytest.mark.parametrize(
    "text", ["", "{", '{"a": 1, "a": 2}', '"\\u0000"', '"\\ud800"', "[" * 70 + "]" * 70, "9" * 5000]
)
def test_json_that_cannot_be_kept_whole_is_refused(text):
    with pytest.raises((Malformed, TooLarge)):
        parse_json(text)
