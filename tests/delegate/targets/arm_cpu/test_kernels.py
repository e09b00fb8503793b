"""The arithmetic `arm-cpu` against LiteRT's optimised kernels for AArch64."""

import numpy as np
import pytest

from tests.delegate.arithmetic.oracle import largest_gap, seeded_runs
from tests.delegate.arithmetic.test_corpus import integer_part
from tests.delegate.targets.arm_cpu.cases import arm_cases, operator_cases, rescaled_cases
from tests.delegate.targets.arm_cpu.oracle import assert_recording_is_true, digest, emulated, on_arm, recorded
from tests.operators.litert_coverage import samples
from tests.operators.test_coverage import DIFFERENT
from tests.support.corpus import corpus_models, needs_corpus
from tests.support.oracle import SUMS, assert_same
from tests.support.random_graphs import RandomModel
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
    assert len(answers) > 320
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
    ("cases", "backend", "least"),
    [
        (lambda: arm_cases(1), "jit", 320),
        (lambda: rescaled_cases(7), "numpy", 270),
        (operator_cases, "numpy", 430),
    ],
)
def test_other_cases_are_equal_too(cases, backend, least):
    jobs = [(case.id, job) for case in cases() if is_modelled((job := case.build())[0])]
    answered = [each for each in zip(jobs, on_arm([job for _, job in jobs]), strict=True) if each[1]]
    unequal = []
    for (name, (content, runs)), answer in answered:
        results = emulated(content, runs, backend)
        if Operation(read_model(content).subgraphs[0], 0).is_hybrid:
            assert_same(results, answer, SUMS, name)
        elif not all(np.array_equal(*pair) for pair in zip(results, answer, strict=True)):
            unequal.append(name)
    assert unequal == []
    assert len(answered) >= least
    print(len(answered), "cases are equal")


def differing(jobs, backend):
    """Return the names of the jobs whose results are not Arm's. LiteRT must run them all."""
    answers = on_arm(list(jobs.values()))
    pairs = zip(jobs.items(), answers, strict=True)
    print(len(jobs), "models were compared")
    return {name for (name, job), answer in pairs if largest_gap(emulated(*job, backend), answer)}


@pytest.mark.slow
def test_every_operator_that_litert_runs_on_codes_has_a_model():
    chosen = [each for each in samples() if each.expected is not None and each.inputs]
    jobs = {
        (each.name, each.kind): (each.content, [each.inputs])
        for each in chosen
        if each.kind.partition("/")[0] in ("int8", "uint8", "int16")
    }
    assert [name for name, (content, _) in jobs.items() if not is_modelled(content)] == []
    assert differing(jobs, "numpy") <= DIFFERENT


@pytest.mark.slow
def test_seeded_graphs_are_equal_to_the_bit():
    models = {
        (seed, dtype): RandomModel(seed, dtype) for seed in range(1000, 1150) for dtype in (np.int8, np.uint8)
    }
    assert differing({name: (each.content, each.runs) for name, each in models.items()}, "numpy") == set()


@pytest.mark.slow
@needs_corpus
def test_every_integer_model_is_equal_to_the_bit():
    """All go to one child, since starting it takes longer than most of them do."""
    jobs = {}
    for parameter in corpus_models("models", "converted"):
        if content := integer_part(*parameter.values, also_exact=("DIV", "SQRT", "SQUARE")):
            jobs[parameter.id] = content, seeded_runs(content, 1)
    answers = dict(zip(jobs, on_arm(list(jobs.values())), strict=True))
    assert all(is_modelled(content) for name, (content, _) in jobs.items() if answers[name])
    gaps = {
        name: largest_gap(emulated(*jobs[name], "jit"), answer) for name, answer in answers.items() if answer
    }
    print(len(gaps), "models were compared. LiteRT cannot run", jobs.keys() - gaps.keys())
    assert {name: gap for name, gap in gaps.items() if gap} == {}
    assert len(gaps) >= 29
