"""The values of tensors that follow from constants."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfemu.delegate.rewrites.core.knowledge import OF_THE_SHAPE
from tfemu.delegate.rewrites.core.loading import Emulator
from tfemu.delegate.rewrites.core.rewrite import Declined, found, require
from tfemu.delegate.rewrites.core.wires import Op, Wire, as_subgraph, free_wires, in_order
from tfemu.errors import Error
from tfemu.parsers.constants import constant_array
from tfemu.parsers.model import Array, Model
from tfemu.parsers.operators import count_macs

# Enough for two-bit weights to become floats. Beyond it, a small file could ask for any amount of memory.
_MOST_GROWTH = 16
_FREE_BYTES = 4 << 20
_MOST_WORK = 1 << 32


def _upstream(wire: Wire) -> list[Op]:
    """Return the operators that compute a static tensor, as far as its values are not yet known."""
    ops: dict[Op, None] = {}
    pending = [wire]
    while pending:
        each = pending.pop()
        if each.value is None and each.writer and each.writer not in ops:
            ops[each.writer] = None
            pending += () if each.writer.name in OF_THE_SHAPE else each.writer.inputs
    return in_order(ops)


def static_value(wire: Wire, emulator: Emulator) -> Array:
    require(wire.is_static and not wire.is_ragged, "one of its parameters is computed when the model runs")
    if wire.is_constant and not wire.tensor.sparsity:
        return constant_array(wire.tensor)
    for op in _upstream(wire):
        for output, value in zip(op.outputs, _fold(op, emulator), strict=True):
            output.value = value
    if wire.is_constant:
        _require_modest(wire.nbytes, len(wire.tensor.data or b""))
        return constant_array(wire.tensor)
    return found(wire.value)


def compute(
    ops: Sequence[Op], inputs: dict[Wire, Array], outputs: Sequence[Wire], emulator: Emulator
) -> list[Array]:
    """Run operators on these values, whose shapes may differ from the tensors' own."""
    values = {
        wire: inputs[wire] if wire in inputs else static_value(wire, emulator) for wire in free_wires(ops)
    }
    subgraph, numbers = as_subgraph(ops, list(values), outputs)
    tensors = list(subgraph.tensors)
    for wire, value in values.items():
        tensors[numbers[wire]] = replace(wire.tensor, shape=value.shape, shape_signature=None)
    try:
        return emulator.run(Model((replace(subgraph, tensors=tuple(tensors)),)), list(values.values()))
    except Error as error:
        raise Declined(f"its values cannot be computed ahead: {error}") from error


def work_of(ops: Sequence[Op]) -> int:
    """Return the terms that the operators add or compare, and the bytes that they touch, together."""
    subgraph, _ = as_subgraph(ops, [], [])
    macs = sum(count_macs(subgraph, each) for each in subgraph.operators)
    windows = (op.option("filter_height") * op.option("filter_width") + op.option("radius") for op in ops)
    terms = sum(
        window * wire.tensor.size for op, window in zip(ops, windows, strict=True) for wire in op.outputs
    )
    return macs + int(terms) + sum(wire.nbytes for op in ops for wire in op.wires)


def _fold(op: Op, emulator: Emulator) -> list[Array]:
    x = op.inputs[0] if op.inputs else None
    if x and op.name in OF_THE_SHAPE:
        _require_modest(op.out.nbytes, 0)
        answer = {"SHAPE": x.shape, "RANK": x.rank}.get(op.name, np.zeros(op.out.shape))
        return [np.asarray(answer, op.out.dtype)]
    _require_modest(sum(wire.nbytes for wire in op.outputs), sum(wire.nbytes for wire in op.inputs))
    if x and op.name == "DENSIFY":
        return [static_value(x, emulator)]
    require(work_of([op]) <= _MOST_WORK, "computing it ahead would take too long")
    return compute([op], {}, op.outputs, emulator)


def _require_modest(made: int, read: int) -> None:
    require(made <= _MOST_GROWTH * read + _FREE_BYTES, f"as a constant it would take {made:,} bytes")
