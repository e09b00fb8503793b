import json
from dataclasses import replace

import numpy as np
import pytest

import tfemu
from tests.analysis.comparison.faults import aborting, network, suspects
from tests.runtime import models
from tests.runtime.models import SAMPLES, apply
from tests.support.corpus import corpus_model
from tests.support.models import ModelBuilder
from tfemu.analysis.comparison import comparing, engines
from tfemu.errors import InputError
from tfemu.parsers.reader import read_model

MODEL = network()
LOOP_INPUTS = [np.int32(0), np.int32(3), np.float32([1, 2])]


def miscompute(monkeypatch, change):
    """Give tfemu a fault: it runs `change(subgraph)` in place of every subgraph."""
    real = engines.Session
    monkeypatch.setattr(
        engines,
        "Session",
        lambda model, settings: real(replace(model, subgraphs=tuple(map(change, model.subgraphs))), settings),
    )


def swapping(old, new, when=lambda subgraph, operator: True):
    def change(subgraph):
        operators = (
            replace(each, code=new, options=None) if each.code == old and when(subgraph, each) else each
            for each in subgraph.operators
        )
        return replace(subgraph, operators=tuple(operators))

    return change


def test_the_default_is_tfemu_against_the_reference():
    data = json.loads(json.dumps(tfemu.compare(MODEL).to_dict(), allow_nan=False))
    assert (data["schema"], data["side"], data["against"]) == (1, "tfemu", "LiteRT's reference kernels")
    assert [(row["subgraph"], row["index"], row["verdict"]) for row in data["operators"]] == [
        (0, index, "exact") for index in range(7)
    ]
    assert all(row["layers"] and row["local"]["values"] == 1152 for row in data["operators"])
    assert [(row["name"], row["max_steps"]) for row in data["outputs"]] == [("scores", 0)]


@pytest.mark.parametrize(
    ("side", "against"),
    [
        ("jit", "numpy"),
        ("litert:optimized", "numpy"),
        ("LiteRT:XNNPACK", "litert"),
        ("numpy:armnn", "litert"),
    ],
)
def test_any_two_sides(side, against):
    comparison = tfemu.compare(MODEL, side=side, against=against)
    assert comparison.passed
    assert comparison.counts["unchecked"] == 0


def test_a_target_goes_to_whichever_side_is_tfemu():
    comparison = tfemu.compare(MODEL, target="xnnpack", side="litert:xnnpack", backends=["numpy"])
    assert comparison.against.startswith("tfemu as xnnpack")
    assert comparison.counts["exact"] == 7


def test_tflite_micro():
    pytest.importorskip("tflite_micro")
    comparison = tfemu.compare(MODEL, side="micro")
    assert (comparison.side, comparison.counts["exact"]) == ("TFLite Micro", 7)
    assert tfemu.compare(MODEL, side="litert:xnnpack", against="micro").passed


@pytest.mark.parametrize("name", SAMPLES)
def test_state_loops_strings_and_data_dependent_shapes(name):
    inputs = LOOP_INPUTS if "loop" in name else None
    comparison = tfemu.compare(SAMPLES[name](), inputs, side="numpy")
    assert {row.verdict for row in comparison.operators if row.subgraph == 0 and row.tensor} == {"exact"}
    assert {output.verdict for output in comparison.outputs} == {"exact"}


def test_a_signature():
    comparison = tfemu.compare(models.accumulator(), side="numpy", signature="peek")
    assert [(row.subgraph, row.op) for row in comparison.operators if row.local] == [
        (1, "READ_VARIABLE"),
        (1, "MUL"),
    ]


def test_a_fault_in_a_loop_is_found_in_its_body(monkeypatch):
    miscompute(
        monkeypatch, swapping("ADD", "MUL", lambda graph, op: graph.tensors[op.outputs[0]].dtype.kind == "f")
    )
    comparison = tfemu.compare(models.loop(), [np.int32(0), np.int32(3), np.float32([2, 2])], side="numpy")
    first = comparison.first_suspect
    assert (first.subgraph, first.index, first.local.worst.iteration) == (2, 1, 2)
    assert {row.op for row in comparison.suspects} == {"WHILE", "ADD"}


