"""Typed scalars and vectors that emit instructions when Python's operators are applied."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from tfemu.delegate.graph import DType

Index: TypeAlias = "Vec | int"
Operand: TypeAlias = "Vec | float"

BOOL, FLOAT32, FLOAT64 = (np.dtype(name) for name in ("bool", "float32", "float64"))
UINT8, UINT16 = (np.dtype(f"uint{bits}") for bits in (8, 16))
INT8, INT16, INT32, INT64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
POINTER = ir.PointerType()


@functools.cache
def llvm_type(dtype: DType, lanes: int = 1) -> Any:
    if lanes > 1:
        return ir.VectorType(llvm_type(dtype), lanes)
    if dtype.kind == "f":
        return {2: ir.HalfType, 4: ir.FloatType, 8: ir.DoubleType}[dtype.itemsize]()
    return ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)


@functools.lru_cache(4096)
def literal(dtype: DType, values: tuple[float, ...]) -> Any:
    kind = float if dtype.kind == "f" else int
    elements = [ir.Constant(llvm_type(dtype), kind(value)) for value in values]
    return elements[0] if len(values) == 1 else ir.Constant(llvm_type(dtype, len(values)), elements)


def constant(builder: Any, value: float, dtype: DTypeLike, lanes: int = 1) -> "Vec":
    dtype = np.dtype(dtype)
    return Vec(builder, literal(dtype, (value,) * lanes), dtype, lanes)


@dataclass(frozen=True, eq=False, slots=True)
class Vec:
    """A value in registers. One lane makes a scalar; a Python number takes the other operand's type."""

    builder: Any
    value: Any
    dtype: DType
    lanes: int = 1

    def like(self, other: Operand) -> "Vec":
        if not isinstance(other, Vec):
            return constant(self.builder, other, self.dtype, self.lanes)
        assert other.dtype == self.dtype, f"{other.dtype} with {self.dtype}"
        return other.splat(self.lanes) if other.lanes == 1 else other

    def _made(self, value: Any, dtype: DType | None = None, lanes: int = 0) -> "Vec":
        return Vec(self.builder, value, self.dtype if dtype is None else dtype, lanes or self.lanes)

    def _by_kind(self, signed: str, unsigned: str, floating: str) -> str:
        return {"i": signed, "f": floating}.get(self.dtype.kind, unsigned)

    def _binary(self, instruction: str, other: Operand) -> "Vec":
        return self._made(getattr(self.builder, instruction)(self.value, self.like(other).value))

    def _compare(self, relation: str, other: Operand) -> "Vec":
        floating = "fcmp_unordered" if relation == "!=" else "fcmp_ordered"
        compare = getattr(self.builder, self._by_kind("icmp_signed", "icmp_unsigned", floating))
        return self._made(compare(relation, self.value, self.like(other).value), BOOL)

    def __add__(self, other: Operand) -> "Vec":
        if self.dtype.kind == "f":
            return self._binary("fadd", other)
        return self if other == 0 else self._binary("add", other)

    def __sub__(self, other: Operand) -> "Vec":
        return self if other == 0 else self._binary(self._by_kind("sub", "sub", "fsub"), other)

    def __mul__(self, other: Operand) -> "Vec":
        return self if other == 1 else self._binary(self._by_kind("mul", "mul", "fmul"), other)

    def __truediv__(self, other: Operand) -> "Vec":
        """Divide; integers truncate."""
        return self if other == 1 else self._binary(self._by_kind("sdiv", "udiv", "fdiv"), other)

    def __floordiv__(self, other: Index) -> "Vec":
        """Divide a non-negative integer."""
        return self if other == 1 else self._binary("udiv", other)

    def __mod__(self, other: Index) -> "Vec":
        """Return the remainder of a non-negative integer."""
        return self._binary("urem", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> "Vec":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Vec":
        return self.like(other) / self

    def __neg__(self) -> "Vec":
        return self._made(self.builder.fneg(self.value)) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> "Vec":
        return self.call("llvm.fabs") if self.dtype.kind == "f" else self.maximum(-self)

    def __lshift__(self, other: Index) -> "Vec":
        return self._binary("shl", other)

    def __rshift__(self, other: Index) -> "Vec":
        return self._binary("ashr" if self.dtype.kind == "i" else "lshr", other)

    def __and__(self, other: Index) -> "Vec":
        return self._binary("and_", other)

    def __or__(self, other: Index) -> "Vec":
        return self._binary("or_", other)

    def __xor__(self, other: Index) -> "Vec":
        return self._binary("xor", other)

    def __invert__(self) -> "Vec":
        return self ^ (1 if self.dtype == BOOL else -1)

    def __lt__(self, other: Operand) -> "Vec":
        return self._compare("<", other)

    def __le__(self, other: Operand) -> "Vec":
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> "Vec":
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> "Vec":
        return self._compare(">=", other)

    def equals(self, other: Operand) -> "Vec":
        return self._compare("==", other)

    def differs(self, other: Operand) -> "Vec":
        return self._compare("!=", other)

    def where(self, condition: "Vec", otherwise: Operand) -> "Vec":
        return self._made(self.builder.select(condition.value, self.value, self.like(otherwise).value))

    def maximum(self, other: Operand) -> "Vec":
        """Return `self > other ? self : other`."""
        if self.dtype.kind == "f":
            return self.where(self > other, other)
        return self.call(self._by_kind("llvm.smax", "llvm.umax", ""), other)

    def minimum(self, other: Operand) -> "Vec":
        if self.dtype.kind == "f":
            return self.where(self < other, other)
        return self.call(self._by_kind("llvm.smin", "llvm.umin", ""), other)

    def clamp(self, low: Operand, high: Operand) -> "Vec":
        """NaN stays."""
        return self.like(high).minimum(self.like(low).maximum(self))

    def multiply_add(self, factor: Operand, addend: Operand) -> "Vec":
        """Return self * factor + addend. Floats round once or twice, whichever is faster."""
        if self.dtype.kind == "f":
            return self.call("llvm.fmuladd", factor, addend)
        return self * factor + addend

    def cast(self, dtype: DTypeLike) -> "Vec":
        """Convert as C does. A float must fit the integer type that it is cast to."""
        source, target = self.dtype, np.dtype(dtype)
        if target == source:
            return self
        if target == BOOL:
            return self.differs(0)
        if target.kind == "f":
            resize = "fpext" if target.itemsize > source.itemsize else "fptrunc"
            instruction = self._by_kind("sitofp", "uitofp", resize)
        elif source.kind == "f":
            instruction = "fptosi" if target.kind == "i" else "fptoui"
        elif source == BOOL or target.itemsize > source.itemsize:
            instruction = self._by_kind("sext", "zext", "")
        else:
            instruction = "trunc"
        return self._made(
            getattr(self.builder, instruction)(self.value, llvm_type(target, self.lanes)), target
        )

    def saturate(self, dtype: DType) -> "Vec":
        """Narrow a signed integer, clamping it to the new type's range."""
        if np.can_cast(self.dtype, dtype):
            return self.cast(dtype)
        limits = np.iinfo(dtype)
        return self.maximum(limits.min).minimum(limits.max).cast(dtype)

    def view(self, dtype: DTypeLike) -> "Vec":
        """Return the same bits as lanes of another type."""
        dtype = np.dtype(dtype)
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self._made(self.builder.bitcast(self.value, llvm_type(dtype, lanes)), dtype, lanes)

    def splat(self, lanes: int) -> "Vec":
        return self.pick([0] * lanes)

    def pick(self, lanes: Sequence[int], second: "Vec | None" = None) -> "Vec":
        """Return the given lanes. Those of `second`, which is as wide, are numbered after these."""
        if list(lanes) == list(range(self.lanes)):
            return self
        mask = literal(INT32, tuple(lanes))
        if len(lanes) == 1:
            return self._made(self.builder.extract_element(self.value, mask), lanes=1)
        if self.lanes == 1:
            pair = self._made(ir.Constant(llvm_type(self.dtype, 2), ir.Undefined), lanes=2).with_lane(0, self)
            return (pair if second is None else pair.with_lane(1, second)).pick(lanes)
        other = self if second is None else second
        return self._made(self.builder.shuffle_vector(self.value, other.value, mask), lanes=len(lanes))

    def with_lane(self, lane: int, scalar: "Vec") -> "Vec":
        return self._made(self.builder.insert_element(self.value, scalar.value, literal(INT32, (lane,))))

    def resize(self, lanes: int) -> "Vec":
        """Cut lanes off, or add copies of the last."""
        return self.pick([min(lane, self.lanes - 1) for lane in range(lanes)])

    def split(self, lanes: int) -> list["Vec"]:
        return [self.pick(range(start, start + lanes)) for start in range(0, self.lanes, lanes)]

    def any(self) -> "Vec":
        if self.lanes == 1:
            return self
        bits = self.builder.bitcast(self.value, ir.IntType(self.lanes))
        return self._made(self.builder.icmp_unsigned("!=", bits, ir.Constant(bits.type, 0)), lanes=1)

    def reduce(self, combine: Callable[["Vec", "Vec"], "Vec"]) -> "Vec":
        """Combine the lanes into a scalar, half against half."""
        return self if self.lanes == 1 else combine(*self.split(self.lanes // 2)).reduce(combine)

    def across(self, operation: str) -> "Vec":
        """Reduce integer lanes by one of LLVM's own reductions, for which some CPUs have an instruction."""
        name = f"llvm.vector.reduce.{operation}.v{self.lanes}i{8 * self.dtype.itemsize}"
        scalar = llvm_type(self.dtype)
        return (
            self
            if self.lanes == 1
            else self._made(call_intrinsic(self.builder, name, scalar, [self.value]), lanes=1)
        )

    def call(self, intrinsic: str, *others: Operand) -> "Vec":
        """Call a generic intrinsic whose operands and result all have this type."""
        element = f"{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        suffix = f"v{self.lanes}{element}" if self.lanes > 1 else element
        return self.call_exact(f"{intrinsic}.{suffix}", *map(self.like, others))

    def call_exact(self, intrinsic: str, *others: "Vec") -> "Vec":
        """Call an intrinsic by its full name. The result has this type."""
        arguments = [self.value, *(other.value for other in others)]
        return self._made(call_intrinsic(self.builder, intrinsic, self.value.type, arguments))


def call_intrinsic(builder: Any, name: str, result: Any, arguments: Sequence[Any]) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


def join(parts: Sequence[Vec]) -> Vec:
    """Concatenate equally wide vectors, a power of two of them."""
    if len(parts) == 1:
        return parts[0]
    first, second = join(parts[: len(parts) // 2]), join(parts[len(parts) // 2 :])
    return first.pick(range(2 * first.lanes), second)


def least(a: Index, b: Index) -> Index:
    return a.minimum(b) if isinstance(a, Vec) else b.minimum(a) if isinstance(b, Vec) else min(a, b)


def greatest(a: Index, b: Index) -> Index:
    return a.maximum(b) if isinstance(a, Vec) else b.maximum(a) if isinstance(b, Vec) else max(a, b)


def padded(lanes: int) -> int:
    """Return the power of two that holds this many lanes. LLVM handles other widths badly."""
    return 1 << (lanes - 1).bit_length()
