"""TFLite Micro infers no shapes. A few kernels check the stored ones, and the others trust them."""

from collections.abc import Callable, Iterator
from math import prod

import numpy as np

from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import data_inputs
from tfemu.delegate.targets.rule import Rule, rule
from tfemu.parsers.calls import called_subgraphs
from tfemu.parsers.model import Shape, Tensor
from tfemu.parsers.shapes import stored_shape

FIXED_SIZES = "Convert with every input size fixed, the batch too, or let `tfemu fix` store the true shapes."

# These work their output's shape out for themselves, in the place of the stored one.
_SELF_SHAPING = ("GATHER", "GATHER_ND", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "L2_POOL_2D", "BATCH_MATMUL")
_OF_RANK_4 = ("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "L2_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")


def seen_shape(node: ModelNode, position: int) -> Shape:
    """Return the shape that Micro has for one of the operator's inputs."""
    writer = node.writer(position)
    is_mended = writer is not None and writer.name in _SELF_SHAPING and not _has_stale_inputs(writer)
    return next((x.shape if is_mended else stored_shape(x) for x in node.inputs(position)), ())


def _is_stale(tensor: Tensor) -> bool:
    return tensor.stored_shape is not None


def _has_stale_inputs(node: ModelNode) -> bool:
    return any(map(_is_stale, node.inputs()))


@rule("stored-shape", "the shape that the file stores for the output", "the true one", FIXED_SIZES)
def _true_shapes(node: ModelNode) -> Iterator[str]:
    """Only the operator at which the shapes go astray is named."""
    for y in () if _has_stale_inputs(node) else filter(_is_stale, node.outputs()):
        stored = stored_shape(y)
        is_whole_copy = prod(stored) == y.size and (node.name == "RESHAPE" or y.size == 1)
        if node.readers() or not is_whole_copy:
            yield f"{list(stored)} for {list(y.shape)}"


TRUSTED = _true_shapes.causing("Micro computes wrong values from here on, or crashes")


def _fixed(position: int) -> Rule:
    @rule("data-shape", "what decides the output's shape", "independent of the data", FIXED_SIZES)
    def measure(node: ModelNode) -> Iterator[str]:
        graph, pending = node.graph, node.input_indices(position)
        seen = set(pending)
        while pending:
            tensor = pending.pop()
            if tensor in graph.subgraph.inputs:
                yield "computed from an input"
                return
            if (writer := graph.writers.get(tensor)) and writer.name != "SHAPE":
                pending += set(writer.input_indices()) - seen
                seen.update(writer.input_indices())

    return measure.causing("Micro keeps the stored shape whatever the data asks for")


FIXED = (
    ("ARG_MAX ARG_MIN MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ALL MIRROR_PAD RESHAPE SPLIT_V", [_fixed(1)]),
    ("SLICE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", [_fixed(2)]),
    ("TRANSPOSE_CONV", [_fixed(0)]),
)


def _checked(fits: Callable[[ModelNode, Shape], bool]) -> Rule:
    """Return a rule that each output's stored shape fits the stored shapes of the inputs."""

    @rule("stored-shapes", "the shapes that the file stores", "consistent", FIXED_SIZES)
    def measure(node: ModelNode) -> Iterator[str]:
        for made in map(stored_shape, node.outputs()):
            if not fits(node, made):
                read = " and ".join(str(list(stored_shape(x))) for x in data_inputs(node))
                yield f"{read} into {list(made)}"

    return measure


def _same_shape(node: ModelNode, made: Shape) -> bool:
    return made == seen_shape(node, 0)


def _same_size(node: ModelNode, made: Shape) -> bool:
    is_old_scalar = made == (0,) and len(node.operator.inputs) == 1
    return prod(() if is_old_scalar else made) == prod(seen_shape(node, 0))


def _padded(node: ModelNode, made: Shape) -> bool:
    shape, pads = seen_shape(node, 0), node.values(1)
    sizes = tuple(map(sum, zip(shape, pads[::2], pads[1::2], strict=False)))
    return not pads or (len(pads) == 2 * len(made) and made == sizes)


def _expanded(node: ModelNode, made: Shape) -> bool:
    shape = seen_shape(node, 0)
    axes = [axis % (len(shape) + 1) for axis in node.values(1)[:1]]
    return all(made == (*shape[:axis], 1, *shape[axis:]) for axis in axes)


def _as_asked(node: ModelNode, made: Shape) -> bool:
    asked = node.values(0 if node.name == "FILL" else 1)
    return not asked or list(made) == asked


def _sliced(node: ModelNode, made: Shape) -> bool:
    """It knows neither the ellipsis, nor ends that are offsets from the beginnings."""
    sizes = []
    bounds = zip(seen_shape(node, 0), node.values(1), node.values(2), node.values(3), strict=False)
    for axis, (size, begin, end, step) in enumerate(bounds):
        start, stop, shrinks = (
            node.option(f"{name}_mask") >> axis & 1 for name in ("begin", "end", "shrink_axis")
        )
        if not shrinks:
            sizes.append(len(range(size)[None if start else begin : None if stop else end : step or 1]))
    return not all(map(node.values, (1, 2, 3))) or list(made) == sizes


def _broadcast(*shapes: Shape) -> Shape | None:
    try:
        return tuple(np.broadcast_shapes(*shapes))
    except ValueError:
        return None


def _selected(node: ModelNode, made: Shape) -> bool:
    shapes = [seen_shape(node, position) for position in range(3)]
    is_single = all(prod(shape) == 1 for shape in (*shapes, made))
    return len(set(shapes)) == 1 or is_single or made == _broadcast(*shapes)


def _multiplied(node: ModelNode, made: Shape) -> bool:
    left, right = seen_shape(node, 0), seen_shape(node, 1)
    if min(len(left), len(right)) < 2 or len(made) < max(len(left), len(right)):
        return False
    rows, depth = left[-2:][:: -1 if node.option("adj_x") else 1]
    other_depth, columns = right[-2:][:: -1 if node.option("adj_y") else 1]
    batches = _broadcast(left[:-2], right[:-2])
    return batches is not None and depth == other_depth and prod(made) == prod(batches) * rows * columns


def _elementwise(node: ModelNode, made: Shape) -> bool:
    """Only the kernels that need not broadcast compare their sizes, and they abort."""
    left, right = ((1,) * 8 + seen_shape(node, position) for position in (0, 1))
    return left[-8:] != right[-8:] or prod(made) == prod(left)


def _has_groups(node: ModelNode, made: Shape) -> bool:
    """Otherwise it divides by zero."""
    depth, filter_depth = (prod(seen_shape(node, position)[-1:]) for position in (0, 1))
    return 0 < filter_depth <= depth and depth // filter_depth <= prod(made[-1:])


def _gathered(node: ModelNode, made: Shape) -> bool:
    shape, axis = seen_shape(node, 0), node.option("axis")
    return -len(shape) <= axis < len(shape) and all(index < shape[axis] for index in node.values(1))


def _has_rank(node: ModelNode, made: Shape) -> bool:
    rank = len(seen_shape(node, 0))
    if node.name in _OF_RANK_4:
        return rank == 4
    if node.name in ("TRANSPOSE", "MIRROR_PAD"):
        return seen_shape(node, 1)[:1] == (rank,)
    return rank >= 1 if node.name == "SOFTMAX" else {rank, len(made)} <= {3, 4}


def _recurrent(node: ModelNode, made: Shape) -> bool:
    leading = 1 if node.name == "SVDF" else 2
    return len(made) == leading + 1 and made[:leading] == seen_shape(node, 0)[:leading]


@rule("stored-shapes", "the stored sizes of what it passes on", "those that the callee stores", FIXED_SIZES)
def _passed_on(node: ModelNode) -> Iterator[str]:
    subgraphs, passed = node.graph.model.subgraphs, node.inputs()[node.name == "IF" :]
    for position, callee in enumerate(subgraphs[number] for number in called_subgraphs(node.operator)):
        is_condition = node.name == "WHILE" and position == 0
        results = () if is_condition else zip(node.outputs(), callee.outputs, strict=False)
        for ours, index in (*zip(passed, callee.inputs, strict=False), *results):
            here, there = stored_shape(ours), stored_shape(callee.tensors[index])
            if prod(here) != prod(there):
                yield f"{list(here)} for {list(there)}"


CHECKED = (
    ("CEIL CUMSUM EXP LOG_SOFTMAX ROUND", [_checked(_same_shape)]),
    ("RESHAPE SQUEEZE", [_checked(_same_size)]),
    ("ADD SUB MUL DIV MAXIMUM MINIMUM", [_checked(_elementwise)]),
    ("CONV_2D", [_checked(_has_groups)]),
    ("GATHER", [_checked(_gathered)]),
    ("PAD PADV2", [_checked(_padded)]),
    ("EXPAND_DIMS", [_checked(_expanded)]),
    ("BROADCAST_TO FILL", [_checked(_as_asked)]),
    ("STRIDED_SLICE", [_checked(_sliced)]),
    ("SELECT_V2", [_checked(_selected)]),
    ("BATCH_MATMUL", [_checked(_multiplied)]),
    (
        " ".join((*_OF_RANK_4, "TRANSPOSE MIRROR_PAD SOFTMAX SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND")),
        [_checked(_has_rank)],
    ),
    ("SVDF UNIDIRECTIONAL_SEQUENCE_LSTM", [_checked(_recurrent)]),
    ("IF WHILE", [_passed_on]),
)
