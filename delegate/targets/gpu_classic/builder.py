"""What goes wrong on every API, while the delegate turns accepted operators into its own graph.

Its check of support is laxer than its builder, and nothing falls back once the builder has begun.
"""

from collections.abc import Iterator

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.checks import constant, option, rank, tensor_rule, types
from tfemu.delegate.targets.gpu.layout import (
    RUN_TIME,
    TO_RANK_4,
    bhwc,
    channels,
    is_slice_of,
    is_stored,
    repeats_an_input,
    run_time_inputs,
    stored_inputs,
    widens_constant,
    with_leading_ones,
)
from tfemu.delegate.targets.gpu.products import transposed_padding
from tfemu.delegate.targets.gpu_classic.rules import (
    BINARY,
    CONVOLUTIONS,
    ORDERED,
    PADS,
    POOLS,
    RELUS,
    SELECTS,
)
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import (
    BIAS,
    INPUT,
    WEIGHTS,
    Operand,
    activation,
    data_pairs,
    input_at,
    scale_count,
)
from tfemu.delegate.targets.rule import Rule, at_least, between, none_of, one_of, rule
from tfemu.parsers.model import Shape, Tensor

_PRODUCTS = f"{CONVOLUTIONS} FULLY_CONNECTED"
_STORED = Operand("constant", "each constant", stored_inputs)
_BOUNDS = Operand("bounds", "each bound", lambda node: node.inputs(1, 2, 3))


def _is_densified(node: ModelNode | None) -> bool:
    """Whether this unpacks sparse weights, which the delegate merges into the convolution that reads them."""
    if node and node.name == "DEQUANTIZE":
        node = node.writer(0)
    return node is not None and node.name == "DENSIFY"


def held_tensors(node: ModelNode) -> list[Tensor]:
    """Return the operator's tensors that the delegate keeps in the GPU's memory."""
    if widens_constant(node) or _is_densified(node):
        return []
    return [x for x in run_time_inputs(node) if not _is_densified(node.writer_of(x))] + node.outputs()


_HELD = Operand(RUN_TIME.key, RUN_TIME.label, held_tensors)


def is_binary(node: ModelNode) -> bool:
    return node.name in BINARY.split()


@rule("tensor-scales", "the number of scales of an 8-bit run-time tensor", one_of(1), "Give it one scale.")
def _one_scale(node: ModelNode) -> list[int]:
    return [scale_count(x) for x in held_tensors(node) if x.type_name in ("int8", "uint8")]


@rule(
    "same-input", "each run-time input", "a different tensor", "Pass a copy, such as x * 1, for the second."
)
def _same_input(node: ModelNode) -> Iterator[str]:
    """An operand that a PACK has to reshape becomes a value of its own."""
    for x, y in data_pairs(node)[:1] if repeats_an_input(node) else ():
        if node.name != "PACK" or is_slice_of(x.shape, y.shape, node.option("axis")):
            yield "one tensor twice"


@rule("constant-batch", "a constant of rank 4", "of batch 1", "Feed it as an input, or split the batch.")
def _constant_batch(node: ModelNode) -> list[Shape]:
    return [x.shape for x in stored_inputs(node) if len(x.shape) == 4 and x.shape[0] > 1]


@rule("constant-inputs", "at least one input", "computed at run time", "Fold the operator into a constant.")
def _some_run_time_input(node: ModelNode) -> list[str]:
    return [] if run_time_inputs(node) else ["all constant"]


@rule(
    "input-depth", "the input's last size", "the weights' last size", "Reshape the input to [batch, depth]."
)
def _fully_connected_depth(node: ModelNode) -> Iterator[str]:
    for x in node.inputs(0):
        for weights in stored_inputs(node, 1):
            if weights.shape[-1:] != (channels(x),):
                yield f"{list(x.shape)} for {list(weights.shape)}"


