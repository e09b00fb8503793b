"""The limits of the kernels that OpenCL and Metal share. They are read from source, and none was run."""

from collections.abc import Iterator

from tfemu.delegate.targets.gpu.layout import TO_RANK_4, bhwc, run_time_inputs
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.rule import none_of, rule
from tfemu.parsers.model import Shape


def operand_shapes(node: ModelNode) -> list[tuple[Shape, Shape]]:
    """Return the layouts of two run-time operands, in the order in which the kernel gets them."""
    shapes = [bhwc(x.shape) for x in run_time_inputs(node)]
    if len(shapes) != 2:
        return []
    a, b = shapes
    is_swapped = node.name in ("ADD", "ADD_N", "MUL") and a[1] <= b[1] and a[2] <= b[2] and a[3] == b[3]
    return [(b, a) if is_swapped else (a, b)]


@rule(
    "kernel",
    "the operator",
    none_of("FLOOR", "FLOOR_DIV", "FLOOR_MOD"),
    "Keep it on the CPU. Unless told to use OpenCL alone, an Android app then falls back to OpenGL.",
)
def _has_kernel(node: ModelNode) -> list[str]:
    return [node.name]


@rule(
    "add-broadcast", "the first run-time operand", "of the result's shape", "Swap the operands, or TILE one."
)
def _sum_broadcast(node: ModelNode) -> Iterator[Shape]:
    """ADD alone has no kernel that broadcasts its first operand."""
    for first, _ in operand_shapes(node):
        yield from (first for y in node.outputs() if first != bhwc(y.shape))


@rule("batch-axes", "two run-time operands", "of one rank above 2, with equal batch axes", TO_RANK_4)
def _product_batches(node: ModelNode) -> Iterator[str]:
    shapes = [x.shape for x in run_time_inputs(node)]
    if len(shapes) == 2 and (shapes[0][:-2] != shapes[1][:-2] or len(shapes[0]) < 3):
        yield f"{list(shapes[0])} and {list(shapes[1])}"


@rule(
    "condition-shape", "the condition", "one value, or of the result's shape", "Broadcast it with TILE first."
)
def _condition_shape(node: ModelNode) -> list[Shape]:
    return [x.shape for x in node.inputs(0) for y in node.outputs() if x.size > 1 and x.shape != y.shape]


@rule("cumsum-axis", "below rank 4, the axis", none_of(0), TO_RANK_4)
def _cumsum_axis(node: ModelNode) -> list[int]:
    return [axis for x in node.inputs(0) if len(x.shape) < 4 for axis in node.values(1)]


FAILURES = (_has_kernel,)
WRONG_RESULTS = (
    ("ADD ADD_N", [_sum_broadcast.causing("it is not broadcast")]),
    ("BATCH_MATMUL", [_product_batches.causing("the wrong rows are paired")]),
    ("SELECT SELECT_V2", [_condition_shape.causing("it may be read out of bounds")]),
    ("CUMSUM", [_cumsum_axis.causing("the wrong axis is summed")]),
)
