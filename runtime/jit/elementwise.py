"""Each elementwise layer as steps of a formula."""

import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tfemu.delegate.graph import DType, Node, Value
from tfemu.delegate.layers import elementwise as layers
from tfemu.delegate.layers.elementwise import BinaryOp, Comparison, UnaryOp
from tfemu.runtime.jit import integers, precise, transcendental
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.formula import Sketch, Term, costs
from tfemu.runtime.jit.isa.portable import InstructionSet, look_up
from tfemu.runtime.jit.linear_sum import SMALLEST_SUM, find_linear_sum, sketch_linear_sum
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.requantize import (
    apply_stage,
    cast,
    clamp,
    finish_stage,
    rescale,
    round_away,
)
from tfemu.runtime.jit.vector import FLOAT32, INT32, INT64, Vec
from tfemu.runtime.views import View

_HALF = np.dtype(np.float16)
_TRANSCENDENTAL: dict[UnaryOp, Callable[[Vec], Vec]] = {
    UnaryOp.EXP: transcendental.exp,
    UnaryOp.EXPM1: transcendental.expm1,
    UnaryOp.LOG: transcendental.log,
    UnaryOp.TANH: transcendental.tanh,
    UnaryOp.LOGISTIC: transcendental.logistic,
    UnaryOp.ERFC: transcendental.erfc,
}
_FLOAT_UNARY: dict[UnaryOp, Callable[[Vec], Vec]] = {
    UnaryOp.FLOOR: lambda x: x.call("llvm.floor"),
    UnaryOp.CEIL: lambda x: x.call("llvm.ceil"),
    UnaryOp.ROUND_EVEN: lambda x: x.call("llvm.rint"),
    UnaryOp.ROUND_AWAY: lambda x: round_away(x).call("llvm.trunc"),
    UnaryOp.SQRT: lambda x: x.call("llvm.sqrt"),
}
_UNARY: dict[UnaryOp, Callable[[Vec], Vec]] = {
    UnaryOp.ABS: lambda x: x if x.dtype.kind == "u" else abs(x),
    UnaryOp.NEG: operator.neg,
    UnaryOp.SIGN: lambda x: ((x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)).where(x.equals(x), x),
    UnaryOp.LOGICAL_NOT: operator.invert,
}
_BINARY: dict[BinaryOp, Callable[[Vec, Vec], Vec]] = {
    BinaryOp.ADD: operator.add,
    BinaryOp.SUB: operator.sub,
    BinaryOp.MUL: operator.mul,
    BinaryOp.DIV: operator.truediv,
    BinaryOp.MAXIMUM: Vec.maximum,
    BinaryOp.MINIMUM: Vec.minimum,
    BinaryOp.BITWISE_XOR: operator.xor,
    BinaryOp.RIGHT_SHIFT: lambda a, b: a >> b.clamp(0, 8 * a.dtype.itemsize - 1),
}
_LOGICAL: dict[BinaryOp, Callable[[Vec, Vec], Vec]] = {
    BinaryOp.LOGICAL_AND: operator.and_,
    BinaryOp.LOGICAL_OR: operator.or_,
}
_COMPARISONS: dict[Comparison, Callable[[Vec, Vec], Vec]] = {
    Comparison.EQUAL: Vec.equals,
    Comparison.NOT_EQUAL: Vec.differs,
    Comparison.LESS: operator.lt,
    Comparison.LESS_EQUAL: operator.le,
    Comparison.GREATER: operator.gt,
    Comparison.GREATER_EQUAL: operator.ge,
}


def is_plain(dtype: DType) -> bool:
    """Tell whether every CPU computes in this type."""
    return dtype.kind in "biu" or dtype in (np.float32, np.float64)


def _computed_as(dtype: DType) -> DType:
    """As in NumPy, an operation on float16 is one on float32 whose result is rounded."""
    return FLOAT32 if dtype == _HALF else dtype


