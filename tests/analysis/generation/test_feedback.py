from dataclasses import replace

import numpy as np
import pytest

from tests.analysis.comparison.faults import save_model
from tests.runtime import models
from tests.runtime.models import apply
from tests.support.cli import run_cli
from tests.support.models import ModelBuilder
from tfemu.parsers.model import Signature


def running_sum(output_name="total", quantized=False):
    """Its state comes second, and goes out with another scale than it comes in."""
    b = ModelBuilder()
    dtype, scales = (np.int8, (0.25, 0.5, 0.25)) if quantized else (np.float32, [None] * 3)
    x, total = (b.input([1, 1], dtype, scale, 3) for scale in scales[:2])
    y = apply(b, "ADD", [x, total], [1, 1], dtype, scale=scales[2])
    return b.model([y], signatures=[Signature("main", 0, {"x": x, "total": total}, {output_name: y})])


def on_numpy(command, folder, model, sequence, *flags):
    np.save(folder / "x.npy", np.float32(sequence).reshape(-1, 1))
    return run_cli(
        command, save_model(folder, model), "-i", folder / "x.npy", *flags, "--backends", "numpy", "--json"
    )


@pytest.mark.parametrize(
    ("model", "sequence", "flags", "totals"),
    [
        (running_sum(), [2], ["--steps", 3], [2, 4, 6]),
        (running_sum(), [1, 2, 3], ["--steps", 2], [1, 3]),
        (running_sum("sum"), [1, 2, 3], ["--feed", "sum=total"], [1, 3, 6]),
        (running_sum("sum", quantized=True), [1, 2, 3], ["--feed", "0=1"], [1, 3, 6]),
    ],
)
def test_outputs_come_back_as_inputs(tmp_path, model, sequence, flags, totals):
    assert on_numpy("run", tmp_path, model, sequence, *flags).json["outputs"][0]["values"] == totals


def test_variables_keep_their_state_between_steps(tmp_path):
    path = save_model(tmp_path, models.accumulator())
    values = run_cli("run", path, "--steps", 2, "--backends", "numpy", "--json").json["outputs"][0]["values"]
    assert values[:2] != values[2:]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--feed", "sum"], "takes OUTPUT=INPUT"),
        (["--feed", "summ=total"], "no output 'summ'"),
        (["--feed", "sum=total", "--feed", "sum=1"], "fed twice"),
        (["--feed", "sum=total", "--steps", 4], "3 samples, too few for 4 steps"),
    ],
)
def test_bad_feedback(tmp_path, flags, message):
    assert message in on_numpy("run", tmp_path, running_sum("sum"), [1, 2, 3], *flags).error


def test_drift_shows_though_every_step_only_rounds(tmp_path):
    """In float16 a sum stops growing at 2048."""
    flags = "--steps", 5, "--precision", "fp16", "--against", "numpy"
    data = on_numpy("compare", tmp_path, running_sum(), [2048, 1, 1, 1, 1], *flags, "--atol", 2.5).json
    assert [step["max_abs"] for step in data["steps"]] == [0, 1, 2, 3, 4]
    assert (data["counts"]["rounding"], data["first_fault"]) == (1, None)
    assert data["failures"][0].startswith("in step 4, output 'total'")


def test_a_twin_with_its_inputs_in_another_order_keeps_its_own_state(tmp_path):
    twin = running_sum()
    twin = replace(twin, subgraphs=(replace(twin.subgraphs[0], inputs=(1, 0)),))
    flags = "--steps", 3, "--against", save_model(tmp_path, twin, "twin.tflite")
    data = on_numpy("compare", tmp_path, running_sum(quantized=True), [1.25], *flags).json
    # The coarser scale of the input rounds the total up by a quarter each time.
    assert [step["max_abs"] for step in data["steps"]] == [0, 0.25, 0.5]
