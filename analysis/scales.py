"""Scales that leave nothing of a tensor's values. The model alone shows them, without a run."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tfemu.parsers.constants import constant_array
from tfemu.parsers.inputs.values import integer_range, quantization_of
from tfemu.parsers.model import ABSENT, Operator, Subgraph, Tensor
from tfemu.parsers.operators import facts_of

STANDS_FOR_INFINITY = 1e30
"""No network computes such a value. Masks and padding use them, and calibration takes them for data."""
EMPTY_RANGE = 1e-6
"""Calibration that leaves those out sees only the zeros of a mask, and gives it a range below this."""

_LONGEST_NAME = 60
_FEWEST_STEPS = 4
# A small branch may rightly vanish in a sum. Only a mask makes a step of the sum this large.
_STEP_OF_A_MASKED_SUM = 16


class DestroyingScale(NamedTuple):
    operator: int
    """The operator that calls for the scale."""
    reason: str


def destroying_scales(subgraph: Subgraph) -> Iterator[DestroyingScale]:
    for position, operator in enumerate(subgraph.operators):
        if not operator.outputs or operator.outputs[0] == ABSENT:
            continue
        output = subgraph.tensors[operator.outputs[0]]
        if (step := _step(output)) and (loss := _loss(subgraph, operator, output, step)):
            culprit = rescaled_for(subgraph, position)
            cause = _cause(subgraph.operators[culprit])
            yield DestroyingScale(culprit, f"its scale of {step:.3g} {loss}{cause}")


def rescaled_for(subgraph: Subgraph, position: int) -> int:
    """A converter puts a QUANTIZE before an operator whose operands must share a scale. Return that one."""
    operator = subgraph.operators[position]
    if operator.code != "QUANTIZE":
        return position
    readers = (n for n, each in enumerate(subgraph.operators) if operator.outputs[0] in each.inputs)
    return next((n for n in readers if _shares_scale(subgraph.operators[n])), position)


def _shares_scale(operator: Operator) -> bool:
    joins = operator.code in ("CONCATENATION", "MAXIMUM", "MINIMUM", "PACK", "PADV2")
    return joins or (facts_of(operator.name).moves_data and len(facts_of(operator.name).data) > 1)


def _short(tensor: Tensor) -> str:
    """A name from PyTorch is a long path, of which the end tells most."""
    return repr(tensor.name if len(tensor.name) <= _LONGEST_NAME else f"...{tensor.name[-_LONGEST_NAME:]}")


def _step(tensor: Tensor) -> float:
    quantization = quantization_of(tensor)
    is_usable = quantization and not quantization.per_channel and math.isfinite(quantization.scale)
    return quantization.scale if quantization and is_usable and tensor.dtype.itemsize <= 2 else 0


def _range(tensor: Tensor) -> float:
    lowest, highest = integer_range(tensor) if _step(tensor) else (0, 0)
    return (highest - lowest) * _step(tensor)


def _loss(subgraph: Subgraph, operator: Operator, output: Tensor, step: float) -> str:
    operands = {i: subgraph.tensors[i] for i in operator.inputs if i != ABSENT}
    is_masked_sum = operator.code in ("ADD", "SUB") and step >= _STEP_OF_A_MASKED_SUM
    if operator.code == "QUANTIZE" or _shares_scale(operator) or is_masked_sum:
        for index, tensor in operands.items():
            if not tensor.is_constant and 0 < _range(tensor) < _FEWEST_STEPS * step:
                count = round(_range(tensor) / step) + 1
                left = "one value" if count == 1 else f"{count} values"
                return (
                    f"leaves {left} of tensor {index} {_short(tensor)}, whose range is {_range(tensor):.3g}"
                )
    if operator.code.startswith("SELECT") and _range(output) < EMPTY_RANGE:
        branches = (operands[index] for index in operator.inputs[1:] if index != ABSENT)
        is_mask = any(each.is_constant and _is_lowest(each) for each in branches)
        # A converter also writes masks that never hide anything.
        if is_mask and _depends_on_inputs(subgraph, operator.inputs[0]):
            return f"shrinks the mask in tensor {operator.outputs[0]} {_short(output)} to nothing"
    if _range(output) < STANDS_FOR_INFINITY:
        return ""
    # A mask itself is only zero or huge, and loses nothing. Neither does what passes it on.
    ranges = [_range(tensor) for tensor in operands.values()]
    is_padded = operator.code == "PADV2" and not subgraph.tensors[operator.inputs[0]].is_constant
    made_here = 0 < max(ranges, default=0) < STANDS_FOR_INFINITY
    if made_here or (is_padded and _comes_from_floats(subgraph, operator.inputs[0])):
        return f"rounds every ordinary value of tensor {operator.outputs[0]} {_short(output)} to zero"
    return ""


def _is_lowest(constant: Tensor) -> bool:
    return bool(
        _step(constant) and constant.size and constant_array(constant).max() <= integer_range(constant)[0] + 1
    )


def _depends_on_inputs(subgraph: Subgraph, index: int) -> bool:
    varying = set(subgraph.inputs)
    for operator in subgraph.operators:
        varying.update(() if varying.isdisjoint(operator.inputs) else operator.outputs)
    return index in varying


def _comes_from_floats(subgraph: Subgraph, index: int) -> bool:
    """Tell whether an input, or a QUANTIZE of floats, gives the tensor. Its former range is then unknown."""
    writer = next((operator for operator in subgraph.operators if index in operator.outputs), None)
    return writer is None or (writer.code == "QUANTIZE" and not _step(subgraph.tensors[writer.inputs[0]]))


def _cause(operator: Operator) -> str:
    if operator.code == "PADV2":
        return "; the padding value has set the scale, so pad with one that is within the data's range"
    if operator.code.startswith("SELECT"):
        return "; calibration leaves infinities out, so mask with a small number such as -100"
    if operator.code in ("ADD", "SUB"):
        return "; a mask has probably set the scale, so use a smaller one or keep this in float"
    if _shares_scale(operator):
        return "; its operands must share one scale, so bring them to like ranges or keep them apart"
    return ""