def has_formula(node: Node, isa: InstructionSet) -> bool:
    if not node.inputs:
        return False
    source, result = node.inputs[-1].dtype, node.outputs[0].dtype
    if _HALF in (source, result):
        # From float64, going through float32 would round twice.
        if not isa.converts_halves or source == np.float64:
            return False
        source, result = _computed_as(source), _computed_as(result)
    if not (is_plain(source) and is_plain(result)):
        return False
    match node.layer:
        case layers.Unary(op=op) if op in (*_TRANSCENDENTAL, UnaryOp.SIN, UnaryOp.COS):
            return source == FLOAT32
        case layers.Unary(op=op):
            return op in _UNARY or (op in _FLOAT_UNARY and source.kind == "f")
        case layers.Binary(op=BinaryOp.POW):
            return source.kind == "i" or source == FLOAT32
        case layers.Binary(op=BinaryOp.FLOOR_MOD):
            return source.kind in "iu"
        case layers.QuantizedDiv():
            return source.itemsize <= 2
        case layers.Binary(op=op):
            return op in (_LOGICAL if source.kind == "b" else _BINARY)
        case layers.Cast():
            return source.kind != "f" or result not in (np.uint32, np.uint64)
        case layers.Requantize() | layers.Dequantize() | layers.QuantizedAdd() | layers.QuantizedMul():
            return source.itemsize <= 2 or source.kind == "i"
    plain = (layers.Compare, layers.Select, layers.Clamp, layers.Lookup, layers.Quantize, layers.Check)
    return isinstance(node.layer, plain)


def sketch_nodes(
    sketch: Sketch,
    nodes: Sequence[Node],
    terms: dict[Value, Term],
    views: Mapping[Value, View],
    isa: InstructionSet,
) -> None:
    """Add the nodes' steps, and their results to `terms`. Values not in there are read from memory."""
    for node in nodes:
        for value in node.inputs:
            if value not in terms:
                terms[value] = sketch.read(views[value])
        operands = (
            sketch.apply(cast, terms[v], FLOAT32) if v.dtype == _HALF else terms[v] for v in node.inputs
        )
        result = _sketch_node(sketch, node, isa, *operands)
        terms[node.output] = sketch.apply(cast, result, _HALF) if node.output.dtype == _HALF else result


