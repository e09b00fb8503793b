"""The limits of the OpenGL shaders, which are far fewer than the operators that the delegate accepts."""

from collections.abc import Iterator

from tfemu.delegate.targets.gpu.layout import (
    batch,
    bhwc,
    channels,
    is_quantized,
    leaves_the_gpu,
    run_time_inputs,
    stored_inputs,
    widens_constant,
    with_leading_ones,
)
from tfemu.delegate.targets.gpu_classic.builder import held_tensors, is_binary
from tfemu.delegate.targets.gpu_classic.kernels import operand_shapes
from tfemu.delegate.targets.gpu_classic.merging import COPY_THE_OUTPUT, final_readers, has_fill_value, source
from tfemu.delegate.targets.gpu_classic.rules import (
    BINARY,
    CONVOLUTIONS,
    ORDERED,
    PADS,
    REDUCTIONS,
    RELUS,
    RESIZES,
    SELECTS,
    UNARY,
)
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import activation, data_pairs
from tfemu.delegate.targets.rule import at_most, none_of, one_of, rule
from tfemu.parsers.model import Shape
from tfemu.parsers.operators import COMPARISONS

_NO_SHADER = f"{COMPARISONS} {REDUCTIONS} {SELECTS} CAST CUMSUM GATHER LOGICAL_AND ONE_HOT SIGN TRANSPOSE"
_INLINED = f"{BINARY} {UNARY} {RELUS} RELU_0_TO_1 HARD_SWISH PRELU QUANTIZE DEQUANTIZE"
_TILE = "TILE the smaller operand to the result's shape first."


@rule("shader", "the operator", none_of(*sorted(_NO_SHADER.split())), "Keep it on the CPU, or use OpenCL.")
def _has_shader(node: ModelNode) -> list[str]:
    return [node.name]


@rule("batch", "the first size of each run-time tensor", one_of(1), "Give every tensor a leading axis of 1.")
def _batch_of_1(node: ModelNode) -> list[int]:
    return [batch(x) for x in held_tensors(node)]


@rule("split-parts", "the number of parts", at_most(1), "Take the parts with one SLICE each.")
def _one_part(node: ModelNode) -> list[int]:
    return [len(node.outputs())]


@rule("weights-constant", "the weights", "constant", "Store them in the file, or use OpenCL.")
def _stored_weights(node: ModelNode) -> list[str]:
    return ["computed at run time" for x in node.inputs(1) if x in held_tensors(node)]


@rule("groups", "the number of groups", "1, or one for each channel", "Use one convolution for each group.")
def _groups(node: ModelNode) -> Iterator[int]:
    for x, y in data_pairs(node):
        for weights in node.inputs(1):
            depth = max(channels(weights), 1)
            if depth != channels(x) and not (depth == 1 and channels(x) == channels(y)):
                yield channels(x) // depth


@rule("constant-operand", "each operand", "computed at run time", "Feed the constant as an input.")
def _no_constant(node: ModelNode) -> list[str]:
    """A join of one tensor and zeros becomes padding."""
    stored = [] if widens_constant(node) else stored_inputs(node)
    is_zeros = all(x.data is not None and not any(bytes(x.data)) for x in stored)
    is_padding = node.name == "CONCATENATION" and len(node.inputs()) == 2 and is_zeros
    return ["constant"] * bool(stored and not is_padding)


@rule("lone-input", "a lone input", "computed on the GPU", "Remove the operator: it only copies.")
def _lone_input(node: ModelNode) -> list[str]:
    writer = node.writer(0)
    is_removed = writer and writer.index in node.graph.delegated and len(final_readers(writer)) == 1
    return ["an input of the GPU, or shared"] * (len(node.inputs()) == 1 and not is_removed)


@rule(
    "mean-axes", "the axes", "the height and width of a tensor of rank 4", "Reshape, or use AVERAGE_POOL_2D."
)
def _mean_axes(node: ModelNode) -> Iterator[list[int]]:
    for x in node.inputs(0):
        if len(x.shape) != 4 or {axis % 4 for axis in node.values(1)} != {1, 2}:
            yield node.values(1)


@rule("pad-rank", "the rank", one_of(4), "Reshape to rank 4 round the padding.")
def _pad_rank(node: ModelNode) -> list[int]:
    return [len(x.shape) for x in node.inputs(0)]


@rule(
    "resize-down", "the new size", "at least the old one", "Shrink with AVERAGE_POOL_2D or a strided slice."
)
def _grows(node: ModelNode) -> Iterator[Shape]:
    for x, y in data_pairs(node):
        if any(old > new for old, new in zip(x.shape, y.shape, strict=False)):
            yield y.shape[1:3]


@rule(
    "broadcast",
    "the second run-time operand",
    "of the first's shape, or one value for each channel; MUL also takes a size of 1 on any axis",
    _TILE,
)
def _run_time_broadcast(node: ModelNode) -> Iterator[str]:
    for a, b in operand_shapes(node):
        is_within = all(size in (1, full) for full, size in zip(a[1:], b[1:], strict=True))
        if not (a == b or b[1:] == (1, 1, a[3]) or (node.name == "MUL" and is_within)):
            yield f"{list(b)} for {list(a)}"


