"""What each arithmetic does that needs no real tool to check, and what a result says of it."""

import warnings

import numpy as np
import pytest

import tfemu
from tests.delegate.arithmetic.cases import quantized_cases, with_stored_shapes
from tests.delegate.arithmetic.oracle import emulated, largest_gap
from tests.delegate.arithmetic.test_real_tools import FLOOR_DIV, SUM_OVERFLOWS, detector
from tests.operators.cases import Case, Const, In, Out, ints
from tests.operators.codes import fed
from tests.operators.contractions import HYBRID_PER_CHANNEL, INT8
from tests.runtime import models
from tests.support.oracle import run_tfemu
from tfemu.delegate.targets.catalog import ARITHMETICS
from tfemu.delegate.targets.target import ROUNDINGS
from tfemu.errors import InputError
from tfemu.parsers import options

both_backends = pytest.mark.parametrize("backend", ["numpy", "jit"])

INTEGER_FLOOR_DIV = Case("FLOOR_DIV", [fed([-7, 7], np.int32), fed([2, 2], np.int32)], Out(np.int32))


def result(case, target=None, precision=None, backend="numpy"):
    content, runs = with_stored_shapes(case)
    return emulated(target, content, runs[:1], backend, precision)[0].ravel().tolist()


def product(scheme):
    operands = [scheme.input((2, 8)), scheme.filters((4, 8)), scheme.biases(4)]
    return with_stored_shapes(scheme.case("FULLY_CONNECTED", operands, 8, options.FullyConnectedOptions()))[0]


def stated(content, target, **choices):
    (row,) = tfemu.Interpreter(
        model_content=content, target=target, backends=["numpy"], **choices
    ).execution_plan()
    return row["arithmetic"]


def toml_target(folder, text):
    path = folder / "chip.toml"
    path.write_text(f'name = "chip"\nextends = "tflite-runtime"\n{text}\n')
    return path


def test_the_arithmetics_of_schema_1_keep_their_names():
    released = "reference tflite-runtime xnnpack tflite-micro armnn armnn-23.08 armnn-20.08 gpu ethos-u"
    assert set(released.split()) <= set(ARITHMETICS)


@both_backends
@pytest.mark.parametrize(
    ("target", "precision", "total"),
    [
        (None, None, 75264),
        ("gpu", None, 65504),
        ("gpu", "fp32", 75264),
        ("xnnpack:precision=fp16", None, np.inf),
        ("armnn:reduce-fp32-to-fp16=true", None, np.inf),
        (None, "fp16", np.inf),
        (None, "FP16: Overflow = Saturate", 65504),
        # From 16384 on, adding 6 rounds back down.
        (None, "fp16:accumulator=fp16", 16384),
    ],
)
def test_a_sum_that_float16_cannot_hold(target, precision, total, backend):
    assert result(SUM_OVERFLOWS, target, precision, backend) == [total]


@both_backends
@pytest.mark.parametrize(
    ("target", "quotients"),
    [
        (None, [47, 9, 1, -4]),
        ("armnn", [47, 9, 1, -4]),
        ("armnn@23.08", [47, 10, 1, -4]),
        ("gpu:precision=fp32", [47, 10, 1, -4]),
        ("gpu", [48, 10, 1, -4]),
    ],
)
def test_a_floored_float_quotient(target, quotients, backend):
    assert result(FLOOR_DIV, target, backend=backend) == quotients


def test_only_armnn_23_08_truncates_an_integer_quotient_and_it_warns():
    with pytest.warns(UserWarning, match="-7 by 2 gives -3"):
        assert result(INTEGER_FLOOR_DIV, "armnn@23.08") == [-3, 3]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert result(INTEGER_FLOOR_DIV, "armnn") == [-4, 3]


@pytest.mark.parametrize(("overflow", "expected"), [("inf", np.inf), ("saturate", 65504 - 40000)])
def test_a_narrow_sum_overflows_on_the_way(overflow, expected):
    weights = Const((1, 3), values=[1, 1, -1])
    case = Case("FULLY_CONNECTED", [fed([[40000] * 3]), weights], Out(), options.FullyConnectedOptions())
    assert result(case, precision=f"fp16:overflow={overflow}") == [40000]
    assert result(case, precision=f"fp16:accumulator=fp16:overflow={overflow}") == [expected]


@pytest.mark.parametrize(
    "case",
    [
        Case(
            "CONV_2D",
            [In((2, 7, 6, 4)), Const((6, 3, 2, 2)), Const((6,))],
            Out(),
            options.Conv2DOptions(0, 2, 1, 1, 2),
        ),
        Case(
            "DEPTHWISE_CONV_2D",
            [In((1, 5, 5, 2)), In((1, 2, 2, 6))],
            Out(),
            options.DepthwiseConv2DOptions(1, 1, 2),
        ),
        Case("BATCH_MATMUL", [In((2, 1, 3, 5)), In((4, 5, 2))], Out(), options.BatchMatMulOptions()),
        Case("AVERAGE_POOL_2D", [In((1, 5, 5, 2))], Out(), options.Pool2DOptions(0, 2, 1, 3, 3)),
        Case("MEAN", [In((3, 4, 5)), ints([0, 2])], Out(), options.ReducerOptions()),
        Case("SUM", [In((3, 0)), ints([1])], Out(), options.ReducerOptions()),
        Case("SUM", [In((3, 2)), ints([])], Out(), options.ReducerOptions(), name="no_axes"),
    ],
    ids=lambda case: case.id,
)
def test_narrow_sums_stay_near_the_true_ones(case):
    exact = np.array(result(case))
    narrow = result(case, precision="fp16:accumulator=fp16")
    np.testing.assert_allclose(narrow, exact, atol=0.005 * np.abs(exact).max())
    assert np.array_equal(np.float16(narrow), narrow)


