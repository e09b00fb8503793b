"""Operators that rewrites often make. Each works out its output's shape, and adds nothing that is idle."""

from collections.abc import Sequence

import numpy as np

from tfemu.delegate.rewrites.core.builder import PatchBuilder
from tfemu.delegate.rewrites.core.knowledge import bounds_of
from tfemu.delegate.rewrites.core.rewrite import require
from tfemu.delegate.rewrites.core.sizes import Open, broadcast, with_size
from tfemu.delegate.rewrites.core.wires import Op, Wire, constant_wire, new_wire, wire_like
from tfemu.parsers import options
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import DTYPES

_NOT_PLAIN = "one of its tensors has several scales, or is packed or sparse"


def transpose(b: PatchBuilder, x: Wire, order: Sequence[int]) -> Wire:
    """Transposes in a row become one, and one that moves only axes of size 1 is a reshape."""
    require(x.is_plain, _NOT_PLAIN)
    before = x.writer.inputs if x.writer else []
    merges = len(before) == 2 and before[1].is_constant and before[0].is_coded_like(x)
    if merges and (earlier := b.through(x, "TRANSPOSE")):
        first = order_of(b, earlier)
        x, order = earlier.inputs[0], [first[axis] for axis in order]
    shape = tuple(x.shape[axis] for axis in order)
    moving = [axis for axis in order if x.shape[axis] != 1]
    if moving == sorted(moving):
        return b.reshape(x, shape)
    if x.is_constant:
        return b.constant(b.value(x).transpose(order), x)
    return b.emit("TRANSPOSE", [x, b.ints(order)], wire_like(x, shape))


def order_of(b: PatchBuilder, op: Op) -> list[int]:
    return axes_of(b, op.inputs[1], op.out.rank)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def axes_of(b: PatchBuilder, parameter: Wire, rank: int) -> list[int]:
    return [axis % max(rank, 1) for axis in b.integers(parameter)]


def take(b: PatchBuilder, x: Wire, axis: int, start: int, size: int) -> Wire:
    """Return a run of positions along one axis."""
    spans: list[range | None] = [None] * x.rank
    spans[axis] = range(start, start + size)
    return crop(b, x, spans)


def crop(b: PatchBuilder, x: Wire, spans: Sequence[range | None], *, strided: bool = False) -> Wire:
    """Slice forwards. None is a whole axis. It is a SLICE if the steps allow, unless `strided`."""
    require(x.is_plain, _NOT_PLAIN)
    spans = [
        None if type(n) is int and span == range(n) else span for span, n in zip(spans, x.shape, strict=True)
    ]
    if all(span is None for span in spans):
        return x
    if x.is_constant:
        return b.constant(
            b.value(x)[tuple(slice(*_ends(span)) if span else slice(None) for span in spans)], x
        )
    out = wire_like(
        x, (size if span is None else len(span) for span, size in zip(spans, x.shape, strict=True))
    )
    begins, ends, steps = zip(
        *(_ends(span or range(size)) for span, size in zip(spans, x.shape, strict=True)), strict=True
    )
    if set(steps) == {1} and not strided:
        sizes = [-1 if isinstance(size, Open) else size for size in out.shape]
        return b.emit("SLICE", [x, b.ints(begins), b.ints(sizes)], out)
    mask = sum(1 << axis for axis, size in enumerate(out.shape) if isinstance(size, Open))
    masks = options.StridedSliceOptions(begin_mask=mask, end_mask=mask)
    return b.emit("STRIDED_SLICE", [x, b.ints(begins), b.ints(ends), b.ints(steps)], out, masks)


def _ends(span: range) -> tuple[int, int, int]:
    return span[0], span[-1] + 1, span.step if len(span) > 1 else 1


def concatenate(b: PatchBuilder, parts: Sequence[Wire], axis: int) -> Wire:
    """Join parts that share a type and a scale."""
    if len(parts) == 1:
        return parts[0]
    require(parts[0].is_plain and all(part.is_coded_like(parts[0]) for part in parts), _NOT_PLAIN)
    require(parts[0].type != TensorType.STRING)
    shape = with_size(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    joining = options.ConcatenationOptions(axis % len(shape))
    return b.emit("CONCATENATION", parts, wire_like(parts[0], shape), joining)


def tile(b: PatchBuilder, x: Wire, multiples: Sequence[int]) -> Wire:
    if all(multiple == 1 for multiple in multiples):
        return x
    require(x.is_plain, _NOT_PLAIN)
    shape = (size * multiple for size, multiple in zip(x.shape, multiples, strict=True))
    return b.emit("TILE", [x, b.ints(multiples)], wire_like(x, shape))


def gather(b: PatchBuilder, x: Wire, indices: Wire, axis: int = 0) -> Wire:
    require(x.is_plain, _NOT_PLAIN)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return b.emit("GATHER", [x, indices], wire_like(x, shape), options.GatherOptions(axis))


def cast(b: PatchBuilder, x: Wire, type: TensorType) -> Wire:
    """Convert integers. An earlier conversion that lost nothing is skipped."""
    if x.writer and x.writer.name == "CAST" and _is_lossless(x.writer) and (earlier := b.through(x, "CAST")):
        x = earlier.inputs[0]
    if x.type == type:
        return x
    if x.is_constant:
        return constant_wire(b.value(x).astype(DTYPES[type]), type)
    return b.emit("CAST", [x], new_wire(x.shape, type), options.CastOptions(x.type, type))


def _is_lossless(op: Op) -> bool:
    known = bounds_of(op.inputs[0])
    if known is None or op.out.dtype.kind != "i":
        return False
    return bool(np.iinfo(op.out.dtype).min <= known[0] and known[1] <= np.iinfo(op.out.dtype).max)


def apply(b: PatchBuilder, code: str, x: Wire, *others: Wire | float) -> Wire:
    """Add an elementwise operator whose result has the type of `x`. A number becomes a constant like it."""
    inputs = [x, *(each if isinstance(each, Wire) else b.constant(each, x) for each in others)]
    return b.emit(code, inputs, wire_like(x, broadcast(*(each.shape for each in inputs))))


def reduce(b: PatchBuilder, code: str, x: Wire, axis: int) -> Wire:
    """Reduce one axis to size 1."""
    out = wire_like(x, with_size(x.shape, axis, 1))
    return b.emit(code, [x, b.ints([axis % x.rank])], out, options.ReducerOptions(keep_dims=True))


def dequantize(b: PatchBuilder, x: Wire) -> Wire:
    return b.emit("DEQUANTIZE", [x], new_wire(x.shape, TensorType.FLOAT32))


def quantize(b: PatchBuilder, x: Wire, like: Wire) -> Wire:
    return b.emit("QUANTIZE", [x], wire_like(like, x.shape))


def add(b: PatchBuilder, x: Wire, y: Wire, activation: int) -> Wire:
    return b.emit("ADD", [x, y], wire_like(x, broadcast(x.shape, y.shape)), options.AddOptions(activation))
