"""The GPU's rules against the real accelerator: loading, placement and values."""

from functools import partial

import pytest

from tests.delegate.targets.agreement import corpus
from tests.delegate.targets.gpu import real
from tests.delegate.targets.gpu.probes import operator_probes, pattern_probes, unseen_graphs
from tests.delegate.targets.recordings import assert_recording_is_true, differing, recorded
from tests.support.corpus import needs_corpus
from tfemu.analysis.confirmation import gpu
from tfemu.delegate.placement import assess
from tfemu.delegate.targets import find_target

RECORDINGS = {
    "gpu-operators": ("fp16", operator_probes),
    "gpu-patterns-fp32": ("fp32", pattern_probes),
    "gpu-patterns-fp16": ("fp16", pattern_probes),
    "gpu-graphs-fp32": ("fp32", partial(unseen_graphs, "fp32")),
    "gpu-graphs-fp16": ("fp16", partial(unseen_graphs, "fp16")),
}
_WRONG_WITH_NO_WARNING = [
    # On 8-bit data, these depend on wrapping, overflow or division by zero.
    "NEG int8[1x8x4x8] -> int8[1x8x4x8]",
    "CAST int8[1x4x4x8] -> uint8[1x4x4x8]",
    "CAST uint8[1x4x4x8] -> int8[1x4x4x8]",
    "REDUCE_PROD int8[1x4x8x4] const:int32[2] -> int8[1x1x1x4] keep_dims=True axes=[1, 2]",
    "DIV const:int8[] int8[3] -> int8[3]",
    # The output's steps are some 256 times finer than an input's.
    *(
        f"{code} int8[1x4x4x8] int8[1x4x4x8] -> int8[1x4x4x8] ratio={ratio}"
        for code in ("ADD", "MUL")
        for ratio in (253.44, 256, 258.56)
    ),
    # The converter writes no such weights: one scale for a hybrid depthwise filter, or a zero point.
    "DEPTHWISE_CONV_2D float32[1x12x12x4] const:int8[1x3x3x8] const:float32[8] -> float32[1x12x12x8] "
    "stride_w=1,stride_h=1,depth_multiplier=2",
    "DEPTHWISE_CONV_2D int8[1x12x12x4] const:int8[1x3x3x8] const:int32[8] -> int8[1x12x12x8] "
    "stride_w=1,stride_h=1,depth_multiplier=2 asymmetric",
    "TRANSPOSE_CONV const:int32[4] const:int8[8x3x3x4] int8[1x12x12x4] const:int32[8] -> int8[1x12x12x8] "
    "stride_w=1,stride_h=1 asymmetric",
]
KNOWN = {"gpu-operators": sorted(f"{label}: false pass" for label in _WRONG_WITH_NO_WARNING)}


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_disagreements_are_exactly_the_known_ones(name):
    precision, make = RECORDINGS[name]
    cases = make()
    answers = recorded(name, cases)
    assert sum(answer is not None for answer in answers) > 0.7 * len(cases)
    assert sorted(differing(f"gpu:precision={precision}", cases, answers)) == KNOWN.get(name, [])


def is_flagged(case, precision):
    placement = assess(case.model, f"gpu:precision={precision}")
    return not placement.runs or any(each.warnings for each in placement.operators)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_every_pattern_that_is_flagged_really_goes_wrong(precision):
    cases = pattern_probes()
    pairs = zip(cases, recorded(f"gpu-patterns-{precision}", cases), strict=True)
    sound = [case for case, answer in pairs if not (answer.failure or answer.wrong)]
    assert [case.label for case in sound if is_flagged(case, precision)] == []


def test_warnings_are_rare_on_sound_graphs():
    cases = unseen_graphs("fp32")
    pairs = zip(cases, recorded("gpu-graphs-fp32", cases), strict=True)
    sound = [case for case, answer in pairs if answer and not (answer.failure or answer.wrong)]
    assert (sum(is_flagged(case, "fp32") for case in sound), len(sound)) == (3, 391)


@pytest.fixture
def accelerator():
    if why_not := gpu.missing():
        pytest.skip(why_not)


@pytest.mark.slow
@pytest.mark.parametrize("name", RECORDINGS)
def test_the_recording(accelerator, name):
    precision, make = RECORDINGS[name]
    assert_recording_is_true(name, make(), list(real.answers(make(), precision)))


@pytest.mark.slow
@needs_corpus
def test_real_models(accelerator):
    cases, target = corpus(most_bytes=400_000), find_target("gpu:precision=fp32")
    assert differing(target, cases, [gpu.ask(case.model, target) for case in cases]) == [
        "group_norm_composite_external_buffers: false pass",
        "magenta_style_transfer_int8: false pass",
    ]
