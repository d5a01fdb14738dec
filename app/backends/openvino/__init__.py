"""A device of OpenVINO."""

import sys

# Importing openvino sends a usage event, unless this module cannot be imported. Every import of it is in this package.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
