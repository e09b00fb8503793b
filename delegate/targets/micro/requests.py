"""What each of TFLite Micro's reference kernels asks of the arena while the model loads."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod
from typing import NamedTuple

from tfemu.delegate.lowering.common.custom_options import option_map
from tfemu.delegate.targets.micro.firmware import Firmware
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import input_type, nhwc, scale_count
from tfemu.errors import ModelError
from tfemu.parsers.model import Shape, Tensor


class Requests(NamedTuple):
    """The size of each buffer, in the order in which the kernel asks."""

    persistent: Sequence[int] = ()
    scratch: Sequence[int] = ()


Requester = Callable[[ModelNode, Firmware], Requests]


def by_name(rows: dict[str, Requester]) -> dict[str, Requester]:
    return {name: requester for names, requester in rows.items() for name in names.split()}


# The sizes of the structures that hold an operator's options, where it has one.
_OPTION_BYTES = {
    name: size
    for size, names in {
        1: "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ALL",
        2: "CUMSUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
        4: "ARG_MAX ARG_MIN BATCH_MATMUL CALL_ONCE DEPTH_TO_SPACE DIV L2_NORMALIZATION LEAKY_RELU MIRROR_PAD "
        "MUL SHAPE SOFTMAX SPACE_TO_DEPTH SPLIT SPLIT_V",
        8: "ADD CAST CONCATENATION GATHER IF PACK SUB UNPACK WHILE",
        12: "SVDF",
        16: "UNIDIRECTIONAL_SEQUENCE_LSTM VAR_HANDLE",
        20: "TRANSPOSE_CONV",
        24: "STRIDED_SLICE",
        28: "CONV_2D DEPTHWISE_CONV_2D",
        32: "FULLY_CONNECTED",
        36: "RESHAPE SQUEEZE",
        40: "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
    }.items()
    for name in names.split()
}
# The sizes of the kernels' own structures, rounded up to the arena's alignment: on a board, and on a host.
_STATE_BYTES = {
    name: sizes
    for sizes, names in {
        (16, 16): "CALL_ONCE CIRCULAR_BUFFER EMBEDDING_LOOKUP IF L2_NORMALIZATION LOGISTIC RELU6 SELECT_V2 "
        "SPACE_TO_BATCH_ND TANH WHILE ethos-u SignalEnergy SignalFilterBankLog SignalPCAN "
        "SignalWindow",
        (16, 32): "BATCH_MATMUL",
        (32, 32): "ABS AVERAGE_POOL_2D DEQUANTIZE DIV EQUAL GREATER GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS "
        "LESS_EQUAL MAX_POOL_2D MIRROR_PAD NOT_EQUAL PRELU QUANTIZE RELU RSQRT SignalDelay SignalIrfft "
        "SignalOverlapAdd VAR_HANDLE",
        (32, 48): "SignalFramer SignalRfft",
        (48, 48): "MEAN MUL REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM SVDF",
        (48, 64): "SignalFilterBank SignalFilterBankSpectralSubtraction SignalStacker",
        (64, 64): "ADD PAD PADV2 SUB",
        (64, 80): "CONCATENATION CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED SOFTMAX",
        (80, 80): "TRANSPOSE_CONV",
        (96, 96): "STRIDED_SLICE",
        (112, 112): "SQUARED_DIFFERENCE TFLite_Detection_PostProcess",
        (256, 256): "ELU",
        (688, 688): "UNIDIRECTIONAL_SEQUENCE_LSTM",
    }.items()
    for name in names.split()
}
_SOFTMAX_TABLE_BYTES = 2 * 513


def option_bytes(node: ModelNode) -> int:
    return _OPTION_BYTES.get(node.name, 0)


def state_bytes(node: ModelNode, firmware: Firmware) -> int:
    return firmware.by_width(*_STATE_BYTES.get(node.name, (0, 0)))


def reference_requests(node: ModelNode, firmware: Firmware) -> Requests:
    """Return what the kernel asks for besides its own structure."""
    return _REQUESTERS[node.name](node, firmware) if node.name in _REQUESTERS else Requests()


def shape_at(node: ModelNode, position: int) -> Shape:
    """Return an input's shape. A missing one has no elements."""
    return next((tensor.shape for tensor in node.inputs(position)), (0,))


