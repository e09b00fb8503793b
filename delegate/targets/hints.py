"""What to use in place of an operator that a target lacks. A report prefers a rewrite that it has tried."""

from tfemu.delegate.targets.node import ModelNode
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
        "FLOOR_DIV FLOOR_MOD": "Compute this in the application. A product with a reciprocal rounds wrongly.",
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
    if node.name == "DIV" and [(x.type_name, x.is_constant) for x in node.inputs(1)] == [("float32", True)]:
        return "Multiply by the reciprocal of the divisor."
    if node.name in _REPLACEMENTS:
        return _REPLACEMENTS[node.name]
    if node.operator.code == "CUSTOM":
        return "Rewrite it with built-in operators, or register a kernel for it in the application."
    return "Rewrite it with the target's operators, or move it to an end of the model."
