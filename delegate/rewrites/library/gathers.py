"""Look-ups in their plainest form: one list of int32 indices along one axis."""

from dataclasses import replace
from math import prod

import numpy as np

from tfemu.delegate.rewrites.core import emitting
from tfemu.delegate.rewrites.core.builder import OPEN_SIZE, PatchBuilder
from tfemu.delegate.rewrites.core.folding import compute
from tfemu.delegate.rewrites.core.rewrite import found, require, rewrite
from tfemu.delegate.rewrites.core.sizes import count_open
from tfemu.delegate.rewrites.core.wires import Op, Wire, wire_like
from tfemu.delegate.rewrites.library.joins import MOST_NEW_CONSTANT_BYTES, MOST_PARTS
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import Quantization


def _operands(b: PatchBuilder, op: Op) -> tuple[Wire, Wire, int]:
    """Return a GATHER's data, its indices and its axis."""
    require(op.option("batch_dims") == 0)
    x, indices = op.inputs
    axis = op.option("axis") % x.rank
    b.assume(indices, 0, x.shape[axis] - 1)
    return x, indices, axis


def _listed(b: PatchBuilder, indices: Wire) -> Wire:
    """A valid index fits int32, since no axis is longer than that."""
    return b.reshape(emitting.cast(b, indices, TensorType.INT32), [indices.size])


@rewrite("GATHER")
def gather_as_slices(b: PatchBuilder, op: Op) -> Wire:
    """Take its constant indices as slices."""
    x, indices, axis = _operands(b, op)
    require(indices.is_static)
    wanted = b.value(indices).ravel()
    require(wanted.min() >= 0 and wanted.max() < x.shape[axis], "an index is out of range")
    runs = np.split(wanted, np.flatnonzero(np.diff(wanted) != 1) + 1)
    require(len(runs) <= MOST_PARTS, f"its indices make {len(runs):,} runs")
    parts = [emitting.take(b, x, axis, int(run[0]), len(run)) for run in runs]
    return b.reshape(emitting.concatenate(b, parts, axis), op.out.shape)


@rewrite("SLICE", any_shape=True)
def slice_as_gathers(b: PatchBuilder, op: Op) -> Wire:
    """Gather along each axis that it cuts, from indices that start at its computed begin."""
    require(len(op.inputs) == 3 and not any(wire.is_ragged or wire.is_open for wire in op.inputs))
    x, begin, size = op.inputs
    require(not begin.is_static and begin.shape == size.shape == (x.rank,))
    sizes = b.integers(size)
    require(
        all(0 < n <= full for n, full in zip(sizes, x.shape, strict=True)), "its size depends on its begin"
    )
    b.assume(begin, 0, min((full - n for n, full in zip(sizes, x.shape, strict=True)), default=0))
    starts = emitting.cast(b, begin, TensorType.INT32)
    for axis, count in enumerate(sizes):
        if count < x.shape[axis]:
            require(4 * count <= MOST_NEW_CONSTANT_BYTES)
            indices = emitting.apply(
                b, "ADD", emitting.take(b, starts, 0, axis, 1), b.ints(list(range(count)))
            )
            x = emitting.gather(b, x, indices, axis)
    return x


@rewrite("GATHER")
def flatten_indices(b: PatchBuilder, op: Op) -> Wire:
    """Make its indices one list of int32, and reshape the result."""
    x, indices, axis = _operands(b, op)
    require(indices.rank != 1 or indices.type != TensorType.INT32 or op.option("axis") < 0)
    return b.reshape(emitting.gather(b, x, _listed(b, indices), axis), op.out.shape)


@rewrite("GATHER")
def gather_along_the_first_axis(b: PatchBuilder, op: Op) -> Wire:
    """Transpose its axis to the front, and back afterwards."""
    x, indices, axis = _operands(b, op)
    require(axis > 0)
    blocks = b.reshape(x, (prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])))
    rows = emitting.gather(b, emitting.transpose(b, blocks, [1, 0, 2]), _listed(b, indices))
    return b.reshape(emitting.transpose(b, rows, [1, 0, 2]), op.out.shape)