@pytest.mark.parametrize(
    ("model", "old", "new", "holder"),
    [(models.recurrent(), "FLOOR", "CEIL", "RNN"), (models.accumulator(), "ADD", "SUB", "READ_VARIABLE")],
    ids=["variable tensor", "resource"],
)
def test_wrong_state_is_not_blamed_on_whatever_holds_it(monkeypatch, model, old, new, holder):
    miscompute(monkeypatch, swapping(old, new))
    comparison = tfemu.compare(model, np.float32([1.5, 2.5]), side="numpy")
    assert [row.op for row in comparison.suspects] == [old]
    (row,) = (row for row in comparison.operators if row.op == holder)
    assert (row.verdict, row.accumulated.worst.step) == ("exact", 2)


def test_a_fault_that_shows_only_when_operators_may_fuse(monkeypatch):
    miscompute(monkeypatch, swapping("ADD", "SUB", lambda subgraph, _: len(subgraph.outputs) == 1))
    comparison = tfemu.compare(MODEL, side="numpy")
    assert (comparison.passed, comparison.suspects) == (False, [])
    assert "a fusion is wrong" in comparison.summary


def test_weights_stay_constant_for_a_delegate():
    b = ModelBuilder()
    weights = apply(b, "DEQUANTIZE", [b.constant(np.float16([[1, 2], [3, 4]]))], [2, 2])
    model = b.build([apply(b, "FULLY_CONNECTED", [b.input([1, 2], np.float32), weights, None], [1, 2])])
    for side, verdict in ("numpy", "exact"), ("litert:xnnpack", "unchecked"):
        decoder, product = tfemu.compare(model, np.float32([1, 2]), side=side).operators
        assert (decoder.verdict, product.verdict, product.covers) == (verdict, "exact", ())


def test_an_abort_is_a_finding():
    comparison = tfemu.compare(*aborting(), side="numpy")
    assert not comparison.passed
    assert "reference kernels crashed with signal 6 (Aborted) in operator 1 (SOFTMAX)" in comparison.summary
    assert [row.verdict for row in comparison.operators] == ["exact", "unchecked", "exact"]


def test_a_fault_after_an_abort_is_still_found(monkeypatch):
    content, zeros = aborting()
    model = read_model(content)
    (main,) = model.subgraphs
    b = ModelBuilder()
    b.tensors, b.inputs, b.operators = list(main.tensors), main.inputs, list(main.operators)
    miscompute(monkeypatch, swapping("NEG", "ABS"))
    content = b.build([apply(b, "NEG", [apply(b, "EXP", main.outputs, [1, 600])], [1, 600])])
    comparison = tfemu.compare(content, zeros, side="numpy")
    assert (suspects(comparison), len(comparison.failures)) == ([4], 1)


def test_a_long_batch_is_cut_short(monkeypatch):
    monkeypatch.setattr(comparing, "MOST_SAMPLES", 2)
    comparison = tfemu.compare(MODEL, np.zeros((5, 12, 12, 8), np.int8), side="numpy")
    assert comparison.operators[0].local.values == 2 * 1152
    assert "--dataset takes all 5" in comparison.notes[0]


def test_another_engine_stands_in_where_the_reference_cannot_run():
    comparison = tfemu.compare(corpus_model("qwen_fc_int4_blockwise"), side="litert:xnnpack")
    assert (comparison.against, comparison.passed) == ("LiteRT's optimised kernels", True)
    assert "does not run on LiteRT's reference kernels" in comparison.notes[0]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"side": "armnn"}, "there is no side 'armnn'; did you mean tfemu:armnn"),
        ({"side": "xnnpack"}, "did you mean litert:xnnpack or tfemu:xnnpack"),
        ({"side": "litrt"}, "did you mean litert"),
        ({"side": "litert:gpu"}, "reference, optimised, xnnpack"),
        ({"side": 3}, "a name or a path"),
        ({"against": "absent.npz"}, "cannot read absent.npz"),
        ({"side": "litert", "against": "litert", "target": "gpu"}, "neither side is tfemu"),
        ({"atol": float("nan")}, "atol must be"),
        ({"backends": ["cuda"]}, "backends must be"),
    ],
)
def test_bad_choices(choices, message):
    with pytest.raises(InputError, match=message):
        tfemu.compare(MODEL, **choices)


def test_an_operator_forced_to_the_cpu_escapes_the_target_s_float16():
    b = ModelBuilder()
    x = b.input([1, 4], np.float32)
    model, large = b.build([apply(b, "MUL", [x, x], [1, 4])]), np.full((1, 4), 300, np.float32)
    assert not tfemu.compare(model, large, "gpu").passed
    assert tfemu.compare(model, large, "gpu", force_cpu=0).passed
