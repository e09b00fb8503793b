"""What `tfemu quantize` does without the quantizer."""

import sys

import numpy as np
import pytest

from tests.analysis.quantizing import models
from tests.support.cli import run_cli
from tfemu.analysis.quantizing.goals import Accuracy, Goal, cosine
from tfemu.analysis.quantizing.layers import between, find_layers
from tfemu.parsers.reader import read_model


@pytest.mark.parametrize(
    ("got", "expected", "value"),
    [
        ([1, 0], [1, 1], 0.5**0.5),
        ([0, 0], [0, 0], 1),
        ([0, 0], [0, 1], 0),
        ([np.nan, 1], [0, 1], 0),
        ([-np.inf, 2], [-np.inf, 1], 1),
        ([-5, 1], [-np.inf, 1], 0),
        ([1], [1, 1], 0),
    ],
)
def test_cosine(got, expected, value):
    assert cosine(np.float32(got), np.float32(expected)) == pytest.approx(value)


def test_the_margin_is_the_widest_gap_on_any_sample():
    worse, better = Accuracy((0.96, 0.97)), Accuracy((0.961, 0.99))
    assert Goal(min_cosine=0.95).shortfall(worse.less_its_gap_to(better)) == pytest.approx(0.01)


def test_only_what_joins_two_kept_layers_lies_between_them():
    n = models.Network()
    x = n.x
    for code in ("ABS", "NEG", "NEG", "ABS", "NEG", "SIN", "NEG", "ABS", "NEG"):
        x = n.apply(code, x)
    layers = find_layers(read_model(n.finish(x)), 0)
    assert sorted(between(layers, {0, 3, 7}, lambda layer: layer.op == "NEG")) == [1, 2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--dataset d.npy -o q.tflite", "give a goal"),
        ("--dataset d.npy -o q.tflite --min-cosine 95", "from 0 to 1"),
        ("--dataset d.npy -o q.tflite --max-drop nan", "a number from 0"),
        ("-o q.tflite --min-cosine 0.9", "give --dataset"),
        ("--dataset d.npy --min-cosine 0.9", "give --output"),
        ("--dataset d.npy -o float.tflite --min-cosine 0.9", "one of the inputs"),
        ("--dataset d.npy -o q.tflite --min-cosine 0.9", "pip install 'tfemu[quantize]'"),
    ],
)
def test_refusals(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "ai_edge_quantizer.quantizer", None)
    (tmp_path / "float.tflite").write_bytes(models.plain())
    assert message in run_cli("quantize", "float.tflite", *flags.split()).error
    assert [path.name for path in tmp_path.iterdir()] == ["float.tflite"]