@rule(
    "constant-shape",
    "a constant operand, except of ADD and MUL,",
    "one value, or one for each channel",
    "Feed the constant as an input, or write the operator with ADD and MUL.",
)
def _constant_shape(node: ModelNode) -> list[Shape]:
    stored = [] if node.name in ("ADD", "ADD_N", "MUL") else stored_inputs(node)
    return [x.shape for x in stored if x.size > with_leading_ones(x.shape)[-1]]


@rule("constant-broadcast", "the run-time operand beside a constant", "of the result's shape", _TILE)
def _operand_is_whole(node: ModelNode) -> list[Shape]:
    operands = run_time_inputs(node) if stored_inputs(node) else []
    return [x.shape for x in operands for y in node.outputs() if bhwc(x.shape) != bhwc(y.shape)]


@rule("factor-shape", "a constant that varies by pixel", "of the result's height and width", _TILE)
def _factor_shape(node: ModelNode) -> Iterator[Shape]:
    for x in stored_inputs(node):
        pixels = with_leading_ones(x.shape)[1:3]
        yield from (x.shape for y in node.outputs() if pixels not in ((1, 1), bhwc(y.shape)[1:3]))


@rule("pad-value", "the value to pad with", "zero", "Subtract the value, PAD, and add it again.")
def _zero_fill(node: ModelNode) -> list[str]:
    return ["another"] * has_fill_value(node)


def _is_inlined(node: ModelNode) -> bool:
    """Whether its shader takes its operands as values, and so is joined to the shaders that compute them."""
    shapes = operand_shapes(node)
    if shapes and node.name in ("ADD", "ADD_N", "MUL"):
        return node.name != "MUL" and shapes[0][0] == shapes[0][1]
    return node.name in _INLINED.split()


def _gives_a_value(node: ModelNode) -> bool:
    """Whether its last shader leaves the result for the compiler to store, or to pass on."""
    if activation(node) != "NONE":
        return True
    for x, y in data_pairs(node)[:1]:
        if node.name == "FULLY_CONNECTED":
            return bhwc(y.shape)[1:3] != (1, 1)
        if node.name in ("CONCATENATION", "PACK") and channels(x) != channels(y):
            return len(node.inputs()) == 2 and all(channels(each) % 4 == 0 for each in node.inputs())
    return node.name != "SOFTMAX"


@rule(
    "fused-output",
    "a result that leaves the GPU",
    "read by something other than a lone elementwise operator",
    COPY_THE_OUTPUT,
)
def _fused_output(node: ModelNode) -> Iterator[str]:
    """The rounding of a quantised result is such an operator, and stands before all its readers."""
    readers = final_readers(node) if leaves_the_gpu(node) and _gives_a_value(node) else []
    is_rounded = any(map(is_quantized, node.outputs())) and node.name != "QUANTIZE"
    if readers and (is_rounded or (len(readers) == 1 and _is_inlined(readers[0]))):
        yield f"read by {'its rounding' if is_rounded else readers[0].name} alone"


@rule("fused-broadcast", "each operand of a broadcast", "an input of the GPU, or read elsewhere too", _TILE)
def _fused_broadcast(node: ModelNode) -> Iterator[str]:
    """This shader reads its operands by position, even when their own shaders have been joined to it."""
    for index in node.input_indices() if any(a != b for a, b in operand_shapes(node)) else ():
        writer = node.graph.writers.get(source(node, index))
        if writer is None or writer.index not in node.graph.delegated or len(final_readers(writer)) != 1:
            continue
        if _gives_a_value(writer) or any(map(is_quantized, writer.outputs())):
            yield f"the result of {writer.name}"


FAILURES = (
    _has_shader,
    _batch_of_1,
    _one_part.on("SPLIT SPLIT_V UNPACK"),
    _stored_weights.on(f"{CONVOLUTIONS} FULLY_CONNECTED BATCH_MATMUL"),
    _groups.on("CONV_2D"),
    _no_constant.on("CONCATENATION DEQUANTIZE"),
    _lone_input.on("CONCATENATION"),
    _mean_axes.on("MEAN"),
    _pad_rank.on(PADS),
    _grows.on(RESIZES),
    _run_time_broadcast.when("for an elementwise operator", is_binary),
    _constant_shape.when("for an elementwise operator", is_binary),
)
WRONG_RESULTS = (
    (BINARY, [_operand_is_whole.causing("it is not broadcast")]),
    (ORDERED, [_fused_broadcast.causing("the wrong tensor is read")]),
    ("MUL", [_factor_shape.causing("it is read out of bounds")]),
    ("PADV2", [_zero_fill.causing("the padding is zeros")]),
)
WRONG_FOR_ANY = (_fused_output.causing("it is never written"),)
