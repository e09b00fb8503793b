"""LiteRT's GPU accelerator, which has only floats."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfemu.delegate.arithmetic import Arithmetic, Operation
from tfemu.delegate.graph import Value
from tfemu.delegate.layers.elementwise import BinaryOp
from tfemu.delegate.lowering.builder import Builder
from tfemu.delegate.lowering.combining.normalization import lower_symmetric_response_normalization
from tfemu.delegate.lowering.half import stored
from tfemu.delegate.targets import on_reals


def _lower_floor_mod(builder: Builder, a: Value, b: Value) -> Value:
    whole = builder.binary(BinaryOp.MUL, on_reals.lower_floor_div(builder, a, b), b)
    return builder.binary(BinaryOp.SUB, a, stored(builder, whole))


_FLOAT_LOWERINGS: dict[str, Callable[..., Value]] = {
    "FLOOR_DIV": on_reals.lower_floor_div,
    "FLOOR_MOD": _lower_floor_mod,
    "LOCAL_RESPONSE_NORMALIZATION": lower_symmetric_response_normalization,
}


def _refine(arithmetic: Arithmetic, operation: Operation) -> Arithmetic | None:
    if operation.name == "SUM" and arithmetic.half:
        # This one kernel clamps its result. The others overflow to infinity.
        arithmetic = replace(arithmetic, half=replace(arithmetic.half, saturates=True))
    if on_reals.computes_on_reals(operation):
        return replace(arithmetic, lowering=on_reals.lower_on_reals)
    if operation.is_quantized:
        return arithmetic if operation.name in on_reals.MOVES_CODES else None
    if operation.has(np.float32):
        return replace(arithmetic, lowering=_FLOAT_LOWERINGS.get(operation.name))
    return arithmetic


GPU = Arithmetic(
    "gpu",
    "close to LiteRT's WebGPU accelerator on a software driver, not equal to the bit; GPUs differ too",
    _refine,
    halves_codes=True,
)
