"""Where Micro's CMSIS-NN kernels refuse, or get wrong, what its reference kernels compute."""

from collections.abc import Iterator

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.checks import constant, per_tensor, rank
from tfemu.delegate.targets.micro import hazards, rules
from tfemu.delegate.targets.micro.hazards import in_type
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import WEIGHTS, Operand, input_type, nhwc
from tfemu.delegate.targets.rule import at_most, one_of, rule
from tfemu.delegate.targets.target import table

_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_LSTM_WEIGHTS = Operand("weights", "each weight and bias", lambda node: node.inputs(*range(1, 16)))


def _is_quantized(node: ModelNode) -> bool:
    return input_type(node) != "float32"


@rule("groups", "the number of groups", one_of(1), "Use int8, or split the convolution into its groups.")
def _groups(node: ModelNode) -> list[int]:
    pairs = zip(node.inputs(0), node.inputs(1), strict=False)
    return [nhwc(x)[3] // max(nhwc(filters)[3], 1) for x, filters in pairs]


def _lacks_groups(node: ModelNode) -> bool:
    return input_type(node) == "int16" or any(each.type_name == "int4" for each in node.inputs(1))


@rule(
    "lstm-state",
    "the LSTM",
    "in float32, or meant to start afresh",
    "Give it the whole sequence in one invoke, or use the reference kernel for it.",
)
def _lstm_state(node: ModelNode) -> Iterator[str]:
    if _is_quantized(node):
        yield f"in {input_type(node)}"


FORGETS_STATE = _lstm_state.causing("CMSIS-NN starts from zero state on every invoke")

OPERATORS = table(
    *rules.OPERATORS.items(),
    ("BATCH_MATMUL", [rank(at_most(4))]),
    ("FULLY_CONNECTED", [in_type("int16", per_tensor(WEIGHTS))]),
    (_LSTM, [constant(_LSTM_WEIGHTS)]),
)
WARNINGS = table(
    *hazards.ROWS,
    ("FULLY_CONNECTED", [hazards.WIDE_BIAS]),
    (
        "CONV_2D",
        [_groups.when("in int16 or int4", _lacks_groups).causing("CMSIS-NN takes the groups for one")],
    ),
    ("TRANSPOSE", [in_type("int8", rank(at_most(4))).causing("CMSIS-NN writes nothing")]),
    (
        "PAD PADV2 MAXIMUM MINIMUM",
        [in_type("int8", rank(at_most(4))).causing("CMSIS-NN sees only four axes")],
    ),
    (
        "TRANSPOSE_CONV",
        [
            checks.activations("NONE")
            .when("if quantised", _is_quantized)
            .causing("the activation is left out")
        ],
    ),
    (_LSTM, [FORGETS_STATE]),
)
