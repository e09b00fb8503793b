"""Integer divisions and powers as steps of a formula. Operands that have no result fail the run."""

from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.fixed_point import bit_length, reciprocal
from tfemu.runtime.jit.formula import costs
from tfemu.runtime.jit.requantize import doubling_high_product, rounding_shift
from tfemu.runtime.jit.vector import INT64, Vec


@costs(80)
def divide(code: Code, a: Vec, b: Vec) -> Vec:
    code.fail_if(b.equals(0).any())
    if a.dtype.kind == "u":
        return a / b
    # The lowest integer over -1 would trap.
    return (-a).where(b.equals(-1), a / b.where(b.differs(-1), 1))


@costs(85)
def floor_remainder(code: Code, a: Vec, b: Vec) -> Vec:
    rest = a - divide(code, a, b) * b
    return (rest + b).where(rest.differs(0) & (rest ^ b < 0), rest)


@costs(30)
def power(code: Code, base: Vec, exponent: Vec) -> Vec:
    code.fail_if((exponent < 0).any())
    result, factor, bits = (code.variable(start) for start in (base.like(1), base, exponent))
    with code.forever() as leave_if:
        leave_if(~bits.get().differs(0).any())
        result.set(result.get() * factor.get().where((bits.get() & 1).differs(0), 1))
        factor.set(factor.get() * factor.get())
        bits.set(bits.get() >> 1)
    return result.get()


@costs(120)
def divide_codes(code: Code, a: Vec, b: Vec, mantissa: Vec, exponent: Vec) -> Vec:
    """Return the rescaled quotient of two centered codes, through a fixed-point reciprocal."""
    dividend = a.where(b > 0, -a).where(b.differs(0), 0).cast(INT64)
    inverse, shift = reciprocal(abs(b).maximum(1).cast(INT64))
    headroom = 31 - bit_length(abs(dividend + (dividend < 0).cast(INT64)))
    scaled = doubling_high_product(doubling_high_product(dividend << headroom, inverse), mantissa)
    return rounding_shift(scaled, (shift + headroom - exponent).clamp(0, 62))
