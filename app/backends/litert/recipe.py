"""The lines of Python that open a model as the back end does."""

from app.backends.litert.compiled import XNNPACK_FLOAT16
from app.backends.litert.options import Options, Processor


def recipe_for(options: Options) -> list[str]:
    return _compiled(options) if options.needs_compiled_model else _interpreted(options)


def _interpreted(options: Options) -> list[str]:
    arguments = ["model_path", f"num_threads={options.threads}"]
    if not options.xnnpack:
        arguments.append("experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    if options.processor is Processor.EXTERNAL:
        arguments.append(f"experimental_delegates=[litert.load_delegate(library, {dict(options.delegate_options)!r})]")
    return ["from ai_edge_litert import interpreter as litert", f"model = litert.Interpreter({', '.join(arguments)})"]


def _compiled(options: Options) -> list[str]:
    cpu = [f"num_threads={options.threads}"]
    if not options.xnnpack:
        cpu.append("kernel_mode=litert.CpuKernelMode.BUILTIN")
    if options.processor is Processor.CPU:
        cpu.append(f"xnnpack_flags={XNNPACK_FLOAT16}")
        chosen = ["options = litert.Options(litert.HardwareAccelerator.CPU, cpu)"]
    else:
        gpu = {"enforce_f32": options.precision == "float32", **options.gpu_switches}
        chosen = [
            f"gpu = litert.GpuOptions({', '.join(f'{key}={is_on}' for key, is_on in gpu.items())})",
            "options = litert.Options(litert.HardwareAccelerator.GPU | litert.HardwareAccelerator.CPU, cpu, gpu)",
        ]
    return [
        "from ai_edge_litert import compiled_model as litert",
        f"cpu = litert.CpuOptions({', '.join(cpu)})",
        *chosen,
        "model = litert.CompiledModel.from_file(model_path, options=options)",
    ]
