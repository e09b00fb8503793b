"""XNNPACK's rules against the real delegate: loading, placement, partitions and values."""

import numpy as np
import pytest

from tests.delegate.targets.agreement import all_probes, corpus
from tests.delegate.targets.probe import Probe
from tests.delegate.targets.recordings import assert_recording_is_true, differing, recorded
from tests.delegate.targets.seeded_graphs import seeded_graphs
from tests.support.corpus import needs_corpus
from tests.support.models import ModelBuilder
from tfemu.analysis.confirmation import xnnpack
from tfemu.analysis.confirmation.values import cpu_outputs, seeded_inputs
from tfemu.delegate.targets import find_target
from tfemu.parsers.options import AddOptions, Conv2DOptions


def answers(cases):
    """A probe that LiteRT's CPU kernels do not run is no model."""
    target = find_target("xnnpack")
    return [
        xnnpack.ask(case.model, target) if cpu_outputs(case.model, seeded_inputs(case.model)) else None
        for case in cases
    ]


def test_every_probe_as_recorded():
    cases = all_probes()
    kept = recorded("xnnpack", cases)
    assert sum(bool(answer and answer.on_cpu) for answer in kept) > 900
    assert differing("xnnpack", cases, kept) == []


def test_some_seeded_graphs():
    cases = list(seeded_graphs(12, 24))
    assert differing("xnnpack", cases, answers(cases)) == []


@pytest.mark.parametrize("is_output", [False, True])
def test_an_unpacked_constant_cannot_be_an_output(is_output):
    b = ModelBuilder()
    x, unpacked, y = b.input([4], np.float32), b.tensor([4], np.float32), b.tensor([4], np.float32)
    b.op("DEQUANTIZE", [b.constant(np.ones(4, np.float16))], [unpacked])
    b.op("ADD", [x, unpacked], [y], AddOptions())
    cases = [Probe("unpacked", b.model([y, unpacked][: 1 + is_output]))]
    (answer,) = answers(cases)
    assert bool(answer.failure or answer.wrong) == is_output
    assert differing("xnnpack", cases, [answer]) == []


@pytest.mark.parametrize("stored", [(1, 4, 4, 2), ()])
def test_it_goes_by_the_shapes_in_the_file(stored):
    b = ModelBuilder()
    x, y = b.input([1, 4, 4, 2], np.float32), b.tensor(stored, np.float32)
    weights, bias = (b.constant(np.ones(shape, np.float32)) for shape in ((2, 1, 1, 2), 2))
    b.op("CONV_2D", [x, weights, bias], [y], Conv2DOptions(0, 1, 1))
    cases = [Probe("convolution", b.model([y]))]
    (answer,) = answers(cases)
    assert answer.partitions == bool(stored)
    assert differing("xnnpack", cases, [answer]) == []


@pytest.mark.slow
def test_the_recording():
    cases = all_probes()
    assert_recording_is_true("xnnpack", cases, answers(cases))


@pytest.mark.slow
def test_many_seeded_graphs():
    cases = list(seeded_graphs(1201, 500))
    assert differing("xnnpack", cases, answers(cases)) == []


@pytest.mark.slow
@needs_corpus
def test_real_models():
    cases, target = corpus(), find_target("xnnpack")
    assert differing("xnnpack", cases, [xnnpack.ask(case.model, target) for case in cases]) == [
        "dynamic_shapes_attention: false pass",
        "yolox_nano_dynamic_range: false pass",
    ]
