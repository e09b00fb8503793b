"""Hints that depend on the operator: what to use in its place, or how to write it at a lower rank."""

from collections.abc import Callable
from math import prod

from tfemu.delegate.targets.node import ModelNode
from tfemu.parsers.model import Shape
from tfemu.parsers.operators import COMPARISONS

_REPLACEMENTS = {
    name: hint
    for names, hint in {
        "ARG_MAX ARG_MIN TOPK_V2": "End the model before this operator, and select in the application.",
        "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 TFLite_Detection_PostProcess": (
            "Output the raw boxes and scores, and suppress overlaps in the application."
        ),
        "SHAPE RANK RANGE FILL BROADCAST_ARGS ZEROS_LIKE": (
            "Fix every input size, the batch too, so that the converter folds this into a constant."
        ),
        "SQUEEZE EXPAND_DIMS": "Use a RESHAPE to a fixed shape.",
        "PACK": "Reshape each input and use CONCATENATION.",
        "UNPACK SPLIT_V": "Use SPLIT or one SLICE for each part, and then RESHAPE.",
        "TILE BROADCAST_TO": "Let the next operator broadcast, or repeat the input with CONCATENATION.",
        "GATHER GATHER_ND EMBEDDING_LOOKUP": (
            "Use SLICE if the indices are fixed; otherwise do the look-up in the application."
        ),
        "RESIZE_NEAREST_NEIGHBOR": "Use bilinear resizing or a TRANSPOSE_CONV, and fine-tune.",
        "PADV2 MIRROR_PAD": "Pad with zeros, or join slices of the input with CONCATENATION.",
        "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND": "Reconvert with fixed sizes, to get one dilated convolution.",
        "QUANTIZE DEQUANTIZE": "Quantise its neighbours too, and use int8 model inputs and outputs.",
        "CAST": "Keep one type throughout, and convert inputs and outputs in the application.",
        "DIV FLOOR_DIV FLOOR_MOD": "Multiply by the reciprocal if the divisor is fixed.",
        "POW SQUARE": "Write a small whole power as MUL.",
        "ADD_N": "Use a chain of ADD.",
        "LOG_SOFTMAX": "Use SOFTMAX, and take the logarithm in the application.",
        "L2_NORMALIZATION": "Write it with MUL, SUM and RSQRT.",
        f"WHERE SELECT SELECT_V2 {COMPARISONS}": "Use MINIMUM, MAXIMUM or a product with a fixed-size mask.",
        "WHILE IF LSTM RNN UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN SVDF": (
            "Unroll it when exporting, or export one step and loop in the application."
        ),
        "VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE CALL_ONCE": "Pass the state as model inputs and outputs.",
        "DENSIFY": "Convert without sparsity.",
    }.items()
    for name in names.split()
}


def replacement_hint(node: ModelNode) -> str:
    if node.name in _REPLACEMENTS:
        return _REPLACEMENTS[node.name]
    if node.operator.code == "CUSTOM":
        return "Rewrite it with built-in operators, or register a kernel for it in the application."
    return "Rewrite it with the target's operators, or move it to an end of the model."


def lower_rank_hint(node: ModelNode, fits: Callable[[int], bool]) -> str | None:
    """For a transpose or a reshape next to one, as in a channel shuffle, give the same move in fewer axes."""
    neighbours = [node.writer(0), *node.readers()] if node.name == "RESHAPE" else []
    for transpose in filter(None, [node, *neighbours]):
        if transpose.name != "TRANSPOSE" or not transpose.inputs(0):
            continue
        shape = transpose.inputs(0)[0].shape
        order = [axis + len(shape) * (axis < 0) for axis in transpose.values(1)]
        if fits(len(shape)) or sorted(order) != list(range(len(shape))):
            continue
        # Delegates treat the first axis as the batch, so it is merged only if it must be.
        for keep_first in (True, False):
            merged, new_order = _merge_axes(shape, order, keep_first)
            if fits(len(merged)):
                return (
                    f"Merge the axes that move together: for operator {transpose.index}, reshape to {merged} "
                    f"in place of {list(shape)}, transpose by {new_order}, and reshape as before."
                )
    return None


def _merge_axes(shape: Shape, order: list[int], keep_first: bool) -> tuple[list[int], list[int]]:
    """Return the shape and the order of a transpose in which each run of adjacent axes is one axis."""
    runs: list[list[int]] = []
    for axis in order:
        if runs and axis == runs[-1][-1] + 1 and not (keep_first and axis == 1):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    before = sorted(runs)
    return [prod(shape[axis] for axis in run) for run in before], [before.index(run) for run in runs]
