"""What goes wrong after the accelerator has accepted an operator.

Its check of support is laxer than its model builder, and nothing falls back once the builder has begun.
"""

from collections.abc import Iterable, Iterator

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.checks import option, rank, tensor_rule, types
from tfemu.delegate.targets.gpu import broadcasting, composites, merging, products, removals
from tfemu.delegate.targets.gpu.layout import (
    BINARY,
    CONVOLUTIONS,
    TO_RANK_4,
    batch,
    bhwc,
    is_quantized,
    is_real,
    is_slice_of,
    is_stored,
    repeats_an_input,
    stored_inputs,
    widens_constant,
    with_leading_ones,
)
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import (
    CONSTANTS,
    INPUT,
    OUTPUT,
    activation,
    data_inputs,
    data_pairs,
    input_at,
    scale_count,
)
from tfemu.delegate.targets.rule import Allowed, Rule, at_least, between, none_of, one_of, rule
from tfemu.delegate.targets.target import table
from tfemu.parsers.model import Shape

_PADS = "PAD PADV2 MIRROR_PAD"
_FOLD = "Fold the operator into a constant, or feed the tensor as an input."


def _has_one_layout(shape: Shape) -> bool:
    return bhwc(shape) == with_leading_ones(shape)


_FIRST_SIZE_IS_1 = Allowed("of rank 4, or have a first size of 1", _has_one_layout)


@rule(
    "pad-rank-3", "at rank 3, the first size of the output", one_of(1), "Reshape to rank 4 round the padding."
)
def _rank_3_padding(node: ModelNode) -> list[int]:
    return [y.shape[0] for _, y in data_pairs(node) if len(y.shape) == 3]


@rule("pad-batch", "a batch of 1", "left unpadded", "Join constants to it with CONCATENATION.")
def _batch_padding(node: ModelNode) -> list[str]:
    pairs = data_pairs(node)
    return [f"padded to {batch(y)}" for x, y in pairs if len(y.shape) == 4 and batch(x) == 1 < batch(y)]


@rule("softmax-rank", "a vector of several logits", "given a batch axis", "Reshape it to [1, n] first.")
def _softmax_of_vector(node: ModelNode) -> list[str]:
    return ["of rank 1" for x in node.inputs(0) if len(x.shape) == 1 < x.size]


def _summed_axis(node: ModelNode) -> list[int]:
    """Return the axis of BHWC that a CUMSUM runs along. The builder counts as if the ones were in front."""
    return [axis + 4 - len(x.shape) for x in node.inputs(0) for axis in node.values(1)]


@rule(
    "cumsum-axis",
    "the axis",
    "counted from the front, and not the first below rank 4",
    f"Count the axis from the front. {TO_RANK_4}",
)
def _cumsum_axis(node: ModelNode) -> list[int]:
    is_laid_out = all(_has_one_layout(x.shape) for x in node.inputs(0))
    return [axis for axis in node.values(1) if axis < 0 or (axis == 0 and not is_laid_out)]


@rule("cumsum-batch", "a sum along the batch", "over two or more", "Count the axis from the front.")
def _cumsum_of_one(node: ModelNode) -> list[str]:
    return ["over one" for x in node.inputs(0) if _summed_axis(node) == [0] and batch(x) == 1]


@rule("indices-shape", "the indices", "of rank 1 or 2", "Flatten the indices, and reshape the result.")
def _one_hot_indices(node: ModelNode) -> list[tuple[int, ...]]:
    return [x.shape for x in node.inputs(0) if not x.shape or (len(x.shape) == 3 and x.shape[1] > 1)]


@rule("row-scales", "a quantised table's scales", "one for each row", "Repeat the scale for each row.")
def _row_scales(node: ModelNode) -> list[int]:
    return [scale_count(x) for x in node.inputs(1) if x.quantization and scale_count(x) < batch(x)]


@rule(
    "table-blocks", "the table", "quantised by rows or not at all", "Quantise it with a scale for each row."
)
def _block_table(node: ModelNode) -> list[str]:
    return ["quantised in blocks" for x in node.inputs(1) if x.block_quantization]