@rule(
    "slope-shape", "the slope", "one value for each channel, or for each pixel and channel", "Broadcast it."
)
def _slope_shape(node: ModelNode) -> Iterator[Shape]:
    for x, slope in zip(node.inputs(0), node.inputs(1), strict=False):
        full = with_leading_ones(slope.shape)
        if slope.shape[-1:] == (slope.size,):
            fits = slope.size == channels(x)
        else:
            fits = len(slope.shape) > 2 and full == (1, *bhwc(x.shape)[1:])
        if not fits:
            yield slope.shape


@rule("branch-constant", "a constant branch", "one value, or of rank 4", TO_RANK_4)
def _constant_branch(node: ModelNode) -> Iterator[Shape]:
    for position, least_rank in ((1, 4), (2, 3)):
        yield from (
            x.shape for x in stored_inputs(node, position) if x.size > 1 and len(x.shape) < least_rank
        )


@rule(
    "slice-bounds",
    "the bounds",
    "inside the input, and at rank 3 for a first axis of size 1",
    "Write the bounds as plain indices within each axis, or use SLICE.",
)
def _slice_bounds(node: ModelNode) -> Iterator[str]:
    """They are not clamped. At rank 3 the first is taken for the height, which is 1, not for the batch."""
    for x, y in data_pairs(node):
        sizes, lengths = (bhwc(each.shape)[-len(x.shape) :] for each in (x, y))
        bounds = zip(sizes, lengths, node.values(1), node.values(2), node.values(3), strict=False)
        for axis, (size, length, begin, end, step) in enumerate(bounds):
            start = 0 if node.option("begin_mask") & 1 << axis else begin + size * (begin < 0)
            stop = size if node.option("end_mask") & 1 << axis else end + size * (end < 0)
            if step > 0 and len(range(start, stop, step)) != length:
                yield f"{begin}:{end}"
        if len(x.shape) == 3 and x.shape[:1] != y.shape[:1]:
            yield "a part of the first axis"


@rule("sparse-reader", "sparse weights", "read by a convolution", "Store the weights dense.")
def _sparse_reader(node: ModelNode) -> list[str]:
    readers = [each.name for each in node.readers()] if _is_densified(node) else []
    return [
        f"read by {name}" for name in readers if name not in ("CONV_2D", "DEPTHWISE_CONV_2D", "DEQUANTIZE")
    ]


def _has_stored_weights(node: ModelNode) -> bool:
    return node.name in _PRODUCTS.split() and bool(stored_inputs(node, 1))


_FIRST = input_at(0, "first input")
FAILURES = (
    rank(at_least(1), _HELD),
    _one_scale,
    _sparse_reader,
    _same_input.when(
        "for an elementwise operator but ADD and MUL", lambda node: node.name in ORDERED.split()
    ),
    _same_input.on(f"BATCH_MATMUL PACK {SELECTS}"),
    _constant_batch.when("for an elementwise operator", is_binary),
    _some_run_time_input.on("ADD ADD_N MUL"),
    checks.run_time(_FIRST, is_stored).on(f"{RELUS} {SELECTS} BATCH_MATMUL GATHER PRELU SOFTMAX"),
    checks.run_time(INPUT, is_stored).on(f"{CONVOLUTIONS} PACK SLICE STRIDED_SLICE SPLIT SPLIT_V UNPACK"),
    types("float32 float16 int8 uint8", WEIGHTS).on(_PRODUCTS),
    constant(BIAS, is_stored).when("with constant weights", _has_stored_weights),
    rank(one_of(2), _STORED).on("BATCH_MATMUL"),
    rank(one_of(4), _STORED).on("CONCATENATION"),
    rank(one_of(4), _STORED).when(
        "for a DEQUANTIZE of 8-bit values",
        lambda node: node.name == "DEQUANTIZE" and not widens_constant(node),
    ),
    _fully_connected_depth.on("FULLY_CONNECTED"),
    constant(input_at(1, "slope"), is_stored).on("PRELU"),
    _slope_shape.on("PRELU"),
    _constant_branch.on(SELECTS),
    constant(_BOUNDS).on("SLICE STRIDED_SLICE"),
    checks.each_value(3, "stride", at_least(1), "Reverse the data in the application.").on("STRIDED_SLICE"),
    _slice_bounds.on("STRIDED_SLICE"),
    rank(at_least(2), INPUT).on("TRANSPOSE"),
    tensor_rule(_FIRST, "batch", lambda x: bhwc(x.shape)[0], one_of(1), "Use a batch of 1.").on("LSTM"),
)


