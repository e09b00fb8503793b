"""Where LiteRT's reference kernels depend on their build. tfemu follows those of x86-64 Linux on every host.

If TFEMU_ANSWERS names a folder, a run on x86-64 Linux leaves its answers for such models there, and a run on
another host reads them. Without an answer, that host skips the test.
"""

import hashlib
import os
import platform
import sys
from pathlib import Path

import numpy as np
import pytest

from tfemu.delegate.arithmetic import Operation
from tfemu.parsers.reader import read_model

_FOLDER = os.environ.get("TFEMU_ANSWERS")
_INT16_TABLES = ("EXP", "GELU", "LOG", "RSQRT")
_FUSED = ("EMBEDDING_LOOKUP_SPARSE", "FAKE_QUANT", "L2_NORMALIZATION", "RESIZE_BILINEAR")
_PRODUCTS = ("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


def _differs_on_arm(operation, inputs):
    """That build fuses products with sums, and its LSTMs use NEON in every kernel set."""
    match operation.name:
        case "QUANTIZE":
            return any(x.dtype.kind == "f" and np.isnan(x).any() for x in inputs)
        case "FULLY_CONNECTED":
            return operation.is_hybrid
        case "CONCATENATION":
            return operation.has(np.uint8)
        case "LSTM" | "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return not operation.has(np.float32)
    if operation.name in _INT16_TABLES:
        return operation.has(np.int16)
    return operation.name in _FUSED and not operation.has(np.int8, np.int16)


def _differs_on_windows(operation, inputs):
    """That build quantises a dynamic range without vector code, which rounds otherwise."""
    if operation.name in _PRODUCTS:
        return operation.is_hybrid
    return operation.name == "LSTM" and operation.has(np.uint8)


def _this_build():
    if platform.machine() in ("aarch64", "arm64"):
        return _differs_on_arm
    return _differs_on_windows if sys.platform == "win32" else None


def _differs(builds, content, inputs):
    graph = read_model(content).subgraphs[0]
    return any(build(Operation(graph, at), inputs) for at in range(len(graph.operators)) for build in builds)


def _path(content, inputs):
    digest = hashlib.sha256(b"".join([content, *(x.tobytes() for x in inputs)]))
    return Path(_FOLDER, digest.hexdigest() + ".npz")


def as_on_x86_linux(ask_litert, content, runs):
    """Return what `ask_litert` returns on x86-64 Linux."""
    inputs, build = [x for run in runs for x in run], _this_build()
    if build and _differs([build], content, inputs):
        if not (_FOLDER and _path(content, inputs).exists()):
            pytest.skip("LiteRT's reference kernel differs on this host; see docs/hosts.md")
        with np.load(_path(content, inputs)) as arrays:
            return list(arrays.values())
    answer = ask_litert()
    if _FOLDER and not build and _differs([_differs_on_arm, _differs_on_windows], content, inputs):
        Path(_FOLDER).mkdir(parents=True, exist_ok=True)
        np.savez(_path(content, inputs), *answer)
    return answer
