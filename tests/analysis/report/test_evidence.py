"""What a verdict rests on: inferred shapes, a compiler's output, and the real tool's word."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

import tfemu
from tests.support.models import ModelBuilder
from tfemu.analysis.confirmation import xnnpack
from tfemu.analysis.confirmation.answer import Answer, Kind, disagreements
from tfemu.analysis.confirmation.values import how_wrong
from tfemu.analysis.report.checks import failed_checks
from tfemu.analysis.report.formats import to_markdown
from tfemu.delegate.placement import assess
from tfemu.parsers import options
from tfemu.parsers.reader import read_model
from tfemu.runtime.inference import infer_shapes


def chain(*names, shape=(1, 4)):
    b = ModelBuilder()
    x = b.input(shape, np.float32)
    for name in names:
        x, before = b.tensor(shape, np.float32), x
        b.op(name, [before], [x])
    return b.build([x])


def only_target(content, target=None, **choices):
    (found,) = json.loads(json.dumps(tfemu.report(content, target, **choices).to_dict()))["targets"]
    return found


def test_rules_see_the_shapes_that_the_file_leaves_out():
    b = ModelBuilder()
    x, wide, negated, y = (
        b.input((1, 32), np.float32),
        b.tensor((), np.float32),
        b.tensor((), np.float32),
        b.tensor((), np.float32),
    )
    b.op("RESHAPE", [x, b.constant(np.array([2] * 5, np.int32))], [wide])
    b.op("NEG", [wide], [negated])
    b.op("RESHAPE", [negated, b.constant(np.array([1, 32], np.int32))], [y])
    rows = only_target(b.build([y]), "gpu")["operators"]
    assert [row["partition"] for row in rows] == [None] * 3
    assert "not 5" in rows[1]["reasons"][0]


def test_a_branch_without_shapes_takes_its_callers():
    b = ModelBuilder()
    condition, x, y = b.input((), np.bool_), b.input((2, 2, 2, 2, 2), np.float32), b.tensor((), np.float32)
    b.op("IF", [condition, x], [y], options.IfOptions(1, 1))
    model, (branch,) = b.model([y]), read_model(chain("NEG", shape=())).subgraphs
    inferred = infer_shapes(replace(model, subgraphs=(*model.subgraphs, branch)))
    assert [(t.shape, t.stored_shape) for t in inferred.subgraphs[1].tensors] == [((2,) * 5, ())] * 2


@pytest.mark.parametrize(
    ("code", "hardware"),
    [("ethos-u", "ethos-u"), ("edgetpu-custom-op", "edgetpu"), ("NeutronGraph", "neutron")],
)
def test_a_compiled_model_is_accelerated_on_its_own_hardware_alone(code, hardware):
    content = chain(code, code, "SOFTMAX")
    own = only_target(content)
    assert (own["target"], own["runs"], own["summary"]["partitions"]) == (hardware, True, 2)
    assert [row["partition"] for row in own["operators"]] == [0, 1, None]
    assert not only_target(content, "xnnpack")["runs"]
    on_npu = only_target(content, "ethos-u55")
    assert (on_npu["runs"], on_npu["summary"]["delegated_operators"]) == (
        (True, 2) if code == "ethos-u" else (False, 0)
    )


def test_every_verdict_has_a_grade(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "xnnpack"')
    for target, grade in [("xnnpack", "checked"), ("armnn", "source"), (tmp_path / "mine.toml", "described")]:
        found = only_target(chain("NEG"), target)
        assert (found["evidence"], found["operators"][0]["evidence"], found["confirmation"]) == (
            grade,
            grade,
            None,
        )


def test_real_xnnpack_confirms_placement_and_values():
    found = only_target(chain("NEG", "SIGN", "ABS"), "xnnpack", confirm=True)
    assert {found["evidence"], *(row["evidence"] for row in found["operators"])} == {"confirmed"}
    assert found["confirmation"]["values_checked"]


@pytest.mark.parametrize(
    ("target", "choices"),
    [("xnnpack", {"force_cpu": 0}), ("xnnpack:min-nodes-per-partition=3", {}), ("tflite-runtime", {})],
)
def test_what_no_tool_can_confirm_says_why(target, choices):
    found = only_target(chain("NEG"), target, confirm=True, **choices)
    assert (found["evidence"], found["confirmation"]["asked"]) == ("checked", False)
    assert found["confirmation"]["why_not"]


def test_a_disagreement_is_shown_and_fails_the_checks(monkeypatch):
    monkeypatch.setattr(xnnpack, "ask", lambda model, target: Answer(on_cpu=((0, 1),)))
    report = tfemu.report(chain("NEG", "ABS"), "xnnpack", confirm=True)
    assert failed_checks(report) == ["xnnpack: the real tool refuses operator 1 (ABS)"]
    assert [verdict.evidence.value for verdict in report.targets[0].verdicts] == ["confirmed", "contradicted"]
    assert "the real tool refuses operator 1" in to_markdown(report)


@pytest.mark.parametrize(
    ("target", "answer", "kinds"),
    [
        ("xnnpack", Answer(count_on_cpu=1, partitions=1), []),
        ("xnnpack", Answer(failure="it aborts"), [Kind.FALSE_PASS]),
        ("xnnpack", Answer(wrong="zeros"), [Kind.FALSE_PASS]),
        ("xnnpack", Answer(count_on_cpu=0), [Kind.MISPLACED]),
        ("xnnpack", Answer(on_cpu=((0, 0),)), [Kind.MISPLACED] * 2),
        ("xnnpack", Answer(partitions=2), [Kind.PARTITIONS]),
        ("tflite-micro", Answer(failure="no kernel"), []),
        ("tflite-micro", Answer(), [Kind.FALSE_ALARM]),
    ],
)
def test_the_kinds_of_disagreement(target, answer, kinds):
    placement = assess(read_model(chain("NEG", "SIGN")), target)
    assert [each.kind for each in disagreements(placement, answer)] == kinds


@pytest.mark.parametrize(
    ("got", "is_wrong"),
    [([1, 2, 3, 4.01], False), ([1, 2, 4, 3], True), ([1, 2, 3, np.nan], True), ([1, 2], True)],
)
def test_rounding_is_not_a_wrong_value(got, is_wrong):
    assert bool(how_wrong(read_model(chain("NEG")), [np.array(got)], [np.arange(1.0, 5)])) == is_wrong


@pytest.mark.parametrize("targets", [None, "armnn,xnnpack,gpu,ethos-u55,tflite-micro"])
def test_a_report_can_be_pickled(targets):
    report = tfemu.report(chain("NEG", "SIGN", "ABS"), targets)
    assert pickle.loads(pickle.dumps(report)).to_dict() == report.to_dict()
