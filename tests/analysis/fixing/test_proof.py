"""Wrong rewrites, planted among the real ones, must not get through."""

from dataclasses import replace

import numpy as np
import pytest

from tests.analysis.fixing import models
from tests.analysis.fixing.models import stored
from tests.delegate.rewrites.drawing import F32, I8, Drawing
from tests.support.cli import run_cli
from tfemu import Error, fix
from tfemu.analysis.fixing import patch_proof, solving
from tfemu.analysis.fixing.proof import Claim, prove
from tfemu.delegate.rewrites.core.emitting import apply
from tfemu.delegate.rewrites.core.rewrite import rewrite
from tfemu.parsers import options as o
from tfemu.parsers.constants import constant_bytes
from tfemu.parsers.enums import TensorType
from tfemu.parsers.reader import read_model


@rewrite("TRANSPOSE")
def forget_the_order(b, op):
    """Wrong for nearly every input."""
    return b.reshape(op.inputs[0], op.out.shape)


@rewrite("RELU")
def lose_the_highest_code(b, op):
    """Wrong for one code of 256."""
    return apply(b, "MAXIMUM", apply(b, "MINIMUM", op.inputs[0], 126), op.out.scaling[1])


def test_a_patch_that_fails_its_own_check_is_passed_over(monkeypatch):
    monkeypatch.setattr(solving, "REWRITES", (forget_the_order, *solving.REWRITES))
    result = fix(stored(models.shuffling()), "gpu")
    assert result.passed
    assert [change.rewrites for change in result.changes] == [("merge-axes",)]


def test_a_patch_that_is_wrong_for_one_code_is_found_out(monkeypatch, tmp_path):
    monkeypatch.setattr(solving, "REWRITES", (lose_the_highest_code,))
    (tmp_path / "npu.toml").write_text('add = ["MINIMUM", "MAXIMUM"]')
    d = Drawing(0)
    assert fix(stored(d.finish(d.to("RELU", [d.x([1], I8)]))), tmp_path / "npu.toml").changes == []


def test_a_failed_check_of_the_whole_writes_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(solving, "REWRITES", (forget_the_order,))
    monkeypatch.setattr(patch_proof.PatchProver, "check", lambda *_: patch_proof.PatchCheck(holds=True))
    (tmp_path / "in.tflite").write_bytes(stored(models.shuffling()))
    outcome = run_cli("fix", tmp_path / "in.tflite", "-t", "gpu", "-o", tmp_path / "out.tflite")
    assert (outcome.status, (tmp_path / "out.tflite").exists()) == (1, False)
    assert "output 'features' is off by" in outcome.stderr
    with pytest.raises(Error, match="failed its check"):
        fix(tmp_path / "in.tflite", "gpu").save(tmp_path / "out.tflite")


def clamping(limit):
    d = Drawing(0)
    return read_model(stored(d.finish(d.to("MINIMUM", [d.x([64]), d.constant(F32(limit))]))))


def test_extreme_inputs_and_the_user_s_own_find_what_seeded_ones_miss():
    assert "extreme inputs" in prove(Claim(clamping(50), clamping(60)), [], 0).failure
    claim = Claim(clamping(1e6), clamping(2e6))
    assert prove(claim, [], 0).failure is None
    assert "your inputs" in prove(claim, [(None, {"t0": np.full(64, 1e7, F32)})], 0).failure


def test_every_signature_and_later_steps_of_state_are_checked():
    old = read_model(stored(models.streaming()))
    main, peek, start = old.subgraphs
    assert prove(Claim(old, old), [], 0).failure is None
    forgetful = replace(main, operators=tuple(op for op in main.operators if op.code != "ASSIGN_VARIABLE"))
    other = replace(peek, operators=(*peek.operators[:-1], replace(peek.operators[-1], code="LOGISTIC")))
    for subgraphs in ((forgetful, peek, start), (main, other, start)):
        assert "is off by" in prove(Claim(old, replace(old, subgraphs=subgraphs, source=None)), [], 0).failure


def test_a_model_that_only_works_at_the_stored_batch_is_found_out():
    def flattening(shape):
        d = Drawing(0)
        return read_model(stored(d.finish(d.to("RESHAPE", [d.x([1, 2, 3], open_batch=True), d.ints(shape)]))))

    assert "another size" in prove(Claim(flattening([-1, 6]), flattening([1, -1])), [], 0).failure


def test_leave_to_round_does_not_cover_a_wrong_weight():
    old = read_model(stored(models.with_island("SQRT")))
    main = old.subgraphs[0]
    index = main.operators[-1].inputs[1]
    tensors = list(main.tensors)
    tensors[index] = replace(tensors[index], data=constant_bytes(np.full(64, 90), TensorType.INT8))
    new = replace(old, subgraphs=(replace(main, tensors=tuple(tensors)),), source=None)
    assert "is off by" in prove(Claim(old, new, rounds=True), [], 0).failure


def test_a_model_that_cannot_run_is_fixed_on_the_strength_of_its_patches():
    d = Drawing(0)
    x = d.x([1, 4, 4, 8])
    y = d.weighted("CONV_2D", models.shuffle(d, x), [8, 1, 1, 8], o.Conv2DOptions(0, 1, 1))
    result = fix(stored(d.finish(d.store_shape(d.to("Unknown", [y]), [1, 8]))), "gpu")
    assert result.passed
    assert (result.after.operators.delegated, result.patches.on_samples) == (4, 1)
    assert "Unknown" in result.proof.not_run