@rule(
    "fused-tanh", "the fused activation", none_of("TANH"), "Export the activation as an operator of its own."
)
def _fused_tanh(node: ModelNode) -> list[str]:
    return [activation(node)]


@rule("constant-output", "a float16 constant", "read by operators alone", "Store it as float32, and copy it.")
def _constant_output(node: ModelNode) -> list[str]:
    is_output = not set(node.operator.outputs).isdisjoint(node.graph.subgraph.outputs)
    return ["an output of the model"] * (widens_constant(node) and is_output)


@rule("shift-type", "the type of the data", "an integer without a scale", "Shift in int32.")
def _shift_type(node: ModelNode) -> list[str]:
    return [x.type_name for x in node.inputs() if is_real(x)]


@rule("sparse-weights", "each input", "dense in the file", "Store the weights dense.")
def sparse_weights(node: ModelNode) -> Iterator[str]:
    for position in range(len(node.operator.inputs)):
        writer = node.writer(position)
        if writer and writer.name == "DEQUANTIZE" and writer.index not in node.graph.delegated:
            writer = writer.writer(0)
        if writer and writer.name == "DENSIFY":
            yield "the result of a DENSIFY"


@rule(
    "dequantized-constant",
    "a quantised constant",
    _FIRST_SIZE_IS_1,
    "Store it as floats, or let the operator that needs it read the quantised weights directly.",
)
def _dequantized_constant(node: ModelNode) -> list[tuple[int, ...]]:
    """The constant gets leading ones, while the tensor that it fills is laid out from the batch."""
    return [] if widens_constant(node) else [x.shape for x in stored_inputs(node)]


@rule(
    "slope-batch",
    "with a slope for each pixel, the batch",
    one_of(1),
    "Write it as MAXIMUM(x, 0) + slope * MINIMUM(x, 0), at rank 4.",
)
def _slope_batch(node: ModelNode) -> list[int]:
    pairs = zip(node.inputs(0), node.inputs(1), strict=False)
    return [batch(x) for x, slope in pairs if slope.size not in slope.shape[-1:]]


@rule(
    "same-input", "each run-time input", "a different tensor", "Pass a copy, such as x * 1, for the second."
)
def _same_input(node: ModelNode) -> Iterator[str]:
    """An operand that the builder has to reshape becomes a value of its own."""
    for x, y in data_pairs(node)[:1] if repeats_an_input(node) else ():
        if node.name == "PACK":
            is_reshaped = not is_slice_of(x.shape, y.shape, node.option("axis"))
        else:
            is_reshaped = node.name == "BATCH_MATMUL" and batch(x) > 1
        if not is_reshaped:
            yield "one tensor twice"


@rule("pad-type", "the type of the data", "float or 8-bit", "Join constants to it with CONCATENATION.")
def _pad_type(node: ModelNode) -> list[str]:
    return [x.type_name for x in node.inputs(0) if not is_real(x)]


@rule("lone-input", "with a first size of 1, the number of inputs", at_least(2), "Remove it: it only copies.")
def _lone_input(node: ModelNode) -> list[int]:
    return [len(node.inputs()) for y in node.outputs() if batch(y) == 1]


@rule("input-computed", "the input", "computed at run time", _FOLD)
def _computed_input(node: ModelNode) -> list[str]:
    operands = node.inputs(0) if node.name in ("EMBEDDING_LOOKUP", "PRELU") else data_inputs(node)
    return ["constant" for x in operands if is_stored(node, x)]


_CONSTANT_TYPES = types("float32 float16 int8 uint8 int32 bool", CONSTANTS, "Use int8 or float32 here.")
_SLOPE = option("alpha", between(0, 1), "Use PRELU with that slope for each channel.")
_SAME_CODES = checks.same_quantization.when(
    "if quantised", lambda node: any(map(is_quantized, node.inputs()))
)
_UPDATE_LAYOUT = tensor_rule(input_at(0, "operand"), "shape", lambda x: x.shape, _FIRST_SIZE_IS_1, TO_RANK_4)
_PLAIN_SUMS = [
    option(name, one_of(False), hint).causing("the option is ignored")
    for name, hint in {
        "exclusive": "Subtract the input from the inclusive sums.",
        "reverse": "Put a REVERSE_V2 on each side of a forward CUMSUM.",
    }.items()
]

