"""Where the delegate's builders do less than its check of support lets through. None of it was run."""

from collections.abc import Iterator

from tfemu.delegate.targets.checks import input_count, option, rank, types
from tfemu.delegate.targets.coreml.rules import CONVOLUTIONS
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import DATA, WEIGHTS, input_at, nhwc
from tfemu.delegate.targets.rule import at_most, one_of, rule
from tfemu.delegate.targets.target import table


@rule("mean-extent", "a mean", "over both the height and the width", "Use AVERAGE_POOL_2D for one axis.")
def _global_mean(node: ModelNode) -> list[str]:
    return [f"over axes {node.values(1)}" for y in node.outputs() if nhwc(y)[1:3] != (1, 1)]


@rule("groups", "the number of groups", one_of(1), "Use DEPTHWISE_CONV_2D, or a convolution for each group.")
def _groups(node: ModelNode) -> Iterator[int]:
    for x, weights in zip(node.inputs(0), node.inputs(1), strict=False):
        yield nhwc(x)[3] // max(nhwc(weights)[3], 1)


@rule("bias-slot", "a bias that is left out", "left off the list of inputs", "Add a bias of zeros.")
def _absent_bias(node: ModelNode) -> list[str]:
    """The check of support returns an error code here, which reads as true."""
    return ["marked as absent"] * (len(node.inputs()) < len(node.operator.inputs))


_NOT_BUILT = "the delegate cannot build its model"
FAILURES = (
    rank(at_most(4), DATA).causing(_NOT_BUILT),
    input_count(one_of(3), "Add the bias with an ADD.").on("TRANSPOSE_CONV").causing(_NOT_BUILT),
    _groups.on("CONV_2D").causing("Core ML is given weights of the wrong size"),
    _absent_bias.on("FULLY_CONNECTED").causing("Core ML is told of a bias, and given none"),
)
WRONG_RESULTS = table(
    ("MEAN", [_global_mean.causing("both axes are averaged")]),
    (CONVOLUTIONS, [types("float32 float16", WEIGHTS).causing("the weights are not passed to Core ML")]),
    (
        "RESIZE_BILINEAR",
        [option("half_pixel_centers", one_of(False), "Turn it off.").causing("the option is ignored")],
    ),
    ("PAD PADV2 MIRROR_PAD", [types("int32", input_at(1, "paddings")).causing("they are misread")]),
)
