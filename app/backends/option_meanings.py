"""What each back end's options mean. The manual's list is made from these."""

OTHERS = "any other"

OF_ALL = {
    "threads": "Threads for what runs on the CPU. The default is `MUSTER_WORKER_THREADS`",
    "cores": "On Linux, the cores to keep to, as in `4-7`. A board needs `taskset`",
    "meter": "`auto`, the default; `none`; `nvml:0`; or the path of a powercap, hwmon or battery file. Several "
    "paths, with commas or a `*`, are added up",
    "meter-command": "A program that prints one reading, such as `4.2 W` or a rising `12.5 mWh`. It runs on the "
    "agent's machine up to five times a second",
    "meter-covers": "What results should say that the meter covers",
    "thermometer": "`auto` takes the NVIDIA card, else the hottest thermal zone, else the battery. Or `none` or a path",
    "cool-seconds": "The longest wait for a hot device: 120",
}
LITERT = {
    "xnnpack": "`false` uses LiteRT's plain kernels on the CPU",
    "precision": "`float16` computes float32 models in half precision",
    "library": "For `litert:external`, the path of the delegate",
    OTHERS: "Goes to an external delegate. The GPU takes `constant_tensor_sharing`, `infinite_float_capping` and "
    "`allow_src_quantized_fc_conv_ops`",
}
ONNXRUNTIME = {
    "graph_optimization_level": "`disable`, `basic`, `extended` or `all`, the default",
    "provider": "Another provider for the same hardware",
    "library": "The path of a plugin provider",
    "device": "Which of a plugin's devices: an index, `CPU`, `GPU` or `NPU`",
    "soc_model": "For `QNN`, the chip to compile for, in QNN's own numbers",
    OTHERS: "A session setting if it starts with `session.`, `optimization.`, `mlas.` or `ep.`; else the provider's",
}
OPENVINO = {
    "STATIC_SHAPES": "`YES` compiles again whenever the shapes change. It is the default on an NPU",
    OTHERS: "One of OpenVINO's properties, as in `INFERENCE_PRECISION_HINT=f32`",
}
VELA = {
    "sram-bytes": "What the board has, as in `256KiB`; also `flash-bytes` and `dram-bytes`. Else any amount fits",
    "config": "Your own `vela.ini`, of which `system-config` and `memory-mode` choose sections",
    OTHERS: "Goes to Vela, as in `optimise=Size`. Give `true` for a flag without a value",
}
OPENCL = {
    "platform": "Its number in `clinfo -l`, or a part of its name",
    "device": "The same, or `gpu`, `cpu` or `accelerator`. The default is the first GPU",
}
_OF_TOOLS = {
    "type": "`CPU`, `GPU`, `ACCELERATOR` or `OTHER`",
    "driver": "Text for the driver's version. Change it after an update that the agent cannot see",
}
LLAMA_CPP = {
    "tool": "The path of `llama-bench`, unless it is on the PATH",
    "gpu-layers": "`all`, the default, or a number",
    "flags": "More arguments for the program",
    **_OF_TOOLS,
}
COMMAND = {
    "run": "The command that times a model",
    "ready": "A command that exits with 0 while the device is there",
    "format": "The formats that it takes, with commas. The default is `tflite,onnx`",
    "product": "The hardware's name",
    **_OF_TOOLS,
}
REMOTE = {
    "target": "`USER@HOST` for ssh; a serial number or `HOST:PORT` for adb",
    "tool": "The benchmark program's path on the device",
    "delegate": "One of that program's, such as `gpu`",
    "precision": "`float32` or `float16`, for `benchmark_model` and `trtexec`",
    "flags": "More arguments. They show in the driver's version, so keep secrets out",
    "folder": "Where `muster-models` is made: `~/.cache`, or `/data/local/tmp` for adb",
    "port": "For ssh. `identity` and `config` are its `-i` and `-F`",
    **_OF_TOOLS,
}
