"""Faults of the accelerator's own graph transformations, which merge an operator into its neighbour.

A merge needs a tensor with one reader on the GPU. It forgets to ask whether the tensor also leaves the GPU,
as an output of the model or for an operator on the CPU. A quantised tensor has a rounding node after its
writer, which keeps its neighbours apart.
"""

import math
from collections.abc import Iterator, Sequence

from tfemu.delegate.targets.gpu.layout import (
    bhwc,
    channels,
    gpu_readers,
    is_quantized,
    is_real,
    leaves_the_gpu,
    repeats_an_input,
    run_time_inputs,
    stored_inputs,
)
from tfemu.delegate.targets.gpu.products import becomes_fully_connected, has_quantized_weights, is_grouped
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import activation, data_pairs, kernel_size
from tfemu.delegate.targets.rule import rule
from tfemu.parsers.constants import constant_array
from tfemu.parsers.enums import Padding
from tfemu.parsers.operators import REDUCTIONS

_WINDOWS = ("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D")
_PRODUCTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "BATCH_MATMUL")
_LOWEST_HALF = -65504
_KEEP_APART = "Put a MAXIMUM(x, -inf) between the two operators, which keeps them apart."


def _sole_reader(node: ModelNode) -> list[ModelNode]:
    """Return the operator that directly follows this one in the accelerator's graph, if there is just one."""
    readers = gpu_readers(node)
    is_apart = activation(node) != "NONE" or any(map(is_quantized, node.outputs()))
    return [] if is_apart or len(readers) != 1 else readers


def _is_per_channel(node: ModelNode) -> bool:
    """Whether this is an ADD or a MUL with one value or one for each channel. x + x counts as 2 * x."""
    if node.name == "ADD" and repeats_an_input(node):
        return True
    constants = stored_inputs(node) if node.name in ("ADD", "MUL") else []
    return any(is_real(c) and c.size in (1, *c.shape[-1:]) for c in constants)


def _absorbs(node: ModelNode) -> bool:
    """Whether this is a product with weights into which a neighbour's constant can be folded."""
    if node.name not in _PRODUCTS or not stored_inputs(node, 1) or becomes_fully_connected(node):
        return False
    if node.name == "BATCH_MATMUL":
        return len(node.inputs(1)[0].shape) == 2
    return not (node.name == "FULLY_CONNECTED" and has_quantized_weights(node))


def _is_unpadded_convolution(node: ModelNode) -> bool:
    if node.name == "FULLY_CONNECTED":
        return any(bhwc(x.shape)[1:3] != (1, 1) for x in node.inputs(0))
    is_unpadded = node.option("padding") == Padding.VALID or kernel_size(node) == (1, 1)
    return node.name == "CONV_2D" and is_unpadded and not is_grouped(node)


def _padded_axes(node: ModelNode) -> set[int]:
    """Return which of B, H, W and C a PAD or PADV2 widens."""
    if node.name not in ("PAD", "PADV2"):
        return set()
    pairs = data_pairs(node)
    return {axis for x, y in pairs for axis in range(4) if bhwc(x.shape)[axis] != bhwc(y.shape)[axis]}


def _absorbs_padding(pad: ModelNode, reader: ModelNode) -> bool:
    if pad.name not in ("PAD", "PADV2") or len(pad.values(1)) != 8:
        return False
    if reader.name == "ADD":
        is_appended = _padded_axes(pad) <= {3} and not any(pad.values(1)[::2])
        is_whole = all(channels(x) % 4 == 0 for x in pad.inputs(0))
        return is_appended and is_whole and len(set(run_time_inputs(reader))) == 2
    is_window = reader.name in _WINDOWS and reader.writer(0) is pad and not becomes_fully_connected(reader)
    return is_window and _padded_axes(pad) <= {1, 2}


def _merges(first: ModelNode, second: ModelNode) -> bool:
    if _absorbs(first) and _is_per_channel(second):
        return True
    if _is_per_channel(first) and _absorbs(second):
        return first.name == "MUL" or repeats_an_input(first) or _is_unpadded_convolution(second)
    if first.name == "ADD" and second.name in REDUCTIONS.split():
        shapes = [x.shape for x in set(run_time_inputs(first))]
        return len(shapes) == 2 and shapes[0] == shapes[1]
    return _absorbs_padding(first, second)


@rule(
    "output-reused",
    "a result that is also a model output or read on the CPU",
    "read by no operator that it is merged with",
    _KEEP_APART,
)
def _output_reused(node: ModelNode) -> list[str]:
    readers = _sole_reader(node) if leaves_the_gpu(node) else []
    return [f"read by {reader.name}" for reader in readers if _merges(node, reader)]


