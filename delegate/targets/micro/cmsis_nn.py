"""Where Micro's CMSIS-NN kernels refuse, or get wrong, what its reference kernels compute."""

from collections.abc import Iterator
from itertools import islice

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.checks import constant, per_tensor, rank
from tfemu.delegate.targets.micro import hazards, rules, shapes
from tfemu.delegate.targets.micro.cmsis_requests import cmsis_requests
from tfemu.delegate.targets.micro.firmware import Firmware
from tfemu.delegate.targets.micro.hazards import in_type
from tfemu.delegate.targets.micro.requests import output_shape
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import BIAS, WEIGHTS, Operand, input_type, nhwc
from tfemu.delegate.targets.rule import Rule, at_most, none_of, one_of, rule
from tfemu.delegate.targets.target import table

_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_LSTM_WEIGHTS = Operand("weights", "each weight and bias", lambda node: node.inputs(*range(1, 16)))


def _is_quantized(node: ModelNode) -> bool:
    return input_type(node) != "float32"


def _if_quantized(each: Rule) -> Rule:
    return each.when("if quantised", _is_quantized)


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


@rule("swapped-axes", "the permutation of a matrix", "a swap", "Remove the operator, which changes nothing.")
def _swaps(node: ModelNode) -> list[list[int]]:
    return [node.values(1)] * (node.values(1) == [0, 1])


@rule("bias", "the bias", "present", "Give the layer a bias, even one of zeros.")
def _has_bias(node: ModelNode) -> list[str]:
    return [] if BIAS.pick(node) else ["absent"]


_FEW_REQUESTS = 4


@rule(
    "asserted",
    "the operator",
    f"of rank 2 to 4, and after {_FEW_REQUESTS} scratch buffers if it needs one itself",
    "Build with BUILD_TYPE=release, or reshape the input to two axes.",
)
def _assertions(node: ModelNode) -> Iterator[str]:
    """The second assertion takes the index of its scratch buffer for a size."""
    leanest = Firmware("cmsis-nn", "cortex-m0")
    if not 2 <= len(output_shape(node)) <= 4:
        yield f"of rank {len(output_shape(node))}"
    elif cmsis_requests(node, leanest).scratch and node.graph.index == 0:
        earlier = (
            size for each in node.graph.nodes[: node.index] for size in cmsis_requests(each, leanest).scratch
        )
        if (count := len(list(islice(earlier, _FEW_REQUESTS)))) < _FEW_REQUESTS:
            yield f"after {count}"


_FORGETS_STATE = _lstm_state.causing("CMSIS-NN starts from zero state on every invoke")
_ASSERTS = _assertions.causing("a build with assertions aborts")
_CLIPS = checks.option("cell_clip", none_of(0), "Set cell_clip to 10, as the converter does.")

OPERATORS = table(
    *rules.OPERATORS.items(),
    ("BATCH_MATMUL", [rank(at_most(4))]),
    ("FULLY_CONNECTED", [in_type("int16", per_tensor(WEIGHTS))]),
    (_LSTM, [constant(_LSTM_WEIGHTS)]),
)
_FOUR_AXES = in_type("int8", rank(at_most(4)))
FAULTS = table(
    *hazards.FAULTS.items(),
    ("FULLY_CONNECTED", [hazards.WIDE_BIAS]),
    (
        "CONV_2D",
        [_groups.when("in int16 or int4", _lacks_groups).causing("CMSIS-NN takes the groups for one")],
    ),
    ("TRANSPOSE", [_FOUR_AXES.causing("CMSIS-NN writes nothing")]),
    ("TRANSPOSE", [in_type("int8", _swaps).causing("CMSIS-NN swaps the axes all the same")]),
    ("PAD PADV2 MAXIMUM MINIMUM", [_FOUR_AXES.causing("CMSIS-NN sees only four axes, or aborts")]),
    ("TRANSPOSE_CONV", [_if_quantized(checks.activations("NONE")).causing("the activation is left out")]),
    ("TRANSPOSE_CONV", [in_type("int16", _has_bias).causing("the kernel follows a null pointer")]),
    (_LSTM, [_if_quantized(_CLIPS).causing("CMSIS-NN clips the cell to zero")]),
)
"""The warnings under which tfemu does not compute what the board does."""
WARNINGS = table(*FAULTS.items(), *shapes.FIXED, (_LSTM, [_FORGETS_STATE]), ("FULLY_CONNECTED", [_ASSERTS]))
