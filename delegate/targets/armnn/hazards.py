"""Where Arm NN runs an operator and gives a wrong result without a word."""

from collections.abc import Iterator
from itertools import takewhile

import numpy as np

from tfemu.delegate.arithmetic import Operation
from tfemu.delegate.targets import checks
from tfemu.delegate.targets.armnn import layers
from tfemu.delegate.targets.armnn.quirks import (
    INTEGERS_THROUGH_FLOAT,
    REQUANTIZED_MOVES,
    group_count,
    has_several_axes,
    is_folded_as_zeros,
    is_folded_to_zeros,
    reaches_output,
)
from tfemu.delegate.targets.armnn.shapes import keeps_shape
from tfemu.delegate.targets.armnn.visitors import splits_keep_quantization
from tfemu.delegate.targets.checks import rank, types
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import INPUT, data_inputs, data_pairs, input_type, scale_and_zero_point
from tfemu.delegate.targets.rule import Rule, at_most, none_of, rule
from tfemu.delegate.targets.target import RuleTable, table
from tfemu.parsers.constants import constant_array
from tfemu.parsers.operators import facts_of

_COUNTS = ("SHAPE", "RANK", "ARG_MAX", "ARG_MIN")
_ON_CPU = "Keep this operator on the CPU."
_RESCALED = "the values are rescaled, where TFLite copies the codes"
_AS_FLOAT = "int32 values pass through float32, so those above 2^24 lose digits"


def _not_type(name: str, effect: str, hint: str = _ON_CPU) -> Rule:
    return checks.tensor_rule(INPUT, "type", lambda x: x.type_name, none_of(name), hint).causing(effect)


def _operation(node: ModelNode) -> Operation:
    return Operation(node.graph.subgraph, node.index)


@rule("folded-mirror", "its only reader", "other than a convolution or an average pool", _ON_CPU)
def _folded_mirror(node: ModelNode) -> list[str]:
    return [each.name for each in node.readers()] if is_folded_as_zeros(_operation(node)) else []


@rule("folded-type", "the type of a constant input", none_of("uint8", "int16"), "Store it as int8.")
def _folded_type(node: ModelNode) -> list[str]:
    return [input_type(node)] if is_folded_to_zeros(_operation(node)) else []


@rule("narrowing-cast", "a cast to 8 or 16 bits", "from a type whose values fit", "Cast to int32.")
def _narrowing(node: ModelNode) -> Iterator[str]:
    for x, y in data_pairs(node):
        fits = x.type_name in (y.type_name, "bool") or (x.dtype.itemsize == 1 and y.type_name == "int16")
        if y.type_name in layers.CODES.split() and not fits:
            yield f"from {x.type_name}"


@rule("large-integer", "an int32 fill value", at_most(2**24), _ON_CPU)
def _large_fill(node: ModelNode) -> list[int]:
    return list(map(abs, node.values(1)))


@rule("large-integers", "int32 data", "made of sizes, indices and constants up to 2^24", _ON_CPU)
def _may_be_large(node: ModelNode) -> list[str]:
    if input_type(node) != "int32":
        return []
    pending, seen = [node], {node.index}
    for each in pending:
        for tensor in data_inputs(each):
            writer = each.writer_of(tensor)
            if tensor.is_constant:
                if np.abs(constant_array(tensor).astype(np.float64)).max(initial=0) > 2**24:
                    return ["a larger constant"]
            elif writer is None or not (
                facts_of(writer.name).moves_data or writer.name in (*_COUNTS, "CONCATENATION")
            ):
                return ["values of any size"]
            elif writer.name not in _COUNTS and writer.index not in seen:
                seen.add(writer.index)
                pending.append(writer)
    return []


@rule("mean-scale", "the input's scale over the output's", at_most(4), "Reduce in float32.")
def _refinement(node: ModelNode) -> list[float]:
    scales = [(scale_and_zero_point(x)[0], scale_and_zero_point(y)[0]) for x, y in data_pairs(node)]
    return [before / after for before, after in scales if after]


@rule("split-reader", "the reader of an inner slice", "other than BATCH_MATMUL, and below rank 5", _ON_CPU)
def _view_with_gaps(node: ModelNode) -> Iterator[str]:
    """The outputs of a split are views of its input."""
    for x, y in data_pairs(node):
        outer = takewhile(lambda sizes: sizes[0] == sizes[1], zip(x.shape, y.shape, strict=False))
        if x.shape != y.shape and any(size > 1 for size, _ in outer):
            yield from (
                each.name for each in node.readers() if each.name == "BATCH_MATMUL" or len(x.shape) > 4
            )


