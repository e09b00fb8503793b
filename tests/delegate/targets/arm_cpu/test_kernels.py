"""The arithmetic `arm-cpu` against LiteRT's optimised kernels for AArch64."""

import numpy as np
import pytest

from tests.delegate.arithmetic.oracle import largest_gap, seeded_runs
from tests.delegate.arithmetic.test_corpus import integer_part
from tests.delegate.targets.arm_cpu.cases import arm_cases, operator_cases
from tests.delegate.targets.arm_cpu.oracle import assert_recording_is_true, digest, emulated, on_arm, recorded
from tests.support.corpus import corpus_models, needs_corpus
from tests.support.oracle import SUMS, assert_same
from tfemu.delegate.arithmetic import Operation
from tfemu.delegate.targets.arm_cpu import ARM_CPU
from tfemu.parsers.reader import read_model

RECORDED_CASES = {case.id: case for case in arm_cases(0)}


def is_modelled(content):
    graph = read_model(content).subgraphs[0]
    return all(ARM_CPU.for_operator(graph, index).is_modelled for index in range(len(graph.operators)))


@pytest.mark.parametrize(("backend", "stride"), [("numpy", 1), ("jit", 9)])
def test_the_recorded_answers_are_reproduced(backend, stride):
    answers = list(recorded().items())
    assert len(answers) > 290
    for name, expected in answers[::stride]:
        content, runs = RECORDED_CASES[name].build(1)
        assert is_modelled(content), name
        assert digest(emulated(content, runs, backend)) == expected, name


@pytest.mark.slow
def test_the_recording_is_true():
    answers = on_arm([case.build(1) for case in RECORDED_CASES.values()])
    assert_recording_is_true(dict(zip(RECORDED_CASES, answers, strict=True)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cases", "backend", "least"), [(lambda: arm_cases(1), "jit", 290), (operator_cases, "numpy", 430)]
)
def test_other_cases_are_equal_too(cases, backend, least):
    jobs = [(case.id, job) for case in cases() if is_modelled((job := case.build())[0])]
    answered = [each for each in zip(jobs, on_arm([job for _, job in jobs]), strict=True) if each[1]]
    differing = []
    for (name, (content, runs)), answer in answered:
        results = emulated(content, runs, backend)
        if Operation(read_model(content).subgraphs[0], 0).is_hybrid:
            assert_same(results, answer, SUMS, name)
        elif not all(np.array_equal(*pair) for pair in zip(results, answer, strict=True)):
            differing.append(name)
    assert differing == []
    assert len(answered) >= least
    print(len(answered), "cases are equal")


@pytest.mark.slow
@needs_corpus
def test_every_integer_model_is_equal_to_the_bit():
    """All go to one child, since starting it takes longer than most of them do."""
    jobs = {}
    for parameter in corpus_models("models", "converted"):
        if content := integer_part(*parameter.values, also_exact=("DIV", "SQRT", "SQUARE")):
            jobs[parameter.id] = content, seeded_runs(content, 1)
    answers = dict(zip(jobs, on_arm(list(jobs.values())), strict=True))
    gaps = {
        name: largest_gap(emulated(*jobs[name], "jit"), answer) for name, answer in answers.items() if answer
    }
    print(len(gaps), "models were compared. LiteRT cannot run", jobs.keys() - gaps.keys())
    assert {name: gap for name, gap in gaps.items() if gap} == {}
    assert len(gaps) >= 29
