"""What the delegate refuses by itself, before it asks a backend (delegate/classic/src)."""

from collections.abc import Iterator

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.armnn import layers
from tfemu.delegate.targets.checks import constant, option, rank, types
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import (
    INPUT,
    OUTPUT,
    TENSORS,
    WEIGHTS,
    activation,
    input_at,
    scale_and_zero_point,
)
from tfemu.delegate.targets.rule import Allowed, Rule, at_least, at_most, one_of, rule
from tfemu.delegate.targets.target import RuleTable, TargetBackend, table

_EVERY_OPERATOR = (types(f"{layers.REAL} int32 int64 bool", TENSORS), rank(at_most(5), TENSORS))

# The delegate takes an output of rank 0 for one of unknown rank. A check that reads its shape then
# throws, which counts as a refusal. Where none does, the network fails to load.
NO_SCALAR_OUTPUT = checks.tensor_rule(
    OUTPUT,
    "rank",
    lambda tensor: len(tensor.shape),
    at_least(1),
    "Keep an axis of size 1, for instance with keepdims=True.",
)

NO_SCALAR_RESULT_OF_DATA = NO_SCALAR_OUTPUT.when(
    "unless the input is constant", lambda node: not all(x.is_constant for x in node.inputs())
)


@rule("bias-absent", "the bias", "absent", "Add the bias with an ADD of its own.")
def _no_bias(node: ModelNode) -> list[str]:
    return ["listed among the inputs" for _ in node.operator.inputs[3:]]


@rule(
    "gather-rank",
    "the output's rank",
    "that of the input and the indices together, less one",
    "Gather with indices of shape [1] in place of a scalar, and without batch_dims.",
)
def _gathered_rank(node: ModelNode) -> Iterator[str]:
    """A scalar index counts as rank 1, and `batch_dims` is not read."""
    expected = sum(max(len(x.shape), 1) for x in node.inputs(0, 1)) - 1
    yield from (f"{len(y.shape)} in place of {expected}" for y in node.outputs() if len(y.shape) != expected)


@rule(
    "split-quantization", "the scale and zero point of each output", "the input's", "Requantise afterwards."
)
def splits_keep_quantization(node: ModelNode) -> list[str]:
    before = {scale_and_zero_point(x) for x in INPUT.pick(node)}
    return [
        "({:.7g}, {})".format(*each)
        for each in map(scale_and_zero_point, node.outputs())
        if each not in before
    ]


_SEVERAL_INPUTS = checks.input_count(Allowed("at least 2", lambda count: count > 1), "Remove the operator.")

_VISITORS_23_08 = table(
    (layers.FUSES_ACTIVATION, [checks.NO_SIGN_BIT]),
    ("MEAN REVERSE_V2 RESHAPE SQUEEZE", [NO_SCALAR_OUTPUT]),
    ("TRANSPOSE_CONV", [_no_bias, constant(WEIGHTS)]),
    ("FULLY_CONNECTED", [rank(one_of(2), WEIGHTS)]),
    ("CONCATENATION", [_SEVERAL_INPUTS, checks.not_empty(INPUT)]),
    ("GATHER", [_gathered_rank]),
    ("SQUEEZE", [rank(at_most(4), INPUT)]),
    ("TRANSPOSE", [checks.AXES_FROM_THE_FRONT]),
    ("UNPACK", [option("axis", at_least(0), "Count the axis from the front.")]),
    ("FILL", [types("float32 int32", input_at(1, "fill value"))]),
    ("PADV2", [types("float32 int8 uint8", input_at(2, "fill value"))]),
    ("SLICE STRIDED_SLICE", [types("int32", input_at(1, "begin")), checks.slices_every_axis]),
)
_VISITORS_24_11 = table(
    *_VISITORS_23_08.items(),
    (layers.BINARY, [NO_SCALAR_OUTPUT]),
    (f"{layers.BINARY} BROADCAST_TO", [checks.not_empty()]),
)


def has_activation(node: ModelNode) -> bool:
    return activation(node) != "NONE"


def with_fused_activation(each: Rule) -> Rule:
    """A fused activation is a layer of its own, which the backend has to take as well."""
    return each.when("with a fused activation", has_activation)


def behind_delegate(name: str, operators: RuleTable, version: str) -> TargetBackend:
    """Return a backend with these rules for its layers, after the delegate's own."""
    own = _VISITORS_23_08 if version == "23.08" else _VISITORS_24_11
    joined = {key: tuple(dict.fromkeys((*rules, *own.get(key, ())))) for key, rules in operators.items()}
    return TargetBackend(joined, _EVERY_OPERATOR, name=name)
