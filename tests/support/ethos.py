"""Small int8 files that an Ethos-U takes whole, or in part."""

import numpy as np

from tests.support.tflite_models import Model


def pooling(side=16, then=None):
    """Two poolings, which the NPU takes, and perhaps an operator whose output is float."""
    model = Model()
    shape = (1, side, side, 16)
    x = model.input(np.zeros(shape, np.int8), scale=0.1)
    window = {"filter_width": 3, "filter_height": 3, "stride_w": 1, "stride_h": 1}
    for _ in range(2):
        x = model.op("MAX_POOL_2D", [x], [model.tensor(np.int8, shape, scale=0.1)], "Pool2D", **window)
    if then:
        model.op(then, [x], [model.tensor(np.float32, shape)])
    return model.content()
