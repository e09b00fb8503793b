"""The keys that limit an operator in a target file, and the rule that each one makes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.described.section import Count, Number, Section
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import (
    DATA,
    TENSORS,
    Operand,
    dilations,
    kernel_size,
    nhwc,
    strides,
)
from tfemu.delegate.targets.rule import Allowed, Measure, Rule, at_least, at_most, between, one_of
from tfemu.parsers import options
from tfemu.parsers.enums import ActivationFunctionType, MirrorPadMode, Padding, TensorType
from tfemu.parsers.model import Tensor

_TYPE_NAMES = [kind.name.lower() for kind in TensorType]
_WINDOWED = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D", "FULLY_CONNECTED")
_WEIGHTS = Operand("weights", "the weights", lambda node: node.inputs(1) if node.name in _WEIGHTED else [])
_ENUMERATED = {"padding": Padding, "fused_activation_function": ActivationFunctionType, "mode": MirrorPadMode}
_A_NUMBER = "a number, true or false"
_SPLIT = "Split the tensor, and concatenate the results."

Reader = Callable[[Section, str], Iterator[Rule]]


def read_rules(section: Section, operator: str | None) -> tuple[tuple[Rule, ...], bool]:
    """Return a table's rules, and whether they replace the base's. `operator` is None for [all]."""
    section = section.limited_to([*_READERS, "options", "hint", "replace"])
    rules = [rule for key in section if key in _READERS for rule in _READERS[key](section, key)]
    rules += _options(section.section("options"), operator)
    for key in ("max_kernel", "max_stride", "max_dilation", "weight_types"):
        applies_to = _WEIGHTED if key == "weight_types" else _WINDOWED
        if key in section and operator not in (None, *applies_to):
            raise section.mistake(key, f"it applies to {', '.join(applies_to)}, not to {operator}")
    if "hint" in section:
        rules = [replace(rule, hint=section.text("hint")) for rule in rules]
    return tuple(rules), "replace" in section and section.flag("replace")


def _some(section: Section, key: str, values: list[Any]) -> list[Any]:
    if not values:
        raise section.mistake(key, "an empty list allows nothing; use `remove` to drop an operator")
    return values


def _types(operand: Operand) -> Reader:
    def read(section: Section, key: str) -> Iterator[Rule]:
        yield checks.types(" ".join(_some(section, key, section.choices(key, _TYPE_NAMES))), operand)

    return read


def _ceiling(make: Callable[[Allowed], Rule]) -> Reader:
    return lambda section, key: iter([make(at_most(section.count(key)))])


def _size(aspect: str, measure: Callable[[Tensor], int]) -> Reader:
    return _ceiling(lambda allowed: checks.tensor_rule(DATA, aspect, measure, allowed, _SPLIT))


def _window(aspect: str, measure: Measure) -> Reader:
    def of_windows(node: ModelNode) -> Any:
        return measure(node) if node.name in _WINDOWED else ()

    hint = f"Stack operators with a smaller {aspect}."
    return _ceiling(lambda allowed: Rule(aspect, f"the {aspect} on each axis", allowed, of_windows, hint))


def _switch(value: bool, rule: Rule) -> Reader:
    return lambda section, key: iter([rule] if section.flag(key) == value else [])


def _activations(section: Section, key: str) -> Iterator[Rule]:
    names = section.choices(key, ActivationFunctionType.__members__)
    # Leaving the activation out is always possible.
    yield checks.activations(" ".join(dict.fromkeys(["NONE", *names])))


def _constant_inputs(section: Section, key: str) -> Iterator[Rule]:
    for position in section.items(key, Count, "whole numbers from 0"):
        yield checks.constant(Operand(f"input-{position}", f"input {position}", _pick(position)))


def _pick(position: int) -> Callable[[ModelNode], list[Tensor]]:
    return lambda node: node.inputs(position)


def _multiple(section: Section, key: str) -> Iterator[Rule]:
    step = section.count(key, least=1)
    allowed = Allowed(f"a multiple of {step}", lambda depth: depth % step == 0)
    yield checks.tensor_rule(DATA, "depth", lambda tensor: nhwc(tensor)[3], allowed, "Pad the channels.")


def _options(section: Section, operator: str | None) -> Iterator[Rule]:
    fields = _option_names(operator)
    for name in (section := section.limited_to(fields)):
        allowed = _allowed_values(section, name)
        rule = checks.option(name, allowed, f"Export the operator with {name} {allowed.text}.")
        yield replace(rule, measure=_option_value(name, everywhere=operator is not None))


def _option_names(operator: str | None) -> list[str]:
    """Return the numeric options of the operator's table; all there are, if the table is not known."""
    records = {name.upper(): kind for name, kind in vars(options).items() if name.endswith("Options")}
    stem = _OPTION_TABLES.get(operator or "", (operator or "").replace("_", ""))
    chosen = [records[f"{stem}OPTIONS"]] if f"{stem}OPTIONS" in records else records.values()
    defaults = {name: value for kind in chosen for name, value in kind._field_defaults.items()}
    return [name for name, value in defaults.items() if isinstance(value, int | float)]


def _option_value(name: str, everywhere: bool) -> Measure:
    def measure(node: ModelNode) -> list[Any]:
        if not (everywhere or hasattr(node.operator.options, name)):
            return []
        value = node.option(name)
        if name in _ENUMERATED:
            return [next((each.name for each in _ENUMERATED[name] if each == value), value)]
        return [_as_stored(value)]

    return measure


def _as_stored(value: float) -> float:
    """Round to the digits of a float32, so that the 0.1 in a file equals the 0.1 in a model."""
    return float(f"{value:.7g}") if isinstance(value, float) else value


def _allowed_values(section: Section, name: str) -> Allowed:
    if name in _ENUMERATED:
        return one_of(*_some(section, name, section.choices(name, _ENUMERATED[name].__members__)))
    if not isinstance(section[name], dict):
        return one_of(*map(_as_stored, _some(section, name, section.items(name, Number, _A_NUMBER))))

    bounds = section.section(name).limited_to(("min", "max"))
    low, high = (
        _as_stored(bounds.typed(key, Number, _A_NUMBER)) if key in bounds else None for key in ("min", "max")
    )
    if low is None or high is None:
        if high is not None:
            return at_most(high)
        if low is not None:
            return at_least(low)
        raise section.mistake(name, "give min, max or both")
    if low > high:
        raise section.mistake(name, f"min {low} is above max {high}")
    return between(low, high)


_OPTION_TABLES = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), "POOL2D"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "REDUCER"),
}
_READERS: dict[str, Reader] = {
    "types": _types(DATA),
    "weight_types": _types(_WEIGHTS),
    "max_rank": _ceiling(checks.rank),
    "max_batch": _size("batch", lambda tensor: tensor.shape[0] if len(tensor.shape) > 1 else 1),
    "max_dimension": _size("longest axis", lambda tensor: max(tensor.shape, default=1)),
    "max_elements": _size("number of elements", lambda tensor: tensor.size),
    "channel_multiple": _multiple,
    "max_kernel": _window("kernel", kernel_size),
    "max_stride": _window("stride", strides),
    "max_dilation": _window("dilation", dilations),
    "max_inputs": _ceiling(lambda allowed: checks.input_count(allowed, "Do it in stages.")),
    "max_version": _ceiling(checks.version),
    "activations": _activations,
    "constant_inputs": _constant_inputs,
    "per_channel": _switch(False, checks.per_tensor(TENSORS)),
    "same_quantization": _switch(True, checks.same_quantization),
}
