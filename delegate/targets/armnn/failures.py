"""What goes wrong after the delegate has accepted an operator. Nothing falls back by then.

The delegate builds a network, whose layers check their shapes and whose workloads check their types and
ranks. Any of them may throw. Debian's build also keeps the assertions that Arm's own builds leave out.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.armnn import layers
from tfemu.delegate.targets.armnn.network import Networks
from tfemu.delegate.targets.armnn.quirks import FULL_RECURRENCE, LSTM_ACTIVATIONS, has_several_axes
from tfemu.delegate.targets.armnn.shapes import keeps_shape, own_shape
from tfemu.delegate.targets.armnn.visitors import NO_SCALAR_OUTPUT
from tfemu.delegate.targets.checks import constant, rank, types
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import (
    BIAS,
    CONSTANTS,
    DATA,
    INPUT,
    OUTPUT,
    WEIGHTS,
    Operand,
    data_inputs,
    input_at,
    scale_count,
)
from tfemu.delegate.targets.rule import Rule, at_least, at_most, none_of, rule
from tfemu.parsers.operators import COMPARISONS

THROWS = "loading fails"
CRASHES = "the process crashes"
_ON_CPU = "Or keep this operator on the CPU."

# These get the shape of their output from their own parameters, and not from TFLite.
_SELF_SHAPED = ("EXPAND_DIMS", "SQUEEZE")
# These are never given a constant as their data.
_NOT_OF_CONSTANTS = f"{layers.PADS} PRELU SPLIT UNPACK {layers.LSTMS}"
# These connect their constants by themselves. The others register them, for any later layer to find.
_CONNECT_CONSTANTS = f"{layers.CONVOLUTIONS} FULLY_CONNECTED PRELU"
_COPY_BYTES = f"{layers.RESHAPES} SLICE STRIDED_SLICE TRANSPOSE DEPTH_TO_SPACE CAST SHAPE"


def _with_hint(original: Rule, hint: str) -> Rule:
    return replace(original, hint=hint)


@rule("same-rank", "the inputs' ranks", "equal", "Reshape the smaller input to the same rank.")
def _same_rank(node: ModelNode) -> list[str]:
    """Only arithmetic and PRELU get a reshape for broadcasting."""
    ranks = [max(len(x.shape), 1) for x in node.inputs()]
    return [" and ".join(map(str, ranks))] if len(set(ranks)) > 1 else []


@rule("product-rank", "the inputs' ranks", "equal", "Reshape the smaller input to the same rank.")
def _product_ranks(node: ModelNode) -> Iterator[str]:
    """The workload looks for the second input's rows at the axis where the first input has its own."""
    if len(shapes := [list(x.shape) for x in node.inputs()]) != 2 or min(map(len, shapes)) < 2:
        return
    left, right = shapes
    depth = left[-2 if node.option("adj_x") else -1]
    if node.option("adj_y"):
        right[-2:] = right[-1], right[-2]
    if len(left) != len(right) and right[len(left) - 2 : len(left) - 1] != [depth]:
        yield f"{len(left)} and {len(right)}"


@rule(
    "shrunk-axis",
    "a dropped axis",
    "taken forwards, with an end at most 1 from its beginning",
    "Slice the one element with a range, and then reshape.",
)
def _shrunk_axes(node: ModelNode) -> Iterator[str]:
    for axis, (begin, end, stride) in enumerate(zip(*map(node.values, (1, 2, 3)), strict=False)):
        if node.option("shrink_axis_mask") >> axis & 1 and (abs(begin - end) > 1 or stride < 0):
            yield f"{begin}:{end}:{stride}"


@rule("bias-scales", "the number of the bias's scales", "that of the weights", "Quantise both per channel.")
def _bias_scales(node: ModelNode) -> Iterator[int]:
    for weights, bias in zip(WEIGHTS.pick(node), BIAS.pick(node), strict=False):
        if max(scale_count(weights), 1) != max(scale_count(bias), 1):
            yield scale_count(bias)


def _has_scale(kinds: str, operand: Operand) -> Rule:
    def measure(node: ModelNode) -> list[str]:
        unscaled = (x for x in operand.pick(node) if not (x.quantization and x.quantization.scale))
        return [f"plain {x.type_name}" for x in unscaled if x.type_name in kinds.split()]

    subject = f"{operand.label}, if it is {' or '.join(kinds.split())},"
    return rule(f"{operand.key}-scaled", subject, "quantised", f"Cast to int32 or float32. {_ON_CPU}")(
        measure
    )


