"""What Vela programs. No NPU runs here, so its tables and multipliers are read from the compiled file."""

import math

import numpy as np
import pytest

import tfemu
from tests.delegate.arithmetic.oracle import emulated
from tests.delegate.targets.ethos_u import asking
from tests.delegate.targets.ethos_u.test_placement import needs_vela
from tests.delegate.targets.probe import data, ints, probe, scaled, side_by_side, stored
from tfemu.parsers import options
from tfemu.parsers.writer import write_model

TARGET = "ethos-u55"


def q31(real):
    fraction, exponent = math.frexp(real)
    return round(fraction * 2**31), 31 - exponent


def rounded_twice(sums, mantissa, shift):
    high = (sums * mantissa + 2**30) >> 31
    return np.sign(high) * ((np.abs(high) + 2 ** (shift - 32)) >> (shift - 31))


def rounded_once(sums, mantissa, shift):
    return (sums * mantissa + 2 ** (shift - 1)) >> shift


@pytest.mark.parametrize("backend", ["numpy", "jit"])
@pytest.mark.parametrize(
    ("kind", "scale", "output_scale"), [("int8", 0.0213, 0.0197), ("int16", 0.00011, 0.00051)]
)
def test_fully_connected_rounds_as_vela_programs_it(kind, scale, output_scale, backend):
    rng, limits = np.random.default_rng(0), np.iinfo(kind)
    x = rng.integers(limits.min, limits.max, (256, 16), kind)
    weights, bias = rng.integers(-127, 128, (64, 16)), rng.integers(0, 2000, 64)
    operands = [
        data(x.shape, kind, scale),
        scaled(stored(data(weights.shape, "int8"), weights), 0.0071),
        scaled(ints(bias, "int64" if kind == "int16" else "int32"), scale * 0.0071),
    ]
    y = data((256, 64), kind, output_scale)
    model = probe("FULLY_CONNECTED", operands, y, options.FullyConnectedOptions()).model

    mantissa, shift = q31(float(np.float32(scale) * np.float32(0.0071)) / float(np.float32(output_scale)))
    if kind == "int16":
        mantissa, shift = (mantissa + 2**15) >> 16, shift - 16
    sums = x.astype(np.int64) @ weights.T + bias
    expected = (rounded_once if kind == "int16" else rounded_twice)(sums, mantissa, shift)
    expected = np.clip(expected, limits.min, limits.max)
    np.testing.assert_array_equal(emulated(TARGET, write_model(model), [[x]], backend)[0], expected)
    assert not np.array_equal(emulated(None, write_model(model), [[x]])[0], expected)
    if backend == "numpy" and not asking.vela.missing():
        # A channel's record has 40 bits of bias, 32 of multiplier and 8 of shift.
        record = int(bias[0]).to_bytes(5, "little") + mantissa.to_bytes(4, "little") + bytes([shift])
        assert record in asking.compiled(model, TARGET)


def tables(code, settings):
    rng = np.random.default_rng(1)
    for _ in range(6):
        x = data((1, 256), "int8", rng.uniform(0.01, 0.2), rng.integers(-60, 60))
        y = data((1, 256), "int8", rng.uniform(0.004, 0.1), rng.integers(-128, 0))
        yield probe(code, [x], data((1, 256), "int8", 1 / 256, -128) if code == "LOGISTIC" else y, settings)


@needs_vela
@pytest.mark.parametrize(
    ("code", "settings"),
    [
        *((code, None) for code in ("LOGISTIC", "TANH", "ELU", "EXP", "LOG", "HARD_SWISH")),
        ("GELU", options.GeluOptions(False)),
        ("GELU", options.GeluOptions(True)),
        ("LEAKY_RELU", options.LeakyReluOptions(0.3)),
    ],
)
def test_each_8_bit_table_is_in_the_compiled_file(code, settings):
    cases = list(tables(code, settings))
    model, codes = side_by_side(cases), np.arange(-128, 128, dtype=np.int8)[None]
    content = asking.compiled(model, TARGET)
    ours = emulated(TARGET, write_model(model), [[codes] * len(cases)])
    assert [table.tobytes() in content for table in ours] == [True] * len(cases)


def test_what_vela_rebuilds_has_no_model():
    case = probe(
        "SOFTMAX", [data((1, 8), "int8")], data((1, 8), "int8", 1 / 256, -128), options.SoftmaxOptions(1)
    )
    assert not tfemu.report(write_model(case.model), TARGET).targets[0].verdicts[0].arithmetic["modelled"]
