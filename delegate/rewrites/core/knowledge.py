"""What is known of a tensor before the model runs: whether it is constant, and between which bounds."""

from collections.abc import Callable, Sequence
from itertools import product
from operator import add, floordiv, mul, rshift, sub
from typing import TypeAlias

import numpy as np

from tfemu.delegate.rewrites.core.families import is_reproducible
from tfemu.delegate.rewrites.core.wires import Op, Wire
from tfemu.parsers.calls import called_subgraphs
from tfemu.parsers.constants import constant_array
from tfemu.parsers.operators import facts_of

Bounds: TypeAlias = tuple[int, int]

OF_THE_SHAPE = ("SHAPE", "RANK", "ZEROS_LIKE")
"""Operators that never look at their input's values."""
# Each is monotonic in either operand while a divisor keeps its sign, so the corners bound it.
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "ADD": add,
    "SUB": sub,
    "MUL": mul,
    "MAXIMUM": max,
    "MINIMUM": min,
}
_PICKING = (
    "RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE SLICE STRIDED_SLICE TILE BROADCAST_TO PACK UNPACK SPLIT SPLIT_V "
    "CONCATENATION GATHER GATHER_ND REVERSE_V2 SELECT SELECT_V2 REDUCE_MAX REDUCE_MIN CAST"
)


def annotate(op: Op) -> None:
    """Work out what follows for an operator's outputs from what is known of its inputs."""
    if op.name in OF_THE_SHAPE:
        is_static = not any(wire.is_open or wire.is_ragged for wire in op.inputs)
    else:
        opaque = (
            op.is_opaque or op.has_effect or op.operator.code == "CUSTOM" or called_subgraphs(op.operator)
        )
        is_static = not opaque and all(wire.is_static for wire in op.inputs)
    for wire in op.outputs:
        wire.is_static = is_static
        wire.is_reproducible = (
            is_static
            and is_reproducible(op)
            and (op.name in OF_THE_SHAPE or all(x.is_reproducible for x in op.inputs))
        )
        if wire.dtype.kind == "i" and wire.dtype.itemsize >= 4 and (found := _propagate(op, wire)):
            limits = np.iinfo(wire.dtype)
            wire.bounds = found if limits.min <= found[0] and found[1] <= limits.max else None


def bounds_of(wire: Wire) -> Bounds | None:
    """Return the least and the greatest value that an integer or bool tensor can hold."""
    if wire.dtype.kind not in "iub":
        return None
    if wire.bounds is None and wire.is_constant and wire.size:
        values = constant_array(wire.tensor)
        wire.bounds = int(values.min()), int(values.max())
    if wire.dtype.kind == "b":
        return wire.bounds or (0, 1)
    return wire.bounds or (int(np.iinfo(wire.dtype).min), int(np.iinfo(wire.dtype).max))


def data_inputs(op: Op) -> list[Wire]:
    """Return the inputs that are no weights, indices or parameters."""
    positions = facts_of(op.name).data
    return [wire for at in positions if (wire := op.operand(at))] if positions else op.inputs


def _propagate(op: Op, out: Wire) -> Bounds | None:
    if not op.inputs or op.is_opaque or op.option("fused_activation_function"):
        return None
    x = op.inputs[0]
    if op.name in ("ARG_MAX", "ARG_MIN") or (op.name == "TOPK_V2" and out is op.outputs[-1]):
        return None if x.is_open or x.is_ragged else (0, _searched_length(op) - 1)
    known = [found for wire in data_inputs(op) if (found := bounds_of(wire))]
    if len(known) != len(data_inputs(op)) or not known:
        return None
    if op.name in _PICKING.split():
        return min(low for low, _ in known), max(high for _, high in known)
    if op.name == "SUM" and out.size and not (x.is_open or x.is_ragged):
        return known[0][0] * (x.size // out.size), known[0][1] * (x.size // out.size)
    return _binary(op, known) if len(known) == 2 else None


def _binary(op: Op, known: Sequence[Bounds]) -> Bounds | None:
    (least, _), (low, high) = known
    function = _MONOTONIC.get(op.name)
    if op.name == "SUB" and (divisor := _divisor_of_remainder(op)):
        return 0, divisor - 1
    if op.name == "FLOOR_MOD" and low > 0:
        return 0, high - 1
    if low > 0 and (op.name == "FLOOR_DIV" or (op.name == "DIV" and least >= 0)):
        function = floordiv
    if op.name == "RIGHT_SHIFT" and 0 <= low <= high < 32:
        function = rshift
    corners = [function(a, b) for a, b in product(*known)] if function else []
    return (min(corners), max(corners)) if corners else None


def _searched_length(op: Op) -> int:
    x, axis = op.inputs[0], bounds_of(op.inputs[-1])
    if op.name == "TOPK_V2":
        return x.shape[-1] if x.shape else 1
    return x.shape[axis[0]] if axis and axis[0] == axis[1] and -x.rank <= axis[0] < x.rank else x.size


def _divisor_of_remainder(op: Op) -> int | None:
    """Return n for x - x // n * n, which intervals alone would take for nearly twice as wide as x."""
    x, multiple = op.inputs
    scaling = multiple.writer
    if not scaling or scaling.name != "MUL" or len(scaling.inputs) != 2:
        return None
    for quotient, factor in (scaling.inputs, scaling.inputs[::-1]):
        division, size = quotient.writer, bounds_of(factor)
        if not (division and division.name == "FLOOR_DIV" and division.inputs[:1] == [x] and size):
            continue
        if 0 < size[0] == size[1] and bounds_of(division.inputs[-1]) == size:
            return size[0]
    return None
