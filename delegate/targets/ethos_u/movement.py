"""The limits that Vela puts on operators that move, pick or resize data."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations
from math import prod

from tfemu.delegate.targets.checks import tensor_rule
from tfemu.delegate.targets.ethos_u.limits import DOUBLINGS, SPLIT_IT
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import (
    INPUT,
    data_pairs,
    input_type,
    nhwc,
)
from tfemu.delegate.targets.rule import Allowed, Rule, at_most, rule


@rule(
    "slice-strides",
    "the strides",
    "positive, and 1 outside height and width",
    "Reshape the axis into rows as long as the step and slice the first of each, or use REVERSE_V2.",
)
def slice_strides(node: ModelNode) -> Iterator[list[int]]:
    steps = node.values(3)
    for x in node.inputs(0):
        rest = [1] * (len(x.shape) - len(steps))
        by_axis = [1, 1, *(rest + steps if node.option("ellipsis_mask") == 1 else steps + rest)]
        if min(by_axis) < 0 or {*by_axis[:-3], by_axis[-1]} != {1}:
            yield steps


@rule(
    "dilation-pattern",
    "the operator",
    "one end of SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND, which Vela merges",
    "Reconvert with fixed sizes, to get one dilated convolution.",
)
def round_a_convolution(node: ModelNode) -> Iterator[str]:
    forward = node.name == "SPACE_TO_BATCH_ND"
    chain: list[str] = []
    current: ModelNode | None = node
    while current and len(chain) < 3:
        if current.name not in ("RESHAPE", "EXPAND_DIMS", "SQUEEZE"):
            chain.append(current.name.removeprefix("DEPTHWISE_"))
        readers = current.readers()
        current = (readers[0] if len(readers) == 1 else None) if forward else current.writer(0)
    if chain[:: 1 if forward else -1] != ["SPACE_TO_BATCH_ND", "CONV_2D", "BATCH_TO_SPACE_ND"]:
        yield "on its own"
    elif input_type(node) not in ("int8", "uint8", "int16"):
        yield f"round a {input_type(node)} convolution"


arg_max_depth = tensor_rule(INPUT, "depth", lambda x: nhwc(x)[3], at_most(127), "Find it in the application.")


@rule("arg-max-axis", "the axis", "the last", "Transpose the axis to the end first.")
def arg_max_axis(node: ModelNode) -> list[int]:
    return [axis for x in node.inputs(0) for axis in node.values(1) if axis not in (-1, len(x.shape) - 1)]


@rule(
    "int32-permutation",
    "in int32, the permutation",
    "a swap of the width and a neighbour",
    "Transpose in int8.",
)
def int32_permutation(node: ModelNode) -> Iterator[list[int]]:
    order = node.values(1)
    extra = 4 - len(order)
    padded = [*range(extra), *(axis + extra for axis in order)]
    if input_type(node) != "int32" or padded in ([0, 1, 2, 3], [0, 1, 3, 2]):
        return
    if padded != [0, 2, 1, 3] or nhwc(node.inputs(0)[0])[0] > 1:
        yield order


@rule("transposed-volume", "with a batch, the product of all axes but any two", at_most(1 << 16), SPLIT_IT)
def transposed_volume(node: ModelNode) -> Iterator[int]:
    order = node.values(1)
    for x in node.inputs(0):
        only_last_three = prod(x.shape[:-3]) == 1 and order[:-3] == list(range(len(order) - 3))
        if order != sorted(order) and only_last_three:
            yield max(x.shape, default=1)
        elif order != sorted(order):
            yield max(map(prod, combinations(x.shape, max(len(x.shape) - 2, 0))))


@rule("gather-axis", "the axis", "equal to batch_dims", "Transpose the axis to the front first.")
def gather_axis(node: ModelNode) -> Iterator[str]:
    for x in node.inputs(0):
        if node.option("axis") % max(len(x.shape), 1) != node.option("batch_dims"):
            yield f"{node.option('axis')} with batch_dims {node.option('batch_dims')}"


@rule("scatter-indices", "the indices", "distinct, and into one axis", "Flatten the tensor first.")
def scatter_indices(node: ModelNode) -> Iterator[str]:
    if len(set(node.values(0))) < len(node.values(0)):
        yield "repeated"
    yield from (f"into {nhwc(x)[3]} axes" for x in node.inputs(0) if nhwc(x)[3] != 1)


def resizes(node: ModelNode) -> bool:
    return any(x.shape != y.shape for x, y in data_pairs(node))


def _upscales(node: ModelNode) -> list[Fraction]:
    """Return the factors for height and width; none from a single pixel, which is only a copy."""
    for x, y in data_pairs(node):
        if nhwc(x)[1:3] != (1, 1):
            corners = bool(node.option("align_corners"))
            sides = zip(nhwc(x)[1:3], nhwc(y)[1:3], strict=True)
            return [Fraction(b - 1, a - 1) if corners and a > 1 else Fraction(b, max(a, 1)) for a, b in sides]
    return []


@rule(
    "upscale",
    "the scale factors",
    "equal, and 1, 2, 4 or 8 (only 2 if bilinear with half-pixel centres)",
    DOUBLINGS,
)
def small_upscale(node: ModelNode) -> Iterator[str]:
    factors = _upscales(node)
    half_pixel = node.name == "RESIZE_BILINEAR" and node.option("half_pixel_centers")
    # An axis that is and stays one pixel long does not count.
    sides = [side for y in node.outputs() for side in nhwc(y)[1:3]]
    counted = {
        each for each, side in zip(factors, sides, strict=False) if half_pixel or each != 1 or side != 1
    }
    if len(counted) > 1 or not counted <= ({2} if half_pixel else {1, 2, 4, 8}):
        yield " by ".join(map(str, factors))


@rule("upscale", "each scale factor", "at most 2048, or 1024 with half-pixel centres", DOUBLINGS)
def bounded_upscale(node: ModelNode) -> list[Fraction]:
    nearest = node.name == "RESIZE_NEAREST_NEIGHBOR"
    half_pixel = node.option("half_pixel_centers") or (nearest and not node.option("align_corners"))
    return [factor for factor in _upscales(node) if int(factor) > (1024 if half_pixel else 2048)]


power_of_two_upscale = Rule(
    "upscale-power",
    "each scale factor",
    Allowed("a whole power of two", lambda factor: factor.denominator == factor.numerator.bit_count() == 1),
    _upscales,
    DOUBLINGS,
)
