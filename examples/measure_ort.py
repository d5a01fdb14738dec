"""Times an .ort file for a `command` device. For another vendor, replace the lines that load and run the model."""

import json
import statistics
import sys
import time

import numpy as np
import onnxruntime

path, seconds = sys.argv[1], float(sys.argv[2])

start = time.perf_counter()
session = onnxruntime.InferenceSession(path)
load_us = (time.perf_counter() - start) * 1e6
inputs = {x.name: np.ones(x.shape, np.float32) for x in session.get_inputs()}

times_us = []
deadline = time.perf_counter() + seconds
while len(times_us) < 3 or time.perf_counter() < deadline:
    start = time.perf_counter()
    session.run(None, inputs)
    times_us.append((time.perf_counter() - start) * 1e6)

first_us, *warm_us = times_us
figures = {"medianUs": statistics.median(warm_us), "stdUs": statistics.stdev(warm_us), "runs": len(warm_us)}
print(json.dumps(figures | {"loadUs": load_us, "firstUs": first_us}))
