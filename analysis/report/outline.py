"""A model's subgraphs, operands and options in words. No weights are kept, so a report stays small."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tfemu.analysis.text import counted, tensor_type
from tfemu.parsers.calls import called_subgraphs
from tfemu.parsers.constants import constant_array
from tfemu.parsers.enums import ActivationFunctionType, Padding, TensorType
from tfemu.parsers.model import Model, Operator, Tensor

_MOST_VALUES = 8
# NumPy has no such types, so their arrays hold bit patterns.
_OPAQUE_TYPES = ("bfloat", "float8")
_OPTION_NAMES = {
    option: {member.value: member.name for member in kind}
    for option, kind in (
        ("padding", Padding),
        ("fused_activation_function", ActivationFunctionType),
        *((name, TensorType) for name in ("output_type", "out_type", "in_data_type", "out_data_type")),
        ("quantized_bias_type", TensorType),
    )
}
_CALL_ROLES = {
    "WHILE": ("condition", "body"),
    "STABLEHLO_WHILE": ("condition", "body"),
    "IF": ("then", "else"),
}


@dataclass(frozen=True)
class TensorOutline:
    name: str
    type: str
    """With the shape."""
    scaling: str
    contents: str
    """Whether it is a constant or a variable, with the values of a short constant."""


@dataclass(frozen=True)
class OperatorOutline:
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: str
    calls: tuple[tuple[str, int], ...]
    """The role and the number of each subgraph that it calls."""


@dataclass(frozen=True)
class SubgraphOutline:
    signatures: tuple[str, ...]
    tensors: Sequence[TensorOutline]
    operators: Sequence[OperatorOutline]


def outline(model: Model) -> list[SubgraphOutline]:
    return [
        SubgraphOutline(
            tuple(each.key for each in model.signatures if each.subgraph == number),
            [_tensor(tensor) for tensor in subgraph.tensors],
            [_operator(operator) for operator in subgraph.operators],
        )
        for number, subgraph in enumerate(model.subgraphs)
    ]


def _tensor(tensor: Tensor) -> TensorOutline:
    return TensorOutline(
        tensor.name, tensor_type(tensor.type_name, tensor.shape), _scaling(tensor), _contents(tensor)
    )


def _scaling(tensor: Tensor) -> str:
    if blocks := tensor.block_quantization:
        return f"a scale for each block of {blocks.block_size}"
    if (found := tensor.quantization) is None:
        return ""
    if not found.per_channel:
        return f"scale {found.scale:.7g}, zero point {found.zero_point}"
    scales = f"{counted(len(found.scales), 'scale')} along axis {found.axis}"
    low, high = found.zero_points.min(), found.zero_points.max()
    zero_points = f"zero point {low}" if low == high else f"zero points from {low} to {high}"
    return f"{scales}, from {found.scales.min():.4g} to {found.scales.max():.4g}, {zero_points}"


def _contents(tensor: Tensor) -> str:
    if not tensor.is_constant:
        return "variable" if tensor.is_variable else ""
    if tensor.sparsity:
        return "sparse constant"
    is_number = tensor.dtype.kind in "biuf" and not tensor.type_name.startswith(_OPAQUE_TYPES)
    if tensor.size > _MOST_VALUES or not is_number:
        return "constant"
    values = ", ".join(map(str, constant_array(tensor).flat))
    return f"constant [{values}]" if tensor.shape else f"constant {values}"


def _operator(operator: Operator) -> OperatorOutline:
    roles = iter(_CALL_ROLES.get(operator.code, ()))
    calls = tuple((next(roles, "body"), number) for number in called_subgraphs(operator))
    return OperatorOutline(operator.inputs, operator.outputs, ", ".join(_options(operator.options)), calls)


def _options(record: Any) -> Iterator[str]:
    for name, value in record._asdict().items() if record else ():
        if name in _OPTION_NAMES and isinstance(value, int):
            yield f"{name} {_OPTION_NAMES[name].get(value, value)}"
        elif isinstance(value, float):
            yield f"{name} {value:.7g}"
        elif isinstance(value, int | str):
            yield f"{name} {value}"
        elif isinstance(value, tuple) and len(value) <= _MOST_VALUES:
            yield f"{name} {list(value)}"
