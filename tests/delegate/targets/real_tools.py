"""Asks a real tool about models: `python real_tools.py TOOL MODEL...`.

The answer for each model is written beside it, as MODEL.json. Several of the tools abort on models
that they dislike, so each question gets a forked process. Nothing here imports tfemu.
"""

import ctypes
import importlib
import json
import os
import re
import signal
import sys
from pathlib import Path

import numpy as np

SECONDS_PER_MODEL = 600

# Positions of the members that we need, in words, from TFLite's common.h.
PREVIEW_PARTITIONING, PARAMS_NODES, PARAMS_WORDS = 19, 1, 4
ALLOW_DYNAMIC_TENSORS = 1


def words(address):
    return ctypes.cast(address, ctypes.POINTER(ctypes.c_void_p))


def int_array(address):
    values = ctypes.cast(address, ctypes.POINTER(ctypes.c_int))
    return values[1 : 1 + values[0]]


def call(context, member, *arguments):
    signature = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * (len(arguments) + 1))
    assert signature(words(context)[member])(context, *arguments) == 0


def visit_subgraphs(interpreter, visit, flags=ALLOW_DYNAMIC_TENSORS):
    """Apply a delegate that takes nothing, and return what `visit` makes of each subgraph's context."""
    seen = []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    def prepare(context, _):
        seen.append(visit(context))
        return 0

    delegate = (ctypes.c_void_p * 7)(0, ctypes.cast(prepare, ctypes.c_void_p), 0, 0, 0, flags, 0)
    try:
        interpreter._interpreter.ModifyGraphWithDelegate(ctypes.addressof(delegate))
    except RuntimeError:
        if not seen:
            raise
    return seen


def plain_interpreter(litert, path):
    resolver = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return litert.Interpreter(str(path), experimental_op_resolver_type=resolver)


def litert(module, path):
    """Whether LiteRT runs the model at all."""
    interpreter = plain_interpreter(module, path)
    interpreter.allocate_tensors()
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], np.ones(detail["shape"], detail["dtype"]))
    interpreter.invoke()
    return True


def static(module, path):
    """Whether a delegate that needs static tensors is offered the main subgraph."""
    interpreter = plain_interpreter(module, path)
    interpreter.allocate_tensors()
    try:
        return bool(visit_subgraphs(interpreter, lambda _: True, flags=0))
    except RuntimeError:
        return False


def partitioner(module, path):
    """TFLite's partitions of the main subgraph, for each list of accepted operators in MODEL.accepted."""

    def preview(context, accepted):
        nodes = (ctypes.c_int * (len(accepted) + 1))(len(accepted), *accepted)
        params, count = ctypes.c_void_p(), ctypes.c_int()
        call(context, PREVIEW_PARTITIONING, nodes, ctypes.byref(params), ctypes.byref(count))
        return [int_array(words(params)[PARAMS_WORDS * at + PARAMS_NODES]) for at in range(count.value)]

    choices = json.loads(path.with_suffix(".accepted").read_text())
    interpreter = plain_interpreter(module, path)
    return visit_subgraphs(interpreter, lambda context: [preview(context, each) for each in choices])[0]


def tflite_runtime(module, path):
    """Whether the reference kernels of tflite-runtime include every operator, at its version."""
    resolver = module.OpResolverType.BUILTIN_REF
    try:
        module.Interpreter(str(path), experimental_op_resolver_type=resolver).allocate_tensors()
    except (ValueError, RuntimeError) as error:
        return not re.search("Didn't find op|out of range|unresolved custom op|Flex", str(error))
    return True


def armnn(module, path):
    """Whether Arm NN's TFLite parser loads the model on CpuRef."""
    parser = module.ITfLiteParser()
    network = parser.CreateNetworkFromBinaryFile(str(path))
    runtime = module.IRuntime(module.CreationOptions())
    backends = [module.BackendId("CpuRef")]
    optimized, _ = module.Optimize(network, backends, runtime.GetDeviceSpec(), module.OptimizerOptions())
    runtime.LoadNetwork(optimized)
    return True


TOOLS = {
    "litert": (litert, "ai_edge_litert.interpreter"),
    "static": (static, "ai_edge_litert.interpreter"),
    "partitioner": (partitioner, "ai_edge_litert.interpreter"),
    "tflite-runtime": (tflite_runtime, "tflite_runtime.interpreter"),
    "armnn": (armnn, "pyarmnn"),
}


def answer_in_child(question, module, path, arguments):
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        signal.alarm(SECONDS_PER_MODEL)
        log = os.open(path.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(log, 1)
        os.dup2(log, 2)
        path.with_suffix(".json").write_text(json.dumps(question(module, path, *arguments)))
    except Exception as error:
        print(repr(error), file=sys.stderr, flush=True)
    finally:
        os._exit(0)


def main(tool, *paths):
    name, *arguments = tool.split(":")
    question, module_name = TOOLS[name]
    module = importlib.import_module(module_name)
    for path in paths:
        answer_in_child(question, module, Path(path), arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
