"""One-operator models under each target, against that target's real tool."""

import pkgutil
from importlib import import_module

import numpy as np
import pytest
from flatbuffers import flexbuffers

from tests import operators
from tests.delegate.arithmetic.cases import quantized_cases, with_stored_shapes
from tests.delegate.arithmetic.oracle import emulated, largest_gap, python_for, real_outputs
from tests.operators.cases import Case, Const, In, Out, ints
from tests.operators.codes import fed
from tests.operators.contractions import HYBRID, HYBRID_PER_CHANNEL
from tfemu.delegate.placement import assess
from tfemu.delegate.targets.precision import arithmetic_for
from tfemu.parsers import options
from tfemu.parsers.enums import ActivationFunctionType as Activation
from tfemu.parsers.reader import read_model

pytestmark = pytest.mark.filterwarnings("ignore:as in Arm NN")

SUM_OVERFLOWS = Case(
    "SUM", [fed(np.full((1, 112, 112, 1), 6)), ints([1, 2])], Out(), options.ReducerOptions(True)
)
FLOOR_DIV = Case("FLOOR_DIV", [fed([[2303, 1, 2047, -7]]), fed([[48, 0.1, 1024, 2]])], Out())
STORAGE = Case("RELU", [fed([[2049, 2051, 1.0007, 1e5, 3e-8, 1e-6, 65519, 65521, 0.1]])], Out())
HALF_ADD = Case("ADD", [fed([[6e4, 2048, 1]]), fed([[6e4, 3, 0.0007]])], Out(), options.AddOptions())
LONG_SUM = Case(
    "CONV_2D",
    [In((1, 8, 8, 256)), Const((64, 3, 3, 256)), Const((64,))],
    Out(),
    options.Conv2DOptions(0, 1, 1),
)


def detector(is_regular):
    """Return crowded boxes, with scores that often tie."""
    stored = {
        "max_detections": 12,
        "max_classes_per_detection": 1,
        "detections_per_class": 5,
        "num_classes": 3,
    }
    stored |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5, "use_regular_nms": is_regular}
    stored |= {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    boxes, scores = In((1, 80, 4), np.uint8, 0.02, 128), In((1, 80, 4), np.uint8, 1 / 32, between=(0, 31))
    operands = [boxes, scores, Const((80, 4), np.uint8, 1 / 256, between=(40, 200))]
    name, custom_options = f"regular-{is_regular}", bytes(flexbuffers.Dumps(stored))
    return Case(
        "TFLite_Detection_PostProcess", operands, [Out()] * 4, name=name, custom_options=custom_options
    )


def is_emulated(target, content):
    model = read_model(content)
    placement = assess(model, target)
    is_modelled = arithmetic_for(placement.target).for_operator(model.subgraphs[0], 0).is_modelled
    return placement.runs and placement.operators[0].partition is not None and is_modelled


def gaps(target, cases, backends=("numpy",), precision=None):
    """Return the largest difference from the real tool, for each case that it takes and runs."""
    python = python_for(target)
    jobs = [(case, with_stored_shapes(case)) for case in cases]
    jobs = [(case, job) for case, job in jobs if is_emulated(target, job[0])]
    answers = real_outputs(target, [job for _, job in jobs], python)
    return {
        case.id: max(largest_gap(emulated(target, *job, backend, precision), answer) for backend in backends)
        for (case, job), answer in zip(jobs, answers, strict=True)
        if answer is not None
    }


def assert_all_equal(found, at_least):
    assert {name: gap for name, gap in found.items() if gap} == {}
    assert len(found) >= at_least


def all_cases(*seeds):
    return [
        case
        for dtype in (np.int8, np.uint8, np.int16)
        for seed in seeds
        for case in quantized_cases(dtype, seed)
    ]


def test_xnnpack_is_equal_to_the_bit():
    assert_all_equal(gaps("xnnpack", all_cases(0), ("numpy", "jit")), at_least=58)


@pytest.mark.parametrize(
    ("result", "expected", "gap"),
    [
        ([1, np.nan], [1, 2], np.inf),
        ([1, 2], [1, np.nan], np.inf),
        ([3, np.nan, np.inf], [1, np.nan, np.inf], 2),
    ],
)
def test_a_nan_is_equal_only_to_a_nan(result, expected, gap):
    assert largest_gap([np.zeros(1), np.array(result)], [np.zeros(1), np.array(expected)]) == gap


def test_xnnpack_loses_a_nan_where_it_clamps():
    image = fed(np.reshape([5, 5, 5, 5, 5, 5, 5, np.nan], (1, 2, 4, 1)))
    cases = [
        Case(
            "AVERAGE_POOL_2D",
            [image],
            Out(),
            options.Pool2DOptions(1, n, n, n, n, fused),
            name=f"{n}-{fused}",
        )
        for n in (1, 2)
        for fused in range(4)
    ]
    cases.append(Case("EXP", [fed([0, np.nan])], Out()))
    assert_all_equal(gaps("xnnpack", cases, ("numpy", "jit")), at_least=9)
    assert emulated("xnnpack", *with_stored_shapes(cases[4]))[0].ravel().tolist() == [5, -np.inf]


def test_xnnpack_quantises_at_run_time_in_its_own_way():
    cases = []
    for scheme in (HYBRID, HYBRID_PER_CHANNEL):
        rows, image, bias = scheme.input((3, 20, 16)), scheme.input((2, 6, 6, 16)), scheme.biases(8)
        filters = scheme.filters((8, 3, 3, 16))
        cases += [
            scheme.case(
                "FULLY_CONNECTED", [rows, scheme.filters((8, 16)), bias], 16, options.FullyConnectedOptions()
            ),
            scheme.case("BATCH_MATMUL", [rows, scheme.filters((16, 8), 1)], 16, options.BatchMatMulOptions()),
            scheme.case("CONV_2D", [image, filters, bias], 144, options.Conv2DOptions(0, 1, 1)),
            scheme.case(
                "TRANSPOSE_CONV",
                [ints([2, 12, 12, 8]), filters, image, bias],
                144,
                options.TransposeConvOptions(0, 2, 2),
            ),
        ]
    found = gaps("xnnpack", cases, ("numpy", "jit"))
    # One code that differed would move a result by a hundredth or so.
    assert {name: gap for name, gap in found.items() if gap > 2e-5} == {}
    assert len(found) == len(cases)


def test_micro_is_equal_to_the_bit():
    assert_all_equal(gaps("tflite-micro", all_cases(2)), at_least=66)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_tflite_runtime_is_equal_to_the_bit(dtype):
    assert_all_equal(gaps("tflite-runtime", quantized_cases(dtype, 0)), at_least=25)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "count"), [("xnnpack", 58), ("tflite-micro", 66), ("tflite-runtime", 100), ("armnn@20.08", 90)]
)
def test_many_scales_on_both_backends(target, count):
    assert_all_equal(gaps(target, all_cases(1, 2, 3), ("numpy", "jit")), at_least=3 * count)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "count"),
    [("xnnpack", 80), ("tflite-micro", 160), ("tflite-runtime", 260), ("armnn@20.08", 130)],
)
def test_the_quantised_cases_of_every_operator(target, count):
    """These have the odd shapes and options. Each is equal to the bit, or is flagged as having no model."""
    names = (module.name for module in pkgutil.iter_modules(operators.__path__))
    modules = [import_module(f"tests.operators.{name}") for name in names if name.startswith("test_")]
    cases = [case for module in modules for case in getattr(module, "CASES", ())]
    quantized = [case for case in cases if isinstance(case.outputs, Out) and case.outputs.scale]
    # A model with no input has no run to give a tool.
    fed_cases = [case for case in quantized if any(type(operand) is In for operand in case.inputs)]
    assert_all_equal(gaps(target, fed_cases), at_least=count)


