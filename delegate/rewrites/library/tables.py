"""A function of one or two small integers, as a GATHER from a table of all its results."""

from math import prod

import numpy as np

from tfemu.delegate.rewrites.core import emitting
from tfemu.delegate.rewrites.core.builder import PatchBuilder
from tfemu.delegate.rewrites.core.families import ELEMENTWISE, is_elementwise
from tfemu.delegate.rewrites.core.folding import compute
from tfemu.delegate.rewrites.core.knowledge import bounds_of
from tfemu.delegate.rewrites.core.rewrite import found, require, rewrite
from tfemu.delegate.rewrites.core.wires import (
    Op,
    Wire,
    constant_wire,
    free_wires,
    in_order,
    new_wire,
    one_scale,
)
from tfemu.parsers.enums import TensorType

MOST_ENTRIES = 1 << 16
_LONGEST_CHAIN = 32


@rewrite(ELEMENTWISE)
def look_up_in_a_table(b: PatchBuilder, op: Op) -> Wire:
    """Look its results up in a table, together with those of the float operators before it."""
    require(op.out.dtype.kind in "iu" and not op.out.is_static and is_elementwise(op))
    chain = _float_chain(b, op)
    sources = free_wires(chain)
    require(sources and all(x.dtype.kind in "iu" for x in sources))
    require(op.name != "CAST" or len(chain) > 1)
    require(
        all(x.size == 1 for each in chain for x in each.inputs if x.is_constant),
        "a constant differs by position",
    )
    ranges = [range(low, high + 1) for low, high in (found(bounds_of(x)) for x in sources)]
    entries = prod(each.stop - each.start for each in ranges)
    require(entries <= MOST_ENTRIES, "its inputs can take too many values for a table")

    grids = np.meshgrid(*ranges, indexing="ij")
    values = {x: grid.ravel().astype(x.dtype) for x, grid in zip(sources, grids, strict=True)}
    (results,) = compute(chain, values, [op.out], b.draft.emulator)
    if any(each.name in _APPROXIMATED and each.out.is_float for each in chain):
        require(op.out.type != TensorType.INT16, "its int16 results would depend on the library of functions")
        b.rounds()
    index = _position(b, sources[0], ranges[0])
    for x, codes in zip(sources[1:], ranges[1:], strict=True):
        index = emitting.apply(b, "ADD", emitting.apply(b, "MUL", index, len(codes)), _position(b, x, codes))
    return b.reshape(emitting.gather(b, b.constant(results.ravel(), op.out), index), op.out.shape)


# One library's float result may differ from another's in its last digit, which can tip the rounding.
_APPROXIMATED = ("COS", "ELU", "EXP", "GELU", "LOG", "LOGISTIC", "POW", "SIN", "TANH")


def _float_chain(b: PatchBuilder, last: Op) -> list[Op]:
    """Return the operator, and the elementwise ones that compute its float inputs."""
    chain = [last]
    for op in chain:
        for x in op.inputs:
            if x.dtype.kind == "f" and x.writer and x.writer not in chain and is_elementwise(x.writer):
                chain.append(found(b.through(x, ELEMENTWISE)))
        require(len(chain) <= _LONGEST_CHAIN)
    return in_order(chain)


def _position(b: PatchBuilder, x: Wire, codes: range) -> Wire:
    """Return how far each stored value is from the first of `codes`, in int32.

    Delegates disagree on whether CAST applies a scale, so it is given only tensors with a scale of 1.
    """
    first = codes.start
    if x.scaling:
        scale, zero_point = x.scaling
        require(x.type in (TensorType.INT8, TensorType.INT16) and scale > 0)
        if x.type == TensorType.INT8:
            x = b.emit("QUANTIZE", [x], new_wire(x.shape, TensorType.INT16, one_scale(scale)))
        reciprocal = constant_wire(np.array(1), TensorType.INT16, one_scale(1 / scale))
        x = b.emit("MUL", [x, reciprocal], new_wire(x.shape, TensorType.INT16, one_scale(1)))
        first -= zero_point
    x = emitting.cast(b, x, TensorType.INT32)
    return emitting.apply(b, "ADD", x, -first) if first else x
