"""Rounding against its definition, and the transcendental functions against float64."""

import ctypes
import math
import sys

import numpy as np
import pytest

from tests.runtime.jit.machines import (
    MACHINES,
    best_machine_first,
    each_machine,
    fenced,
    run_graph,
    run_layer,
)
from tests.support.graphs import Sketch, constant
from tests.support.oracle import assert_same
from tfemu.delegate.layers.elementwise import (
    Binary,
    BinaryOp,
    Cast,
    Clamp,
    Compare,
    Comparison,
    Requantize,
    Select,
    Unary,
    UnaryOp,
)
from tfemu.delegate.quantization import Requantization, Rescale, Rounding
from tfemu.runtime.settings import Settings

# Multipliers below a half take a shorter way than a set with any other in it.
SMALL = [0, 2.0**-32, 0.7 * 2**-31, 2.0**-31, 0.9 * 2**-24, 2.0**-16, 3e-4, 1 / 255, 0.25, 0.3, 0.5 - 2**-32]
ANY = [*SMALL, 0.5, 0.75, 1 - 2**-31, 1, 1.5, 37.3, 2.0**14, -0.3, -(2.0**-9), -2.5]


def accumulators(multipliers, dtype):
    """Return a column for each multiplier: the limits, every magnitude, and both sides of many ties."""
    bits, rng = 31 if dtype == np.int32 else 47, np.random.default_rng(0)
    powers = [sign * 2**n + step for n in range(bits + 1) for sign in (-1, 1) for step in (-1, 0, 1)]
    common = np.concatenate([powers, rng.integers(-(2**bits), 2**bits, 999) >> rng.integers(0, bits, 999)])
    halves = np.concatenate([np.arange(-270, 270), np.arange(-33000, 33000, 331)])[:, None] + 0.5
    ties = np.rint(halves / np.where(multipliers, multipliers, 1))
    columns = [np.tile(common[:, None], len(multipliers)), *(ties + step for step in (-1, 0, 1))]
    return np.clip(np.concatenate(columns), -(2**bits), 2**bits - 1).astype(dtype)


@each_machine
@pytest.mark.parametrize("rounding", Rounding)
def test_a_stage_equals_its_definition(in_child, rounding, machine):
    for multipliers, source, dtype, zero_point, floor in [
        (SMALL, np.int32, np.int8, -7, -128),
        (SMALL * 3, np.int32, np.uint8, 200, 200),
        (SMALL, np.int32, np.int16, 0, -32767),
        (ANY, np.int32, np.int8, 127, -100),
        (ANY, np.int64, np.int16, 0, -32768),
        (ANY, np.int32, np.int32, 5, -(2**31)),
    ]:
        rescale = Rescale.of(multipliers, rounding)
        stage = Requantization.to(np.dtype(dtype), zero_point, rescale).clamped(floor, math.inf)
        x = accumulators(multipliers, source)
        result = in_child(run_layer, machine, Requantize(0, stage), x)
        np.testing.assert_array_equal(result, stage.apply(x), f"{source} to {dtype}")


def logistic(x):
    """As the reference kernel has it, which below -9 leaves out the division."""
    return np.where(x < -9, np.exp(x), 1 / (1 + np.exp(-x)))


# Each function in float64, and how many units in the last place it may be off. docs/jit.md quotes these.
FUNCTIONS = {
    UnaryOp.EXP: (np.exp, 1.5),
    UnaryOp.EXPM1: (np.expm1, 2.5),
    UnaryOp.LOG: (np.log, 1.5),
    UnaryOp.SIN: (np.sin, 2),
    UnaryOp.COS: (np.cos, 2),
    UnaryOp.TANH: (np.tanh, 3),
    UnaryOp.LOGISTIC: (logistic, 3),
    UnaryOp.ERFC: (np.vectorize(math.erfc), 8),
}
FLUSHING = (UnaryOp.LOGISTIC, UnaryOp.ERFC)
"""These may give 0 in place of a subnormal number."""


