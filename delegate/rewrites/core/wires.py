"""Tensors and operators that refer to each other directly, so that an edit renumbers nothing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from tfemu.delegate.rewrites.core.sizes import count_open, signature_of, stored
from tfemu.parsers.constants import constant_bytes, stored_bytes
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import ABSENT, Array, Operator, Quantization, Shape, Subgraph, Tensor

RANDOM = frozenset({"MULTINOMIAL", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"})
_IMPURE = RANDOM | {"CALL", "CALL_ONCE", "IF", "WHILE"}


@dataclass(eq=False, repr=False)
class Wire:
    """A tensor. It holds the same values for good, whichever operator comes to write it."""

    tensor: Tensor
    shape: Shape
    """The true shape, with `Open` sizes where the application may resize it."""
    writer: "Op | None" = None
    readers: "dict[Op, None]" = field(default_factory=dict)
    index: int | None = None
    """Its number in the file, if it comes from there."""
    is_output: bool = False
    is_ragged: bool = False
    """Only a run can tell its shape."""
    is_static: bool = False
    """Its values follow from constants and fixed shapes alone."""
    is_reproducible: bool = True
    """Every implementation would give it the same bits, if it is static."""
    value: Array | None = None
    """Those values, once they have been asked for."""
    bounds: tuple[int, int] | None = None
    """For wide integers, the least and greatest value, where they are proved."""
    block_parameters: "tuple[Wire | None, ...]" = ()

    @property
    def type(self) -> TensorType:
        return self.tensor.type

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.tensor.dtype

    @property
    def quantization(self) -> Quantization | None:
        return self.tensor.quantization

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return stored_bytes(self.type, self.tensor.size)

    @property
    def is_constant(self) -> bool:
        return self.tensor.is_constant

    @property
    def is_open(self) -> bool:
        return count_open(self.shape) > 0

    @property
    def is_float(self) -> bool:
        return self.type == TensorType.FLOAT32

    @property
    def is_plain(self) -> bool:
        """Whether its elements can be moved about: dense, whole bytes, and with one scale at most."""
        tensor = self.tensor
        packed = stored_bytes(tensor.type, 8) < 8 or tensor.type in (TensorType.RESOURCE, TensorType.VARIANT)
        per_channel = tensor.quantization is not None and tensor.quantization.per_channel
        return not (
            packed or per_channel or tensor.block_quantization or tensor.sparsity or tensor.is_variable
        )

    @property
    def scaling(self) -> tuple[float, int] | None:
        """The scale and zero point, of the first channel if there are several."""
        return (self.quantization.scale, self.quantization.zero_point) if self.quantization else None

    def is_coded_like(self, other: "Wire") -> bool:
        return self.type == other.type and self.scaling == other.scaling

    def __repr__(self) -> str:
        return f"{self.tensor.type_name}{list(self.shape)}"


@dataclass(eq=False, repr=False)
class Op:
    """An operator. The indices in `operator` are stale; `inputs` and `outputs` take their place."""

    operator: Operator
    operands: tuple[Wire | None, ...]
    """The inputs by position, with None for one that is left out."""
    outputs: tuple[Wire, ...]
    intermediates: tuple[Wire, ...] = ()
    key: tuple[int, ...] = ()
    """Orders the operators. It begins with the index of the file's operator that this one stands for."""
    is_unread: bool = False
    """The file has it although nothing reads it, so it stays until a rewrite removes it."""
    is_opaque: bool = False
    """tfemu has not inferred its shapes, so nothing has checked its operands."""

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def inputs(self) -> list[Wire]:
        return [wire for wire in self.operands if wire is not None]

    @property
    def out(self) -> Wire:
        return self.outputs[0]

    @property
    def wires(self) -> list[Wire]:
        return [*self.inputs, *self.outputs]

    @property
    def has_effect(self) -> bool:
        if self.operator.code in _IMPURE or not self.outputs:
            return True
        return any(wire.tensor.is_variable or wire.type == TensorType.RESOURCE for wire in self.wires)

    @property
    def is_understood(self) -> bool:
        return not self.is_opaque and not any(wire.is_ragged for wire in self.wires)

    def operand(self, position: int) -> Wire | None:
        return self.operands[position] if position < len(self.operands) else None

    def option(self, name: str, default: Any = 0) -> Any:
        return getattr(self.operator.options, name, default)

    def options_with(self, **changes: Any) -> Any:
        options: Any = self.operator.options
        return options and options._replace(**changes)

    def reading(self, substitutes: Mapping[Wire, Wire]) -> "Op":
        return replace(self, operands=tuple(wire and substitutes.get(wire, wire) for wire in self.operands))

    def __repr__(self) -> str:
        return f"{self.name}{self.inputs} -> {list(self.outputs)}"