@pytest.mark.parametrize("name", models.SAMPLES)
def test_half_precision_keeps_shapes_state_and_control_flow_working(name):
    content = models.SAMPLES[name]()
    assert tfemu.compare(content, against="numpy", precision="fp16", backends=["numpy"]).outputs


@pytest.mark.parametrize("target", ["armnn", "gpu", "gpu:precision=fp32"])
def test_computing_on_reals_stays_near_the_reference(target):
    """The real tools are for the slow tests. Bilinear resizing is coarser in the reference than in these."""
    for case in quantized_cases(np.int8, 0):
        content, runs = with_stored_shapes(case)
        if (
            tfemu.report(content, target).targets[0].verdicts[0].partition is not None
            and "RESIZE" not in case.op
        ):
            expected = run_tfemu(content, *runs, backends=("numpy",))
            assert largest_gap(emulated(target, content, runs), expected) <= 1, case.id


@both_backends
@pytest.mark.parametrize(
    ("rounding", "expected"),
    [("double", [1, 1, -1, 2, -2]), ("single", [0, 1, 0, 2, -1]), ("float32", [0, 0, 0, 2, -2])],
)
def test_a_toml_target_picks_its_rounding(tmp_path, rounding, expected, backend):
    x, weights = fed([[1], [2], [-2], [6], [-6]], np.int8, 1.0), Const((1, 1), np.int8, 1.0, values=[1])
    case = Case("FULLY_CONNECTED", [x, weights], Out(np.int8, 4.0), options.FullyConnectedOptions())
    assert result(case, toml_target(tmp_path, f'rounding = "{rounding}"'), backend=backend) == expected


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_every_operator_takes_every_rounding(tmp_path, rounding):
    target = toml_target(tmp_path, f'arithmetic = "reference"\nrounding = "{rounding}"')
    for case in (case for case in quantized_cases(np.int8, 0) if case.op != "ELU"):
        content, runs = case.build(1)
        expected = run_tfemu(content, *runs, backends=("numpy",))
        assert largest_gap(emulated(target, content, runs), expected) <= 1, case.id


@pytest.mark.parametrize("is_regular", [False, True])
def test_armnn_20_08_warns_that_it_loses_detections(is_regular):
    with pytest.warns(UserWarning, match="detections are lost"):
        assert result(detector(is_regular), "armnn@20.08") != result(detector(is_regular))


def test_a_toml_target_picks_its_precision(tmp_path):
    assert result(SUM_OVERFLOWS, toml_target(tmp_path, 'precision = "fp16"')) == [np.inf]


def test_a_result_names_its_arithmetic_and_the_report_agrees():
    content = product(INT8)
    for target in ("xnnpack", "tflite-micro", "armnn", "armnn:backends=CpuAcc", "gpu", "ethos-u55"):
        (reported,) = tfemu.report(content, target).to_dict()["targets"][0]["operators"]
        assert reported["arithmetic"] == stated(content, target)
    assert stated(content, "xnnpack")["name"] == "xnnpack"
    assert stated(content, "xnnpack", precision="fp16")["precision"] == "fp32"
    assert stated(content, "gpu")["precision"] == "fp16:accumulator=fp32:overflow=inf"
    assert stated(content, "ethos-u55")["verification"].startswith("not verified")
    assert stated(content, "xnnpack", force_cpu=0)["name"] == "litert"


@pytest.mark.parametrize(
    ("target", "scheme"), [("tflite-runtime", HYBRID_PER_CHANNEL), ("armnn:backends=CpuAcc", INT8)]
)
def test_what_has_no_model_is_computed_as_the_reference_and_flagged(target, scheme):
    content = product(scheme)
    used, inputs = stated(content, target), [scheme.input((2, 8)).draw(np.random.default_rng(0))]
    assert (used["name"], used["modelled"]) == ("reference", False)
    assert (
        largest_gap(emulated(target, content, [inputs]), run_tfemu(content, inputs, backends=("numpy",))) == 0
    )


@pytest.mark.parametrize(
    ("precision", "message"),
    [
        ("bf16", "unknown precision 'bf16'"),
        ("", "unknown precision"),
        (16, "not 16"),
        ("fp32:overflow=inf", "only fp16 takes"),
        ("fp16:acumulator=fp16", "did you mean accumulator"),
        ("fp16:overflow", "choose from inf, saturate"),
        ("fp16:overflow=inf:overflow=saturate", "sets overflow twice"),
    ],
)
def test_a_bad_precision_is_refused(precision, message):
    with pytest.raises(InputError, match=message):
        tfemu.Interpreter(model_content=product(INT8), precision=precision)
