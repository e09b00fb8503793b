"""An agreement is not called one where the emulation is known not to be the device."""

from dataclasses import replace

import numpy as np

import tfemu
from tests.analysis.comparison.faults import network, save_model
from tests.runtime.models import apply
from tests.support.cli import run_cli
from tests.support.models import ModelBuilder
from tfemu.delegate.targets import find_target


def long_sum():
    b = ModelBuilder()
    return b.build(
        [apply(b, "SUM", [b.input([1, 1, 1, 4096], np.float32), b.constant(np.int32([3]))], [1, 1, 1])]
    )


def test_run_and_compare_repeat_the_hazards_of_the_report(tmp_path):
    path, zeros = save_model(tmp_path, long_sum()), tmp_path / "zeros.npy"
    np.save(zeros, np.zeros((1, 1, 1, 4096), np.float32))
    for command in "run", "compare":
        data = run_cli(command, path, "-i", zeros, "-t", "gpu", "--backends", "numpy", "--json").json
        assert any("operator 0 (SUM)" in line and "above 65504" in line for line in data["warnings"])
    assert "equal" not in data["summary"]
    assert [data[key][0]["verdict"] for key in ("operators", "outputs")] == ["unchecked"] * 2
    assert tfemu.compare(path, zeros, "gpu", force_cpu=0).warnings == ()


def test_arithmetic_without_a_model_is_not_called_equal():
    target = find_target("tflite-micro")
    unknown = replace(target, arithmetic=replace(target.arithmetic, refine=lambda *_: None))
    comparison = tfemu.compare(network(), target=unknown, backends=["numpy"])
    assert comparison.summary.endswith("there is no model of the target's arithmetic for 7 operators.")
    assert (comparison.passed, comparison.counts["exact"]) == (True, 0)
