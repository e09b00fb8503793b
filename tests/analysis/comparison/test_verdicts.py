from dataclasses import replace

import numpy as np
import pytest

import tfemu
from tests.analysis.comparison.faults import (
    FAULTS,
    GUILTY,
    device_tensors,
    network,
    save_dump,
    suspects,
    wrong_bias,
    wrong_scale,
)
from tests.runtime.models import apply
from tests.support.corpus import corpus_model, corpus_models, needs_corpus
from tests.support.models import ModelBuilder
from tfemu.analysis.comparison.allowances import FUNCTION, allowance_for
from tfemu.errors import InputError
from tfemu.parsers import options
from tfemu.parsers.reader import read_model
from tfemu.runtime.fallback.litert_model import Rejected

MODEL = network()
FLOAT = network(quantized=False)
OUTPUT = MODEL.subgraphs[0].operators[GUILTY].outputs[0]


def judged(tmp_path, model, tensors, **choices):
    return tfemu.compare(model, side=save_dump(tmp_path, tensors), **choices)


@pytest.mark.parametrize("model", [MODEL, FLOAT], ids=["int8", "float32"])
def test_a_sound_device_only_rounds(tmp_path, model):
    comparison = judged(tmp_path, model, device_tensors(model))
    assert comparison.passed
    assert comparison.counts["rounding"] > 0


@pytest.mark.parametrize("fault", FAULTS)
def test_only_the_faulty_operator_is_suspect(tmp_path, fault):
    comparison = judged(tmp_path, MODEL, device_tensors(MODEL, FAULTS[fault](MODEL, GUILTY)))
    assert suspects(comparison) == [GUILTY]
    assert f"operator {GUILTY} (CONV_2D)" in comparison.summary
    later = comparison.operators[GUILTY + 1]
    assert later.accumulated.differing > 10 * later.local.differing


@pytest.mark.parametrize(
    ("faulty", "cause"),
    [
        (wrong_bias(MODEL, GUILTY, -0.25), "wrong bias"),
        (wrong_bias(MODEL, GUILTY, 0.98, 3), "channel 3"),
        (wrong_scale(MODEL, GUILTY, 1.012), "away from zero"),
    ],
)
def test_an_error_of_one_step_is_suspect_if_systematic(tmp_path, faulty, cause):
    first = judged(tmp_path, MODEL, device_tensors(MODEL, faulty)).first_suspect
    assert (first.index, first.local.max_steps) == (GUILTY, 1)
    assert cause in first.reason


def test_a_small_float_fault(tmp_path):
    assert suspects(judged(tmp_path, FLOAT, device_tensors(FLOAT, wrong_bias(FLOAT, GUILTY, 0.01)))) == [
        GUILTY
    ]


def test_the_figures_of_a_known_error(tmp_path):
    b = ModelBuilder()
    y = apply(
        b, "RESHAPE", [b.input([4], np.int8, 0.5), b.constant(np.int32([2, 2]))], [2, 2], np.int8, scale=0.5
    )
    tensors = {0: np.int8([3, 4, 0, 127]), y: np.int8([[3, 4], [2, 127]])}
    (row,) = judged(tmp_path, b.build([y]), tensors).to_dict()["operators"]
    local = row["local"]
    assert (row["verdict"], row["accumulated"]) == ("suspect", local)
    assert (local["max_steps"], local["max_abs"], local["differing"], local["rmse"]) == (2, 1, 0.25, 0.5)
    assert local["sqnr_db"] == pytest.approx(10 * np.log10(16154 / 4))
    assert local["cosine"] == pytest.approx((16154 / 16158) ** 0.5)
    assert local["saturated"] == [0.25, 0.25]
    assert local["histogram"] == {"centers": [-2, -1, 0, 1, 2], "counts": [0, 0, 3, 0, 1]}
    assert (local["worst"]["index"], local["worst"]["got_stored"], local["worst"]["got"]) == ([1, 0], 2, 1)


