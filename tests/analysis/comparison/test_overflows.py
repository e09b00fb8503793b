"""Where TFLite's kernels overflow, tfemu gives the mathematical result and says which side is right."""

import platform

import numpy as np
import pytest

import tfemu
from tests.runtime.models import apply
from tests.support.models import ModelBuilder
from tests.support.oracle import BACKEND_ORDERS
from tfemu.analysis.summary import model_warnings
from tfemu.parsers import options
from tfemu.parsers.reader import read_model


def case(code, x, scale, constants, output_scale, right, operator_options=None):
    """`constants` are pairs of values and their scale."""
    b, right = ModelBuilder(), np.array(right)
    inputs = [b.input(x.shape, x.dtype, scale), *(b.constant(*each) for each in constants)]
    y = apply(b, code, inputs, right.shape, x.dtype, operator_options, scale=output_scale)
    return pytest.param(b.build([y]), x, right, id=f"{code} {x.dtype}")


ONE = np.ones((1, 1, 1, 1), np.int8)
WIDE_BIAS = np.int64([3 << 29]), 1.0
CASES = [
    case("PRELU", np.int16([-1000, 1000]), 1e-3, [(np.int16([8192] * 2), 2**-15)], 1e-3, [-250, 1000]),
    case("EXP", np.int16([-32000, 30000]), 100 / 32767, [], 1 / 32767, [0, 32767]),
    case("HARD_SWISH", np.int8([-100, -1, 0, 100]), 1e-3, [], 1.0, [0] * 4),
    case("SUB", np.int16([-5, 1, 30000]), 0.04, [(np.int16([0] * 3), 4e-6)], 1.8e-6, [-32768, 22222, 32767]),
    case("FULLY_CONNECTED", ONE[0, 0], 1.0, [(ONE[0, 0], 1.0), (np.int32([1 << 28]), 1.0)], 0.1, [[127]]),
    case(
        "CONV_2D",
        np.int16(ONE),
        1.0,
        [(ONE, 1.0), WIDE_BIAS],
        0.5,
        ONE * 32767.0,
        options.Conv2DOptions(0, 1, 1),
    ),
    case("BATCH_MATMUL", np.int16([[30000]]), 1.0, [(np.int16([[30000]]), 1.0)], 0.3, [[32767]]),
    case("REDUCE_PROD", np.int8([[100] * 6, [-100] + [90] * 5]), 1.0, [(np.int32([1]),)], 1.0, [127, -128]),
    case("TANH", np.int16([-20000, 20000]), 10.0, [], 2**-15, [-32767, 32767]),
]


@pytest.mark.parametrize(("model", "x", "right"), CASES)
def test_tfemu_is_right_and_the_reference_is_said_to_overflow(model, x, right):
    for backends in BACKEND_ORDERS.values():
        interpreter = tfemu.Interpreter(model_content=model, backends=backends)
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, x)
        interpreter.invoke()
        assert np.array_equal(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), right)
    comparison = tfemu.compare(model, x, side="numpy")
    assert (comparison.passed, comparison.suspects, comparison.outputs[0].verdict) == (False, [], "unchecked")
    assert "overflow in LiteRT's reference kernels at operator 0" in comparison.summary
    assert "can overflow in operator 0" in model_warnings(read_model(model))[0]


def test_a_target_warns_and_is_never_called_equal():
    model, x, _ = CASES[4].values
    with pytest.warns(UserWarning, match="can overflow in operator 0"):
        tfemu.Interpreter(model_content=model, target="tflite-micro")
    comparison = tfemu.compare(model, x, side="numpy:tflite-micro", against="numpy:tflite-micro")
    assert "the device may differ" in comparison.summary


def test_the_side_that_overflows_is_the_suspect_when_it_is_under_test():
    model, x, _ = CASES[2].values
    comparison = tfemu.compare(model, x, side="litert", against="numpy")
    assert "overflow in LiteRT's reference kernels" in comparison.first_suspect.reason


def test_the_other_operators_are_judged():
    b = ModelBuilder()
    x = apply(b, "HARD_SWISH", [b.input([4], np.int8, 1e-3)], [4], np.int8, scale=1.0)
    model = b.build([apply(b, "ADD", [x, x], [4], np.int8, scale=1.0)])
    rows = tfemu.compare(model, np.int8([-100, -1, 0, 100]), side="numpy").operators
    assert [(row.verdict, row.oracle_overflows) for row in rows] == [("unchecked", True), ("exact", False)]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only LiteRT's SSE kernel overflows")
def test_no_other_kernel_excuses_an_overflow_of_a_dynamic_range_product():
    b = ModelBuilder()
    inputs = [b.input([1, 4096], np.float32), b.constant(np.full((1, 4096), 127, np.int8), 0.01), None]
    asymmetric = options.FullyConnectedOptions(asymmetric_quantize_inputs=True)
    model = b.build([apply(b, "FULLY_CONNECTED", inputs, [1, 1], np.float32, asymmetric)])
    first = tfemu.compare(model, np.linspace(0, 1, 4096), side="numpy").first_suspect
    assert first.local.worst.got == pytest.approx(2600.96)
    assert "overflow in LiteRT's reference kernels" in first.reason
