"""Operators that change a tensor's shape, tell it, or make a tensor from one."""

from math import prod

import numpy as np

from tfemu.delegate.graph import Spec, Value, require
from tfemu.delegate.layers.elementwise import broadcast_shape, common_dtype
from tfemu.delegate.layers.movement import BroadcastTo
from tfemu.delegate.lowering.builder import Builder, normalize_axis, support_types
from tfemu.delegate.lowering.registry import lowers
from tfemu.limits import Limit
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import Shape
from tfemu.parsers.options import ReshapeOptions, ShapeOptions, SqueezeOptions


def single_int(builder: Builder, operand: Value, name: str) -> int:
    require(operand.size == 1, f"its {name} must be one number, not {operand.spec}")
    return builder.constant_ints(operand)[0]


def with_unit_axis(builder: Builder, x: Value, axis: int) -> Value:
    return builder.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def sizes(builder: Builder, shape: Value) -> Shape:
    require(shape.rank == 1, f"a shape must be a vector, not {shape.spec}")
    wanted = builder.axis_ints(shape, "shape")
    require(min(wanted, default=0) >= 0, f"the shape {list(wanted)} has a negative size")
    return wanted


@lowers("RESHAPE")
def lower_reshape(builder: Builder, x: Value, shape: Value | None = None) -> Value:
    if shape is not None and shape.rank == 1 and shape.dtype == np.int32:
        wanted = builder.axis_ints(shape, "shape")
    else:
        # Old converters put the shape in the options, and wrote a scalar's as [0].
        wanted = builder.options(ReshapeOptions).new_shape
        wanted = () if wanted == (0,) else wanted
        Limit.RANK.check(len(wanted), "its shape")
    if wanted.count(-1) == 1:
        wanted = tuple(_stretched_size(x.shape, wanted) if size == -1 else size for size in wanted)
    return builder.reshape(x, wanted)


def _stretched_size(old: Shape, new: Shape) -> int:
    """Return the size that -1 stands for. Where both shapes are empty, their other axes decide."""
    total = prod(size for size in old if size) if 0 in new else prod(old)
    return total // abs(prod(size for size in new if size))


@lowers("SQUEEZE")
def lower_squeeze(builder: Builder, x: Value) -> Value:
    units = {axis for axis, size in enumerate(x.shape) if size == 1}
    axes = {normalize_axis(axis, x.rank) for axis in builder.options(SqueezeOptions).squeeze_dims} or units
    require(axes <= units, f"the axes {sorted(axes)} of {list(x.shape)} must have size 1 to be squeezed")
    return builder.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@lowers("EXPAND_DIMS")
def lower_expand_dims(builder: Builder, x: Value, axis: Value) -> Value:
    return with_unit_axis(builder, x, normalize_axis(single_int(builder, axis, "axis"), x.rank + 1))


@lowers("BROADCAST_TO")
def lower_broadcast_to(builder: Builder, x: Value, shape: Value) -> Value:
    return builder.add(BroadcastTo(sizes(builder, shape)), x)


@lowers("FILL")
def lower_fill(builder: Builder, shape: Value, value: Value) -> Value:
    require(value.rank == 0, f"its value must be a scalar, not {value.spec}")
    return builder.add(BroadcastTo(sizes(builder, shape)), value)


@lowers("BROADCAST_ARGS")
def lower_broadcast_args(builder: Builder, first: Value, second: Value) -> Value:
    dtype = common_dtype(first.spec, second.spec)
    specs = (Spec(sizes(builder, shape), dtype) for shape in (first, second))
    return builder.constant(broadcast_shape(*specs), dtype)


@lowers("SHAPE")
def lower_shape(builder: Builder, x: Value) -> Value:
    wide = builder.options(ShapeOptions).out_type == TensorType.INT64 or builder.output.dtype == np.int64
    return builder.constant(x.shape, np.int64 if wide else np.int32)


@lowers("RANK")
def lower_rank(builder: Builder, x: Value) -> Value:
    return builder.constant(x.rank, np.int32)


@lowers("RANGE")
def lower_range(builder: Builder, start: Value, limit: Value, delta: Value) -> Value:
    operands = (start, limit, delta)
    dtype = common_dtype(*(operand.spec for operand in operands))
    support_types(start, np.int32, np.int64, np.float32)
    require(all(operand.size == 1 for operand in operands), "its start, limit and delta must be scalars")
    first, last, step = (builder.constant_array(operand).ravel()[0] for operand in operands)
    leads_there = (step > 0 and first <= last) or (step < 0 and first >= last)
    require(leads_there, f"steps of {step} do not lead from {first} to {last}")
    if dtype.kind == "f":
        count = np.ceil(np.abs((last - first) / step))
        require(np.isfinite(count), f"there is no end to steps of {step} from {first} to {last}")
    else:
        count = -((int(first) - int(last)) // int(step))
    builder.folder.reserve(int(count) * dtype.itemsize, f"a range of {int(count):,}")
    # TFLite adds the step over and over, so a float range gathers rounding errors.
    terms = np.full(int(count), step, dtype)
    terms[:1] = first
    return builder.constant(np.cumsum(terms, dtype=dtype))