def _inferred_shape(networks: Networks, version: str, infers_shapes: bool) -> Rule:
    def minds(reader: ModelNode, node: ModelNode) -> bool:
        broadcasts = reader.name in layers.BINARY.split() and any(len(y.shape) > 1 for y in reader.outputs())
        is_lenient = reader.name == "RESHAPE" or (broadcasts and node.name == "EXPAND_DIMS")
        return not is_lenient and networks.together(node, reader)

    def is_checked(node: ModelNode) -> bool:
        if version != "23.08" and (node.option("ellipsis_mask") or node.option("new_axis_mask")):
            return False
        shape = node.outputs()[0].shape or (1,)
        # When it infers shapes, it compares only as many axes as TFLite's has.
        is_trusted = node.name in _SELF_SHAPED or (
            infers_shapes and (own_shape(node) or ())[: len(shape)] == shape
        )
        return not is_trusted or any(minds(each, node) for each in node.readers())

    return _only_if(keeps_shape, "where a layer checks it", is_checked).causing(THROWS)


def _scalar_outputs(networks: Networks, infers_shapes: bool) -> Rule:
    def is_unknown(node: ModelNode) -> bool:
        return node.name not in ("STRIDED_SLICE", "DEQUANTIZE")

    def is_read_too_early(node: ModelNode) -> bool:
        """Ranks are made equal for broadcasting before any shape is inferred."""
        readers = (each for each in node.readers() if each.name in (*layers.BINARY.split(), "PRELU"))
        needs_rank = node.name in ("UNPACK", "FILL", "GATHER_ND") or any(
            networks.together(node, x) for x in readers
        )
        return is_unknown(node) and needs_rank

    if infers_shapes:
        early = "for UNPACK, FILL, GATHER_ND and an operator whose result goes on to arithmetic"
        return _only_if(NO_SCALAR_OUTPUT, early, is_read_too_early).causing(THROWS)
    hinted = _with_hint(NO_SCALAR_OUTPUT, f"{NO_SCALAR_OUTPUT.hint} Or set infer-output-shape=true.")
    return hinted.when("except for STRIDED_SLICE and DEQUANTIZE", is_unknown).causing(THROWS)


def _only_if(original: Rule, condition: str, holds: Callable[[ModelNode], bool]) -> Rule:
    """As `Rule.when`, for a condition that costs more than the rule."""

    def measure(node: ModelNode) -> list[object]:
        offending = [value for value in original.measure(node) if not original.allowed.test(value)]
        return offending if offending and holds(node) else []

    return replace(original, subject=f"{condition}, {original.subject}", measure=measure)


def _constants(networks: Networks) -> Iterator[Rule]:
    def registered_before(node: ModelNode, index: int) -> Iterator[ModelNode]:
        for reader in node.graph.readers[index]:
            registers = reader.name not in f"{_CONNECT_CONSTANTS} {_NOT_OF_CONSTANTS} TRANSPOSE_CONV".split()
            is_data = any(x is node.graph.subgraph.tensors[index] for x in data_inputs(reader))
            if reader.index < node.index and registers and is_data and networks.together(node, reader):
                yield reader

    @rule("constant-data", "the input", "computed at run time", "Fold the operator into the constant.")
    def of_constant(node: ModelNode) -> Iterator[str]:
        for index in node.input_indices(1 if node.name == "SPLIT" else 0):
            if node.graph.subgraph.tensors[index].is_constant and not any(registered_before(node, index)):
                yield "constant"

    hint = "Give each of the two operators a copy of the constant."

    @rule("shared-constant", "a constant", "one that no earlier operator of the partition has as data", hint)
    def shared(node: ModelNode) -> Iterator[str]:
        for index in node.input_indices():
            if node.graph.subgraph.tensors[index].is_constant:
                yield from (f"shared with operator {x.index}" for x in registered_before(node, index))

    def is_reshaped(node: ModelNode) -> bool:
        return node.name == "FULLY_CONNECTED" and any(len(x.shape) > 2 for x in node.inputs(0))

    def constant_types(node: ModelNode) -> list[str]:
        return [x.type_name for x in data_inputs(node) if x.is_constant]

    yield of_constant.on(_NOT_OF_CONSTANTS).causing(f"{THROWS} or {CRASHES}")
    yield of_constant.when("for FULLY_CONNECTED above rank 2", is_reshaped).causing(CRASHES)
    yield shared.on(_CONNECT_CONSTANTS).causing(THROWS)
    hint = f"Compute the constant from one of another type. {_ON_CPU}"
    kinds = Rule("constant-type", "the type of constant data", none_of("bool", "int64"), constant_types, hint)
    yield kinds.causing(THROWS)


