"""A third opinion where two sides differ: the quantised operator computed on the real values."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfemu.analysis.comparison.engines import PLAIN
from tfemu.analysis.comparison.pairs import Pair
from tfemu.errors import Error
from tfemu.parsers.calls import called_subgraphs
from tfemu.parsers.enums import TensorType
from tfemu.parsers.inputs.values import integer_range, quantization_of, real_values
from tfemu.parsers.model import ABSENT, Array, Model, Operator, Subgraph, Tensor


class Errors(NamedTuple):
    """Each side's RMS distance from the real result, over the values in which the sides differ."""

    got: float
    expected: float


def errors_from_real_result(
    subgraph: Subgraph, operator: Operator, pair: Pair, operand: Callable[[int], list[Array]]
) -> Errors | None:
    result = _real_result(subgraph, operator, operand, len(pair.shapes))
    if result is None or result.size != pair.got.size:
        return None
    if quantization_of(pair.tensor):
        result = result.clip(*pair.real(np.array(integer_range(pair.tensor))))
    squares, count = np.zeros(2), 0
    for block in pair.blocks():
        right = result[block.start : block.start + block.got.size][block.differs]
        squares += [np.square(side[block.differs] - right).sum() for side in (block.got, block.expected)]
        count += right.size
    return Errors(*np.sqrt(squares / count).tolist()) if count and np.isfinite(squares).all() else None


def _real_result(
    subgraph: Subgraph, operator: Operator, operand: Callable[[int], list[Array]], calls: int
) -> Array | None:
    indices = [index for index in dict.fromkeys(operator.inputs) if index != ABSENT]
    tensors = [subgraph.tensors[index] for index in indices]
    values = [operand(index) for index in indices]
    is_plain = len(operator.outputs) == 1 and not called_subgraphs(operator) and all(values)
    if not (is_plain and any(map(quantization_of, tensors))):
        return None
    if any(tensor.is_variable or tensor.block_quantization for tensor in tensors):
        return None
    numbers = {ABSENT: ABSENT} | {old: new for new, old in enumerate(indices)}
    fed = tuple(
        new for new, tensor in enumerate(tensors) if quantization_of(tensor) or not tensor.is_constant
    )
    alone = Subgraph(
        tuple(map(_as_float, [*tensors, subgraph.tensors[operator.outputs[0]]])),
        (replace(operator, inputs=tuple(numbers[i] for i in operator.inputs), outputs=(len(tensors),)),),
        fed,
        (len(tensors),),
    )
    try:
        run = PLAIN.open(Model((alone,)), 0, alone)
        feeds = (
            {i: real_values(values[i][call % len(values[i])], tensors[i]) for i in fed}
            for call in range(calls)
        )
        return np.concatenate([run(each, alone.outputs)[len(tensors)].ravel() for each in feeds])
    except Error:
        return None


def _as_float(tensor: Tensor) -> Tensor:
    if not quantization_of(tensor):
        return tensor
    return replace(tensor, type=TensorType.FLOAT32, quantization=None, data=None, sparsity=None)