@rule("broadcast-layout", "each operand's axes", "laid out as those of the result", TO_RANK_4)
def _broadcast_layout(node: ModelNode) -> Iterator[str]:
    """A constant gets leading ones, while a run-time tensor is laid out from the batch."""
    for y in node.outputs():
        for x in node.inputs():
            held = with_leading_ones(x.shape) if is_stored(node, x) else bhwc(x.shape)
            if held != bhwc(with_leading_ones(x.shape, len(y.shape))):
                yield f"{list(x.shape)} for {list(y.shape)}"


@rule(
    "output-layout", "the result's axes", "laid out as the input's", "Keep the axes, and RESHAPE afterwards."
)
def _output_layout(node: ModelNode) -> Iterator[str]:
    for x, y in data_pairs(node):
        if node.name == "MEAN":
            reduced = {axis % max(len(x.shape), 1) for axis in node.values(1)}
            kept = tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))
        else:
            kept = (*x.shape[:-1], *y.shape[-1:]) if stored_inputs(node, 1) else y.shape
        if bhwc(kept) != bhwc(y.shape):
            yield f"{list(y.shape)} from {list(x.shape)}"


@rule("fused-tanh", "the fused activation", none_of("TANH"), "Export it as an operator of its own.")
def _fused_tanh(node: ModelNode) -> list[str]:
    return [activation(node)]


@rule("softmax-axis", "the logits", "given a batch axis", "Reshape them to [1, n] first.")
def _softmax_of_vector(node: ModelNode) -> list[str]:
    return ["of rank 1" for x in node.inputs(0) if x.shape == (x.size,) != (1,)]


@rule("pad-rank-3", "at rank 3, the result's first size", one_of(1), "Reshape to rank 4 round the padding.")
def _padding_of_rank_3(node: ModelNode) -> list[int]:
    return [y.shape[0] for y in node.outputs() if len(y.shape) == 3]


def _ignored(name: str, hint: str) -> Rule:
    return option(name, one_of(False), hint).causing("the option is ignored")


WRONG_RESULTS = (
    (BINARY, [_broadcast_layout.causing("the wrong axes are paired")]),
    ("FULLY_CONNECTED MEAN", [_output_layout.causing("the result is written to the wrong places")]),
    (PADS, [_padding_of_rank_3.causing("the first axis is taken for the height")]),
    (f"{PADS} SLICE", [types("int32", input_at(1, "second input")).causing("its values are misread")]),
    ("BATCH_MATMUL", [_ignored(name, "TRANSPOSE the operand first.") for name in ("adj_x", "adj_y")]),
    ("CUMSUM", [_ignored(name, "Write it with a plain CUMSUM.") for name in ("exclusive", "reverse")]),
    ("CUMSUM TRANSPOSE", [checks.AXES_FROM_THE_FRONT.causing("the axis is misread")]),
    ("LEAKY_RELU", [option("alpha", between(0, 1), "Use PRELU.").causing("the negative side is wrong")]),
    ("TRANSPOSE_CONV", [transposed_padding.causing("the result is shifted")]),
    ("TRANSPOSE_CONV", [checks.activations("NONE").causing("the activation is left out")]),
    ("SOFTMAX", [_softmax_of_vector.causing("every result is 1")]),
    (
        f"{_PRODUCTS} ADD SUB MUL DIV {POOLS}",
        [_fused_tanh.causing("the result differs from that of LiteRT's CPU kernels, which ignore it")],
    ),
)