@pytest.mark.parametrize("wrong", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_blamed_where_it_starts(tmp_path, wrong):
    b = ModelBuilder()
    middle = apply(b, "NEG", [b.input([2], np.float32)], [2])
    model = b.build([apply(b, "NEG", [middle], [2])])
    comparison = judged(
        tmp_path, model, {0: np.float32([1, 2]), 1: np.float32([-1, wrong]), 2: np.float32([1, -wrong])}
    )
    assert [row.verdict for row in comparison.operators] == ["suspect", "exact"]
    assert getattr(comparison.first_suspect.local, str(wrong)) == [1, 0]


def test_float16_rounding_is_allowed_and_its_overflow_is_not(tmp_path):
    assert tfemu.compare(FLOAT, side="numpy", precision="fp16").passed
    b = ModelBuilder()
    y = apply(b, "SUM", [b.input([20000], np.float32), b.constant(np.int32([0]))], [])
    assert suspects(
        tfemu.compare(b.build([y]), np.full(20000, 6, np.float32), side="numpy", precision="fp16")
    ) == [0]


def test_a_sum_that_cancels_is_measured_by_its_terms(tmp_path):
    b = ModelBuilder()
    y = apply(b, "MEAN", [b.input([2], np.float32), b.constant(np.int32([0]))], [])
    for result, passes in (3.1e-7, True), (3.1e-3, False):
        tensors = {0: np.float32([1.1, -1.1000001]), y: np.float32(result)}
        assert judged(tmp_path, b.build([y]), tensors).passed is passes


@pytest.mark.parametrize(
    ("chosen", "verdict"), [(0, "exact"), (2, "rounding"), (1, "suspect"), (7, "suspect")]
)
def test_argmax_may_break_a_tie_its_own_way(tmp_path, chosen, verdict):
    b = ModelBuilder()
    y = apply(
        b,
        "ARG_MAX",
        [b.input([3], np.float32), b.constant(np.int32(0))],
        [],
        np.int32,
        options.ArgMaxOptions(2),
    )
    (row,) = judged(tmp_path, b.build([y]), {0: np.float32([5, 1, 5]), y: np.int32(chosen)}).operators
    assert row.verdict == verdict


def test_a_wrong_shape_is_found_though_nothing_can_run_after_it(tmp_path):
    tensors = device_tensors(MODEL)
    tensors[OUTPUT] = tensors[OUTPUT][:, 1:-1, 1:-1]
    comparison = judged(tmp_path, MODEL, tensors)
    assert "has shape [1, 10, 10, 8], where [1, 12, 12, 8]" in comparison.first_suspect.reason
    assert comparison.first_suspect.index == GUILTY


def test_limits_on_the_outputs(tmp_path):
    tensors = device_tensors(MODEL)
    error = judged(tmp_path, MODEL, tensors).outputs[0].error
    assert error.max_steps >= 1
    assert judged(tmp_path, MODEL, tensors, max_steps=error.max_steps, atol=error.max_abs).passed
    for limit in {"max_steps": error.max_steps - 1}, {"atol": error.max_abs * 0.9}, {"rtol": 1e-4}:
        comparison = judged(tmp_path, MODEL, tensors, **limit)
        assert (comparison.passed, comparison.suspects, comparison.outputs[0].verdict) == (
            False,
            [],
            "suspect",
        )


def test_steps_are_counted_through_a_dequantize_and_no_limit_is_ignored(tmp_path):
    b = ModelBuilder()
    codes = apply(b, "QUANTIZE", [b.input([1], np.float32)], [1], np.int8, scale=0.1)
    model = b.build([apply(b, "DEQUANTIZE", [codes], [1])])
    tensors = {0: np.float32([0.26]), 1: np.int8([2]), 2: np.float32([0.2])}
    assert [judged(tmp_path, model, tensors, max_steps=most).passed for most in (0, 1)] == [False, True]
    with pytest.raises(InputError, match="the dump lacks output"):
        judged(tmp_path, model, {0: tensors[0], 1: tensors[1]}, atol=1)
    with pytest.raises(InputError, match="no output is quantised"):
        tfemu.compare(FLOAT, max_steps=1)


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_planted_in_resnet8(tmp_path, fault):
    model = replace(read_model(corpus_model("mlperf_tiny_resnet8_int8")), source=None)
    assert suspects(judged(tmp_path, model, device_tensors(model, FAULTS[fault](model, 2)))) == [2]


@pytest.mark.parametrize("kernels", ["xnnpack", "optimized"])
def test_the_softmax_of_resnet8_is_not_blamed(kernels):
    path = corpus_model("mlperf_tiny_resnet8_int8")
    batch = np.random.default_rng(0).integers(-30, 30, (4, 32, 32, 3), np.int8)
    comparison = tfemu.compare(path, batch, side=f"litert:{kernels}")
    softmax = comparison.operators[-1]
    assert (softmax.op, softmax.verdict, comparison.passed) == ("SOFTMAX", "exact", True)
    assert softmax.accumulated.max_steps > 2


def size_marked(parameter):
    (path,) = parameter.values
    is_small = (
        path.stat().st_size < 100_000 and sum(t.size for t in read_model(path).subgraphs[0].tensors) < 1e6
    )
    return pytest.param(*parameter.values, id=parameter.id, marks=[] if is_small else [pytest.mark.slow])


@needs_corpus
@pytest.mark.parametrize(
    "path", [size_marked(each) for each in corpus_models("models", "converted", "cases")]
)
def test_xnnpack_has_no_suspect(path):
    try:
        comparison = tfemu.compare(path, side="litert:xnnpack")
    except Rejected as error:
        pytest.skip(str(error))
    # A real fault: variances in this model reach zero, and XNNPACK's RSQRT gives NaN for that.
    known = {"RSQRT"} if path.stem.startswith("magenta") else set()
    assert {row.op for row in comparison.suspects} <= known, comparison.summary
    assert comparison.failures == ()


@pytest.mark.parametrize(("factor", "slips"), [(2, False), (3, True)])
def test_resizing_may_differ_by_as_much_as_the_references_step_slips(factor, slips):
    b = ModelBuilder()
    x, y = (b.input([1, 24, 24, 4], np.int8, 0.1), b.tensor([1, 24 * factor, 24 * factor, 4], np.int8, 0.1))
    size = b.constant(np.int32([24 * factor] * 2))
    b.op("RESIZE_BILINEAR", [x, size], [y], options.ResizeBilinearOptions(half_pixel_centers=True), version=3)
    model = read_model(b.build([y]))
    (graph,) = model.subgraphs
    assert (allowance_for(graph, graph.operators[0]) != FUNCTION) == slips
    assert tfemu.compare(model, side="litert:xnnpack").passed


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min])
def test_a_mask_does_not_excuse_the_scores_beside_it(tmp_path, mask):
    b = ModelBuilder()
    y = apply(b, "ADD", [b.input([3], np.float32), b.constant(np.float32([0, 0, mask]))], [3])
    x = np.float32([1.1, 2.3, 3.7])
    right = x + np.float32([0, 0, mask])
    assert judged(tmp_path, b.build([y]), {0: x, y: right * np.float32(1 - 1e-6)}).passed
    assert not judged(tmp_path, b.build([y]), {0: x, y: right + np.float32([0.01, 0, 0])}).passed


