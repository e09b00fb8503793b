"""Rules for operators that compute. Padding is masked where it could reach a real element or fail a run."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tfemu.delegate.bounded.shapes import reshaped
from tfemu.delegate.bounded.sizes import Bounded, Size
from tfemu.delegate.bounded.sizing import Sizing, bounds, replaced, static_if
from tfemu.delegate.layers.elementwise import BinaryOp, Check, Comparison
from tfemu.delegate.layers.reduction import Reduce, ReduceOp
from tfemu.delegate.lowering.builder import normalize_axis
from tfemu.delegate.lowering.combining.reduction import drop_axes, reduced_axes
from tfemu.parsers import options

_ELEMENTWISE = """
    RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU ELU GELU HARD_SWISH LOGISTIC TANH SIN COS CEIL FLOOR ROUND
    SIGN LOGICAL_NOT NEG ABS SQUARE EXP LOG SQRT RSQRT ZEROS_LIKE CAST QUANTIZE DEQUANTIZE MAXIMUM MINIMUM POW
    ATAN2 LOGICAL_AND LOGICAL_OR BITWISE_XOR ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD SQUARED_DIFFERENCE EQUAL
    NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL SELECT SELECT_V2
""".split()  # noqa: SIM905
# These fail on some integers in their second operand.
_PARTIAL = ("DIV", "FLOOR_DIV", "FLOOR_MOD", "POW")
_UNSCALED = (np.float32, np.int32, np.int64)
_REDUCTIONS = {
    "SUM": ReduceOp.SUM,
    "MEAN": ReduceOp.SUM,
    "REDUCE_PROD": ReduceOp.PROD,
    "REDUCE_MAX": ReduceOp.MAX,
    "REDUCE_MIN": ReduceOp.MIN,
    "REDUCE_ANY": ReduceOp.ANY,
    "REDUCE_ALL": ReduceOp.ALL,
}


@bounds(*_ELEMENTWISE)
def elementwise(op: Sizing, *inputs: Bounded) -> Bounded:
    name, operands = op.builder.operator.name, list(inputs)
    tensors = [*op.builder.outputs, *(x.value.tensor for x in inputs)]
    static_if(not any(each and each.quantization and each.quantization.per_channel for each in tensors))
    rank, sizes = max(x.rank for x in inputs), list[Size]()
    # SELECT aligns its condition with the first axis, and allows no other broadcasting.
    static_if(name != "SELECT" or all(x.rank == rank for x in inputs))
    for axis in range(-rank, 0):
        spanning = [i for i, x in enumerate(operands) if x.rank >= -axis and not x.sizes[axis].equals(1)]
        parts = [(operands[i], operands[i].rank + axis) for i in spanning]
        fitted = _broadcast(op, parts) if parts else []
        sizes.append(fitted[0].sizes[axis] if fitted else Size(1))
        for i, x in zip(spanning, fitted, strict=True):
            operands[i] = x
    may_fail = name in _PARTIAL and inputs[-1].value.dtype.kind != "f"
    if may_fail:
        static_if(inputs[-1].value.dtype.itemsize > 2)
        operands[-1] = op.masked(operands[-1], 1)
    (result,) = op.lower(*operands)
    static_if(may_fail or not any(isinstance(node.layer, Check) for node in op.builder.nodes))
    return Bounded(result, tuple(sizes))


def _broadcast(op: Sizing, parts: Sequence[tuple[Bounded, int]]) -> list[Bounded]:
    """Give an axis of each tensor one size. Any that depends on data may turn out to be one."""
    build, sizes = op.builder, [x.sizes[axis] for x, axis in parts]
    if all(size.equals(sizes[0]) for size in sizes) or not any(size.factors for size in sizes):
        return op.matched(parts, "sizes {} and {} do not broadcast")
    total = min(sizes, key=lambda size: bool(size.factors))
    capacity = max(x.value.shape[axis] for x, axis in parts) if total.factors else total.offset
    for size in sizes if total.factors else ():
        is_one = op.compare(total, Comparison.EQUAL, 1)
        total = Size.of(build.select(is_one, op.scalar(size), op.scalar(total)))
    fitted = []
    for (x, axis), size in zip(parts, sizes, strict=True):
        is_one, is_all = (op.compare(size, Comparison.EQUAL, other) for other in (1, total))
        fits = build.binary(BinaryOp.LOGICAL_OR, is_one, is_all)
        op.check([fits], "sizes {} and {} do not broadcast", op.scalar(size), op.scalar(total))
        indices = build.select(is_one, 0, op.count_up(capacity))
        fitted.append(op.taken(x, axis, indices, total) if size.factors else x)
    return fitted


@bounds(*_REDUCTIONS)
def reduce(op: Sizing, x: Bounded, axis: Bounded) -> Bounded:
    build, name = op.builder, op.builder.operator.name
    axes, kind, dtype = reduced_axes(build, x.value, axis.value), _REDUCTIONS[name], x.value.dtype
    keeps = build.options(options.ReducerOptions).keep_dims
    sizes = [Size(1) if i in axes else size for i, size in enumerate(x.sizes) if keeps or i not in axes]
    for each in sorted(set(axes).intersection(x.axes)):
        static_if(dtype in ([np.bool_] if kind in (ReduceOp.ANY, ReduceOp.ALL) else _UNSCALED))
        fill = np.full((x.value.shape[each], *[1] * (x.rank - each - 1)), kind.identity(dtype))
        if dtype.kind == "f" and kind in (ReduceOp.MAX, ReduceOp.MIN):
            # The last finite value is the result for no elements, but must lose to an infinite one.
            fill[1:] *= np.inf
        x = op.masked(x, fill, [each])
    if name != "MEAN" or set(axes).isdisjoint(x.axes):
        return Bounded(op.lower(x, axis)[0], tuple(sizes))
    static_if(dtype == np.float32)
    count = op.scalar(x.sizes[axes[0]])
    for each in axes[1:]:
        count = build.binary(BinaryOp.MUL, count, op.scalar(x.sizes[each]))
    mean = build.binary(BinaryOp.DIV, build.add(Reduce(kind, axes, dtype), x.value), build.cast(count, dtype))
    return Bounded(drop_axes(build, mean, axes), tuple(sizes))


@bounds("ARG_MAX", "ARG_MIN")
def arg_extreme(op: Sizing, x: Bounded, axis: Bounded) -> Bounded:
    static_if(axis.value.size == 1)
    along, dtype = normalize_axis(op.constants(axis)[0], x.rank), x.value.dtype
    if along in x.axes:
        static_if(dtype.kind in "fiu")
        op.check([op.compare(x.sizes[along], Comparison.GREATER, 0)], "its axis is empty")
        worst = (ReduceOp.MAX if op.builder.operator.name == "ARG_MAX" else ReduceOp.MIN).identity(dtype)
        x = op.masked(x, worst * np.inf if dtype.kind == "f" else worst, [along])
    return Bounded(op.lower(x, axis)[0], x.sizes[:along] + x.sizes[along + 1 :])


@bounds("CUMSUM")
def cumulative_sum(op: Sizing, x: Bounded, axis: Bounded) -> Bounded:
    return Bounded(op.lower(op.masked(x, 0), axis)[0], x.sizes)


@bounds("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION")
def along_rows(op: Sizing, x: Bounded) -> Bounded:
    name = op.builder.operator.name
    if x.rank - 1 in x.axes:
        static_if(x.value.dtype == np.float32)
        static_if(name != "SOFTMAX" or op.builder.options(options.SoftmaxOptions).beta > 0)
        x = op.masked(x, 0 if name == "L2_NORMALIZATION" else -np.inf, [x.rank - 1])
    return Bounded(op.lower(x)[0], x.sizes)


@bounds("FULLY_CONNECTED")
def fully_connected(op: Sizing, x: Bounded, weights: Bounded, bias: Bounded | None = None) -> Bounded:
    static_if(weights.rank == 2 and not (bias and bias.axes) and len(op.builder.outputs) == 1)
    op.afford(x.value.size * weights.value.shape[0])
    if 1 in weights.axes:
        # Old converters write a product of two matrices so. An input of another depth would be reshaped.
        static_if(bias is None and x.rank == 2 and x.sizes[1].equals(weights.sizes[1]))
        x, weights = _contracted(op, (x, 1), (weights, 1))
    elif not op.builder.options(options.FullyConnectedOptions).keep_num_dims:
        x = reshaped(op, x, [Size(-1), weights.sizes[1]])
    static_if(x.rank and x.sizes[-1].equals(weights.sizes[1]) and not (weights.axes and bias))
    return Bounded(op.lower(x, weights, bias)[0], replaced(x.sizes, x.rank - 1, weights.sizes[0]))


@bounds("BATCH_MATMUL")
def batch_matmul(op: Sizing, a: Bounded, b: Bounded) -> Bounded:
    chosen = op.builder.options(options.BatchMatMulOptions)
    static_if(min(a.rank, b.rank) >= 2)
    rows, columns = a.sizes[-1 if chosen.adj_x else -2], b.sizes[-2 if chosen.adj_y else -1]
    a, b = _contracted(op, (a, a.rank - 1 - chosen.adj_x), (b, b.rank - 2 + chosen.adj_y))
    (result,) = op.lower(a, b)
    op.afford(result.size * a.value.shape[-1 - chosen.adj_x])
    batches = list(map(Size, result.shape[:-2]))
    for x, other in (a, b), (b, a):
        for axis in (axis - x.rank for axis in x.axes if axis < x.rank - 2):
            static_if(prod(other.value.shape[:-2]) == 1 and all(i >= other.rank - 2 for i in other.axes))
            batches[axis + 2] = x.sizes[axis]
    return Bounded(result, (*batches, rows, columns))


def _contracted(op: Sizing, *parts: tuple[Bounded, int]) -> list[Bounded]:
    """Return two factors with zeros in the padding of the axes that are summed over."""
    static_if(all(x.value.dtype == np.float32 for x, _ in parts))
    matched = op.matched(parts, "it cannot multiply rows of {} by columns of {}")
    return [op.masked(x, 0, [axis]) for x, (_, axis) in zip(matched, parts, strict=True)]
