"""What Arm NN 23.08's real delegate does with models. `make armnn` builds it.

Set TFEMU_ORACLE_CACHE to a folder to keep its answers while working on rules.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfemu.analysis.confirmation.answer import Answer
from tfemu.analysis.confirmation.values import content_of

BUILT = Path(__file__).parents[4] / ".armnn"
SCRIPT = Path(__file__).with_name("real_delegate.py")

FLOAT_ERROR = 0.0125
"""Of an output's peak. Quantised operators on either side of a float one can move it this far."""
STEPS = 8
"""How far a code may be from LiteRT's: each of up to eight operators may round the other way."""

_OF_POSITIVES = ("LOG", "SQRT", "RSQRT", "POW", "DIV", "FLOOR_DIV", "FLOOR_MOD", "CAST")
_OF_INDICES = ("SCATTER_ND", "EMBEDDING_LOOKUP", "DYNAMIC_UPDATE_SLICE", "ONE_HOT", "GATHER")


class Run(NamedTuple):
    answer: Answer | None
    """None if LiteRT cannot run the model even without the delegate."""
    outputs: list | None
    log: str = ""


def is_built(backend):
    return (BUILT / backend / "delegate.so").exists()


def inputs_of(case):
    """Return a seeded graph's own inputs, or for a probe, values within its operator's domain."""
    if hasattr(case, "inputs"):
        return case.inputs
    rng, graph = np.random.default_rng(0), case.model.subgraphs[0]
    name, result = graph.operators[0].name, graph.tensors[graph.operators[0].outputs[0]]

    def draw(tensor):
        if tensor.dtype.kind == "f":
            return rng.uniform(0.25 if name in _OF_POSITIVES else -2, 2, tensor.shape) * (
                20 if name == "CAST" else 1
            )
        if tensor.dtype.kind == "b":
            return rng.integers(0, 2, tensor.shape)
        if tensor.quantization and tensor.dtype.itemsize <= 2:
            codes = rng.integers(8 if name in _OF_POSITIVES else -64, 64, tensor.shape)
            limits = np.iinfo(tensor.dtype)
            return np.clip(tensor.quantization.zero_point + codes, limits.min, limits.max)
        is_data = len(graph.operators) == 1 and tensor.type == result.type and name not in _OF_INDICES
        return rng.integers(1, 5, tensor.shape) if is_data else np.ones(tensor.shape)

    return [np.asarray(draw(graph.tensors[at])).astype(graph.tensors[at].dtype) for at in graph.inputs]


def ask(cases, backend, infers_shapes=False, computes=True):
    """Return a `Run` for each case. Whole models take CpuRef minutes, so they can be only loaded."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("TFEMU_ORACLE_CACHE") or scratch, "armnn")
        folder.mkdir(parents=True, exist_ok=True)
        paths = [_store(folder, case, computes) for case in cases]
        _run(paths, "cpu", [sys.executable], "", {})
        sound = {path for path in paths if _progress(path, "cpu")["stage"] == "done"}

        home, tag = BUILT / backend, backend + "-infer" * infers_shapes
        options = {"backends": backend, "dynamic-backends-path": str(home / "backends")}
        options |= {"infer-output-shape": "true"} if infers_shapes else {}
        options |= {"number-of-threads": "1"} if backend == "CpuAcc" else {}
        _run([path for path in paths if path in sound], tag, [home / "python"], home / "delegate.so", options)
        return [
            _read(case.model, path, tag) if path in sound else Run(None, None)
            for case, path in zip(cases, paths, strict=True)
        ]


def _store(folder, case, computes):
    content = content_of(case.model)
    path = folder / f"{hashlib.sha256(content).hexdigest()[:16]}{'' if computes else '-loaded'}.tflite"
    if not path.exists():
        path.write_bytes(content)
        if computes:
            np.savez(path.with_suffix(".in.npz"), *inputs_of(case))
    return path


def _run(paths, tag, python, library, options):
    if unasked := [path for path in dict.fromkeys(paths) if not path.with_suffix(f".{tag}.json").exists()]:
        command = [*python, SCRIPT, tag, library, json.dumps(options), *unasked]
        subprocess.run(command, check=True, capture_output=True)


def _progress(path, tag):
    return json.loads(path.with_suffix(f".{tag}.json").read_text())


def _outputs(path, tag):
    stored = path.with_suffix(f".{tag}.npz")
    return list(np.load(stored).values()) if stored.exists() else None


def _read(model, path, tag):
    progress, log = _progress(path, tag), path.with_suffix(f".{tag}.log").read_text(errors="replace")
    if progress["stage"] != "done":
        # Its own words name files of the machine that built it, so they stay out of the recording.
        failure = f"{'fails' if 'error' in progress else 'crashes'} in {progress['stage']}"
        return Run(Answer(failure=failure), None, log + progress.get("error", ""))
    groups, outputs = progress["groups"], _outputs(path, tag)
    taken = {(number, index) for number, each in enumerate(groups) for group in each for index in group}
    sites = [(n, i) for n, graph in enumerate(model.subgraphs) for i in range(len(graph.operators))]
    answer = Answer(
        wrong=_how_wrong(outputs, _outputs(path, "cpu")) if outputs and taken else None,
        computed=outputs is not None,
        on_cpu=tuple(site for site in sites if site not in taken),
        partitions=sum(map(len, groups)),
    )
    return Run(answer, outputs, log)


def distance(got, expected):
    """Return the largest difference: in steps for integers, and as a share of the peak for floats."""
    if got.shape != expected.shape:
        return np.inf
    is_float, got, expected = expected.dtype.kind == "f", got.astype(float), expected.astype(float)
    differs = (got != expected) & ~(np.isnan(got) & np.isnan(expected))
    largest = np.nan_to_num(np.abs(got[differs] - expected[differs]), nan=np.inf, posinf=np.inf).max(
        initial=0
    )
    return largest / np.abs(expected[np.isfinite(expected)]).max(initial=1e-3) if is_float else largest


def _how_wrong(outputs, expected):
    for position, (got, right) in enumerate(zip(outputs, expected, strict=True)):
        is_code = right.dtype.kind in "iu" and right.dtype.itemsize <= 2
        allowed = FLOAT_ERROR if right.dtype.kind == "f" else STEPS * is_code
        if (error := distance(got, right)) > allowed:
            return f"output {position} is off by {error:.2g}"
    return None