def output_shape(node: ModelNode) -> Shape:
    return next((tensor.shape for tensor in node.outputs()), (0,))


def tensor_bytes(tensor: Tensor) -> int:
    """Micro gives an int4 value a byte, as `dtype` does."""
    return tensor.size * tensor.dtype.itemsize


def has_int4_weights(node: ModelNode) -> bool:
    return any(weights.type_name == "int4" for weights in node.inputs(1))


def channel_multipliers(node: ModelNode) -> list[int]:
    """Return the sizes of a multiplier and a shift for each output channel."""
    if node.name == "FULLY_CONNECTED":
        return [4 * count for count in map(scale_count, node.inputs(1)) if count > 1] * 2
    return [4 * nhwc(each)[3 if node.name == "DEPTHWISE_CONV_2D" else 0] for each in node.inputs(1)] * 2


def _custom_option(node: ModelNode, name: str) -> int:
    """Micro reads a missing or damaged option as 0."""
    with suppress(ModelError), option_map(node.operator, "are damaged") as options:
        return max(int(options[name].AsInt), 0)
    return 0


def _weighted(node: ModelNode, firmware: Firmware) -> Requests:
    return Requests(channel_multipliers(node), [prod(shape_at(node, 1))] * has_int4_weights(node))


def _transposed_convolution(node: ModelNode, firmware: Firmware) -> Requests:
    accumulator = {"int8": 4, "int16": 8}.get(input_type(node))
    sums = [accumulator * prod(output_shape(node))] if accumulator else []
    widened = [8 * bias.size for bias in node.inputs(3) if bias.type_name == "int16"]
    return Requests(channel_multipliers(node), sums + widened)


def _own_dimensions(node: ModelNode, firmware: Firmware) -> Requests:
    return Requests([4 + 4 * len(output_shape(node))])


def _batch_matmul(node: ModelNode, firmware: Firmware) -> Requests:
    """The transposed operands are kept for good, even where the operands are computed."""
    transposed = node.inputs(0) * bool(node.option("adj_x")) + node.inputs(1) * (not node.option("adj_y"))
    copies = [
        size
        for each in transposed
        for size in (3 * firmware.pointer_bytes, 4 + 4 * len(each.shape), tensor_bytes(each))
    ]
    scaling = [28] * (input_type(node) != "float32")
    return Requests([*scaling, *copies, *_own_dimensions(node, firmware).persistent])


def _reduction(node: ModelNode, firmware: Firmware) -> Requests:
    sums = [4 * prod(output_shape(node))] * (node.name in ("MEAN", "SUM") and input_type(node) != "float32")
    return Requests(scratch=[*sums, 4 * len(shape_at(node, 0)), 4 * prod(shape_at(node, 1))])


def _svdf(node: ModelNode, firmware: Firmware) -> Requests:
    filtered = 4 * prod(shape_at(node, 0)[:1]) * prod(shape_at(node, 1)[:1])
    return Requests(scratch=[filtered, *[4 * prod(output_shape(node))] * (input_type(node) == "int8")])


def _lstm(node: ModelNode, firmware: Firmware) -> Requests:
    return Requests(scratch=[tensor_bytes(cell) for cell in node.inputs(19)] * 4)


def _detection(node: ModelNode, firmware: Firmware) -> Requests:
    boxes, most = prod(shape_at(node, 0)[1:2]), _custom_option(node, "max_detections")
    widest = max(most, _custom_option(node, "num_classes"))
    words = [4 * boxes, prod(shape_at(node, 1)[1:]), boxes, boxes, most * boxes, most * boxes, boxes]
    words += [most * boxes, widest * boxes, min(boxes, most) * boxes]
    return Requests(scratch=[boxes, *(4 * count for count in words)])


