"""An execution provider of ONNX Runtime as a device."""

import os

# ONNX Runtime reads this as it is imported, and every module that imports it is in this package.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
