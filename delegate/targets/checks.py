"""The rules that many targets share, as functions of their limits."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import (
    DATA,
    Operand,
    activation,
    data_inputs,
    data_pairs,
    scale_and_zero_point,
    scale_count,
)
from tfemu.delegate.targets.rule import Allowed, Rule, at_least, at_most, one_of, rule
from tfemu.parsers.model import Tensor

FULL_INT8 = "Convert with full int8 quantisation, from a representative data set."


def tensor_rule(
    operand: Operand, aspect: str, measure: Callable[[Tensor], Any], allowed: Allowed, hint: str
) -> Rule:
    """Return a rule on one aspect of each of the operand's tensors."""
    name = f"{operand.key}-{aspect.replace(' ', '-')}"
    subject = f"the {aspect} of {operand.label}"
    return Rule(name, subject, allowed, lambda node: map(measure, operand.pick(node)), hint)


def types(names: str, operand: Operand = DATA, hint: str = "") -> Rule:
    allowed = one_of(*names.split())
    if "float32" not in names and "int8" in names:
        hint = hint or "Quantise the whole model to int8, and leave index arithmetic to the application."
    elif "float32" in names and "int8" not in names:
        hint = hint or "Keep this operator in float32: leave it out of quantisation, or cast round it."
    hint = hint or f"Cast or quantise the tensor to {allowed.text} before converting."
    return tensor_rule(operand, "type", lambda tensor: tensor.type_name, allowed, hint)


def rank(allowed: Allowed, operand: Operand = DATA) -> Rule:
    hint = f"Merge or add axes with a reshape, so that the rank is {allowed.text}."
    return tensor_rule(operand, "rank", lambda tensor: len(tensor.shape), allowed, hint)


def not_empty(operand: Operand = DATA) -> Rule:
    allowed = Allowed("free of zeros", lambda shape: 0 not in shape)
    hint = "Remove the operators on the empty tensor."
    return tensor_rule(operand, "shape", lambda tensor: tensor.shape, allowed, hint)


def per_tensor(operand: Operand = DATA) -> Rule:
    hint = "Quantise this tensor with one scale, by turning off the converter's per-channel quantisation."
    return tensor_rule(operand, "number of scales", scale_count, at_most(1), hint)


def constant(operand: Operand, is_constant: Callable[[ModelNode, Tensor], bool] | None = None) -> Rule:
    """The operand must be stored in the file, or pass the target's own test of constancy."""

    def measure(node: ModelNode) -> Iterator[str]:
        for tensor in operand.pick(node):
            if not (tensor.is_constant or (is_constant and is_constant(node, tensor))):
                yield "computed at run time"

    hint = f"Fix every input size, the batch too, and freeze variables, so that {operand.label} can fold."
    return rule(f"{operand.key}-constant", operand.label, "constant", hint)(measure)


def run_time(operand: Operand, is_constant: Callable[[ModelNode, Tensor], bool]) -> Rule:
    def measure(node: ModelNode) -> list[str]:
        return ["constant" for tensor in operand.pick(node) if is_constant(node, tensor)]

    hint = "Swap and transpose the operands, so that the constant comes second."
    return rule(f"{operand.key}-computed", operand.label, "computed at run time", hint)(measure)


def option(name: str, allowed: Allowed, hint: str) -> Rule:
    return Rule(name.replace("_", "-"), f"`{name}`", allowed, lambda node: [node.option(name)], hint)


def each_value(position: int, role: str, allowed: Allowed, hint: str) -> Rule:
    """Return a rule on the values of a constant input."""
    return Rule(
        f"{role}-values", f"each {role}", allowed, lambda node: dict.fromkeys(node.values(position)), hint
    )


def activations(names: str) -> Rule:
    hint = "Export the activation as an operator of its own."
    allowed = one_of(*names.split())
    return Rule("activation", "the fused activation", allowed, lambda node: [activation(node)], hint)


def version(allowed: Allowed) -> Rule:
    hint = "Avoid the types and options that raise the version, or convert with an older converter."
    return Rule("version", "the operator's version", allowed, lambda node: [node.operator.version], hint)


def input_count(allowed: Allowed, hint: str) -> Rule:
    return Rule("input-count", "the number of inputs", allowed, lambda node: [len(node.inputs())], hint)


def weight_types(pairs: Iterable[str], hint: str) -> Rule:
    """The types of input and weights must be one of `pairs`, such as "float32 x int8"."""

    def measure(node: ModelNode) -> list[str]:
        return [f"{x.type_name} x {w.type_name}" for x in data_inputs(node)[:1] for w in node.inputs(1)]

    return Rule("weight-types", "the types of input and weights", one_of(*pairs), measure, hint)


def no_masks(*names: str) -> tuple[Rule, ...]:
    hint = "Slice with plain ranges, such as x[:, 2:3], and then reshape."
    return tuple(option(f"{name}_mask", one_of(0), hint) for name in names)


@rule("same-type", "the type of each data input", "the output's", "Cast or quantise in a separate operator.")
def same_type(node: ModelNode) -> Iterator[str]:
    for x, y in data_pairs(node):
        if x.type != y.type:
            yield f"{x.type_name} into {y.type_name}"


@rule(
    "same-quantization",
    "the scale and zero point of each data input",
    "the output's",
    "Requantise the inputs with QUANTIZE first, as current converters do.",
)
def same_quantization(node: ModelNode) -> Iterator[str]:
    for x, y in data_pairs(node):
        before, after = scale_and_zero_point(x), scale_and_zero_point(y)
        if before != after:
            yield "({:.7g}, {}) into ({:.7g}, {})".format(*before, *after)


AXES_FROM_THE_FRONT = each_value(1, "axis", at_least(0), "Count the axes from the front.")
NO_SIGN_BIT = activations("NONE RELU RELU6 RELU_N1_TO_1 TANH")
UNIT_BETA = option("beta", one_of(1.0), "Multiply the logits by beta first, and leave beta at 1.")


@rule("options-table", "its table of options", "stored", "Convert the model again with a current converter.")
def has_options(node: ModelNode) -> list[str]:
    """LiteRT takes a missing table as zeros."""
    return ["left out"] * (node.operator.options is None)


@rule("slice-axes", "the length of the bounds", "the input's rank", "Slice every axis, with : for the rest.")
def slices_every_axis(node: ModelNode) -> Iterator[str]:
    for x in node.inputs(0):
        for begin in node.inputs(1):
            if begin.size != len(x.shape):
                yield f"{begin.size} for rank {len(x.shape)}"


@rule("lstm-variant", "the LSTM", "the plain kind", "Use a standard four-gate LSTM.")
def plain_lstm(node: ModelNode) -> Iterator[str]:
    if len(node.inputs(*range(1, 9))) < 8:
        yield "one with a coupled input gate"
    for feature, positions in (
        ("peepholes", (9, 10, 11)),
        ("a projection", (16, 17)),
        ("layer norm", (20, 21, 22, 23)),
    ):
        if node.inputs(*positions):
            yield f"one with {feature}"
