"""A made-up run of 2.5 ms, in each benchmark tool's layout."""

LOGS = {
    "litert-benchmark": """2026-01-02 03:04:05 INFO benchmark_litert_model: Model:           /models/tiny.tflite
2026-01-02 03:04:05 INFO benchmark_litert_model: Accelerators:    GPU
INFO: [gpu_registry.cc:148] Dynamically loaded GPU accelerator registered.
========================================
 BENCHMARK RESULTS
========================================
Model initialization:  40.00 ms
Warmup (first):        9.00 ms
Inference (avg):       2.70 ms (50 runs)
Inference (min):       2.00 ms
Inference (max):       4.00 ms
Inference (median):    2.50 ms
Fully accelerated:     True
""",
    "onnxruntime-perf-test": """Session creation time cost: 0.04 s
First inference time cost: 9 ms
Total inference time cost: 0.135 s
Total inference requests: 50
Average inference time cost total: 2.700000 ms
Peak working set size: 7000000 bytes
Min Latency: 0.002 s
Max Latency: 0.004 s
P50 Latency: 2.5e-03 s
P90 Latency: 0.003 s
""",
    "openvino-benchmark": """[Step 1/11] Parsing and validating input arguments
[ INFO ] Build ................................. 2025.1.0-1
[ INFO ] Read model took 10.00 ms
[ INFO ] Model inputs:
[ INFO ]     x (node: x) : f32 / [N,C] / [1,8]
[ INFO ] Model outputs:
[ INFO ]     y (node: y) : f32 / [...] / [1,2]
[ INFO ] Compile model took 30.00 ms
[ INFO ] First inference took 9.00 ms
[ INFO ] Execution Devices:['NPU']
[ INFO ] Count:            50 iterations
[ INFO ] Latency:
[ INFO ]    Median:        2500.00 us
[ INFO ]    Average:       2700.00 us
[ INFO ]    Min:           2000.00 us
[ INFO ]    Max:           4000.00 us
""",
    "trtexec": """&&&& RUNNING TensorRT.trtexec [TensorRT v8602] # trtexec --onnx=/models/tiny.onnx --fp16
[01/02/2026-03:04:05] [I] Precision: FP32+FP16
[01/02/2026-03:04:05] [I] Selected Device: Kite
[01/02/2026-03:04:05] [I] Selected Device ID: 0
[01/02/2026-03:04:05] [I] TensorRT version: 8.6.2
[01/02/2026-03:04:05] [I] Engine deserialized in 0.04 sec.
[01/02/2026-03:04:05] [I] Timing trace has 50 queries over 0.135 s
[01/02/2026-03:04:05] [I] End-to-End Host Latency: min = 4 ms, max = 6 ms, mean = 5 ms, median = 5 ms
[01/02/2026-03:04:05] [I] Latency: min = 2 ms, max = 4 ms, mean = 2.7 ms, median = 2.5 ms, percentile(90%) = 3 ms
[01/02/2026-03:04:05] [I] H2D Latency: min = 0.1 ms, max = 0.1 ms, mean = 0.1 ms, median = 0.1 ms
""",
    "mlperf-tiny": """0102.030405 ulp-mlperf: Performance results for window 1:
0102.030405 ulp-mlperf:   # Inferences :            50
0102.030405 ulp-mlperf:   Throughput   :    400.000 inf./sec.
0102.030405 ulp-mlperf: Median throughput is    400.000 inf./sec.
""",
}


def energy_log(uj, us):
    """MLPerf Tiny's energy result. Its three windows lie around these figures, and the first is not their median."""
    factors = dict(zip((2, 4, 6), (1.1, 1, 0.98), strict=True))
    lines = []
    for window, factor in factors.items():
        lines += [
            f"Energy data for window {window} at time 2.00 for {us / 1e4:.2f} sec.:",
            f"  Energy       : {100 * uj * factor:12.3f} uJ",
            f"  Power        : {1e6 * uj * factor / us:12.3f} uW",
            f"  Energy/Inf.  : {uj * factor:12.3f} uJ/inf.",
        ]
    lines.append(f"Median energy cost is {uj:.3f} uJ/inf.")
    for window in factors:
        lines += [f"Performance results for window {window}:", "  # Inferences : 100"]
        lines.append(f"  Throughput   : {1e6 / us:12.3f} inf./sec.")
    lines.append(f"Median throughput is {1e6 / us:.3f} inf./sec.")
    return "".join(f"00012.345 ulp-ml: {line}\n" for line in lines)
