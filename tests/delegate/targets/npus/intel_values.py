"""Runs what Intel's plug-in compiles for OpenVINO's CPU device.

That says nothing of how an NPU rounds. It does show an operator that is converted into the wrong computation,
which happens before a device is chosen.
"""

import io
import sys
from dataclasses import replace
from pathlib import Path

from flatbuffers import flexbuffers

from tests.delegate.targets.npus import intel_plugin
from tests.delegate.targets.probe import side_by_side
from tfemu.analysis.confirmation import values
from tfemu.analysis.confirmation.answer import Answer
from tfemu.analysis.confirmation.child import Child
from tfemu.analysis.confirmation.vela import with_unique_names
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model

_HEADER_BYTES = 20
_BATCH = 32


def _openvino():
    sys.path.append(str(Path(intel_plugin.LIBS).parent.parent))
    sys.modules["openvino_telemetry"] = None  # Importing the package would otherwise report its use.
    import openvino

    return openvino


OPENVINO = Child(_openvino)


def _compute(content, inputs):
    """Return the outputs of a model that is one partition. Both they and the inputs go by name."""
    (graph,) = read_model(content).subgraphs
    (call,) = graph.operators
    place = flexbuffers.Loads(call.custom_options)
    code = content[place["bytecode_offset"] :][_HEADER_BYTES : place["bytecode_size"]]
    compiled = _openvino().Core().import_model(io.BytesIO(code), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    results = compiled([inputs[graph.tensors[at].name] for at in call.inputs])
    return {graph.tensors[at].name: results[position].copy() for position, at in enumerate(call.outputs)}


def _both_outputs(model):
    """Return OpenVINO's outputs and LiteRT's, or None if either cannot run the model."""
    (graph,) = model.subgraphs
    inputs = values.seeded_inputs(model)
    content, _ = intel_plugin.run_tool("apply", write_model(model), "cpu")
    named = {graph.tensors[at].name: x for at, x in zip(graph.inputs, inputs, strict=True)}
    got = content and OPENVINO.attempt(_compute, content, named).result
    expected = got and values.cpu_outputs(model, inputs)
    return ([got[graph.tensors[at].name] for at in graph.outputs], expected) if expected else None


def answer_with_values(model):
    """Return the plug-in's answer, with what the model computes if it is taken whole."""
    answer = intel_plugin.answer(model)
    if (answer.on_cpu, answer.partitions) != ((), 1) or not (both := _both_outputs(with_unique_names(model))):
        return answer
    return replace(answer, wrong=values.how_wrong(model, *both), computed=True)


def _answers(probes):
    """Return None if the batch cannot be run as a whole."""
    model = with_unique_names(side_by_side(probes))
    (graph,) = model.subgraphs
    if not (both := _both_outputs(model)):
        return None
    answers = []
    for each, operator in zip(probes, graph.operators, strict=True):
        ours, theirs = ([side[graph.outputs.index(at)] for at in operator.outputs] for side in both)
        answers.append(Answer(wrong=values.how_wrong(each.model, ours, theirs), computed=True))
    return answers


def value_answers(probes):
    """The plug-in must take each probe. One that the CPU device cannot run gets None."""
    if len(probes) <= _BATCH and (answers := _answers(probes)):
        return answers
    if len(probes) == 1:
        return [None]
    return value_answers(probes[: len(probes) // 2]) + value_answers(probes[len(probes) // 2 :])