@rule(
    "scale-before-groups",
    "a multiplication by a vector",
    "read by no grouped convolution",
    "Fold the vector into the convolution's weights.",
)
def _scale_before_groups(node: ModelNode) -> list[str]:
    is_vector = _is_per_channel(node) and any(c.size > 1 for c in stored_inputs(node))
    return ["read by one" for reader in _sole_reader(node) if is_vector and is_grouped(reader)]


@rule(
    "channel-widened",
    "a tensor of one channel that meets a vector",
    "apart from a product with weights",
    _KEEP_APART,
)
def _channel_widened(node: ModelNode) -> Iterator[str]:
    for reader in _sole_reader(node):
        elementwise = node if _is_per_channel(node) else reader
        pairs = zip(run_time_inputs(elementwise), elementwise.outputs(), strict=False)
        if _is_per_channel(elementwise) and _merges(node, reader):
            yield from (f"merged with {reader.name}" for x, y in pairs if channels(x) < channels(y))


# What a fused kernel replaces, from the operand of its last MUL backwards.
_FUSED_CHAINS = (
    ("RSQRT", "ADD", "MEAN", "SQUARE", "SUB", "MEAN"),
    ("RSQRT", "ADD", "MEAN", "MUL", "SUB", "MEAN"),
    ("TANH", "LOG", "ADD", "EXP"),
)


def _chain_before(node: ModelNode, names: Sequence[str]) -> list[ModelNode]:
    chain = [node]
    for name in names:
        writers = (chain[-1].writer_of(x) for x in run_time_inputs(chain[-1]) if not is_quantized(x))
        found = [
            each for each in writers if each and each.name == name and each.index in node.graph.delegated
        ]
        if not found:
            return []
        chain.append(found[0])
    return chain[1:]


@rule(
    "fused-intermediate",
    "a step of a layer normalisation or a Mish",
    "neither a model output nor read on the CPU",
    "Put a MAXIMUM(x, -inf) between that step and the next, which keeps the steps apart.",
)
def _fused_intermediate(node: ModelNode) -> list[str]:
    steps = (step for names in _FUSED_CHAINS for step in _chain_before(node, names))
    return [f"the result of its {step.name}" for step in steps if leaves_the_gpu(step)]


def _is_never_negative(node: ModelNode | None) -> bool:
    while node and node.name in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "RESHAPE", "TRANSPOSE"):
        node = node.writer(0)
    rectifiers = ("RELU", "RELU6", "RELU_0_TO_1", "LOGISTIC", "ABS", "SQUARE", "EXP", "SOFTMAX")
    return node is not None and (node.name in rectifiers or activation(node) in rectifiers)


def _padding_value(pad: ModelNode) -> float:
    for value in pad.inputs(2):
        is_known = value.is_constant and is_real(value) and value.size == 1
        return float(constant_array(value).item()) if is_known else math.nan
    return 0.0


def _is_neutral(pad: ModelNode, reader: ModelNode) -> bool:
    """Whether the reader gives the same result when it treats the padding as its own."""
    value = _padding_value(pad)
    if reader.name == "ADD":
        return value == 0 and len({bhwc(x.shape) for x in reader.inputs()}) == 1
    if not _padded_axes(pad):
        return True
    if reader.name == "MAX_POOL_2D":
        # A window that lies wholly in the padding has no value to take.
        is_narrow = max(pad.values(1)) < min(kernel_size(reader))
        is_below = value <= _LOWEST_HALF or (value <= 0 and _is_never_negative(pad.writer(0)))
        return is_below and is_narrow and (reader.option("padding") == Padding.VALID or value < 0)
    return value == 0 and reader.name != "AVERAGE_POOL_2D"


@rule(
    "padding-merged",
    "padding before a pooling, a convolution or an ADD",
    "what that operator would assume",
    _KEEP_APART,
)
def _padding_merged(node: ModelNode) -> Iterator[str]:
    for reader in _sole_reader(node):
        if _absorbs_padding(node, reader) and not _is_neutral(node, reader):
            yield f"other than {reader.name}'s own"


WRONG_RESULTS = (
    (
        f"ADD MUL PAD PADV2 {' '.join(_PRODUCTS)}",
        [_output_reused.causing("the result is lost, or holds the first operand in place of the sum")],
    ),
    (f"ADD MUL {' '.join(_PRODUCTS)}", [_channel_widened.causing("the channel is not broadcast")]),
    ("MUL", [_fused_intermediate.causing("the step is fused away, and its result never written")]),
    ("MUL", [_scale_before_groups.causing("every group is scaled like the first")]),
    ("PAD PADV2", [_padding_merged.causing("the padding's values are ignored")]),
)