@pytest.mark.slow
def test_armnn_suppresses_boxes_in_its_own_way():
    assert max(gaps("armnn@20.08", [detector(False), detector(True)]).values()) < 1e-6


@pytest.mark.slow
def test_armnn_applies_a_fused_tanh():
    fused = options.AddOptions(Activation.TANH)
    codes = (1, 400), np.uint8, 0.02, 128
    quantized = Case("ADD", [In(*codes), In(*codes)], Out(np.uint8, 0.03, 120), fused)
    found = gaps("armnn@20.08", [quantized, Case("ADD", [In((1, 9)), In((1, 9))], Out(), fused)])
    assert found == {"ADD-uint8": 0, "ADD-float32": pytest.approx(0, abs=1e-6)}


@pytest.mark.slow
def test_armnn_in_float16_sums_in_float32():
    # The results reach 512, where a step of float16 is a half.
    assert gaps("armnn@20.08:reduce-fp32-to-fp16=true", [LONG_SUM])[LONG_SUM.id] <= 0.5


@pytest.mark.slow
def test_xnnpack_in_float16():
    assert_all_equal(gaps("xnnpack:precision=fp16", [SUM_OVERFLOWS, STORAGE, HALF_ADD]), at_least=3)


@pytest.mark.slow
def test_the_gpu_goes_wrong_in_the_same_way():
    assert_all_equal(gaps("gpu", [SUM_OVERFLOWS, FLOOR_DIV, STORAGE, HALF_ADD]), at_least=4)


@pytest.mark.slow
def test_the_gpu_sums_a_convolution_in_float16():
    wide, narrow = (
        gaps("gpu", [LONG_SUM], precision=f"fp16:accumulator={each}") for each in ("fp32", "fp16")
    )
    assert narrow[LONG_SUM.id] < wide[LONG_SUM.id] / 2


@pytest.mark.slow
@pytest.mark.parametrize("target", ["gpu", "gpu:precision=fp32"])
def test_the_gpu_is_within_a_step_on_quantised_operators(target):
    kinds = "CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "MUL", "LOGISTIC", "SOFTMAX", "AVERAGE_POOL_2D"
    found = gaps(target, [case for case in quantized_cases(np.int8, 0) if case.op in kinds])
    assert max(found.values()) <= 1
    assert len(found) >= 9
