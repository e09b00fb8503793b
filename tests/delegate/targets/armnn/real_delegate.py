"""Runs models with Arm NN's delegate: `python real_delegate.py TAG LIBRARY OPTIONS MODEL...`.

It is started by the Python that `make armnn` leaves beside the delegate, so it imports nothing of tfemu.
For each model it writes how far it got to MODEL.TAG.json, and the outputs for MODEL.in.npz to
MODEL.TAG.npz. With an empty LIBRARY there is no delegate.
"""

import ctypes
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert import interpreter as litert

SECONDS_PER_MODEL = 600
# From TFLite's common.h: positions in words within TfLiteContext, TfLiteNode and their like.
GET_EXECUTION_PLAN, GET_NODE, BUILTIN_DATA, NODES_TO_REPLACE = 1, 7, 5, 1
KERNEL_NAME = 6


def word(address, position):
    return ctypes.cast(address, ctypes.POINTER(ctypes.c_void_p))[position]


def integers(address):
    array = ctypes.cast(address, ctypes.POINTER(ctypes.c_int))
    return array[1 : 1 + array[0]]


def partitions(interpreter):
    """For each subgraph, the operators of each delegate node. Only another delegate gets to see them."""
    found = []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    def prepare(context, _):
        plan, node, kernel = (ctypes.c_void_p() for _ in range(3))
        get_plan = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 2)(word(context, GET_EXECUTION_PLAN))
        get_node = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(word(context, GET_NODE))
        get_plan(context, ctypes.byref(plan))
        found.append([])
        for index in integers(plan):
            get_node(context, index, ctypes.byref(node), ctypes.byref(kernel))
            if ctypes.c_char_p(word(kernel, KERNEL_NAME)).value == b"TfLiteArmNnDelegate":
                found[-1].append(integers(word(word(node, BUILTIN_DATA), NODES_TO_REPLACE)))
        return 0

    onlooker = (ctypes.c_void_p * 7)(0, ctypes.cast(prepare, ctypes.c_void_p), 0, 0, 0, 1, 0)
    interpreter._interpreter.ModifyGraphWithDelegate(ctypes.addressof(onlooker))
    interpreter.onlooker = onlooker, prepare
    return found


def run(path, tag, delegates):
    progress = {}

    def save(**fields):
        progress.update(fields)
        path.with_suffix(f".{tag}.json").write_text(json.dumps(progress))

    save(stage="load")
    try:
        interpreter = litert.Interpreter(
            str(path),
            experimental_delegates=delegates,
            experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        interpreter.allocate_tensors()
        save(stage="run", groups=partitions(interpreter) if delegates else [])
        interpreter.allocate_tensors()
        if (inputs := path.with_suffix(".in.npz")).exists():
            for detail, array in zip(interpreter.get_input_details(), np.load(inputs).values(), strict=True):
                interpreter.set_tensor(detail["index"], array)
            interpreter.invoke()
            outputs = [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]
            np.savez(path.with_suffix(f".{tag}.npz"), *outputs)
        save(stage="done")
    except Exception as error:
        save(error=str(error))


def run_until_a_crash(paths, tag, delegates):
    """Return how many models a child began. Under qemu, a child for each would take ten times as long."""
    begun, report = os.pipe()
    if child := os.fork():
        os.close(report)
        with os.fdopen(begun, "rb") as marks:
            count = len(marks.read())
        crashed = os.waitpid(child, 0)[1] != 0
        # A crash may come of memory that an earlier model spoilt, so it counts only in a fresh child.
        return max(count - crashed, 1)
    try:
        for path in paths:
            os.write(report, b".")
            with path.with_suffix(f".{tag}.log").open("w") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            signal.alarm(SECONDS_PER_MODEL)
            run(path, tag, delegates)
    finally:
        os._exit(0)


def main(tag, library, options, *models):
    delegates = [litert.load_delegate(library, json.loads(options))] if library else []
    paths = list(map(Path, models))
    while paths:
        del paths[: run_until_a_crash(paths, tag, delegates)]


if __name__ == "__main__":
    main(*sys.argv[1:])