@rewrite("GATHER")
def gather_without_batches(b: PatchBuilder, op: Op) -> Wire:
    """Add each batch's offset to its indices, and gather from all the batches at once."""
    x, indices = op.inputs
    axis = op.option("axis") % x.rank
    batch_axes = op.option("batch_dims")
    require(axis > 0 and axis == batch_axes + indices.rank * (batch_axes < 0))
    require(not count_open(x.shape[: axis + 1]), OPEN_SIZE)
    batches, length = prod(x.shape[:axis]), x.shape[axis]
    require(4 * batches <= MOST_NEW_CONSTANT_BYTES)
    b.assume(indices, 0, length - 1)
    rows = b.reshape(emitting.cast(b, indices, TensorType.INT32), (batches, indices.size // batches))
    if batches > 1:
        rows = emitting.apply(b, "ADD", rows, b.ints(np.arange(batches)[:, None] * length))
    table = b.reshape(x, (batches * length, *x.shape[axis + 1 :]))
    return b.reshape(emitting.gather(b, table, _listed(b, rows)), op.out.shape)


@rewrite("GATHER_ND")
def gather_nd_as_gather(b: PatchBuilder, op: Op) -> Wire:
    """Merge the axes that it indexes, and use GATHER."""
    x, indices = op.inputs
    depth = indices.shape[-1]
    require(not count_open([depth, *x.shape[1:depth]]), OPEN_SIZE)
    strides = [prod(x.shape[axis + 1 : depth]) for axis in range(depth)]
    if indices.is_static:
        coordinates = b.value(indices).reshape(-1, depth)
        require(((coordinates >= 0) & (coordinates < x.shape[:depth])).all(), "an index is out of range")
        flat = b.ints(coordinates @ strides)
    else:
        flat = _flat_index(b, indices, x.shape[:depth], strides)
    table = b.reshape(x, (prod(x.shape[:depth]), prod(x.shape[depth:])))
    return b.reshape(emitting.gather(b, table, flat), op.out.shape)


def _flat_index(b: PatchBuilder, indices: Wire, sizes: tuple[int, ...], strides: list[int]) -> Wire:
    """The only valid index into an axis of size 1 is 0, which adds nothing."""
    axes = [axis for axis, size in enumerate(sizes) if size != 1] or [0]
    b.assume(indices, 0, min(sizes[axis] for axis in axes) - 1)
    columns = {axis: _listed(b, _column(b, indices, axis, sizes[axis])) for axis in axes}
    offset = sum(b.value(column) * strides[axis] for axis, column in columns.items() if column.is_constant)
    terms = [
        column if strides[axis] == 1 else emitting.apply(b, "MUL", column, strides[axis])
        for axis, column in columns.items()
        if not column.is_constant
    ]
    terms += [b.ints(offset)] if np.any(offset) or not terms else []
    total = terms[0]
    for term in terms[1:]:
        total = emitting.apply(b, "ADD", total, term)
    return total


def _column(b: PatchBuilder, indices: Wire, at: int, size: int) -> Wire:
    """Return one coordinate of every index. Where they were put together, take it from before that."""
    joined = indices.writer
    last = joined is not None and joined.option("axis") in (-1, indices.rank - 1)
    if last and (joined := b.through(indices, "PACK CONCATENATION")):
        for part in joined.inputs:
            width = 1 if joined.name == "PACK" else part.shape[-1]
            if at < width and joined.name != "PACK":
                return _column(b, part, at, size)
            if at < width:
                b.assume(part, 0, size - 1)
                return part
            at -= width
    return emitting.take(b, indices, indices.rank - 1, at, 1)


@rewrite("EMBEDDING_LOOKUP")
def lookup_as_gather(b: PatchBuilder, op: Op) -> Wire:
    """Use GATHER."""
    indices, table = op.inputs
    b.assume(indices, 0, table.shape[0] - 1)
    require(table.is_plain, "its table is packed, or has a scale for each row")
    if table.type == op.out.type:
        return emitting.gather(b, table, indices)
    require(
        op.out.is_float and (table.type == TensorType.FLOAT16 or (table.scaling and table.scaling[1] == 0))
    )
    return emitting.dequantize(b, emitting.gather(b, table, indices))


@rewrite("EMBEDDING_LOOKUP")
def scale_each_row(b: PatchBuilder, op: Op) -> Wire:
    """Repeat its table's scale for each row."""
    indices, table = op.inputs
    require(table.is_constant and op.out.is_float and table.shape[0] > 1 and not table.block_parameters)
    parameters = found(table.quantization)
    require(not parameters.per_channel and parameters.zero_point == 0 and not table.is_float)
    b.assume(indices, 0, table.shape[0] - 1)
    scales, zero_points = np.repeat(parameters.scales, table.shape[0]), np.zeros(table.shape[0], np.int64)
    rows = Wire(
        replace(table.tensor, quantization=Quantization(scales, zero_points)), table.shape, is_static=True
    )
    return b.again(op, [indices, rows], op.out.shape)


@rewrite("EMBEDDING_LOOKUP")
def expand_table(b: PatchBuilder, op: Op) -> Wire:
    """Store its table as a matrix of floats."""
    indices, table = op.inputs
    require(table.is_static and op.out.is_float and (not table.is_float or table.rank != 2))
    b.assume(indices, 0, table.shape[0] - 1)
    (rows,) = compute(
        [op], {indices: np.arange(table.shape[0], dtype=indices.dtype)}, [op.out], b.draft.emulator
    )
    matrix = b.constant(rows.reshape(len(rows), -1), op.out)
    return b.reshape(b.again(op, [indices, matrix], (indices.size, matrix.shape[1])), op.out.shape)


@rewrite("ONE_HOT")
def flatten_classes(b: PatchBuilder, op: Op) -> Wire:
    """Make its indices one list, and reshape the result."""
    indices = op.inputs[0]
    require(indices.rank != 1 and op.option("axis") in (-1, indices.rank))
    b.assume(indices, 0, op.out.shape[-1] - 1)
    flat = b.again(
        op, [b.reshape(indices, [indices.size]), *op.inputs[1:]], (indices.size, op.out.shape[-1]), axis=-1
    )
    return b.reshape(flat, op.out.shape)


@rewrite("GATHER")
def gather_as_lookup(b: PatchBuilder, op: Op) -> Wire:
    """Use EMBEDDING_LOOKUP."""
    x, indices, axis = _operands(b, op)
    require(axis == 0 and x.is_float and x.is_constant)
    table = b.reshape(x, (x.shape[0], x.size // x.shape[0]))
    rows = b.emit(
        "EMBEDDING_LOOKUP", [_listed(b, indices), table], wire_like(x, (indices.size, table.shape[1]))
    )
    return b.reshape(rows, op.out.shape)