def _sketch_node(sketch: Sketch, node: Node, isa: InstructionSet, x: Term, *others: Term) -> Term:
    dtype = _computed_as(node.inputs[0].dtype)
    match layer := node.layer:
        case layers.Unary(op=UnaryOp.SIN | UnaryOp.COS as op):
            return sketch.apply(precise.sine, x, sketch.table(precise.turns_table()), op is UnaryOp.COS)
        case layers.Unary(op=op):
            return sketch.apply(_transcendental if op in _TRANSCENDENTAL else _unary, x, op)
        case layers.Binary(op=BinaryOp.DIV) if dtype.kind != "f":
            sketch.faults.append("division by zero")
            return sketch.apply(integers.divide, x, *others)
        case layers.Binary(op=BinaryOp.FLOOR_MOD):
            sketch.faults.append("division by zero")
            return sketch.apply(integers.floor_remainder, x, *others)
        case layers.Binary(op=BinaryOp.POW):
            return _sketch_power(sketch, x, others[0], node.inputs[1])
        case layers.Binary(op=op):
            return sketch.apply(binary, x, *others, op)
        case layers.Compare(op=op):
            return sketch.apply(_compare, x, *others, op)
        case layers.Check():
            sketch.faults.append(layer.complaint)
            return sketch.apply(_check, x, sketch.parameter(layer.bound, dtype), layer.op)
        case layers.Select():
            return sketch.apply(_select, x, *others)
        case layers.Cast():
            truncates = dtype.kind == "f" and layer.dtype.kind in "iu"
            return sketch.apply(_truncate if truncates else cast, x, _computed_as(layer.dtype))
        case layers.Clamp():
            return clamp(sketch, x, layer.low, layer.high, dtype)
        case layers.Lookup(table=table):
            # Rolled like this, a signed code's own bits are its position.
            table = np.roll(table, len(table) // 2) if dtype.kind == "i" else table
            if table.nbytes == 256 and table.dtype.kind != "b":
                return sketch.apply(_look_up_bytes, x, sketch.table(isa.pack_byte_table(table)), table.dtype)
            return sketch.apply(_look_up, x, sketch.table(table))
        case layers.Quantize():
            scale = sketch.parameter(layer.scale, FLOAT32)
            zero_point = sketch.parameter(layer.zero_point, INT32)
            return sketch.apply(_quantize, x, scale, zero_point, layer.dtype)
        case layers.Dequantize():
            real = sketch.apply(cast, _centered(sketch, x, dtype, layer.zero_point), FLOAT32)
            return sketch.apply(binary, real, sketch.parameter(layer.scale, FLOAT32), BinaryOp.MUL)
        case layers.Requantize():
            return apply_stage(
                sketch, layer.stage, _centered(sketch, x, dtype, layer.zero_point), dtype == INT64
            )
        case layers.QuantizedAdd():
            is_large = dtype.itemsize == 1 and node.output.size >= SMALLEST_SUM
            if is_large and (form := find_linear_sum(layer, dtype)):
                return sketch_linear_sum(sketch, layer, form, x, others[0])
            addends = _addend(sketch, x, dtype, layer.left), _addend(sketch, others[0], dtype, layer.right)
            total = sketch.apply(binary, *addends, BinaryOp.SUB if layer.subtract else BinaryOp.ADD)
            return apply_stage(sketch, layer.stage, total, dtype == INT64)
        case layers.QuantizedMul():
            pairs = zip((x, *others), layer.zero_points, strict=True)
            factors = [_centered(sketch, term, dtype, zero_point) for term, zero_point in pairs]
            return apply_stage(
                sketch, layer.stage, sketch.apply(binary, *factors, BinaryOp.MUL), dtype == INT64
            )
        case layers.QuantizedDiv(stage=stage):
            pairs = zip((x, *others), layer.zero_points, strict=True)
            operands = [_centered(sketch, term, dtype, zero_point) for term, zero_point in pairs]
            operands += [sketch.parameter(n, INT64) for n in (stage.rescale.mantissa, stage.rescale.exponent)]
            return finish_stage(sketch, stage, sketch.apply(integers.divide_codes, *operands))
    raise NotImplementedError(layer.label)


def _sketch_power(sketch: Sketch, x: Term, y: Term, exponent: Value) -> Term:
    if exponent.constant is not None and np.all(exponent.constant == 2):
        return sketch.apply(binary, x, x, BinaryOp.MUL)
    if exponent.dtype.kind == "f":
        return sketch.apply(precise.power, x, y)
    sketch.faults.append("an integer cannot be raised to a negative power")
    return sketch.apply(integers.power, x, y)


def _centered(sketch: Sketch, x: Term, dtype: DType, zero_point: int) -> Term:
    wide = INT64 if dtype == INT64 else INT32
    x = sketch.apply(cast, x, wide)
    return sketch.apply(binary, x, sketch.parameter(zero_point, wide), BinaryOp.SUB)


def _addend(sketch: Sketch, x: Term, dtype: DType, addend: layers.Addend) -> Term:
    x = sketch.apply(cast, _centered(sketch, x, dtype, addend.zero_point), INT32)
    addend = addend.simplified()
    factor, by = addend.factor, addend.rescale
    if factor > 0 and factor & (factor - 1) == 0:
        x = sketch.apply(_shift_left, x, factor.bit_length() - 1)
    else:
        x = sketch.apply(binary, x, sketch.parameter(factor, INT32), BinaryOp.MUL)
    return x if by is None else sketch.apply(cast, rescale(sketch, by, x), INT32)


def _unary(code: Code, x: Vec, op: UnaryOp) -> Vec:
    return (_UNARY | _FLOAT_UNARY)[op](x)


@costs(20)
def _transcendental(code: Code, x: Vec, op: UnaryOp) -> Vec:
    return _TRANSCENDENTAL[op](x)


def binary(code: Code, a: Vec, b: Vec, op: BinaryOp) -> Vec:
    return (_BINARY | _LOGICAL)[op](a, b)


def _shift_left(code: Code, x: Vec, bits: int) -> Vec:
    return x << bits


def _compare(code: Code, a: Vec, b: Vec, op: Comparison) -> Vec:
    return _COMPARISONS[op](a, b)


def _check(code: Code, x: Vec, bound: Vec, op: Comparison) -> Vec:
    code.fail_if((~_COMPARISONS[op](x, bound)).any())
    return x


def _select(code: Code, condition: Vec, chosen: Vec, otherwise: Vec) -> Vec:
    return chosen.where(condition, otherwise)


@costs(3)
def _truncate(code: Code, x: Vec, dtype: DType) -> Vec:
    """As on x86, what does not fit int32 or int64 becomes its lowest value. Narrower types then wrap."""
    wide = INT64 if dtype.itemsize == 8 else INT32
    lowest = int(np.iinfo(wide).min)
    return x.cast(wide).where(abs(x) < -float(lowest), lowest).cast(dtype)


@costs(12)
def _quantize(code: Code, x: Vec, scale: Vec, zero_point: Vec, dtype: DType) -> Vec:
    return (_truncate(code, round_away(x / scale), INT32) + zero_point).saturate(dtype)


@costs(14)
def _look_up_bytes(code: Code, x: Vec, table: Ptr, dtype: DType) -> Vec:
    return code.isa.look_up_bytes(table, x.view(np.uint8)).view(dtype)


@costs(24)
def _look_up(code: Code, x: Vec, table: Ptr) -> Vec:
    return look_up(table, x.view(f"u{x.dtype.itemsize}"))
