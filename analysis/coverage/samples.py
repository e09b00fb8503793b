"""One-operator models built from templates, in which only the role of each operand is fixed, not its type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfemu.parsers.constants import constant_bytes
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import (
    ABSENT,
    DTYPES,
    Model,
    Operator,
    Quantization,
    Shape,
    SparseLevel,
    Sparsity,
    Subgraph,
    Tensor,
)

IDENTITY, NEVER, NOTHING, SUM = 1, 2, 3, 4
"""The subgraphs that a sample may call. They give their input, false, nothing, and two scalars' sum."""


class Role(Enum):
    DATA = auto()
    WEIGHTS = auto()
    BIAS = auto()
    MEMORY = auto()
    """As DATA, but int16 in an 8-bit operator."""


class Form(NamedTuple):
    """The types in which an operator runs."""

    name: str
    data: TensorType
    weights: TensorType
    bias: TensorType

    def type_of(self, kind: Role | TensorType) -> TensorType:
        if isinstance(kind, TensorType):
            return kind
        if kind is Role.MEMORY and self.data in (TensorType.INT8, TensorType.UINT8):
            return TensorType.INT16
        return {Role.WEIGHTS: self.weights, Role.BIAS: self.bias}.get(kind, self.data)


def _form(name: str) -> Form:
    data, *stated = (TensorType[part.upper()] for part in name.split("/"))
    weights = TensorType.INT8 if data == TensorType.INT16 else data
    biases = {
        TensorType.INT8: TensorType.INT32,
        TensorType.UINT8: TensorType.INT32,
        TensorType.INT16: TensorType.INT64,
    }
    return Form(name, data, stated[0] if stated else weights, biases.get(data, data))


PLAIN_TYPES = (
    *(
        "float32",
        "float16",
        "float64",
        "int8",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "uint32",
        "int64",
        "uint64",
    ),
    *("bool", "string", "complex64", "complex128"),
)
_MIXED = ("float32/int8", "float32/int4", "int8/int4", "int16/int4")
_UNTYPED = _form("float32")._replace(name="untyped")
FORM_NAMES = (*PLAIN_TYPES, *_MIXED, _UNTYPED.name)


class Operand(NamedTuple):
    kind: Role | TensorType
    shape: Shape = ()
    values: ArrayLike | None = None
    """A constant's contents, which are broadcast to its shape."""
    is_variable: bool = False
    span: tuple[float, float] = (-1, 1)
    """The real values that its codes cover, if it is quantised."""
    is_sparse: bool = False

    def tensor(self, form: Form, quantized: bool) -> Tensor:
        kind, data = form.type_of(self.kind), None
        if self.values is not None:
            values = np.broadcast_to(self.values, self.shape)
            data = constant_bytes(values.astype("S" if kind == TensorType.STRING else DTYPES[kind]), kind)
        quantization = self._quantization(DTYPES[kind]) if quantized else None
        # A sparse format in which every level is dense stores the values as they are.
        levels = tuple(map(SparseLevel, self.shape))
        sparsity = (
            Sparsity(tuple(range(len(levels))), (), levels)
            if self.is_sparse and kind != TensorType.STRING
            else None
        )
        return Tensor(
            "",
            self.shape,
            kind,
            data,
            quantization,
            sparsity=sparsity,
            is_variable=self.is_variable,
            has_rank=True,
        )

    def _quantization(self, dtype: np.dtype[Any]) -> Quantization | None:
        low, high = self.span
        if dtype in (np.int8, np.uint8):
            scale, limits = (high - low) / 256, np.iinfo(dtype)
            zero_point = min(limits.min - low / scale, limits.max)
        elif dtype.kind == "i" and self.kind is Role.BIAS:
            # LiteRT wants about the product of the data's scale and the weights'.
            scale, zero_point = 2.0 ** (-14 if dtype == np.int32 else -22), 0
        elif dtype == np.int16:
            scale, zero_point = max(-low, high) / 32768, 0
        else:
            return None
        return Quantization(np.array([scale], np.float32), np.array([zero_point], np.int64))


@dataclass(frozen=True)
class Template:
    inputs: Sequence[Operand | None]
    outputs: Sequence[Operand]
    options: tuple[Any, ...] | bytes | None = None
    """A record for a builtin, or the stored bytes for a custom operator."""
    intermediates: Sequence[Operand] = ()

    @property
    def forms(self) -> list[Form]:
        kinds = {operand.kind for operand in (*self.inputs, *self.outputs) if operand}
        if not any(isinstance(kind, Role) for kind in kinds):
            return [_UNTYPED]
        return [_form(name) for name in PLAIN_TYPES + (_MIXED if Role.WEIGHTS in kinds else ())]

    def model(self, name: str, form: Form, quantized: bool) -> Model:
        tensors: list[Tensor] = []

        def add(operand: Operand | None) -> int:
            if operand is None:
                return ABSENT
            tensors.append(operand.tensor(form, quantized))
            return len(tensors) - 1

        inputs, outputs, inner = (
            tuple(map(add, group)) for group in (self.inputs, self.outputs, self.intermediates)
        )
        operator = Operator(name, inputs, outputs, intermediates=inner)
        if isinstance(self.options, bytes):
            operator = replace(operator, code="CUSTOM", custom_code=name, custom_options=self.options)
        else:
            operator = replace(operator, options=self.options)
        fed = (i for i in inputs if i != ABSENT and not (tensors[i].is_constant or tensors[i].is_variable))
        return Model((Subgraph(tuple(tensors), (operator,), tuple(fed), outputs), *_callees(form, quantized)))


def _callees(form: Form, quantized: bool) -> list[Subgraph]:
    tensors = tuple(
        o.tensor(form, quantized) for o in (Operand(Role.DATA, (2, 2)), Operand(TensorType.BOOL, (), False))
    )
    scalars, add = (Operand(Role.DATA).tensor(form, quantized),) * 3, Operator("STABLEHLO_ADD", (0, 1), (2,))
    plain = [Subgraph(tensors, (), (0,), (0,)), Subgraph(tensors, (), (0,), (1,)), Subgraph((), (), (), ())]
    return [*plain, Subgraph(scalars, (add,), (0, 1), (2,))]
