"""What several targets share, on real models. Each target has its own tests beside this file."""

import pytest

from tests.delegate.targets.agreement import contents, corpus
from tests.delegate.targets.oracle import ask
from tests.support.corpus import corpus_model, needs_corpus
from tfemu.delegate.placement import assess
from tfemu.parsers.reader import read_model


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
