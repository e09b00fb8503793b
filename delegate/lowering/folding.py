"""What lowering computes ahead of a run, kept within bounds: folded layers, tables and sparse constants."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tfemu.delegate.graph import Node, Value
from tfemu.delegate.packed import PackedValue
from tfemu.delegate.work import ELEMENT, STEP, work_of
from tfemu.limits import Limit
from tfemu.parsers.constants import constant_array, has_stored_rows, stored_bits
from tfemu.parsers.model import Array, Subgraph, Tensor

Evaluate = Callable[[Node], list[Array]]
"""Computes a node whose inputs are all constant. The runtime provides it."""

# Arithmetic on shapes always folds, because later shapes depend on it.
_TRIFLE = 5 * STEP
_ALLOWANCE = 200_000_000
# Enough to unpack, dequantise and transpose weights of two bits each.
_ALLOWANCE_PER_STORED_BYTE = 400


class Folder:
    """Folds in one subgraph, at a cost in proportion to the constants that the file really holds.

    A layer past that allowance is left for the run, whose limits then apply.
    """

    def __init__(self, subgraph: Subgraph, evaluate: Evaluate | None) -> None:
        self._subgraph, self._evaluate = subgraph, evaluate
        self._work = self._bytes = self._table_bytes = 0

    def fold(self, node: Node) -> list[Array] | None:
        """Return the node's results, or None if it has to run with the model."""
        if self._evaluate is None or any(value.constant is None for value in node.inputs):
            return None
        if (work := work_of(node)) > _TRIFLE:
            total = self._work + work
            held = self._bytes + sum(value.spec.nbytes for value in node.outputs)
            if held > Limit.ARENA_BYTES.maximum or (total > _ALLOWANCE and total > self._full_allowance):
                return None
            self._work, self._bytes = total, held
        return self._evaluate(node)

    def constant(self, tensor: Tensor) -> Value:
        """Return a constant's value. A sparse one may be vastly larger than what the file stores."""
        if stored_bits(tensor.type) < 8 and has_stored_rows(tensor):
            return PackedValue(tensor, tensor.dtype, tensor)
        if tensor.sparsity:
            held = self._bytes + tensor.size * tensor.dtype.itemsize
            Limit.ARENA_BYTES.check(held, f"with the sparse tensor {tensor.name!r}, the model")
            self._bytes = held
        return Value.of(constant_array(tensor), tensor)

    def dequantized(self, tensor: Tensor) -> Value | None:
        """Return the real numbers of a stored matrix, to be expanded only if some layer needs them whole."""
        work = self._work + 2 * ELEMENT * tensor.size
        if work > _ALLOWANCE and work > self._full_allowance:
            return None
        self._work = work
        return PackedValue(tensor, np.dtype(np.float32))

    def reserve(self, size: int, subject: str) -> None:
        """Call this before making an array whose size comes from a number in the file, such as a depth."""
        Limit.TABLE_BYTES.check(self._table_bytes + size, f"with {subject}, its subgraph")
        self._table_bytes += size

    @cached_property
    def _full_allowance(self) -> int:
        buffers = {id(tensor.data): len(tensor.data) for tensor in self._subgraph.tensors if tensor.data}
        return _ALLOWANCE + _ALLOWANCE_PER_STORED_BYTE * sum(buffers.values())
