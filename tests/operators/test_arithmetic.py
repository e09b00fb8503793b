import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from tests.operators.cases import Case, Const, In, Out, each_case
from tests.operators.codes import SPECIAL_FLOATS, every_code, fed, scales, zero_points
from tests.operators.results import assert_fails, assert_gives
from tests.support.models import ModelBuilder
from tests.support.oracle import BACKEND_ORDERS, TRANSCENDENTAL, run_tfemu
from tfemu.errors import ModelError, RunError
from tfemu.parsers.enums import ActivationFunctionType as Activation
from tfemu.parsers.options import AddOptions, DivOptions, MulOptions, SubOptions

OPTIONS = {"ADD": AddOptions, "SUB": SubOptions, "MUL": MulOptions, "DIV": DivOptions}
BIT_FIELDS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32]
PLAIN_TYPES = {
    "ADD": [np.float32, np.float16, np.int16, np.int32, np.int64],
    "SUB": [np.float32, np.int32, np.int64],
    "MUL": [np.float32, np.float16, np.int16, np.int32, np.int64, np.uint32],
    "DIV": [np.float32],
    "MAXIMUM": [np.float32, np.float16, np.int8, np.uint8, np.int16, np.int32, np.int64],
    "MINIMUM": [np.float32, np.float16, np.int8, np.uint8, np.int16, np.int32, np.int64],
    "SQUARED_DIFFERENCE": [np.float32, np.int32],
    "FLOOR_DIV": [np.float32],
    "FLOOR_MOD": [np.float32],
    "LOGICAL_AND": [bool],
    "LOGICAL_OR": [bool],
    "BITWISE_XOR": BIT_FIELDS,
}
DIVISORS = [-100, -7, -2, 1, 2, 3, 48, 127]
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def options(op, *fields):
    return OPTIONS[op](*fields) if op in OPTIONS else None


def plain(op, dtype, **keywords):
    return Case(op, [In((2, 1, 9), dtype), In((3, 9), dtype)], Out(dtype), options(op), **keywords)


def all_pairs(op, dtype, zero_point, activation=Activation.NONE):
    left = every_code(dtype, 0.031, zero_point - 5, shape=(-1, 1))
    right = every_code(dtype, 0.047, zero_point)
    output = Out(dtype, 0.09, zero_point - 20)
    return Case(op, [left, right], output, options(op, activation), name=f"all-pairs-{activation.name}")


def wide(op, left, right, output, *flags, name):
    operands = [In((3, 500), np.int16, left), In((3, 500), np.int16, right)]
    return Case(op, operands, Out(np.int16, output), options(op, Activation.NONE, *flags), name=name)


def quotients(dtype, dividends, zero_point, divisors):
    """LiteRT is undefined for dividends near zero, so these are far from it."""
    operands = [
        In((300, 1), dtype, 0.031, zero_point, between=dividends),
        fed(divisors, dtype, 0.2, zero_point),
    ]
    return Case("DIV", operands, Out(dtype, 0.09, zero_point), DivOptions())


def special(op):
    operands = [fed([[x] for x in SPECIAL_FLOATS]), fed(SPECIAL_FLOATS)]
    return Case(op, operands, Out(), options(op), name="special")


