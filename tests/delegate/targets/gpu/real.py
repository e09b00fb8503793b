"""The real accelerator's answers on thousands of small models."""

import multiprocessing
import tempfile
from pathlib import Path

import numpy as np

from tfemu.analysis.confirmation import gpu
from tfemu.analysis.confirmation.child import Attempt, _logged
from tfemu.analysis.confirmation.values import judged_outputs
from tfemu.parsers.inputs.random import random_array

# Shares of an output's peak. The GPU rounds quantised tensors, and the CPU a hybrid operator's input.
LIMITS = {"fp32": 0.002, "fp16": 0.03, "quantised": 0.15}
_CALLS_PER_PROCESS = 1000


def _serve(pipe, log):
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((_logged(log, function, *arguments), None))
        except Exception as error:
            pipe.send((None, str(error) or type(error).__name__))


class LastingChild:
    """Stands in for `Child`. One process keeps its driver and its shaders, until a model kills it."""

    def __init__(self, folder):
        self._log, self._process, self._calls = Path(folder, "log"), None, 0

    def attempt(self, function, *arguments):
        self._calls += 1
        if self._calls % _CALLS_PER_PROCESS == 0:
            self.stop()
        if self._process is None:
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload([__name__, "ai_edge_litert.compiled_model"])
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, self._log), daemon=True)
            self._process.start()
            theirs.close()
        self._log.write_bytes(b"")
        try:
            self._pipe.send((function, arguments))
            result, failure = self._pipe.recv()
        except (EOFError, OSError):
            result, failure = None, "crashed"
            self.stop()
        return Attempt(result, failure, self._log.read_text(errors="replace"))

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.join()
        self._process = None


def strict_judge(precision):
    """Small models round little, so the limits are far tighter than those of `report --confirm`."""

    def judge(model, got, expected):
        main = model.subgraphs[0]
        limit = LIMITS["quantised" if any(tensor.quantization for tensor in main.tensors) else precision]
        for position in judged_outputs(model):
            codes = main.tensors[main.outputs[position]].quantization
            zero, least_peak = (codes.zero_point, 48) if codes else (0, 0.5)
            ours, theirs = (np.ravel(each[position]).astype(float) - zero for each in (got, expected))
            # Shaders leave undefined what IEEE 754 makes infinite or NaN.
            defined = np.isfinite(theirs)
            peak = np.abs(theirs[defined]).max(initial=least_peak)
            if not np.abs(ours[defined] - theirs[defined]).max(initial=0) <= limit * peak:
                return f"output {position}"
        return None

    return judge


def inputs_for(case):
    """Return a seeded graph's own inputs, and otherwise seeded ones whose int32 values suit indices."""
    if hasattr(case, "inputs"):
        return case.inputs
    main, rng = case.model.subgraphs[0], np.random.default_rng(0)
    tensors = [main.tensors[index] for index in main.inputs]
    return [
        np.asarray(rng.integers(1, 4, x.shape), np.int32) if x.type_name == "int32" else random_array(x, rng)
        for x in tensors
    ]


def answers(cases, precision):
    with tempfile.TemporaryDirectory() as folder:
        child = LastingChild(folder)
        try:
            for case in cases:
                yield gpu.ask_with(case.model, precision, inputs_for(case), strict_judge(precision), child)
        finally:
            child.stop()
