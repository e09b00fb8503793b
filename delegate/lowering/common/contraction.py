"""What convolutions and matrix multiplications share: their bias, zero points and multipliers."""

from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from tfemu.delegate.graph import Value, require
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.quantized import CODES, affine, quantization_of, requantization
from tfemu.delegate.quantization import Bounds, Rounding, Stage
from tfemu.errors import Unsupported
from tfemu.parsers.enums import TensorType


class Numerics(TypedDict, total=False):
    """The fields that every `Contraction` has."""

    stage: Stage
    input_zero_point: int
    weight_zero_point: int


def weight_scales(weights: Value, outputs: int) -> NDArray[np.float32]:
    """Return the weights' one scale, or their scale for each output channel."""
    if weights.tensor and weights.tensor.block_quantization:
        raise Unsupported("only a float FULLY_CONNECTED takes blockwise weights")
    quantization = quantization_of(weights)
    require(quantization, f"its {weights.dtype} weights have no scale")
    assert quantization
    scales = quantization.scales
    require(len(scales) in (1, outputs), f"its weights have {len(scales)} scales for {outputs} channels")
    require(np.all((scales >= 0) & (scales < np.inf)), "its weights have a negative or non-finite scale")
    return scales


def weight_zero_point(weights: Value) -> int:
    """Return the weights' zero point. The kernels for per-channel weights take it to be zero."""
    quantization = quantization_of(weights)
    if not quantization or quantization.per_channel:
        return 0
    limits, zero_point = np.iinfo(weights.dtype), quantization.zero_point
    require(limits.min <= zero_point <= limits.max, f"zero point {zero_point} does not fit {weights.dtype}")
    return zero_point


def bias_vector(builder: Builder, x: Value, bias: Value | None, outputs: int, declared: int = 0) -> Value:
    """Return the bias as a vector. An absent one is zeros, whose type sets the accumulator's width."""
    if bias is not None:
        require(bias.size == outputs, f"its bias {list(bias.shape)} does not fit {outputs} channels")
        return builder.reshape(bias, [outputs])
    if x.dtype == np.float32:
        return builder.constant(np.zeros(outputs, np.float32))
    wide = x.dtype == np.int16 and declared != TensorType.INT32
    return builder.constant(np.zeros(outputs, np.int64 if wide else np.int32))


def multipliers(builder: Builder, x: Value, weights: Value, outputs: int) -> NDArray[np.float64]:
    """Return what turns the accumulator into output steps. Kernel sets differ in its precision."""
    scales = affine(x).scale, weight_scales(weights, outputs), affine(builder.output).scale
    return builder.arithmetic.derivation.multiplier(*scales)


def numerics(builder: Builder, x: Value, weights: Value, outputs: int, rounding: Rounding) -> Numerics:
    """Return the zero points and a stage over the output type's whole range."""
    support_types(x, np.float32, *CODES)
    if x.dtype == np.float32:
        support_types(weights, np.float32)
        return Numerics(stage=Bounds())
    if not {weights.dtype.type, builder.output.dtype.type} <= {np.int8, np.uint8, np.int16}:
        raise Unsupported(f"tfemu cannot make {builder.output.dtype} from {x.dtype} and {weights.dtype}")
    return Numerics(
        stage=requantization(builder.output, multipliers(builder, x, weights, outputs), rounding),
        input_zero_point=affine(x).zero_point,
        weight_zero_point=weight_zero_point(weights),
    )
