"""What real LiteRT makes of each sample behind the published table of operators and types."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from tests.support.oracle import run_litert
from tfemu.analysis.coverage.operators import lowered_samples
from tfemu.analysis.coverage.templates import templates
from tfemu.parsers.enums import TensorType
from tfemu.parsers.writer import write_model
from tfemu.runtime.fallback.isolation import Crash, Worker
from tfemu.runtime.fallback.litert import Kernels

_LOWEST_VERSIONS = {"BROADCAST_TO": 2}


class Sample(NamedTuple):
    name: str
    kind: str
    content: bytes
    inputs: list
    expected: list | None
    """None if none of LiteRT's kernels runs it."""


def _positive(tensor):
    code = 1 + (tensor.quantization.zero_point if tensor.quantization else 0)
    return np.full(tensor.shape, b"a" if tensor.dtype.hasobject else code, tensor.dtype)


def _on_any_kernels(content, inputs):
    for kernels in (Kernels.REFERENCE, Kernels.OPTIMIZED):
        with suppress(ValueError, RuntimeError):
            return run_litert(content, inputs, kernels=kernels)
    return None


@cache
def samples():
    """Return all but those that take or make a handle, which has no meaning outside one engine."""
    found, litert = [], Worker()
    for name, uses in templates().items():
        for kind, model, _ in lowered_samples(name, uses):
            main, *callees = model.subgraphs
            if any(tensor.type == TensorType.RESOURCE for tensor in main.tensors):
                continue
            operator = replace(main.operators[0], version=_LOWEST_VERSIONS.get(name, 1))
            content = write_model(replace(model, subgraphs=(replace(main, operators=(operator,)), *callees)))
            inputs, expected = [_positive(main.tensors[index]) for index in main.inputs], None
            with suppress(Crash):
                expected = litert.call(_on_any_kernels, content, inputs)
            found.append(Sample(name, kind, content, inputs, expected))
    return found


def beyond_litert():
    """Return, for each operator, the types that tfemu runs and LiteRT does not."""
    running = {(each.name, each.kind) for each in samples() if each.expected is not None}
    lacking = {}
    for each in samples():
        if (each.name, each.kind) not in running:
            lacking.setdefault(each.name, {})[each.kind] = None
    return {name: list(kinds) for name, kinds in sorted(lacking.items())}
