"""What a target's real tool computes, and what tfemu computes as that target."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tests.delegate.targets.agreement import python_with
from tests.support.oracle import BACKEND_ORDERS
from tfemu.analysis.confirmation import gpu, micro
from tfemu.parsers.reader import read_model
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings
from tfemu.runtime.targeting import settings_for

REAL_OUTPUTS = Path(__file__).with_name("real_outputs.py")


def python_for(target):
    """Return the Python that has the target's real tool, or skip the test."""
    name = target.partition(":")[0]
    tool = {"gpu": gpu, "tflite-micro": micro}.get(name)
    if missing := tool and tool.missing():
        pytest.skip(missing)
    return python_with(name)


def real_outputs(target, jobs, python=sys.executable):
    """For each (model's bytes, runs), return the outputs of all runs as one list, or None on failure."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{number}.tflite") for number in range(len(jobs))]
        for path, (content, runs) in zip(paths, jobs, strict=True):
            path.write_bytes(content)
            named = {f"{run}_{at}": x for run, inputs in enumerate(runs) for at, x in enumerate(inputs)}
            np.savez(path.with_suffix(".in.npz"), **named)
        subprocess.run([python, REAL_OUTPUTS, target, *paths], check=True, cwd=scratch)
        return [_read(path.with_suffix(".out.npz")) for path in paths]


def _read(path):
    if not path.exists():
        return None
    with np.load(path) as arrays:
        return list(arrays.values())


def emulated(target, content, runs, backend="numpy", precision=None, fallback=False):
    model = read_model(content)
    base = Settings(backends=BACKEND_ORDERS[backend], fallback=fallback)
    session = Session(model, settings_for(model, target, base=base, precision=precision))
    return [result for inputs in runs for result in session.call(0, inputs)]


def largest_gap(results, expected):
    """Return the largest difference between two lists of arrays. A NaN on one side is infinitely far."""
    gaps = []
    for result, wanted in zip(results, expected, strict=True):
        a, b = result.ravel().astype(np.float64), wanted.ravel().astype(np.float64)
        assert a.size == b.size
        # Two sides that are all NaN show only that the case is broken.
        assert not (b.size and np.isnan(b).all()), "the expected output is all NaN"
        differ = (a != b) & ~(np.isnan(a) & np.isnan(b))
        gaps.append(np.nan_to_num(np.abs(a[differ] - b[differ]), nan=np.inf, posinf=np.inf).max(initial=0))
    return max(gaps)


def seeded_runs(content, count):
    """Return inputs for several runs: any codes, small integers, and floats from -1 to 1."""
    graph, rng = read_model(content).subgraphs[0], np.random.default_rng(0)

    def draw(tensor):
        if tensor.dtype.kind in "iu" and tensor.dtype.itemsize <= 2:
            limits = np.iinfo(tensor.dtype)
            return rng.integers(limits.min, limits.max, tensor.shape, tensor.dtype, endpoint=True)
        values = (
            rng.uniform(-1, 1, tensor.shape) if tensor.dtype.kind == "f" else rng.integers(1, 4, tensor.shape)
        )
        return values.astype(tensor.dtype)

    return [[draw(graph.tensors[index]) for index in graph.inputs] for _ in range(count)]
