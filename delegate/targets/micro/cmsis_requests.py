"""What CMSIS-NN's kernels ask of the arena, when GCC builds them for speed, as Micro does by default."""

from math import prod

from tfemu.delegate.targets.micro.firmware import Extension, Firmware
from tfemu.delegate.targets.micro.requests import (
    Requests,
    by_name,
    channel_multipliers,
    has_int4_weights,
    output_shape,
    reference_requests,
    shape_at,
    state_bytes,
)
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import dilations, input_type, kernel_size, strides
from tfemu.parsers.enums import Padding

# As in `requests`, for the kernels whose structures outgrow the reference's.
_STATE_BYTES = {
    "AVERAGE_POOL_2D": (48, 48),
    "MAX_POOL_2D": (48, 48),
    "BATCH_MATMUL": (48, 64),
    "FULLY_CONNECTED": (80, 112),
    "SOFTMAX": (80, 96),
    "TRANSPOSE_CONV": (80, 96),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (912, 1008),
}
_HELIUM_CHANNEL_BLOCK = 124
_LEAST_CHANNELS_TO_REVERSE = 17


def cmsis_state_bytes(node: ModelNode, firmware: Firmware) -> int:
    sizes = _STATE_BYTES.get(node.name)
    return firmware.by_width(*sizes) if sizes else state_bytes(node, firmware)


def cmsis_requests(node: ModelNode, firmware: Firmware) -> Requests:
    if input_type(node) == "float32":
        return Requests() if node.name.endswith("CONV_2D") else reference_requests(node, firmware)
    return _REQUESTERS.get(node.name, reference_requests)(node, firmware)


def _nhwc(node: ModelNode, position: int) -> tuple[int, ...]:
    return (1, 1, 1, 1, *shape_at(node, position))[-4:]


def _up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _overhangs(node: ModelNode) -> list[int]:
    """Return how far the windows reach beyond the input's height and width, both sides together."""
    made = (1, 1, 1, 1, *output_shape(node))[-3:-1]
    axes = zip(_nhwc(node, 0)[1:3], made, kernel_size(node), strides(node), dilations(node), strict=True)
    return [(out - 1) * step + (size - 1) * gap + 1 - side for side, out, size, step, gap in axes]


