"""What a lowering works with: its operator, and a place to add layers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tfemu.delegate.arithmetic import Arithmetic
from tfemu.delegate.graph import Layer, Node, Value, require
from tfemu.delegate.layers.elementwise import (
    Binary,
    BinaryOp,
    Cast,
    Compare,
    Comparison,
    Select,
    Unary,
    UnaryOp,
)
from tfemu.delegate.layers.movement import Reshape
from tfemu.delegate.lowering.folding import Folder
from tfemu.errors import Unsupported
from tfemu.limits import Limit
from tfemu.parsers.model import Array, Model, Operator, OptionsT, Subgraph, Tensor


class NeedsValue(Exception):
    """The operator's layers depend on an input that is known only when the model runs."""

    def __init__(self, value: Value) -> None:
        self.value = value


@dataclass
class Builder:
    model: Model
    subgraph: Subgraph
    index: int
    outputs: list[Tensor]
    """The operator's outputs as the file declares them. Trust their types and scales, never their shapes."""
    arithmetic: Arithmetic
    folder: Folder
    nodes: list[Node] = field(default_factory=list)
    updates: dict[Value, Value] = field(default_factory=dict)
    origins: frozenset[int] = frozenset()
    """Those of its layers, if its subgraph is inlined into another."""

    @property
    def operator(self) -> Operator:
        return self.subgraph.operators[self.index]

    @property
    def output(self) -> Tensor:
        require(len(self.outputs) == 1, f"it must have one output, not {len(self.outputs)}")
        return self.outputs[0]

    def options(self, kind: type[OptionsT]) -> OptionsT:
        return self.operator.options_as(kind)

    def add(self, layer: Layer, *inputs: Value) -> Value:
        (output,) = self.add_multiple(layer, *inputs)
        return output

    def add_multiple(self, layer: Layer, *inputs: Value) -> list[Value]:
        """Add a layer and return its outputs, which are constants if it folds."""
        node = Node.of(layer, inputs, self.origins or [self.index])
        for output in node.outputs:
            Limit.RANK.check(output.rank, "the result")
            # NumPy cannot make even an empty array whose other axes are too large.
            extent = prod(size for size in output.shape if size) * output.dtype.itemsize
            Limit.TENSOR_BYTES.check(extent, f"the result {output.spec}")
        if (folded := self.folder.fold(node)) is not None:
            return [Value.of(array) for array in folded]
        self.nodes.append(node)
        return list(node.outputs)

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        return Value.of(np.asarray(values, dtype))

    def unary(self, op: UnaryOp, x: Value) -> Value:
        return self.add(Unary(op), x)

    def binary(self, op: BinaryOp, a: Value | float, b: Value | float) -> Value:
        """Add a Binary layer. Here and in the next two, a number takes the other operand's type."""
        return self.add(Binary(op), *self._pair(a, b))

    def compare(self, op: Comparison, a: Value, b: Value | float) -> Value:
        return self.add(Compare(op), *self._pair(a, b))

    def select(self, condition: Value, chosen: Value | float, otherwise: Value | float) -> Value:
        return self.add(Select(), condition, *self._pair(chosen, otherwise))

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return x if x.dtype == dtype else self.add(Cast(np.dtype(dtype)), x)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return x if x.shape == tuple(shape) else self.add(Reshape(tuple(shape)), x)

    def constant_array(self, operand: Value) -> Array:
        """Return the contents of one of the operator's inputs.

        If only a run can tell them, the operator is lowered then, once for each distinct content.
        It counts as supported meanwhile, so refuse what you must before you call this.
        """
        if operand.constant is None:
            raise NeedsValue(operand)
        return operand.constant

    def constant_ints(self, operand: Value) -> tuple[int, ...]:
        require(operand.dtype.kind in "iu", f"a size, axis or index must be an integer, not {operand.dtype}")
        return tuple(self.constant_array(operand).ravel().tolist())

    def axis_ints(self, operand: Value, name: str) -> tuple[int, ...]:
        """Return an input that has a number for each axis. Work on those may be quadratic in their count."""
        Limit.RANK.check(operand.size, f"its {name}")
        return self.constant_ints(operand)

    def update(self, variable: Value, state: Value) -> None:
        """Make `state` the contents of a variable input, for later operators and later runs."""
        require(variable.tensor and variable.tensor.is_variable, "its state must be a variable tensor")
        require(state.dtype == variable.dtype, f"its state must be {state.dtype}, not {variable.dtype}")
        self.updates[variable] = self.reshape(state, variable.shape)

    def _pair(self, a: Value | float, b: Value | float) -> list[Value]:
        dtype = next(operand.dtype for operand in (a, b) if isinstance(operand, Value))
        return [x if isinstance(x, Value) else self.constant(x, dtype) for x in (a, b)]


def support_types(operand: Value | Tensor, *dtypes: DTypeLike) -> None:
    """Refuse the operator unless the operand has one of these types."""
    if operand.dtype not in dtypes:
        names = ", ".join(np.dtype(dtype).name for dtype in dtypes)
        raise Unsupported(f"type {operand.dtype} is not one of {names}")


def normalize_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank
