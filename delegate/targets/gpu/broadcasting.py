"""Where the accelerator lines up the operands of an elementwise operator wrongly."""

from collections.abc import Iterator

from tfemu.delegate.targets.gpu.layout import (
    BINARY,
    TO_RANK_4,
    batch,
    bhwc,
    is_quantized,
    is_real,
    run_time_inputs,
    stored_inputs,
    with_leading_ones,
)
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.rule import rule
from tfemu.parsers.model import Shape, Tensor

_COMMUTATIVE = "ADD ADD_N MUL MAXIMUM MINIMUM SQUARED_DIFFERENCE EQUAL NOT_EQUAL LOGICAL_AND LOGICAL_OR"
_ORDERED = " ".join(name for name in BINARY.split() if name not in _COMMUTATIVE.split())


def _with_constant(node: ModelNode) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield the run-time operand, the constant and the result, if the operator has one of each."""
    return zip(run_time_inputs(node), stored_inputs(node), node.outputs(), strict=False)


def _needed(operand: Tensor, result: Tensor) -> Shape:
    """Return the layout in which an operand would line up with the result."""
    return bhwc(with_leading_ones(operand.shape, len(result.shape)))


@rule("constant-layout", "a constant operand", "laid out like the result", TO_RANK_4)
def _constant_layout(node: ModelNode) -> Iterator[str]:
    """A real constant gets leading ones. An integer one is laid out by its own rank, not the result's."""
    for _, constant, y in _with_constant(node):
        placed = with_leading_ones(constant.shape) if is_real(constant) else bhwc(constant.shape)
        if placed != _needed(constant, y):
            yield f"{list(placed)} for a result held as {list(bhwc(y.shape))}"


@rule(
    "operand-layout",
    "beside a constant, the run-time operand",
    "laid out like the result",
    "Reshape the run-time operand to the result's rank, with leading ones.",
)
def _operand_layout(node: ModelNode) -> Iterator[str]:
    for x, _, y in _with_constant(node):
        if bhwc(x.shape) != _needed(x, y):
            yield f"{list(bhwc(x.shape))} for a result held as {list(bhwc(y.shape))}"


@rule(
    "constant-batch",
    "a batch that a real constant has",
    "the run-time operand's too",
    "TILE the run-time operand to the result's first size.",
)
def _constant_batch(node: ModelNode) -> Iterator[str]:
    for x, constant, y in _with_constant(node):
        if is_real(constant) and len(constant.shape) == 4 and batch(x) < batch(y):
            yield f"{batch(y)} beside {batch(x)}"


@rule(
    "integer-constant-first",
    "an integer constant of several values",
    "the second operand",
    "Swap the operands and mirror the operator, such as -(x - c) for c - x.",
)
def _integer_constant_first(node: ModelNode) -> list[str]:
    return ["the first" for x in stored_inputs(node, 0) if x.size > 1 and not is_real(x)]


@rule(
    "quantized-ranks",
    "the ranks of two quantised run-time operands",
    "equal",
    "Reshape the operand of lower rank to the other's rank, with leading ones.",
)
def _quantized_ranks(node: ModelNode) -> Iterator[str]:
    """The builder reshapes such operands, and gives the result between the reshapes its integer type."""
    ranks = [len(x.shape) for x in run_time_inputs(node)]
    if len(set(ranks)) > 1 and any(map(is_quantized, node.outputs())):
        yield f"{ranks[0]} and {ranks[1]}"


@rule(
    "integer-constant-batch",
    "with a result whose first size is 1, an integer constant's first size",
    "1 too",
    "Give the constant the result's rank, with leading ones.",
)
def _integer_constant_batch(node: ModelNode) -> list[int]:
    """A shader has no batch coordinate unless its result has a batch."""
    return [batch(c) for _, c, y in _with_constant(node) if not is_real(c) and batch(c) > batch(y) == 1]


@rule(
    "condition-layout",
    "the condition",
    "of the result's rank, or have one value",
    "Reshape the condition to the result's rank, with leading ones.",
)
def _condition_layout(node: ModelNode) -> Iterator[str]:
    for condition, y in zip(node.inputs(0), node.outputs(), strict=False):
        # SELECT's vector of conditions runs along the first axis, which is how it is laid out.
        if node.name == "SELECT_V2" and bhwc(condition.shape) != _needed(condition, y):
            yield f"{list(condition.shape)} for {list(y.shape)}"


def _has_batch_for_none(node: ModelNode) -> bool:
    return any(batch(x) > batch(y) == 1 for x, y in zip(node.inputs(0), node.outputs(), strict=False))


WRONG_RESULTS = (
    (
        BINARY,
        [
            _constant_layout.causing("the constant is broadcast along the wrong axis"),
            _operand_layout.causing("the operand is broadcast along the wrong axis"),
            _constant_batch.causing("only the constant's first batch is read"),
        ],
    ),
    (_ORDERED, [_integer_constant_first.causing("the operands are swapped")]),
    ("SELECT_V2", [_condition_layout.causing("the condition is broadcast along the wrong axis")]),
)
FAILURES_TO_COMPILE = (
    ("SELECT_V2", [_condition_layout.when("with a first size of 1", _has_batch_for_none)]),
)
BAD_SHADERS = ((BINARY, [_quantized_ranks, _integer_constant_batch]),)
