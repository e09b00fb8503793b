"""Float functions written with simpler ones, for a target that lacks them."""

from math import pi, sqrt

import numpy as np

from tfemu.delegate.rewrites.core.builder import PatchBuilder
from tfemu.delegate.rewrites.core.emitting import apply, reduce
from tfemu.delegate.rewrites.core.rewrite import require, rewrite
from tfemu.delegate.rewrites.core.wires import Op, Wire, wire_like
from tfemu.parsers.enums import TensorType
from tfemu.parsers.options import ArgMaxOptions

_CLAMPS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
# A fit of logit(normal distribution function) / x in powers of x * x, the highest first. Up to the reach
# it gives GELU within 7e-8, and beyond it LOGISTIC has saturated.
_GELU_LOGIT = (
    3.62903998e-09,
    -2.67618353e-07,
    7.94896517e-06,
    -0.000110552645,
    -6.60345053e-05,
    0.0726682748,
    1.59576854,
)
_GELU_REACH = 6.0


def _float_input(op: Op) -> Wire:
    require(all(wire.is_float for wire in op.wires))
    return op.inputs[0]


@rewrite("SQUARE")
def square_as_product(b: PatchBuilder, op: Op) -> Wire:
    """Multiply the input by itself."""
    return apply(b, "MUL", _float_input(op), op.inputs[0])


@rewrite("MUL")
def product_as_square(b: PatchBuilder, op: Op) -> Wire:
    """Use SQUARE."""
    require(op.inputs[0] is op.inputs[1] and not op.option("fused_activation_function"))
    return apply(b, "SQUARE", _float_input(op))


@rewrite("SQUARED_DIFFERENCE")
def square_the_difference(b: PatchBuilder, op: Op) -> Wire:
    """Subtract, and multiply the difference by itself."""
    difference = apply(b, "SUB", _float_input(op), op.inputs[1])
    return apply(b, "MUL", difference, difference)


@rewrite("POW")
def power_as_products(b: PatchBuilder, op: Op) -> Wire:
    """Write a small whole power with MUL."""
    x, exponents = _float_input(op), np.unique(b.value(op.inputs[1]))
    require(
        x.shape == op.out.shape and len(exponents) == 1 and exponents[0] in (2, 3, 4),
        "its exponent is not 2, 3 or 4",
    )
    b.rounds()
    result = x
    for _ in range(int(exponents[0]) - 1):
        result = apply(b, "MUL", result, x)
    return result


@rewrite("ADD_N")
def sum_in_pairs(b: PatchBuilder, op: Op) -> Wire:
    """Use a chain of ADD."""
    total, *others = op.inputs
    for other in others:
        total = apply(b, "ADD", total, other)
    return total


@rewrite("NEG")
def negate_by_product(b: PatchBuilder, op: Op) -> Wire:
    """Multiply by -1."""
    require(op.out.type in (TensorType.FLOAT32, TensorType.INT32))
    return apply(b, "MUL", op.inputs[0], -1)


@rewrite("ABS")
def absolute_as_maximum(b: PatchBuilder, op: Op) -> Wire:
    """Take the larger of the input and its negative."""
    require(op.out.type in (TensorType.FLOAT32, TensorType.INT32))
    return apply(b, "MAXIMUM", op.inputs[0], apply(b, "MUL", op.inputs[0], -1))


@rewrite("CEIL")
def ceiling_as_floor(b: PatchBuilder, op: Op) -> Wire:
    """Use FLOOR on the negated input."""
    return apply(b, "MUL", apply(b, "FLOOR", apply(b, "MUL", _float_input(op), -1)), -1)


@rewrite("RSQRT")
def divide_by_the_root(b: PatchBuilder, op: Op) -> Wire:
    """Divide 1 by the square root."""
    x = _float_input(op)
    return apply(b, "DIV", b.constant(1, x), apply(b, "SQRT", x))


@rewrite("DIV")
def multiply_by_the_reciprocal(b: PatchBuilder, op: Op) -> Wire:
    """Multiply by the reciprocal of its constant float divisor."""
    x = _float_input(op)
    require(op.inputs[1].is_constant and not op.option("fused_activation_function"))
    divisors = b.value(op.inputs[1])
    require(
        ((np.abs(divisors) > 1e-30) & (np.abs(divisors) < 1e30)).all(), "its divisor has no float reciprocal"
    )
    if (np.abs(np.frexp(divisors)[0]) != 0.5).any():
        b.rounds()
    return apply(b, "MUL", x, b.constant(1 / divisors, x))


