"""Operators for which TFLite's own kernels can overflow. docs/numerics.md lists them.

tfemu gives the mathematical result in most of these, so a device that runs those kernels differs from it.
"""

import math
from collections.abc import Iterator

import numpy as np

from tfemu.parsers.constants import constant_array
from tfemu.parsers.inputs.values import integer_range, quantization_of
from tfemu.parsers.model import ABSENT, Model, Operator, Subgraph, Tensor
from tfemu.parsers.operators import facts_of
from tfemu.parsers.options import BatchMatMulOptions

_INT32 = 2.0**31
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_ROW_SUM_LANES = 8


def overflow_warnings(model: Model) -> Iterator[str]:
    """Yield a sentence for each integer operator that can overflow."""
    for number, subgraph in enumerate(model.subgraphs):
        for index, operator in enumerate(subgraph.operators):
            if cause := integer_overflow_cause(subgraph, operator):
                where = f"operator {index} ({operator.name})" + (f" of subgraph {number}" if number else "")
                yield f"TFLite's kernels can overflow in {where}, so a device may differ: {cause}"


def overflow_cause(subgraph: Subgraph, operator: Operator) -> str:
    """Return why some input makes TFLite's kernel overflow, or nothing."""
    return integer_overflow_cause(subgraph, operator) or _row_sums(subgraph, operator)


def integer_overflow_cause(subgraph: Subgraph, operator: Operator) -> str:
    facts = facts_of(operator.name)
    operands = [None if index == ABSENT else subgraph.tensors[index] for index in operator.inputs]
    first = facts.data[0] if facts.data else 0
    x, other = (operands[position] if position < len(operands) else None for position in (first, 1))
    if not (x and operator.outputs and operator.outputs[0] != ABSENT):
        return ""
    y = subgraph.tensors[operator.outputs[0]]
    if not (_scale(x) and _scale(y) and x.size and y.size):
        return ""
    match operator.code:
        case "PRELU" if other and other.dtype == np.int16:
            return "the kernel reads its int16 slopes as int8"
        case "EXP" if x.dtype == np.int16:
            highest = (2**15 - _zero_point(x)) * _scale(x)
            if highest - math.log(_scale(y)) > math.log(_LARGEST_FLOAT / 2):
                return f"its table leaves float32 for inputs up to {highest:.3g}"
        case "LOGISTIC" | "TANH" | "SOFTMAX" if x.dtype == np.int16:
            # Each multiplies a code by about 2^13 times its scale, to index a table.
            if _scale(x) * max(getattr(operator.options, "beta", 1), 1) >= 5:
                return f"its input's scale of {_scale(x):.3g} takes the index of its table past 32 bits"
        case "HARD_SWISH" if _scale(x) / _scale(y) < 2.0**-8:
            return "its output's scale is so coarse beside its input's that the kernel shifts by over 15 bits"
        case "ADD" | "SUB" if other:
            bits = 14 if x.dtype == np.int16 else 19
            if max(_scale(x), _scale(other)) / _scale(y) >= 2.0**bits:
                return f"its output's scale is over 2^{bits} times finer than an input's"
        case "REDUCE_PROD":
            terms = x.size // y.size
            share = _scale(x) / _scale(y) ** (1 / max(terms, 1))
            factor = math.log(_reach(x) * share)
            if max(terms * factor, math.log(_reach(x)) + (terms - 1) * factor) >= math.log(_INT32):
                return "its running product can pass 32 bits"
        case _ if facts.is_product and other and _scale(other):
            bias = operands[facts.bias] if facts.bias and facts.bias < len(operands) else None
            return _product(operator, x, other, bias, y)
    return ""


def _product(operator: Operator, x: Tensor, weights: Tensor, bias: Tensor | None, y: Tensor) -> str:
    """The kernels rescale in 32 bits, whatever the width of the sum."""
    quantization = quantization_of(weights)
    assert quantization
    multipliers = _scale(x) * quantization.scales.astype(np.float64) / _scale(y)
    offsets = (
        np.abs(constant_array(bias).astype(np.float64)).ravel() if bias and bias.is_constant else np.zeros(1)
    )
    if operator.code == "BATCH_MATMUL":
        depth = math.prod(x.shape[-2:-1] if operator.options_as(BatchMatMulOptions).adj_x else x.shape[-1:])
    else:
        depth = weights.size // max(y.shape[-1] if y.shape else 1, 1)
    if offsets.size != multipliers.size:
        offsets, multipliers = offsets.max(initial=0), multipliers.max()
    # A multiplier above 1 is applied as a shift by the next power of two, and then a fraction.
    gains = np.where(multipliers < 1, multipliers, 2 ** (np.floor(np.log2(multipliers)) + 1))
    if ((depth * _reach(x) * _reach(weights) + offsets) * gains).max() >= _INT32:
        return f"its sums, times a multiplier of {multipliers.max():.3g}, can pass 32 bits"
    return ""


def _row_sums(subgraph: Subgraph, operator: Operator) -> str:
    """On x86, a dynamic-range product corrects for the input's zero point with sums in 16-bit lanes."""
    if not (getattr(operator.options, "asymmetric_quantize_inputs", False) or operator.code == "CONV_2D"):
        return ""
    x, *others = (subgraph.tensors[index] for index in operator.inputs if index != ABSENT)
    for weights in others if x.dtype == np.float32 else ():
        if weights.is_constant and weights.dtype == np.int8 and len(weights.shape) > 1 and weights.size:
            values = constant_array(weights)
            if operator.code == "BATCH_MATMUL":
                values = values if operator.options_as(BatchMatMulOptions).adj_y else values.swapaxes(-1, -2)
                values = values.reshape(-1, values.shape[-1])
            rows = values.reshape(len(values), -1)
            blocks = rows.shape[1] // (2 * _ROW_SUM_LANES)
            if blocks * 2 * 128 >= 2**15:
                lanes = rows[:, : blocks * 2 * _ROW_SUM_LANES].reshape(len(rows), blocks, _ROW_SUM_LANES, 2)
                if np.abs(lanes.sum(axis=(1, 3), dtype=np.int64)).max() >= 2**15:
                    return "on x86 the kernel sums each row of its weights in 16 bits"
    return ""


def _scale(tensor: Tensor) -> float:
    quantization = quantization_of(tensor)
    largest = float(quantization.scales.max()) if quantization and tensor.dtype.itemsize <= 2 else 0
    return largest if math.isfinite(largest) else 0


def _zero_point(tensor: Tensor) -> int:
    return tensor.quantization.zero_point if tensor.quantization else 0


def _reach(tensor: Tensor) -> int:
    """Return how far a code can be from the zero point."""
    return max(abs(end - _zero_point(tensor)) for end in integer_range(tensor))
