"""Names for an operator's tensors by their role, and what rules measure on them."""

from collections.abc import Callable
from dataclasses import dataclass

from tfemu.delegate.targets.node import ModelNode
from tfemu.parsers.enums import ActivationFunctionType
from tfemu.parsers.model import Tensor
from tfemu.parsers.operators import facts_of


@dataclass(frozen=True)
class Operand:
    """Some of an operator's tensors. `label` is singular, as in "the rank of <label>"."""

    key: str
    label: str
    pick: Callable[[ModelNode], list[Tensor]]


def input_at(position: int, role: str) -> Operand:
    return Operand(role.replace(" ", "-"), f"the {role}", lambda node: node.inputs(position))


def data_inputs(node: ModelNode) -> list[Tensor]:
    return node.inputs(*facts_of(node.name).data)


def data_pairs(node: ModelNode) -> list[tuple[Tensor, Tensor]]:
    """Return each data input together with the first output."""
    return [(x, y) for x in data_inputs(node) for y in node.outputs()[:1]]


def bias_position(node: ModelNode) -> int:
    return facts_of(node.name).bias or 2


INPUT = Operand("input", "the input", data_inputs)
OUTPUT = Operand("output", "the output", ModelNode.outputs)
DATA = Operand("data", "each data input and output", lambda node: data_inputs(node) + node.outputs())
TENSORS = Operand("tensor", "each tensor", lambda node: node.inputs() + node.outputs())
PARAMETERS = Operand("parameters", "each parameter", lambda node: node.inputs()[1:])
CONSTANTS = Operand("constant", "each constant", lambda node: [x for x in node.inputs() if x.is_constant])
WEIGHTS = input_at(1, "weights")
BIAS = Operand("bias", "the bias", lambda node: node.inputs(bias_position(node)))


def nhwc(tensor: Tensor) -> tuple[int, ...]:
    """Return the last four sizes, with ones ahead of a shorter shape."""
    return (1, 1, 1, 1, *tensor.shape)[-4:]


def scale_count(tensor: Tensor) -> int:
    return len(tensor.quantization.scales) if tensor.quantization else 0


def scale_and_zero_point(tensor: Tensor) -> tuple[float, int]:
    quantization = tensor.quantization
    return (quantization.scale, quantization.zero_point) if quantization else (0.0, 0)


def input_type(node: ModelNode) -> str:
    return next((tensor.type_name for tensor in data_inputs(node)), "absent")


def is_8_bit(node: ModelNode) -> bool:
    return input_type(node) in ("int8", "uint8")


def activation(node: ModelNode) -> str:
    code = node.option("fused_activation_function")
    return next((kind.name for kind in ActivationFunctionType if kind == code), "NONE")


def kernel_size(node: ModelNode) -> tuple[int, ...]:
    """Return the height and width of a pooling window or a convolution's filter."""
    if node.name.endswith("POOL_2D"):
        return node.option("filter_height"), node.option("filter_width")
    return next((nhwc(weights)[1:3] for weights in node.inputs(1)), (1, 1))


def strides(node: ModelNode) -> tuple[int, int]:
    return node.option("stride_h"), node.option("stride_w")


def dilations(node: ModelNode) -> tuple[int, int]:
    return node.option("dilation_h_factor", 1), node.option("dilation_w_factor", 1)