def _of_workloads() -> Iterator[Rule]:
    """A backend may accept more than the checks that all backends' workloads share."""
    real_only = f"STRIDED_SLICE {layers.BLOCK_MOVES} {layers.RESIZES}"
    yield rank(at_most(4), INPUT).on("SLICE STRIDED_SLICE REVERSE_V2")
    yield rank(at_least(2), INPUT).on("FULLY_CONNECTED")
    yield types(layers.REAL, INPUT).on(real_only)
    yield types(f"{layers.REAL} int32", INPUT).on(f"SHAPE GATHER GATHER_ND TILE {layers.BINARY}")
    yield types(f"{layers.REAL} int32 int64", INPUT).on("CAST")
    yield types(f"{layers.REAL} int32 bool", INPUT).on(f"{layers.RESHAPES} {layers.SPLITS} PACK")
    yield types(layers.FLOAT, INPUT).on("LOG_SOFTMAX")
    yield checks.same_quantization.on("STRIDED_SLICE")
    yield _same_rank.on(COMPARISONS)
    yield _product_ranks.on("BATCH_MATMUL")
    yield _shrunk_axes.on("STRIDED_SLICE")
    yield _bias_scales.on(layers.CONVOLUTIONS)
    yield _has_scale("uint8", OUTPUT)
    yield checks.not_empty(DATA)
    yield FULL_RECURRENCE.on(layers.LSTMS)


def _crashes() -> Iterator[Rule]:
    yield _same_rank.on(layers.LOGICAL)
    yield rank(at_most(4), INPUT).on(f"{layers.REDUCES} MEAN")
    yield checks.input_count(at_least(6), "Use the full LSTM kernel.").on("LSTM")
    # The delegate reads these while it builds the network, when TFLite has not yet given them memory.
    for name, position, role in (
        ("FILL", 1, "fill value"),
        ("PADV2", 2, "fill value"),
        ("SLICE", 1, "begin"),
    ):
        yield constant(input_at(position, role), _is_folded).on(name)


def _is_folded(node: ModelNode, tensor: object) -> bool:
    tensors = node.graph.subgraph.tensors
    return any(tensors[at] is tensor and at in node.graph.known_early for at in node.input_indices())


def _of_cpu_ref() -> Iterator[Rule]:
    decodes = _has_scale(layers.CODES, DATA)
    copies = _COPY_BYTES.split()
    yield decodes.when("unless only bytes are copied or cast", lambda x: x.name not in copies).causing(
        CRASHES
    )
    yield checks.per_tensor(OUTPUT).on("QUANTIZE").causing(CRASHES)
    yield LSTM_ACTIVATIONS.on(layers.LSTMS).causing(CRASHES)


def _of_cpu_acc() -> Iterator[Rule]:
    def joins_batches(node: ModelNode) -> bool:
        ranks = (len(y.shape) for y in node.outputs() if node.name == "CONCATENATION")
        return any(axes >= 4 and node.option("axis") % axes == axes - 4 for axes in ranks)

    def unpacks_with_gaps(node: ModelNode) -> bool:
        return node.name == "UNPACK" and any(prod(x.shape[: node.option("axis")]) > 1 for x in node.inputs())

    # The validators pass int16 codes to some kernels that have no case for them.
    not_int16 = checks.tensor_rule(INPUT, "type", lambda x: x.type_name, none_of("int16"), "Use int8.")
    yield not_int16.when("for CONCATENATION along the fourth axis from the end", joins_batches).causing(
        THROWS
    )
    yield not_int16.when("for UNPACK along an inner axis", unpacks_with_gaps).causing("running fails")
    # The optimiser folds it with a single scale.
    yield checks.per_tensor(CONSTANTS).on("DEQUANTIZE").causing(CRASHES)
    # The chain of reductions that replaces it has the input's quantisation throughout.
    yield (
        checks.same_quantization.when("over several axes", has_several_axes)
        .on(layers.REDUCES)
        .causing(CRASHES)
    )


def failures(networks: Networks, version: str, infers_shapes: bool) -> tuple[Rule, ...]:
    def only_on(backend: str, rules: Iterator[Rule]) -> Iterator[Rule]:
        return (
            _only_if(each, f"on {backend}", lambda x: networks.backend_of(x) == backend) for each in rules
        )

    return (
        _scalar_outputs(networks, infers_shapes),
        _inferred_shape(networks, version, infers_shapes),
        *_constants(networks),
        *(each.causing(THROWS) for each in _of_workloads()),
        *(each.causing(CRASHES) for each in _crashes()),
        *only_on("CpuRef", _of_cpu_ref()),
        *only_on("CpuAcc", _of_cpu_acc()),
    )
