"""What `delegate.fixed_point` computes, on int64 lanes and with the same bits."""

from tfemu.runtime.jit.requantize import doubling_high_product as product
from tfemu.runtime.jit.requantize import rounding_shift
from tfemu.runtime.jit.vector import BOOL, INT64, Vec, constant

_LARGEST = (1 << 31) - 1
_SQRT_HALF = 1518500250


def bit_length(x: Vec) -> Vec:
    name = "llvm.ctlz.i64" if x.lanes == 1 else f"llvm.ctlz.v{x.lanes}i64"
    return 64 - x.call_exact(name, constant(x.builder, False, BOOL))


def _one_over_one_plus(x: Vec) -> Vec:
    """Three Newton steps from 48/17 - 32/17 * d, in Q2.29."""
    half = x + (1 << 31) >> 1
    estimate = product(half, x.like(-1010580540)) + 1515870810
    for _ in range(3):
        estimate += product(estimate, (1 << 29) - product(half, estimate)) << 2
    return (estimate << 1).minimum(_LARGEST)


def reciprocal(x: Vec) -> tuple[Vec, Vec]:
    shift = bit_length(x) - 1
    return _one_over_one_plus((x << 62 - shift >> 31) - (1 << 31)), shift


def inverse_square_root(x: Vec) -> tuple[Vec, Vec]:
    pairs = 29 - bit_length(x.maximum(1)) >> 1
    half = rounding_shift(x << (2 * pairs + 8).maximum(0) >> 9, x.like(1))
    estimate = x.like(1 << 28)
    for _ in range(5):
        cube = (product(product(estimate, estimate), estimate) << 6).minimum(_LARGEST)
        estimate = product(estimate, x.like(3 << 27)) - product(half, cube) << 3
    mantissa = product(estimate, x.like(_SQRT_HALF)) << (pairs - 11).maximum(0)
    return mantissa.where(x > 1, _LARGEST), (pairs - 11).minimum(0).where(x > 1, 0)


def log(x: Vec, integer_bits: int) -> Vec:
    assert x.dtype == INT64
    excess, root = (bit_length(x) - 31).maximum(0), x.like(_SQRT_HALF)
    x >>= excess
    headroom, lower_headroom = 31 - bit_length(x), 31 - bit_length(product(x, root))
    r = (product(x << headroom, root) << 1).minimum(x << lower_headroom).minimum(_LARGEST)
    quarters = (-4 * headroom - 3).maximum(-4 * lower_headroom - 1) + 4 * (excess + integer_bits)
    centre = 1805811301
    p, q = r + (centre + 1) >> 1, 2 * (r - centre)
    square = product(q, q)
    numerator = product(q, r) + product(product(q, square), x.like(117049297))
    denominator = product(p, q + 1057819769 + product(square, x.like(127690142)))
    denominator += product(q, x.like(638450708))
    fraction = product(rounding_shift(numerator, x.like(6)), _one_over_one_plus(denominator))
    return product(quarters << 23, x.like(1488522236)) + fraction << 1
