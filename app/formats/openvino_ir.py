"""Reads the inputs and outputs of OpenVINO's IR: an XML file, with its weights in a .bin of the same name."""

import re
from pathlib import PurePath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from app.errors import InvalidGraph
from app.graph.ir import Graph, Operand, Origin, unused_name
from app.graph.outline import outline
from app.graph.structure import check_size

NAME = "openvino"
_START = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<net[\s>]")
_MAX_BYTES = 64 * 2**20
_DTYPES = {"FP16": "float16", "FP32": "float32", "FP64": "float64", "BF16": "bfloat16", "BOOL": "bool"}
_DTYPES |= {
    f"{kind}{bits}": f"{name}{bits}" for kind, name in (("I", "int"), ("U", "uint")) for bits in (8, 16, 32, 64)
}
# A comma inside a name has a backslash before it.
_NAME_SEPARATOR = re.compile(r"(?<!\\),")
_CONSTANT = re.compile(rb"""type\s*=\s*["']Const["']""")


def recognises(content: memoryview) -> bool:
    """The root must come first, so there is no document type, which could define entities."""
    return _START.match(content[:256]) is not None


def named_files(content: memoryview, name: str) -> list[str]:
    return [f"{PurePath(name).stem}.bin"] if _CONSTANT.search(content[:_MAX_BYTES]) else []


def read(content: memoryview, max_operations: int) -> Graph:
    if len(content) > _MAX_BYTES:
        raise InvalidGraph.at("", f"The IR's XML has over {_MAX_BYTES} bytes. Check that it is the right file.")
    try:
        return _outline_of(ElementTree.fromstring(bytes(content)), max_operations)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InvalidGraph.at("", f"The IR's XML cannot be read: {cause}. Convert or copy it again.") from None


def _outline_of(net: Element, max_operations: int) -> Graph:
    layers = {layer.attrib["id"]: layer for layer in net.iterfind("layers/layer")}
    sources = {edge.attrib["to-layer"]: edge.attrib for edge in net.iterfind("edges/edge")}
    computing = [x for x in layers.values() if x.attrib["type"] not in ("Parameter", "Const", "Result")]
    check_size(len(computing), max_operations)
    taken: set[str] = set()

    def operand(layer: Element, port_id: str | None = None, stated_names: str | None = None) -> Operand:
        ports = [x for x in layer.iterfind("output/port") if port_id in (None, x.get("id"))]
        if not ports:
            raise ValueError(f"the layer '{layer.get('name')}' lacks an output")
        names = _NAME_SEPARATOR.split(stated_names or ports[0].get("names") or layer.attrib["name"])
        name = unused_name(names[0].replace("\\,", ",") or layer.attrib["type"], taken)
        taken.add(name)
        dtype = _DTYPES.get(ports[0].get("precision", ""))
        sizes = [int(dim.text or "") for dim in ports[0].iterfind("dim")]
        has_no_rank = layer.find("data[@shape='...']") is not None
        shape = None if has_no_rank else tuple(None if size < 0 else size for size in sizes)
        return Operand(name, np.dtype(dtype) if dtype else None, shape)

    inputs = [operand(layer) for layer in layers.values() if layer.attrib["type"] == "Parameter"]
    outputs = [
        operand(layers[sources[key]["from-layer"]], sources[key]["from-port"], layer.get("output_names"))
        for key, layer in layers.items()
        if layer.attrib["type"] == "Result"
    ]
    if not outputs:
        raise ValueError("it has no Result layer, as every IR from version 10 on has")
    origins = [Origin(at, layer.attrib["name"], layer.attrib["type"]) for at, layer in enumerate(computing)]
    return outline(NAME, inputs, outputs, origins, {"IR version": net.get("version", "unknown")[:20]})
