"""Arm NN 23.08's real delegate, which `make test-armnn` builds and asks."""

import numpy as np
import pytest

from tests.delegate.targets.agreement import corpus
from tests.delegate.targets.armnn import faults, suites
from tests.delegate.targets.armnn.emulation import emulate
from tests.delegate.targets.armnn.oracle import ask, distance, inputs_of, is_built
from tests.delegate.targets.probe import Probe
from tests.delegate.targets.recordings import assert_recording_is_true, differing
from tests.support.corpus import corpus_model, needs_corpus
from tfemu.delegate.placement import assess
from tfemu.delegate.targets import find_target
from tfemu.parsers.reader import read_model
from tfemu.runtime.inference import infer_shapes

pytestmark = pytest.mark.slow

CPU_REF = "armnn@23.08"


def runs_of(cases, backend="CpuRef", **how):
    if not is_built(backend):
        pytest.skip(f"`make armnn` has not built the delegate for {backend}")
    return ask(cases, backend, **how)


@pytest.mark.parametrize("name", suites.SUITES)
def test_the_recording_is_true(name):
    cases, backend, infers_shapes = suites.SUITES[name]
    runs = runs_of(cases(), backend, infers_shapes=infers_shapes)
    assert_recording_is_true(name, cases(), [run.answer for run in runs])


@needs_corpus
def test_real_models_load_and_are_placed_as_predicted():
    cases = corpus()
    answers = [run.answer for run in runs_of(cases, computes=False)]
    assert sum(bool(answer and answer.failure) for answer in answers) >= 7
    assert differing(CPU_REF, cases, answers) == []


def is_modelled(model):
    """Whether all of the model is delegated, with a model of each operator's arithmetic."""
    placement, arithmetic = assess(infer_shapes(model), CPU_REF), find_target(CPU_REF).arithmetic
    return placement.runs and all(
        each.partition is not None and arithmetic.for_operator(model.subgraphs[0], each.index).is_modelled
        for each in placement.operators
    )


@pytest.mark.parametrize(("cases", "least"), [(suites.probes, 1300), (suites.graphs, 200)])
def test_cpu_ref_s_integers_are_reproduced_to_the_bit_and_its_floats_closely(cases, least):
    judged = [(case, run) for case, run in zip(cases(), runs_of(cases()), strict=True) if run.outputs]
    judged = [(case, run) for case, run in judged if is_modelled(case.model)]
    allowed = {np.dtype(np.float32): 1e-4, np.dtype(np.float16): 2e-3}
    apart = [
        case.label
        for case, run in judged
        for ours, theirs in zip(emulate(case.model, CPU_REF, inputs_of(case)), run.outputs, strict=True)
        if distance(ours, theirs) > allowed.get(theirs.dtype, 0)
    ]
    assert apart == []
    assert len(judged) >= least


@needs_corpus
@pytest.mark.parametrize(
    "name",
    [
        "hello_world_int8",
        "micro_speech_int8",
        "mlperf_tiny_ad01_int8",
        "mlperf_tiny_kws_int8",
        "mlperf_tiny_resnet8_int8",
        "mnist_conv_int8",
        "mobilenet_v1_0.25_128_quant",
        "mnist_lstm_float",
    ],
)
def test_cpu_ref_s_outputs_on_real_models(name):
    case = Probe(name, read_model(corpus_model(name)))
    ((theirs,),) = [run.outputs for run in runs_of([case])]
    (ours,) = emulate(case.model, CPU_REF, inputs_of(case))
    assert distance(ours, theirs) <= 1e-4


def test_the_faults_are_the_real_delegate_s():
    def asked(table):
        return zip(table, runs_of([case for case, _ in table.values()]), strict=True)

    assert [name for name, run in asked(faults.DOES_NOT_LOAD) if not run.answer.failure] == []
    assert [name for name, run in asked(faults.ON_CPU) if run.answer.on_cpu != ((0, 0),)] == []
    assert [
        name for name, run in asked(faults.UNDEFINED) if not (run.answer.wrong or run.answer.failure)
    ] == []
    for case, run in zip(faults.VALUES.values(), runs_of(list(faults.VALUES.values())), strict=True):
        (result,) = run.outputs
        np.testing.assert_allclose(result.ravel(), case.expected, 1e-6 * (result.dtype.kind == "f"))