def new_wire(shape: Iterable[int], type: TensorType, quantization: Quantization | None = None) -> Wire:
    sizes = tuple(shape)
    tensor = Tensor("", stored(sizes), type, None, quantization, shape_signature=signature_of(sizes))
    return Wire(replace(tensor, has_rank=True), sizes)


def constant_wire(values: Array, type: TensorType, quantization: Quantization | None = None) -> Wire:
    wire = new_wire(values.shape, type, quantization)
    wire.tensor = replace(wire.tensor, data=constant_bytes(values, type))
    wire.is_static = True
    return wire


def wire_like(wire: Wire, shape: Iterable[int]) -> Wire:
    return new_wire(shape, wire.type, wire.quantization)


def one_scale(scale: float, zero_point: int = 0) -> Quantization:
    return Quantization(np.array([scale], np.float32), np.array([zero_point], np.int64))


def in_order(ops: Iterable[Op]) -> list[Op]:
    """Sort operators by their keys, as far as each still follows those among them that it reads from."""
    pending = sorted(ops, key=lambda op: op.key, reverse=True)
    writers = {wire: op for op in pending for wire in op.outputs}
    ordered: dict[Op, None] = {}
    while pending:
        earlier = [op for wire in pending[-1].inputs if (op := writers.get(wire)) and op not in ordered]
        if earlier:
            pending += reversed(earlier)
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def free_wires(ops: Sequence[Op]) -> list[Wire]:
    """Return what these operators read from elsewhere, other than constants and variables."""
    written = {wire for op in ops for wire in op.outputs}
    read = dict.fromkeys(wire for op in ops for wire in op.inputs)
    return [wire for wire in read if not (wire in written or wire.is_constant or wire.tensor.is_variable)]


def as_subgraph(
    ops: Sequence[Op], inputs: Sequence[Wire], outputs: Sequence[Wire], kept: Iterable[Wire] = ()
) -> tuple[Subgraph, dict[Wire, int]]:
    """Return the operators as a subgraph, and each tensor's number. The file's tensors keep their order."""
    used = dict.fromkeys([*inputs, *_wires_of(ops), *outputs, *kept])
    wires = sorted(used, key=lambda wire: (wire.index is None, wire.index or 0))
    numbers = {wire: number for number, wire in enumerate(wires)}

    def numbered(wires: Iterable[Wire | None]) -> tuple[int, ...]:
        return tuple(ABSENT if wire is None else numbers[wire] for wire in wires)

    def tensor(wire: Wire) -> Tensor:
        blocks = wire.tensor.block_quantization
        if blocks is None:
            return wire.tensor
        scales, zero_points = numbered(wire.block_parameters)
        return replace(
            wire.tensor, block_quantization=replace(blocks, scales=scales, zero_points=zero_points)
        )

    operators = tuple(
        replace(
            op.operator,
            inputs=numbered(op.operands),
            outputs=numbered(op.outputs),
            intermediates=numbered(op.intermediates),
        )
        for op in ops
    )
    return Subgraph(tuple(map(tensor, wires)), operators, numbered(inputs), numbered(outputs)), numbers


def _wires_of(ops: Iterable[Op]) -> Iterator[Wire]:
    for op in ops:
        for wire in (*op.wires, *op.intermediates):
            yield wire
            yield from filter(None, wire.block_parameters)
