"""Runs models on MediaPipe's OpenGL delegate. It is a script for MediaPipe's own Python, without tfemu.

Each line of standard input is a request in JSON, and gets a line of standard output. The delegate's log goes
to standard error.
"""

import importlib
import importlib.util
import json
import sys
import types
from pathlib import Path

import numpy as np


def import_bindings():
    """The packages' own `__init__` files would import OpenCV and more."""
    folder = Path(importlib.util.find_spec("mediapipe").origin).parent
    for name, path in {"mediapipe": folder, "mediapipe.python": folder / "python"}.items():
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(path)]
    return importlib.import_module("mediapipe.python._framework_bindings")


def node(calculator, reads, writes, kind="", options=""):
    streams = [f'input_stream: "{name}"' for name in reads] + [f'output_stream: "{name}"' for name in writes]
    settings = f"options {{ [mediapipe.{kind}CalculatorOptions.ext] {{ {options} }} }}" if options else ""
    return f'node {{ calculator: "{calculator}Calculator" {" ".join(streams)} {settings} }}'


def graph_text(model, inputs, outputs):
    reads, writes = range(inputs), range(outputs)
    gpu = "use_advanced_gpu_api: true api: OPENGL allow_precision_loss: false"
    inference = f"model_path: {json.dumps(model)} delegate {{ gpu {{ {gpu} }} }}"
    ranges = " ".join(f"ranges {{ begin: {i} end: {i + 1} }}" for i in writes)
    return "\n".join(
        [
            *(f'input_stream: "matrix{i}"' for i in reads),
            *(node("TensorConverter", [f"MATRIX:matrix{i}"], [f"TENSORS:x{i}"]) for i in reads),
            node("ConcatenateTensorVector", [f"x{i}" for i in reads], ["xs"]),
            node("Inference", ["TENSORS:xs"], ["TENSORS:ys"], "Inference", inference),
            node("SplitTensorVector", ["ys"], [f"y{i}" for i in writes], "SplitVector", ranges),
            *(node("TensorsToFloats", [f"TENSORS:y{i}"], [f"FLOATS:floats{i}"]) for i in writes),
        ]
    )


def run(bindings, model, inputs, outputs, computes):
    """Load the model, and return its flattened outputs if it is to compute."""
    graph = bindings.calculator_graph.CalculatorGraph(graph_config=graph_text(model, len(inputs), outputs))
    results = {}

    def keep(stream, packet):
        results[stream] = bindings._packet_getter.get_float_list(packet)

    for i in range(outputs):
        graph.observe_output_stream(f"floats{i}", keep)
    graph.start_run()
    for i, values in enumerate(inputs if computes else ()):
        packet = bindings._packet_creator.create_matrix(np.float32(values).reshape(-1, 1))
        graph.add_packet_to_input_stream(f"matrix{i}", packet.at(0))
    graph.close()
    return [results[f"floats{i}"] for i in range(outputs)] if computes else None


def main():
    bindings = import_bindings()
    for line in sys.stdin:
        try:
            reply = {"outputs": run(bindings, **json.loads(line))}
        except Exception as error:
            reply = {"failure": str(error)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