@rule("lstm-state", "the state", "unused from one run to the next", f"Run whole sequences. {_ON_CPU}")
def _keeps_state(node: ModelNode) -> list[str]:
    return ["kept in variable tensors"] if any(x.is_variable for x in node.inputs(18, 19)) else []


@rule("projection-unbiased", "the bias of a projection", "present", "Give it a bias of zeros.")
def _projection_bias(node: ModelNode) -> list[str]:
    return ["absent"] if node.inputs(16) and not node.inputs(17) else []


@rule("lstm-input", "an input of several sequences, batch first,", "read by nothing else", _ON_CPU)
def _shared_sequences(node: ModelNode) -> list[str]:
    if node.option("time_major") or any(1 in x.shape[:2] for x in node.inputs(0)):
        return []
    readers = [each for index in node.input_indices(0) for each in node.graph.readers[index]]
    return [f"read by operator {each.index}" for each in readers if each is not node]


_NO_TANH = checks.activations("NONE RELU RELU6 RELU_N1_TO_1")
_EVERY_BACKEND = (
    ("MIRROR_PAD", [_folded_mirror.causing("the padding is folded into it as zeros")]),
    ("TRANSPOSE_CONV", [checks.activations("NONE").causing("the activation is skipped")]),
    (layers.FUSES_ACTIVATION, [_NO_TANH.causing("it is applied, where TFLite ignores it")]),
    ("DEQUANTIZE", [_folded_type.causing("the constant is folded to zeros")]),
    ("SQUEEZE PACK", [keeps_shape.causing("only a part of the result is copied out")]),
    ("FILL", [_large_fill.causing(_AS_FLOAT)]),
    (layers.LSTMS, [_keeps_state.causing("the state is never written back, so each run starts afresh")]),
)
_FLOOR_DIV_23_08 = [
    _not_type("int32", "the quotient is truncated (-7 // 2 gives -3)", "Use 24.11, or force it to the CPU."),
    _not_type("float32", "float32 can round the quotient up (1 // 0.1 gives 10)", "Use 24.11."),
]
_CPU_REF = (
    (" ".join(sorted(INTEGERS_THROUGH_FLOAT)), [_may_be_large.causing(_AS_FLOAT)]),
    (
        " ".join(sorted(REQUANTIZED_MOVES.difference(layers.SPLITS.split()))),
        [checks.same_quantization.causing(_RESCALED)],
    ),
    (layers.SPLITS, [splits_keep_quantization.causing(_RESCALED)]),
    ("PAD PADV2", [rank(at_most(4), INPUT).causing("the output holds nothing but padding")]),
    ("CONV_2D", [group_count.causing("groups are ignored, and it reads beyond the weights")]),
    ("TRANSPOSE_CONV", [reaches_output.causing("the padding wraps round, and the output is all zeros")]),
    ("CAST", [_narrowing.causing("it rounds and saturates, where TFLite truncates")]),
    (
        layers.SEQUENCE_LSTM,
        [
            _not_type("int8", "it steps through the codes as if they were floats, and the result is noise"),
            _shared_sequences.causing("it transposes its input in place"),
        ],
    ),
    (layers.LSTMS, [_projection_bias.causing("the projection is added to whatever the output held")]),
)
_PARTIAL_RESULTS = types(f"{layers.FLOAT} int32", INPUT, "Reduce in float32.").when(
    "over several axes", has_several_axes
)
_COMPUTE_LIBRARY = (
    (layers.REDUCES, [checks.same_quantization.causing("the result may be left in the input's codes")]),
    ("MEAN", [_refinement.causing("the mean is rounded to the input's codes first")]),
    ("SPLIT SPLIT_V", [_view_with_gaps.causing("it reads a view with gaps as if it had none")]),
    ("SUM REDUCE_PROD", [_PARTIAL_RESULTS.causing("the result of each axis saturates in the input's codes")]),
    (f"MAXIMUM MINIMUM {layers.POOLS}", [checks.same_quantization.causing(_RESCALED)]),
    ("MIRROR_PAD", [rank(at_most(4), INPUT).causing("the slices that mirror the input go astray")]),
)


def hazards(backend: str, version: str) -> RuleTable:
    rows = [*_EVERY_BACKEND, *(_CPU_REF if backend == "CpuRef" else _COMPUTE_LIBRARY)]
    if version == "23.08":
        rows.append(("FLOOR_DIV", _FLOOR_DIV_23_08))
    elif backend != "CpuRef":
        rows.append(("FLOOR_DIV", [_not_type("int32", _AS_FLOAT, "Put CpuRef first.")]))
    return table(*rows)