@rewrite(" ".join(_CLAMPS))
def clamp_by_comparing(b: PatchBuilder, op: Op) -> Wire:
    """Use MAXIMUM and MINIMUM."""
    low, high = _CLAMPS[op.name]
    raised = apply(b, "MAXIMUM", _float_input(op), low)
    return raised if high is None else apply(b, "MINIMUM", raised, high)


@rewrite("LEAKY_RELU PRELU")
def leak_by_parts(b: PatchBuilder, op: Op) -> Wire:
    """Add the positive part to the scaled negative part."""
    x = _float_input(op)
    slope = op.inputs[1] if op.name == "PRELU" else op.option("alpha")
    return apply(b, "ADD", apply(b, "RELU", x), apply(b, "MUL", apply(b, "MINIMUM", x, 0), slope))


@rewrite("HARD_SWISH")
def hard_swish_by_parts(b: PatchBuilder, op: Op) -> Wire:
    """Write it with ADD, RELU6 and MUL."""
    x = _float_input(op)
    b.rounds()
    return apply(b, "MUL", x, apply(b, "MUL", apply(b, "RELU6", apply(b, "ADD", x, 3)), 1 / 6))


@rewrite("ELU")
def elu_by_parts(b: PatchBuilder, op: Op) -> Wire:
    """Write it with EXP, MINIMUM and RELU."""
    x = _float_input(op)
    b.rounds()
    return apply(
        b, "ADD", apply(b, "RELU", x), apply(b, "SUB", apply(b, "EXP", apply(b, "MINIMUM", x, 0)), 1)
    )


@rewrite("GELU")
def gelu_by_parts(b: PatchBuilder, op: Op) -> Wire:
    """Write it as the input times the LOGISTIC of a polynomial."""
    x = _float_input(op)
    b.rounds()
    near = apply(b, "MINIMUM", apply(b, "MAXIMUM", x, -_GELU_REACH), _GELU_REACH)
    square = apply(b, "MUL", near, near)
    first, *middle, last = (
        (2 * sqrt(2 / pi) * 0.044715, 2 * sqrt(2 / pi)) if op.option("approximate") else _GELU_LOGIT
    )
    total = apply(b, "MUL", square, first)
    for coefficient in middle:
        total = apply(b, "MUL", apply(b, "ADD", total, coefficient), square)
    return apply(b, "MUL", x, apply(b, "LOGISTIC", apply(b, "MUL", apply(b, "ADD", total, last), x)))


@rewrite("SOFTMAX")
def scale_before_softmax(b: PatchBuilder, op: Op) -> Wire:
    """Multiply by beta first."""
    x = _float_input(op)
    require(op.option("beta") != 1)
    b.rounds()
    centred = apply(b, "SUB", x, reduce(b, "REDUCE_MAX", x, -1))
    return b.again(op, [apply(b, "MUL", centred, op.option("beta"))], x.shape, beta=1.0)


@rewrite("LOG_SOFTMAX")
def log_softmax_by_parts(b: PatchBuilder, op: Op) -> Wire:
    """Write it with REDUCE_MAX, EXP, SUM and LOG."""
    x = _float_input(op)
    b.rounds()
    centred = apply(b, "SUB", x, reduce(b, "REDUCE_MAX", x, -1))
    return apply(b, "SUB", centred, apply(b, "LOG", reduce(b, "SUM", apply(b, "EXP", centred), -1)))


@rewrite("L2_NORMALIZATION")
def normalize_by_parts(b: PatchBuilder, op: Op) -> Wire:
    """Write it with MUL, SUM, SQRT and DIV."""
    x = _float_input(op)
    b.rounds()
    length = apply(b, "SQRT", reduce(b, "SUM", apply(b, "MUL", x, x), -1))
    return apply(b, "DIV", x, apply(b, "MAXIMUM", length, 1e-6))


@rewrite("ARG_MIN")
def least_as_greatest(b: PatchBuilder, op: Op) -> Wire:
    """Use ARG_MAX on the negated input."""
    x, axis = op.inputs
    require(x.is_float)
    out = wire_like(op.out, op.out.shape)
    return b.emit("ARG_MAX", [apply(b, "MUL", x, -1), axis], out, ArgMaxOptions(op.out.type))
