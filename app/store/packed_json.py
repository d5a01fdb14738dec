"""JSON that is deflated against the words that measurements usually hold, so that little but their numbers is left.

Stored rows depend on these words and on the window, so neither ever changes. A new key only packs a little worse.
"""

import json
import zlib
from typing import Any

import sqlalchemy as sa

_USUAL = (
    b'"energyUj":"powerW":"idleW":"startC":"peakC":"sustainedUs":"seconds":"temperatureC":"top1":"sramBytes":'
    b'{"outcome":"PASSED","comparedWith":"","baselineWasPinned":false,"baseline":{"medianUs":"quietUs":"minUs":'
    b'"p90Us":"p99Us":"loadUs":"firstUs":"coldUs":"peakBytes":"fallbacks":0,"fileBytes":},"reasons":[],"metrics":[],'
    b'"budgets":[],"overBudget":[],"loose":false}'
    b'{"source":"measured","latency":{"minUs":"p10Us":"medianUs":"p90Us":"p99Us":"maxUs":"stdUs":"runs":'
    b'"settled":true,"quietUs":"paceUs":"waitingShare":0.0},"loadUs":"firstUs":"peakBytes":"curve":[],'
    b'"acceleratorUs":null,"memory":null,"acceleration":null,"agreement":null,"diff":null,"labelled":false,'
    b'"screening":false,"error":null,"operationUs":[null,null'
)
# Without a header. A small window is quick to set up.
_WINDOW_BITS = -12
_MEMORY_LEVEL = 4


def compact(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def packed(value: Any) -> bytes:
    deflater = zlib.compressobj(wbits=_WINDOW_BITS, memLevel=_MEMORY_LEVEL, zdict=_USUAL)
    return deflater.compress(compact(value)) + deflater.flush()


def unpacked(content: bytes) -> Any:
    return json.loads(zlib.decompressobj(_WINDOW_BITS, zdict=_USUAL).decompress(content))


class PackedJson(sa.TypeDecorator[Any]):
    impl = sa.LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> bytes | None:
        return None if value is None else packed(value)

    def process_result_value(self, value: bytes | None, dialect: sa.Dialect) -> Any:
        return None if value is None else unpacked(value)