def test_one_step_is_too_much_where_it_is_the_whole_result(tmp_path):
    b = ModelBuilder()
    y = apply(b, "ELU", [b.input([16], np.int8, 0.01)], [16], np.int8, scale=1.0)
    tensors = {0: np.full(16, 100, np.int8), y: np.zeros(16, np.int8)}
    assert "1 off in values up to 1" in judged(tmp_path, b.build([y]), tensors).first_suspect.reason


def test_small_probabilities_may_not_all_vanish(tmp_path):
    b = ModelBuilder()
    y = apply(
        b, "SOFTMAX", [b.input([1, 1000], np.float32)], [1, 1000], np.float32, options.SoftmaxOptions(1)
    )
    zeros = np.zeros((1, 1000), np.float32)
    assert suspects(judged(tmp_path, b.build([y]), {0: zeros, y: zeros})) == [0]


def test_rounding_that_ruins_an_output_fails_the_check():
    b = ModelBuilder()
    large = b.constant(np.float32(2048))
    shifted = apply(b, "ADD", [b.input([64], np.float32), large], [64])
    model = b.build([apply(b, "SUB", [shifted, large], [64])])
    comparison = tfemu.compare(model, np.linspace(0.1, 0.9, 64), side="numpy", precision="fp16")
    assert (comparison.suspects, comparison.passed) == ([], False)
    assert "leaves a signal-to-noise ratio of 0.0 dB" in comparison.summary
