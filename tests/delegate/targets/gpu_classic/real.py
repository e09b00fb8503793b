"""The answers of MediaPipe 0.10.21's OpenGL delegate. docs/classic-delegates.md says how to set it up."""

import json
import os
import re
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from tests.delegate.targets.gpu.real import inputs_for, strict_judge
from tests.delegate.targets.probe import Probe
from tfemu.analysis.confirmation.answer import Answer
from tfemu.analysis.confirmation.values import content_of, cpu_outputs
from tfemu.delegate.placement import assess
from tfemu.delegate.targets import find_target
from tfemu.parsers.model import ABSENT, Model

PYTHON = os.environ.get("TFEMU_MEDIAPIPE_PYTHON")
_COUNT = re.compile(r"will run on the GPU, and (?:the remaining|all) (\d+) operations")
_REFUSED = re.compile(r"^([A-Z][A-Z_0-9]+): ", re.MULTILINE)
_CPU_FAILS = re.compile(r"Unable to prepare TfLite interpreter|\((?!DELEGATE)\w+\) failed to prepare")


def mediapipe_target():
    """MediaPipe skips the look for OpenCL, and so accepts the splits for which it has no shader."""
    target = find_target("gpu-classic@2024.09:api=opengl:precision=fp32")
    (backend,) = target.backends
    operators = {
        name: tuple(each for each in rules if each.name != "needs-opencl")
        for name, rules in backend.operators.items()
    }
    return replace(target, backends=(replace(backend, operators=operators),))


class MediaPipe:
    """One process serves every model, until one kills it."""

    def __init__(self, folder):
        self._model, self._log, self._process = Path(folder, "model.tflite"), Path(folder, "log"), None

    def run(self, model, inputs=None):
        """Return the server's reply and the delegate's log. Without inputs, the model is only loaded."""
        self._model.write_bytes(content_of(model))
        self._log.write_bytes(b"")
        main = model.subgraphs[0]
        reals = [
            _real(main.tensors[index], array) for index, array in zip(main.inputs, inputs or (), strict=False)
        ]
        request = {
            "model": str(self._model),
            "inputs": [array.ravel().tolist() for array in reals] or [[]] * len(main.inputs),
            "outputs": len(main.outputs),
            "computes": bool(inputs),
        }
        process = self._started()
        print(json.dumps(request), file=process.stdin, flush=True)
        line = process.stdout.readline()
        if not line:
            self.stop()
        return json.loads(line) if line else {"failure": "crashed"}, self._log.read_text(errors="replace")

    def _started(self):
        if self._process is None:
            with self._log.open("ab") as log:
                self._process = subprocess.Popen(
                    [PYTHON, "-I", Path(__file__).with_name("mediapipe_server.py")],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                    env=os.environ | {"EGL_PLATFORM": "surfaceless", "LIBGL_ALWAYS_SOFTWARE": "1"},
                )
        return self._process

    def stop(self):
        if self._process:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()
        self._process = None


def _real(tensor, array):
    codes = tensor.quantization
    return (array.astype(float) - codes.zero_point) * codes.scale if codes else array.astype(float)


def _coded(tensor, values):
    """MediaPipe takes and gives floats. The delegate proper converts them on the CPU."""
    if not (codes := tensor.quantization):
        return np.asarray(values)
    limits = np.iinfo(tensor.dtype)
    return np.clip(np.asarray(values) / codes.scale + codes.zero_point, limits.min, limits.max)


def _count_on_cpu(log):
    found = _COUNT.search(log)
    return int(found[1]) if found else 0


def _alone(model, indices):
    """Return some operators as a model, with the inputs and outputs that the delegate would be given."""
    main = model.subgraphs[0]
    inside = [main.operators[index] for index in indices]
    outside = [each for index, each in enumerate(main.operators) if index not in indices]
    written = [index for each in inside for index in each.outputs]
    read = dict.fromkeys(index for each in inside for index in each.inputs if index not in (ABSENT, *written))
    wanted = {*main.outputs, *(index for each in outside for index in each.inputs)}
    inputs = tuple(index for index in read if not main.tensors[index].is_constant)
    outputs = tuple(index for index in written if index in wanted)
    return Model((replace(main, operators=tuple(inside), inputs=inputs, outputs=outputs),))


def ask(tool, case):
    """Return the answer, and the names of the operators that the log gives as refused.

    MediaPipe has no CPU to fall back on, and its log has counts without indices. So if the count is the
    predicted one, the predicted partition is cut out and run as a model of its own.
    """
    if not case.model.subgraphs[0].inputs or cpu_outputs(case.model, inputs_for(case)) is None:
        return None, None
    reply, log = tool.run(case.model)
    if _CPU_FAILS.search(log + reply.get("failure", "")):
        return None, None
    # TFLite says only once in a process that it will not offer the delegate a graph with a dynamic tensor.
    if "Conversion from TfLite model failed" in reply.get("failure", "") and "(DELEGATE)" not in log:
        return Answer(failure="a dynamic tensor"), None
    count, refused = _count_on_cpu(log), set(_REFUSED.findall(log)) - {"ERROR", "INFO", "WARNING"}
    operators = assess(case.model, mediapipe_target()).subgraphs[0].operators
    taken = [each.index for each in operators if each.partition is not None]
    if count == len(operators) or count not in (0, len(operators) - len(taken)):
        return Answer(count_on_cpu=count), refused
    part = Probe(case.label, _alone(case.model, taken)) if count else case
    return replace(_computed(tool, part), count_on_cpu=count), refused


def _computed(tool, case):
    inputs, main = inputs_for(case), case.model.subgraphs[0]
    expected = cpu_outputs(case.model, inputs)
    if not inputs or expected is None:
        return Answer()
    reply, log = tool.run(case.model, inputs)
    if _count_on_cpu(log):
        return Answer()
    if "split_vector_calculator" in reply.get("failure", ""):
        return Answer(wrong="an output is missing", computed=True)
    if "failure" in reply:
        logged = re.findall(r"^ERROR: (.*)", log, re.MULTILINE)
        return Answer(failure=" ".join(reply["failure"].rpartition("failed: ")[2].split() + logged[:1])[:120])
    # MediaPipe gives the outputs that an operator reads after the others.
    read = {index for each in main.operators for index in each.inputs}
    values = dict(zip(sorted(main.outputs, key=read.__contains__), reply["outputs"], strict=True))
    got = [_coded(main.tensors[index], values[index]) for index in main.outputs]
    if [each.size for each in got] != [each.size for each in expected]:
        return Answer(wrong="the outputs' sizes", computed=True)
    return Answer(wrong=strict_judge("fp32")(case.model, got, expected), computed=True)


def answers(cases):
    with tempfile.TemporaryDirectory() as folder:
        tool = MediaPipe(folder)
        try:
            yield from (ask(tool, case) for case in cases)
        finally:
            tool.stop()
