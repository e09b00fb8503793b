"""Runs models on a real tool: `python real_outputs.py TOOL MODEL...`.

Inputs come from MODEL.in.npz, named RUN_POSITION, and outputs go to MODEL.out.npz. Several of the tools
abort on models that they dislike, so each model gets a forked process. Nothing here imports tfemu.
"""

import functools
import importlib
import os
import sys
from pathlib import Path

import numpy as np

MICRO_ARENA_BYTES = 200 << 20
FORCE_FP16 = 7


def interpreter(module, path, resolver):
    engine = module.Interpreter(str(path), experimental_op_resolver_type=module.OpResolverType[resolver])
    engine.allocate_tensors()

    def run(inputs):
        for detail, array in zip(engine.get_input_details(), inputs, strict=True):
            engine.set_tensor(detail["index"], array)
        engine.invoke()
        return [engine.get_tensor(detail["index"]) for detail in engine.get_output_details()]

    return run


def micro(module, path):
    engine = module.Interpreter.from_bytes(path.read_bytes(), arena_size=MICRO_ARENA_BYTES)
    count = len(module.convert_bytearray_to_object(path.read_bytes()).subgraphs[0].outputs)

    def run(inputs):
        for index, array in enumerate(inputs):
            engine.set_input(array, index)
        if engine.invoke():
            raise RuntimeError("invoke failed")
        return [engine.get_output(index).copy() for index in range(count)]

    return run


def armnn(module, path, half=False):
    parser = module.ITfLiteParser()
    network = parser.CreateNetworkFromBinaryFile(str(path))
    runtime, options = module.IRuntime(module.CreationOptions()), module.OptimizerOptions()
    options.m_ReduceFp32ToFp16 = half
    optimized, _ = module.Optimize(network, [module.BackendId("CpuRef")], runtime.GetDeviceSpec(), options)
    number, _ = runtime.LoadNetwork(optimized)
    sources = [parser.GetNetworkInputBindingInfo(0, name) for name in parser.GetSubgraphInputTensorNames(0)]
    sinks = [parser.GetNetworkOutputBindingInfo(0, name) for name in parser.GetSubgraphOutputTensorNames(0)]

    def run(inputs):
        outputs = module.make_output_tensors(sinks)
        runtime.EnqueueWorkload(number, module.make_input_tensors(sources, inputs), outputs)
        return [np.array(array) for array in module.workload_tensors_to_ndarray(outputs)]

    return run


def compiled(module, path, on_gpu, half):
    """LiteRT's newer interface, which alone reaches the GPU and XNNPACK's float16."""
    from ai_edge_litert.cpu_options import CpuOptions
    from ai_edge_litert.gpu_options import GpuOptions
    from ai_edge_litert.hardware_accelerator import HardwareAccelerator
    from ai_edge_litert.interpreter import Interpreter
    from ai_edge_litert.options import Options

    if on_gpu:
        chosen = Options(HardwareAccelerator.GPU | HardwareAccelerator.CPU, gpu_options=GpuOptions(not half))
    else:
        chosen = Options(cpu_options=CpuOptions(xnnpack_flags=FORCE_FP16))
    model, shapes = module.CompiledModel.from_file(str(path), options=chosen), Interpreter(str(path))
    shapes.allocate_tensors()
    if on_gpu and "Initializing WebGPU-based API" not in path.with_suffix(".log").read_text(errors="replace"):
        raise RuntimeError("nothing is on the GPU")

    def run(inputs):
        sources, sinks = model.create_input_buffers(0), model.create_output_buffers(0)
        for buffer, array in zip(sources, inputs, strict=True):
            buffer.write(array)
        model.run_by_index(0, sources, sinks)
        pairs = zip(sinks, shapes.get_output_details(), strict=True)
        return [np.array(sink.read(int(np.prod(d["shape"])), d["dtype"])) for sink, d in pairs]

    return run


TOOLS = {
    "xnnpack": ("ai_edge_litert.interpreter", functools.partial(interpreter, resolver="AUTO")),
    "arm-cpu": (
        "ai_edge_litert.interpreter",
        functools.partial(interpreter, resolver="BUILTIN_WITHOUT_DEFAULT_DELEGATES"),
    ),
    "tflite-runtime": ("tflite_runtime.interpreter", functools.partial(interpreter, resolver="BUILTIN_REF")),
    "tflite-micro": ("tflite_micro.python.tflite_micro.runtime", micro),
    "armnn@20.08": ("pyarmnn", armnn),
    "armnn@20.08:reduce-fp32-to-fp16=true": ("pyarmnn", functools.partial(armnn, half=True)),
    "xnnpack:precision=fp16": (
        "ai_edge_litert.compiled_model",
        functools.partial(compiled, on_gpu=False, half=True),
    ),
    "gpu": ("ai_edge_litert.compiled_model", functools.partial(compiled, on_gpu=True, half=True)),
    "gpu:precision=fp32": (
        "ai_edge_litert.compiled_model",
        functools.partial(compiled, on_gpu=True, half=False),
    ),
}


def answer(prepare, module, path):
    log = os.open(path.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    runs = {}
    for name, array in np.load(path.with_suffix(".in.npz")).items():
        runs.setdefault(name.partition("_")[0], []).append(array)
    run = prepare(module, path)
    results = [result for inputs in runs.values() for result in run(inputs)]
    np.savez(path.with_suffix(".out.npz"), *results)


def main(tool, *paths):
    module_name, prepare = TOOLS[tool]
    module = importlib.import_module(module_name)
    pending = list(map(Path, paths))
    while pending:
        if child := os.fork():
            os.waitpid(child, 0)
            pending = [path for path in pending[1:] if not path.with_suffix(".log").exists()]
            continue
        try:
            # qemu translates the code again in each child, so there one goes on until it aborts.
            for path in pending if tool == "arm-cpu" else pending[:1]:
                try:
                    answer(prepare, module, path)
                except Exception as error:
                    print(repr(error), file=sys.stderr, flush=True)
        finally:
            os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
