"""One made-up device, in each tool's layout."""

import json

_CONTROLS = {"shaderRoundingModeRTEFloat32": True, "shaderSignedZeroInfNanPreserveFloat32": "true"}
_NODE = {"op_name": "Relu", "provider": "CPUExecutionProvider", "input_type_shape": [{"float": [8]}]}
_KEYS = {"CL_DEVICE_NAME": "Kite : 9", "CL_DEVICE_TYPE": "CL_DEVICE_TYPE_GPU", "CL_DRIVER_VERSION": "2.1"}
_KEYS |= {"CL_DEVICE_SINGLE_FP_CONFIG": "CL_FP_INF_NAN | CL_FP_ROUND_TO_NEAREST", "CL_DEVICE_EXTENSIONS": "cl_khr_fp16"}

REPORTS = {
    "clinfo": """Number of platforms     1
Number of devices       1
  Device Name           Kite : 9
  Driver Version        2.1
  Device Type           Default, GPU
  Half-precision Floating-point support    (cl_khr_fp16)
    Denormals           Yes
  Single-precision Floating-point support  (core)
    Denormals           No
    Infinity and NANs   Yes
    Round to nearest    Yes
  Double-precision Floating-point support  (n/a)
  Global memory size    <query failed : error -30>
NULL platform behavior
    Device Name         Kite : 9
""",
    "clinfo-amd": """Number of devices:\t1
  Device Type:\tCL_DEVICE_TYPE_GPU
  Single precision floating point capability
    Denorms:\tNo
    Quiet NaNs:\tYes
    Round to nearest even:\tYes
  Name:\tKite : 9
  Driver version:\t2.1
  Extensions:\tcl_khr_fp16
""",
    "clinfo-json": json.dumps(
        {"platforms": [{}], "devices": [{"online": [_KEYS | {"CL_DEVICE_SINGLE_FP_CONFIG": {"raw": 6}}]}]}, indent=1
    ),
    "clinfo-raw": "#PLATFORMS 1\n" + "\n".join(f"[K/0]   {key}   {value}" for key, value in _KEYS.items()),
    "offload": """Liboffload Version: 0.0.1
Num Devices: 1

[Kite : 9]
Type: GPU
Driver Version: 2.1
Global Mem Size: 4096B
Single Precision Floating Point Capability: 18 { ROUND_TO_NEAREST INF_NAN }
Double Precision Floating Point Support: 0
Double Precision Floating Point Capability: 18 { ROUND_TO_NEAREST INF_NAN }
Half Precision Floating Point Capability: 2 { ROUND_TO_NEAREST }
""",
    "vulkan": json.dumps(
        {
            "profiles": {"p": {"label": "Kite : 9 driver 2.1 on Linux", "capabilities": ["device"]}},
            "capabilities": {
                "device": {
                    "features": {"shaderFloat64": 0, "shaderFloat16": 1, "deviceType": 2},
                    "VkPhysicalDeviceVulkan12Properties": _CONTROLS | {"shaderDenormPreserveFloat32": False},
                    "VkPhysicalDeviceFloatControlsPropertiesKHR": {"shaderDenormPreserveFloat32": True},
                }
            },
        }
    ),
    "opencl-masks": '{"api": "opencl", "name": "Kite", "single": 6, "double": 0}',
    "nnapi-1.0": json.dumps(
        {f"{kind}Performance": {"execTime": x, "powerUsage": x} for kind, x in (("float32", 0.5), ("quantized8", 0.1))}
    ),
    "one-exec-time": json.dumps(
        {"cpu": {"Conv2D": {"0": [[64, 9]]}, "gpu": {"0": [[8, 3]]}}, "gpu": {"Add": {"1": [[3, 2**31 - 1]]}}}
    ),
    "onnxruntime-profile": json.dumps(
        [
            {"cat": "Node", "name": "r_kernel_time", "dur": us, "args": _NODE | {"output_type_shape": [{"float": [8]}]}}
            for us in (90, 4)
        ]
    ),
    "tflite-benchmark": """Graph: [models/tiny.tflite]
Inference timings in us: Init: 9, First inference: 9, Warmup (avg): 9, Inference (avg): 1.5e+03
Profiling Info for Benchmark Initialization:
 AllocateTensors\t0.000\t0.07\t0.07\t100.000%\t100.000%\t0.000\t1\tAllocateTensors/0
Operator-wise Profiling Info for Regular Benchmark Runs:
\t RELU\t 0.010\t 1.300\t 1.250\t100.000%\t100.000%\t 0.000\t 1\t[t1, other]:0
""",
}