CASES = [
    *(plain(op, dtype) for op, dtypes in PLAIN_TYPES.items() for dtype in dtypes),
    *map(special, ["ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "FLOOR_MOD"]),
    *(all_pairs(op, np.int8, -3) for op in ["ADD", "SUB", "MUL", "SQUARED_DIFFERENCE"]),
    *(all_pairs(op, np.uint8, 120, Activation.RELU6) for op in ["ADD", "SUB", "MUL"]),
    *(wide(op, 1e-3, 7e-4, 1.1e-3, name="quantized") for op in ["ADD", "SUB", "MUL"]),
    *(
        wide(op, 2**-12, 2**-9, 2**-9, flag, name=f"shift-{flag}")
        for op in ["ADD", "SUB"]
        for flag in [True, False]
    ),
    *(
        Case(
            "ADD",
            [In((40,), dtype), Const((), dtype)],
            Out(dtype),
            AddOptions(activation),
            name=activation.name,
        )
        for dtype in [np.float32, np.int32]
        for activation in [Activation.RELU, Activation.RELU6, Activation.RELU_N1_TO_1, Activation.TANH]
    ),
    *(
        Case(
            "MUL",
            [In((999,), np.int16, 2**-15)] * 2,
            Out(dtype, 2**-7, zero),
            MulOptions(),
            name=f"narrow-{zero}",
        )
        for dtype, zero in [(np.int8, 0), (np.uint8, 128)]
    ),
    *(
        Case(op, [fed([6e4, -6e4], np.float16)] * 2, Out(np.float16), options(op), name="overflow")
        for op in ["ADD", "MUL"]
    ),
    plain("MUL", np.complex64, tolerance=TRANSCENDENTAL),
    Case("ADD", [In((0, 3)), In((1, 3))], Out(), AddOptions(), name="empty"),
    Case(
        "ADD", [In((), np.int8, 0.1, 4), In((), np.int8, 0.2)], Out(np.int8, 0.3), AddOptions(), name="scalar"
    ),
    Case(
        "MUL",
        [In((2, 70, 40, 9), np.int8, 0.1), In((2, 1, 1, 9), np.int8, 0.01)],
        Out(np.int8, 0.1),
        MulOptions(),
        name="bands",
    ),
    Case(
        "DIV",
        [fed([[INT32_MIN], [INT32_MAX], [-16777217]], np.int32), fed([-1, 1, 3, INT32_MIN], np.int32)],
        Out(np.int32),
        DivOptions(),
        name="large",
    ),
    quotients(np.int8, (-128, -64), 0, DIVISORS),
    quotients(np.uint8, (192, 255), 120, [0, 100, 119, 121, 123, 255]),
    quotients(np.int16, (64, 32767), 0, DIVISORS),
    Case("DIV", [In((9, 1), np.int32), fed(DIVISORS, np.int32)], Out(np.int32), DivOptions()),
    *(
        Case(op, [In((40, 1), dtype), fed(DIVISORS, dtype)], Out(dtype))
        for op, widest in [("FLOOR_DIV", []), ("FLOOR_MOD", [np.int64])]
        for dtype in [np.int8, np.int16, np.int32, *widest]
    ),
    *(
        Case(
            "RIGHT_SHIFT",
            [
                In((9, 1), t),
                fed([-1, 0, 1, 7, 15, 31, 40], np.int8) if t is np.int8 else In((30,), t, between=(0, 40)),
            ],
            Out(t),
        )
        for t in BIT_FIELDS
    ),
    *(Case("ADD_N", [In((3, 11), dtype)] * 4, Out(dtype)) for dtype in [np.float32, np.int32]),
    Case("POW", [In((5, 9), between=(0, 4)), In((9,))], Out(), tolerance=TRANSCENDENTAL),
    Case("POW", [In((5, 9)), Const((), values=3)], Out(), tolerance=TRANSCENDENTAL, name="cube"),
    Case("POW", [In((5, 9)), Const((), values=2)], Out(), tolerance=TRANSCENDENTAL, name="square"),
    Case("POW", [In((5, 9), np.int32, between=(-9, 9)), In((9,), np.int32, between=(0, 9))], Out(np.int32)),
    *(Case("ATAN2", [In((40,), t)] * 2, Out(t), tolerance=TRANSCENDENTAL) for t in [np.float32, np.float64]),
    Case("ATAN2", [In((40,), np.float16)] * 2, Out(np.float16)),
]


@each_case(CASES)
def test_matches_litert(case):
    case.check()


@settings(max_examples=12)
@given(st.sampled_from(["ADD", "SUB", "MUL"]), st.sampled_from([np.int8, np.uint8, np.int16]), st.data())
def test_any_scales_and_broadcast_shapes(op, dtype, data):
    shapes = data.draw(mutually_broadcastable_shapes(num_shapes=2, max_dims=5, max_side=6)).input_shapes
    left, right, output = (data.draw(st.tuples(scales(dtype, 4), zero_points(dtype))) for _ in range(3))
    activation = data.draw(st.sampled_from([Activation.NONE, Activation.RELU, Activation.RELU_N1_TO_1]))
    operands = [In(shapes[0], dtype, *left), In(shapes[1], dtype, *right)]
    Case(op, operands, Out(dtype, *output), options(op, activation, *[False] * (op != "MUL"))).check()


@given(st.lists(st.integers(INT32_MIN + 1, INT32_MAX).filter(bool), min_size=8, max_size=8))
def test_floor_div_is_exact_for_negative_and_large_integers(numbers):
    case = Case("FLOOR_DIV", [fed([[n] for n in numbers], np.int32), fed(numbers, np.int32)], Out(np.int32))
    case.check()
    assert_gives(case, [[a // b for b in numbers] for a in numbers])


@pytest.mark.parametrize(
    ("op", "dtype", "a", "b", "expected"),
    [
        ("FLOOR_DIV", np.float32, [2303, -7, 1], [48, 2, 0.1], [47, -4, 9]),
        (
            "FLOOR_DIV",
            np.int32,
            [2303, -7, 16777217, INT32_MIN],
            [48, 2, 1, -1],
            [47, -4, 16777217, INT32_MIN],
        ),
        ("FLOOR_MOD", np.int32, [INT32_MIN, -7], [-1, 2], [0, 1]),
    ],
)
def test_division_at_its_edges(op, dtype, a, b, expected):
    assert_gives(Case(op, [fed(a, dtype), fed(b, dtype)], Out(dtype)), expected)


@pytest.mark.parametrize(
    ("op", "dtype", "scale"),
    [
        ("FLOOR_DIV", np.float32, None),
        ("FLOOR_DIV", np.int32, None),
        ("FLOOR_MOD", np.int32, None),
        ("DIV", np.int32, None),
        ("DIV", np.int8, 0.5),
    ],
)
def test_zero_divisor_is_an_error(op, dtype, scale):
    case = Case(op, [fed([1, 2], dtype, scale), fed([1, 0], dtype, scale)], Out(dtype, scale))
    assert_fails(case, RunError, "division by zero")


def test_small_quantized_dividends_give_the_nearest_code():
    operands = [fed([0, 1, -1, 3], np.int8, 0.1), fed([100, 100, -7, 4], np.int8, 0.1)]
    assert_gives(Case("DIV", operands, Out(np.int8, 0.2)), [0, 0, 1, 4])


def test_negative_integer_exponent_is_an_error():
    assert_fails(
        Case("POW", [fed([2], np.int32), fed([-1], np.int32)], Out(np.int32)), RunError, "negative power"
    )


def test_shapes_that_do_not_broadcast_are_quoted():
    assert_fails(Case("ADD", [In((2, 3)), In((4,))], Out()), ModelError, r"\[2, 3\] and \[4\]")


def test_output_scale_far_finer_than_the_inputs():
    operands = [fed([0, 1, -1], np.int16, 1.0), fed([0, 0, 0], np.int16, 1.0)]
    assert_gives(Case("ADD", operands, Out(np.int16, 1 / 20000)), [0, 20000, -20000])


@pytest.mark.parametrize("backends", BACKEND_ORDERS.values(), ids=BACKEND_ORDERS)
def test_sum_that_is_an_output_and_is_consumed(backends):
    b = ModelBuilder()
    x, total, doubled = b.input([4], np.float32), b.tensor([4], np.float32), b.tensor([4], np.float32)
    b.op("ADD", [x, b.constant(np.float32([10]))], [total])
    b.op("MUL", [total, b.constant(np.float32([2]))], [doubled])
    results = run_tfemu(b.build([total, doubled]), [np.ones(4, np.float32)], backends=backends)
    assert [result.tolist() for result in results] == [[11] * 4, [22] * 4]


@pytest.mark.parametrize("backends", BACKEND_ORDERS.values())
def test_int16_squared_difference_rounds_as_tflite_micro(backends):
    a = In((5,), np.int16, 1e-4, values=[32767, -32768, 12345, -7, 0])
    b = In((5,), np.int16, 0.7e-4, values=[-32768, 32767, 999, 20000, 0])
    content, (inputs, _) = Case("SQUARED_DIFFERENCE", [a, b], Out(np.int16, 1e-3, shape=(5,))).build()
    assert run_tfemu(content, inputs, backends=backends)[0].tolist() == [31032, 31032, 1356, 1962, 0]
