"""Small models for what Micro's and CMSIS-NN's kernels refuse, or get wrong in silence."""

import numpy as np

from tests.delegate.targets.probe import Probe, data, ints, probe, scaled, stored
from tests.support.models import ModelBuilder
from tfemu.parsers import options as o
from tfemu.parsers.enums import ActivationFunctionType as Act
from tfemu.parsers.enums import Padding


def dilated(batch, last=None):
    """A dilated convolution as converters write it. With a free batch size, they store 1 for its 4."""
    b = ModelBuilder()
    x = b.input([1, 4, 4, 1], np.float32, shape_signature=[-1, 4, 4, 1])
    blocks, zeros = b.constant(np.int32([2, 2])), b.constant(np.zeros((2, 2), np.int32))
    folded, doubled = (b.tensor([batch, 2, 2, 1], np.float32) for _ in range(2))
    b.op("SPACE_TO_BATCH_ND", [x, blocks, zeros], [folded])
    weights, bias = b.constant(np.full((1, 1, 1, 1), 2, np.float32)), b.constant(np.float32([0]))
    b.op("CONV_2D", [folded, weights, bias], [doubled], o.Conv2DOptions(0, 1, 1))
    y = b.tensor([1, 16] if last else [1, 4, 4, 1], np.float32)
    b.op(
        last or "BATCH_TO_SPACE_ND",
        [doubled, *([b.constant(np.int32([1, 16]))] if last else [blocks, zeros])],
        [y],
    )
    return Probe(f"dilated, batch {batch}, {last}", b.model([y]))


def _weights(shape, scale=0.005, axis=0):
    values = np.random.default_rng(0).integers(-100, 100, shape)
    return scaled(stored(data(shape, "int8"), values), scale, axis=axis)


def _bias(kind, scale=5e-7):
    return scaled(ints([100_000, -200_000], kind), scale)


def _wide(shape):
    return data(shape, "int16", 1e-4)


def transposed(bias, activation=Act.NONE):
    operands = [ints([1, 1, 4, 2]), _weights((2, 1, 2, 2)), _wide((1, 1, 2, 2)), bias and _bias(bias)]
    settings = o.TransposeConvOptions(Padding.VALID, 2, 1, activation)
    return probe("TRANSPOSE_CONV", operands, data((1, 1, 4, 2), "int16", 2e-4), settings)


def depthwise(bias, multiplier=1):
    operands = [_wide((1, 3, 3, 2)), _weights((1, 1, 1, 2)), _bias(bias)]
    return probe(
        "DEPTHWISE_CONV_2D", operands, _wide((1, 3, 3, 2)), o.DepthwiseConv2DOptions(0, 1, 1, multiplier)
    )


def connected(bias, scale=0.005):
    operands = [_wide((1, 4)), _weights((2, 4), scale), _bias(bias, np.multiply(scale, 1e-4))]
    return probe("FULLY_CONNECTED", operands, _wide((1, 2)), o.FullyConnectedOptions(), f"scale {scale}")


def grouped(kind):
    bias = _bias("int64" if kind == "int16" else "int32")
    x, y = data((1, 3, 3, 4), kind, 1e-4), data((1, 3, 3, 2), kind, 1e-2)
    return probe("CONV_2D", [x, _weights((2, 1, 1, 2)), bias], y, o.Conv2DOptions(0, 1, 1), "grouped")


def of_rank(code, rank, kind="int8"):
    x = data((2,) * rank, kind)
    if code == "PAD":
        return probe(code, [x, ints([[1, 1]] * rank)], data((4,) * rank, kind))
    second = ints(range(rank)[::-1]) if code == "TRANSPOSE" else x
    return probe(code, [x, second], x, o.BatchMatMulOptions() if code == "BATCH_MATMUL" else None)


_CODES, _OTHER_CODES = data((2, 16), "int8"), data((2, 16), "int8", 0.11, -40)
_PADDED = [data((1, 2, 2, 4), "int8", 0.1, -100), ints([2, 2]), ints([[1, 1], [1, 1]])]

WRONG = {
    "stored-shape": [dilated(1)],
    "bias-type": [transposed("int32"), depthwise("int32")],
    "depth-multiplier": [depthwise("int64", multiplier=0)],
    "input-number-of-scales": [
        probe("DEQUANTIZE", [scaled(_CODES, [0.01, 1.0])], data((2, 16), "float32"), note="by channel")
    ],
    "same-quantization": [probe("RELU6", [_CODES], _OTHER_CODES)],
    "output-quantisation": [probe("TANH", [_CODES], _OTHER_CODES)],
    "output-zero-point": [probe("SPACE_TO_BATCH_ND", _PADDED, data((4, 2, 2, 4), "int8", 0.1, -100))],
    "activation": [
        probe("ADD", [data((9,), "int32"), ints([-99] * 9)], data((9,), "int32"), o.AddOptions(Act.RELU))
    ],
}
"""By the rule that must warn of each."""

REFUSED = {
    "stored-shapes": [dilated(1, "RESHAPE")],
    "same-quantization": [
        probe("REDUCE_MAX", [_CODES, ints([0])], scaled(data((16,), "int8"), 0.2), o.ReducerOptions())
    ],
    "sum-multiplier": [probe("SUB", [_wide((4,))] * 2, data((4,), "int16", 1e-9), o.SubOptions(0, False))],
    "fixed-output": [probe("LOGISTIC", [_CODES], _OTHER_CODES)],
    "data-rank": [of_rank("PRELU", 5, "float32")],
    "axis-type": [
        probe("ARG_MAX", [_CODES, ints([1], "int64")], data((2,), "int32"), o.ArgMaxOptions(output_type=2))
    ],
}

SOUND = [
    dilated(4),
    dilated(4, "RESHAPE"),
    transposed("int64"),
    depthwise("int64"),
    connected("int32"),
    connected("int64", [0.01, 0.02]),
    grouped("int16"),
    *(of_rank(code, 5) for code in ("BATCH_MATMUL", "MAXIMUM", "MINIMUM", "PAD", "TRANSPOSE", "PRELU")),
]
"""With the reference kernels."""
