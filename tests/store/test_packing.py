import numpy as np

from app.graph.tensors import DTYPES
from app.store.packing import pack, unpack


def test_tensors_come_back_with_their_names_order_types_and_values():
    rng = np.random.default_rng(0)
    names = ["__metadata__", "", "a:b", "é", *map(str, range(9, 0, -1))]
    for _ in range(20):
        shapes = (rng.integers(0, 4, rng.integers(0, 4)) for _ in names)
        arrays = (np.asarray(rng.integers(0, 9, shape)).astype(rng.choice(DTYPES)).T for shape in shapes)
        tensors = dict(zip(names, arrays, strict=True))
        unpacked = unpack(pack(tensors))
        assert [(name, x.dtype, x.shape, x.tobytes()) for name, x in unpacked.items()] == [
            (name, x.dtype, x.shape, x.tobytes()) for name, x in tensors.items()
        ]
    assert unpack(pack({})) == {}