_POW = ctypes.CFUNCTYPE(*[ctypes.c_double] * 3)(
    ("pow", ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None))
)


def floats():
    """Return some of every exponent, NaN and subnormals included, and many where the functions bend."""
    patterns = np.arange(0, 2**32, 65521, np.uint32).view(np.float32)
    limits = [0.0, 1e-45, 2.0**-126, 1, 9, 87.33654, 88.72283, 88.72284, 103.97, 3.4028235e38, np.inf]
    close = [np.linspace(-110, 110, 20001), np.linspace(-11, 11, 20001), limits, np.negative(limits)]
    return np.concatenate([patterns, *map(np.float32, close)])


def errors_in_ulps(result, exact):
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
        same = (result == rounded) | (np.isnan(result) & np.isnan(exact))
        units = np.spacing(np.minimum(np.abs(rounded), np.float32(3e38)))
        return np.where(same, 0, np.nan_to_num(np.abs(result - exact) / units, nan=np.inf))


@each_machine
@pytest.mark.parametrize("op", FUNCTIONS)
def test_a_function_is_close_over_its_whole_range(in_child, op, machine):
    (function, allowed), x = FUNCTIONS[op], floats()
    with np.errstate(all="ignore"):
        exact = function(x.astype(np.float64))
    result = in_child(run_layer, machine, Unary(op), x)
    errors = errors_in_ulps(result, exact)
    if op in FLUSHING:
        errors[(result == 0) & (exact < np.finfo(np.float32).tiny)] = 0
    assert errors.max() <= allowed, f"at {x[errors.argmax()]}"


@best_machine_first
def test_a_power_is_close_and_has_the_special_cases_of_c(in_child, machine):
    special = np.float32([0, 1e-45, 0.5, 0.999, 1, 1.001, 2, 3, 7.5, 2**24 - 1, 2**24, 3e38, np.inf, np.nan])
    exponents = np.concatenate([special, -special])[:, None]
    bases = np.concatenate([exponents.ravel(), floats()[::40]])
    with np.errstate(all="ignore"):
        exact = np.vectorize(_POW)(bases.astype(np.float64), exponents.astype(np.float64))
    result = in_child(run_layer, machine, Binary(BinaryOp.POW), bases, exponents)
    assert errors_in_ulps(result, exact).max() <= 0.51
    assert np.array_equal(np.signbit(result[exact == 0]), np.signbit(exact[exact == 0]))


@best_machine_first
def test_each_step_on_halves_is_rounded_as_in_numpy(in_child, machine):
    if not MACHINES[machine].isa.converts_halves:
        pytest.skip("this instruction set leaves float16 to numpy")
    in_child(check_steps_on_halves, machine)


def check_steps_on_halves(machine):
    s, x = Sketch(), np.arange(0, 2**16, 7, dtype=np.uint16).view(np.float16)
    a = s.input(x.shape, x.dtype)
    y = s.add(Binary(BinaryOp.SUB), s.add(Binary(BinaryOp.MUL), a, constant(1.001, x.dtype)), a)
    graph = s.graph(s.add(Select(), s.add(Compare(Comparison.LESS), a, y), s.add(Clamp(-0.3, 0.7), y), a))
    with np.errstate(all="ignore"), fenced(machine) as settings:
        assert_same(run_graph(graph, [x], settings), run_graph(graph, [x], Settings(("numpy",))))


@each_machine
def test_halves_convert_as_in_numpy(in_child, machine):
    if not MACHINES[machine].isa.converts_halves:
        pytest.skip("this instruction set leaves float16 to numpy")
    halves = np.arange(1, 2**16, dtype=np.uint16).view(np.float16)
    for x, dtype in ((halves, np.float32), (floats(), np.float16)):
        with np.errstate(all="ignore"):
            expected = x.astype(dtype)
        np.testing.assert_array_equal(in_child(run_layer, machine, Cast(np.dtype(dtype)), x), expected)