def _paddings(node: ModelNode) -> list[int]:
    is_padded = node.option("padding") == Padding.SAME
    return [max(overhang, 0) // 2 * is_padded for overhang in _overhangs(node)]


def _columns(window: int, firmware: Firmware) -> int:
    """Return the size of the buffer into which an 8-bit convolution unrolls its windows."""
    return 4 * _up(window, 16 if firmware.extension is Extension.HELIUM else 4)


def _single_row(node: ModelNode) -> int | None:
    """Return the scratch of Helium's kernel for inputs one pixel high, if that can take the operator."""
    (_, height, _, depth), (rows, size), step = _nhwc(node, 0), kernel_size(node), strides(node)[1]
    if (height, rows, dilations(node)[1]) != (1, 1, 1) or step < 1 or step * depth % 4:
        return None
    padding, overhang = _paddings(node)[1], _overhangs(node)[1]
    # C's remainder takes the sign of the dividend.
    odd = overhang % 2 if overhang >= 0 else -(overhang % 2)
    left, right = (max(1, _up(each, step) // step) if each else 0 for each in (padding, padding + odd))
    if left + right > prod(output_shape(node)[-2:-1]):
        return None
    return depth * max(size + padding, size - 1 + (right if odd else padding))


def _int8_scratch(node: ModelNode, firmware: Firmware, is_grouped: bool) -> int:
    if not is_grouped and kernel_size(node) == dilations(node) == (1, 1):
        return 0
    single_row = None if is_grouped or firmware.extension is not Extension.HELIUM else _single_row(node)
    window = prod(kernel_size(node)) * _nhwc(node, 0)[3]
    return _columns(window, firmware) if single_row is None else single_row


def _convolution(node: ModelNode, firmware: Firmware) -> Requests:
    """int4 weights get the buffer of int8 ones."""
    depth = _nhwc(node, 0)[3]
    if input_type(node) == "int16":
        window = prod(kernel_size(node)) * depth
        scratch = 8 * _up(window, 8) if firmware.extension is Extension.HELIUM else 4 * window
    else:
        scratch = _int8_scratch(node, firmware, is_grouped=depth != _nhwc(node, 1)[3])
    return Requests(channel_multipliers(node), [scratch] * (scratch > 0))


def _depthwise_scratch(node: ModelNode, firmware: Firmware) -> int:
    (batch, _, _, depth), filters = _nhwc(node, 0), _nhwc(node, 1)
    area, is_helium = prod(filters[1:3]), firmware.extension is Extension.HELIUM
    if is_helium and depth == 1 < filters[3] and not has_int4_weights(node):
        # It becomes a plain convolution, with a transposed copy of the weights.
        return _int8_scratch(node, firmware, is_grouped=False) + prod(filters)
    if depth != filters[3] or batch != 1 or dilations(node) != (1, 1):
        return 0
    if is_helium:
        return 4 * _HELIUM_CHANNEL_BLOCK * area
    needs_none = firmware.extension is Extension.NONE or (filters[1:3] == (3, 3) and max(_paddings(node)) < 2)
    return 0 if needs_none and not has_int4_weights(node) else 2 * depth * area


def _depthwise(node: ModelNode, firmware: Firmware) -> Requests:
    scratch = _depthwise_scratch(node, firmware) if input_type(node) == "int8" else 0
    return Requests(channel_multipliers(node), [scratch] * (scratch > 0))


def _sums_of_weights(node: ModelNode, firmware: Firmware, count: int) -> list[int]:
    return [4 * count] * (firmware.extension is Extension.HELIUM and input_type(node) == "int8")


def _fully_connected(node: ModelNode, firmware: Firmware) -> Requests:
    multipliers, outputs = channel_multipliers(node), prod(output_shape(node)[-1:])
    if input_type(node) != "int8" or has_int4_weights(node):
        return Requests(multipliers)
    if len(output_shape(node)) > 2 and prod(shape_at(node, 1)[-1:]) % 4 == 0:
        # It runs as a 1x1 convolution, which takes a multiplier for each channel.
        return Requests(multipliers, [8 * outputs] * (not multipliers))
    sums = _sums_of_weights(node, firmware, outputs)
    if all(each.is_constant for each in node.inputs(1, 2)):
        return Requests(multipliers + sums)
    return Requests(multipliers, sums)


def _transposed_convolution(node: ModelNode, firmware: Firmware) -> Requests:
    if input_type(node) != "int8":
        return reference_requests(node, firmware)
    (outputs, height, width, depth), (down, across) = _nhwc(node, 1), strides(node)
    if max(down, across) <= 2 and depth >= _LEAST_CHANNELS_TO_REVERSE:
        scratch = [_columns(height * width * depth, firmware), outputs * height * width * depth]
    else:
        row = ((_nhwc(node, 2)[2] - 1) * across + max(width, down)) * outputs
        scratch = [4 * row * max(height, down), 0]
    return Requests(channel_multipliers(node), scratch)


def _average_pool(node: ModelNode, firmware: Firmware) -> Requests:
    return Requests(scratch=[4 * _nhwc(node, 0)[3]] * (firmware.extension is Extension.DSP))


def _batch_matmul(node: ModelNode, firmware: Firmware) -> Requests:
    sums = _sums_of_weights(node, firmware, prod(output_shape(node)[-1:]))
    return Requests(reference_requests(node, firmware).persistent, sums)


def _svdf(node: ModelNode, firmware: Firmware) -> Requests:
    sums = _sums_of_weights(node, firmware, prod(shape_at(node, 1)[:1]))
    return Requests(sums, reference_requests(node, firmware).scratch)


def _lstm(node: ModelNode, firmware: Firmware) -> Requests:
    sums = prod(shape_at(node, 1)[:1]) * (8 if input_type(node) == "int16" else 4)
    return Requests([sums] * 8, reference_requests(node, firmware).scratch[:3])


_REQUESTERS = by_name(
    {
        "CONV_2D": _convolution,
        "DEPTHWISE_CONV_2D": _depthwise,
        "FULLY_CONNECTED": _fully_connected,
        "TRANSPOSE_CONV": _transposed_convolution,
        "AVERAGE_POOL_2D": _average_pool,
        "BATCH_MATMUL": _batch_matmul,
        "SVDF": _svdf,
        "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    }
)