def _fft(node: ModelNode, firmware: Firmware) -> Requests:
    """KISS FFT keeps 1.25 complex numbers for each point, after two headers."""
    is_forward, length = node.name == "SignalRfft", _custom_option(node, "fft_length")
    width = max((tensor.dtype.itemsize for tensor in node.outputs()), default=0)
    state = 3 * firmware.pointer_bytes + 264 + 2 * width * (length * 5 // 4 - 1)
    return Requests([state], [width * length] * is_forward)


def _ring_bytes(capacity: int, firmware: Firmware) -> int:
    return firmware.by_width(24, 40) + 4 * capacity


def _rings(node: ModelNode, firmware: Firmware) -> Requests:
    rows = prod(shape_at(node, 0)[:-1])
    if node.name == "SignalDelay":
        capacity = prod(shape_at(node, 0)[-1:]) + _custom_option(node, "delay_length")
    else:
        step = max(_custom_option(node, "frame_step"), 1)
        capacity = -(-_custom_option(node, "frame_size") // step) * step
    ring = -(-_ring_bytes(capacity, firmware) // 16) * 16
    return Requests([rows * firmware.pointer_bytes] * 2 + [rows * ring])


def _stacker(node: ModelNode, firmware: Firmware) -> Requests:
    frames = 1 + sum(_custom_option(node, f"stacker_{side}_context") for side in ("left", "right"))
    return Requests([_ring_bytes(frames * _custom_option(node, "num_channels"), firmware)])


def _overlap_add(node: ModelNode, firmware: Firmware) -> Requests:
    rows = prod(shape_at(node, 0)[:-2])
    frames = [-(-prod(x.shape[-1:]) * x.dtype.itemsize // 16) * 16 * rows for x in node.inputs(0)]
    return Requests([rows * firmware.pointer_bytes, *frames])


def _npu_addresses(node: ModelNode, firmware: Firmware) -> Requests:
    count = len(node.operator.inputs) + len(node.operator.outputs)
    return Requests(scratch=[8 * count, firmware.pointer_bytes * count])


_REQUESTERS = by_name(
    {
        "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED": _weighted,
        "TRANSPOSE_CONV": _transposed_convolution,
        "BATCH_MATMUL": _batch_matmul,
        "DEPTH_TO_SPACE SPACE_TO_DEPTH EMBEDDING_LOOKUP GATHER GATHER_ND L2_POOL_2D": _own_dimensions,
        "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ALL": _reduction,
        "SVDF": _svdf,
        "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
        "TFLite_Detection_PostProcess": _detection,
        "SOFTMAX": lambda node, _: Requests([_SOFTMAX_TABLE_BYTES] * 2 * (input_type(node) == "int16")),
        "CUMSUM LOG_SOFTMAX": lambda node, _: Requests([40] * (input_type(node) == "int8")),
        "MIRROR_PAD": lambda node, _: Requests(scratch=[4 * len(shape_at(node, 0))] * 2),
        "ADD_N": lambda node, firmware: Requests(
            [40] * (input_type(node) == "int8"), [firmware.pointer_bytes * len(node.inputs())]
        ),
        "ethos-u": _npu_addresses,
        "SignalRfft SignalIrfft": _fft,
        "SignalDelay SignalFramer": _rings,
        "SignalStacker": _stacker,
        "SignalOverlapAdd": _overlap_add,
        "SignalFilterBank": lambda node, _: Requests([8 + 8 * _custom_option(node, "num_channels")]),
        "SignalFilterBankSpectralSubtraction": lambda node, _: Requests(
            [4 * _custom_option(node, "num_channels")]
        ),
    }
)