WRONG_RESULTS = table(
    *broadcasting.WRONG_RESULTS,
    *products.WRONG_RESULTS,
    *merging.WRONG_RESULTS,
    *removals.WRONG_RESULTS,
    *composites.WARNINGS,
    (
        _PADS,
        [
            _rank_3_padding.causing("the data comes out shifted along the first axis"),
            _batch_padding.causing("the new batches repeat the data"),
        ],
    ),
    (
        f"{CONVOLUTIONS} ADD SUB MUL DIV AVERAGE_POOL_2D MAX_POOL_2D",
        [_fused_tanh.causing("the result differs from that of LiteRT's CPU kernels, which ignore it")],
    ),
    ("LEAKY_RELU", [_SLOPE.causing("the negative side is wrong")]),
    (
        "MAXIMUM MINIMUM CAST RESHAPE",
        [_SAME_CODES.causing("the GPU rescales where LiteRT's CPU kernels do not")],
    ),
    ("DEQUANTIZE", [_constant_output.causing("the output is never written")]),
    ("SOFTMAX", [_softmax_of_vector.causing("every result is 1")]),
    ("CUMSUM", [_cumsum_axis.causing("the wrong axis is summed"), *_PLAIN_SUMS]),
    (
        "ONE_HOT",
        [
            _one_hot_indices.causing("the wrong indices are read"),
            types("float32", OUTPUT).causing("the two values are misread"),
        ],
    ),
    ("DYNAMIC_UPDATE_SLICE", [_UPDATE_LAYOUT.causing("the start along the first axis is misread")]),
    ("EMBEDDING_LOOKUP", [_row_scales.causing("every row but the first comes out as zeros")]),
    ("STRIDED_SLICE", [_computed_input.causing("the constant is never uploaded")]),
)

_ABORTS = (
    *products.ABORTS,
    ("PADV2", [_pad_type]),
    ("TRANSPOSE", [checks.AXES_FROM_THE_FRONT]),
    (
        "CUMSUM",
        [checks.AXES_FROM_THE_FRONT.when("at rank 4", lambda node: min(_summed_axis(node), default=0) < 0)],
    ),
    ("SELECT SELECT_V2 PACK BATCH_MATMUL", [_same_input]),
    ("SPLIT UNPACK CUMSUM PRELU DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP", [_computed_input]),
    ("EMBEDDING_LOOKUP", [rank(one_of(2), INPUT), _block_table]),
    (BINARY, [_CONSTANT_TYPES]),
)
_FAILURES_TO_COMPILE = (
    *removals.FAILURES_TO_COMPILE,
    *broadcasting.FAILURES_TO_COMPILE,
    ("DEQUANTIZE", [_dequantized_constant]),
    ("PRELU", [_slope_batch]),
)
_BAD_SHADERS = (
    *broadcasting.BAD_SHADERS,
    ("PAD", [_pad_type]),
    ("CONCATENATION", [_lone_input]),
    ("CUMSUM", [_cumsum_of_one]),
    ("RIGHT_SHIFT", [_shift_type]),
    (
        "GREATER GREATER_EQUAL LESS LESS_EQUAL",
        [tensor_rule(INPUT, "type", lambda x: x.type_name, none_of("bool"), "CAST it first.")],
    ),
)


def failures(precision: str) -> tuple[Rule, ...]:
    """Return the rules that a delegated operator must meet for the model to run."""
    return (
        *_causing("the process aborts", _ABORTS),
        *_causing("compilation fails", (*_FAILURES_TO_COMPILE, *products.failures_to_compile(precision))),
        *_causing("a shader does not compile, and the outputs are zeros", _BAD_SHADERS),
    )


def _causing(effect: str, rows: Iterable[tuple[str, Iterable[Rule]]]) -> list[Rule]:
    return [
        (each.when("for an elementwise operator", _is_binary) if names == BINARY else each.on(names)).causing(
            effect
        )
        for names, rules in rows
        for each in rules
    ]


def _is_binary(node: ModelNode) -> bool:
    return node.name in BINARY.split()
