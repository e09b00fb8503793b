"""The targets against the real tools. Agreement counts the operators that either side refuses."""

import pytest

from tests.delegate.targets.agreement import CHECKS, contents, corpus
from tests.delegate.targets.oracle import ask
from tests.support.corpus import corpus_model, needs_corpus
from tfemu.delegate.placement import assess
from tfemu.parsers.reader import read_model


def measure(target, cases=None):
    check = CHECKS[target]
    if missing := check.missing():
        pytest.skip(missing)
    return check.tally(check.probes() if cases is None else cases)


def test_xnnpack_on_probes():
    tally = measure("xnnpack")
    assert tally.left_on_cpu > 500
    assert tally.agreement >= 0.98, tally.disagreements
    assert tally.partitions_differ == tally.outcomes_differ == []


@needs_corpus
def test_xnnpack_on_real_models():
    tally = measure("xnnpack", corpus())
    assert tally.left_on_cpu > 100
    assert tally.agreement >= 0.98, tally.disagreements
    assert tally.partitions_differ == []


@pytest.mark.slow
def test_tflite_runtime_on_every_probe():
    assert measure("tflite-runtime").disagreements == []


@pytest.mark.slow
def test_the_arm_nn_parser_on_every_probe():
    # Its optimiser deletes a transpose that moves nothing, before looking at the type.
    assert [each for each in measure("armnn@20.08").disagreements if "TRANSPOSE int32" not in each] == []


@needs_corpus
def test_dynamic_tensors_are_where_tflite_finds_them():
    cases = corpus(most_bytes=2_000_000)
    asked = [
        pair for pair in zip(cases, ask("static", contents(cases)), strict=True) if pair[1].value is not None
    ]
    found = {
        case.label: all(
            f.finding.rule != "dynamic-tensor" for f in assess(case.model, "armnn").subgraphs[0].failures
        )
        for case, _ in asked
    }
    assert found == {case.label: answer.value for case, answer in asked}
    assert not all(found.values())


@pytest.mark.parametrize(
    ("target", "left"), [("gpu", 45), ("xnnpack", 28), ("ethos-u55", 29), ("ethos-u85", 24)]
)
def test_operators_that_movenet_leaves_on_the_cpu(target, left):
    operators = assess(read_model(corpus_model("movenet_single_pose_lightning_ptq")), target).operators
    assert sum(operator.partition is None for operator in operators) == left
    assert all(each.failed or each.stranded for each in operators if each.partition is None)
