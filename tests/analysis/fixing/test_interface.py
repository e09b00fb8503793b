"""Changes of interface, held to LiteRT through the code that is printed for the application."""

import numpy as np
import pytest

from tests.analysis.fixing import models
from tests.analysis.fixing.models import stored
from tests.delegate.rewrites.drawing import F32, I32, Drawing
from tests.support.oracle import run_litert
from tfemu import fix
from tfemu.parsers import options as o
from tfemu.parsers.inputs import random_inputs
from tfemu.parsers.inputs.ports import input_ports, output_ports
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model
from tfemu.runtime.fallback.litert import Kernels, open_litert


def application(result, folder):
    """Save the fixed model, and return the `run` of its printed code, on the reference kernels."""
    result.save(folder / "fixed.tflite")
    code = result.code(folder / "fixed.tflite")
    names = {"Interpreter": lambda path: open_litert((folder / path).read_bytes(), Kernels.REFERENCE)}
    exec(code.replace("from ai_edge_litert.interpreter import Interpreter", ""), names)
    return names["run"]


def interface_rewrites(result):
    return [change.rewrites[0] for change in result.changes if change.kind == "interface"]


def test_edges_and_tail_move_to_the_application(tmp_path):
    content = stored(models.detector())
    assert interface_rewrites(kept := fix(content, "ethos-u55", "rounding")) == []
    assert any("--allow interface" in note for note in kept.notes)
    result = fix(content, "ethos-u55", "interface")
    assert interface_rewrites(result) == ["drop-float-conversions", "cut-off-the-tail"]
    assert (result.passed, result.after.operators.fraction, result.remaining) == (True, 1, [])

    model, run = read_model(content), application(result, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fixed.tail.tflite", "fixed.tflite"]
    for seed in range(4):
        (x,) = random_inputs(model, seed)
        outputs = run({input_ports(model)[0].name: x * 6})
        expected = dict(
            zip((port.name for port in output_ports(model)), run_litert(content, [x * 6]), strict=True)
        )
        np.testing.assert_equal(outputs, expected)
    assert fix(result.content, "ethos-u55", "interface").changes == []


def test_a_variable_that_two_signatures_share_is_carried_by_the_application(tmp_path):
    content = stored(models.streaming())
    result = fix(content, "gpu", "interface")
    assert (interface_rewrites(result), result.after.operators.fraction) == (["make-state-explicit"], 1)
    assert len(read_model(result.content).subgraphs) == 2
    run, old = application(result, tmp_path), open_litert(content, Kernels.REFERENCE)
    assert (tmp_path / "fixed.state.npz").exists()
    for key in ("peek", "add", "add", "peek", "add"):
        x = np.random.default_rng(0).uniform(-0.3, 0.3, (1, 4)).astype(F32)
        np.testing.assert_equal(run({"x": x}, key), old.get_signature_runner(key)(x=x))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "code", ["LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"]
)
def test_a_recurrent_cell_is_unrolled_with_its_state_in_the_open(tmp_path, code, seed):
    content = stored(models.recurrent(code, seed))
    result = fix(content, "gpu", ["interface", "rounding"])
    assert (result.before.runs, result.after.runs, result.after.operators.fraction) == (False, True, 1)
    model, run = read_model(content), application(result, tmp_path)
    steps = [random_inputs(model, step) for step in range(3)]
    for (x,), expected in zip(steps, run_litert(content, *steps), strict=True):
        (got,) = run({input_ports(model)[0].name: x}).values()
        np.testing.assert_allclose(got, expected, atol=2e-6)


def test_a_recurrent_cell_needs_leave_to_round_too():
    result = fix(stored(models.recurrent("LSTM", 0)), "gpu", "interface")
    assert result.changes == []
    assert any("--allow rounding" in note for note in result.notes)


def test_open_sizes_are_fixed_at_those_of_the_user_s_input():
    d = Drawing(0)
    x = d.input([1, 1, 1, 2], F32, shape_signature=[1, -1, -1, 2])
    sides = d.to("SLICE", [d.to("SHAPE", [x], o.ShapeOptions(2), I32), d.ints([1]), d.ints([2])])
    doubled = d.to("MUL", [sides, d.ints(2)], o.MulOptions())
    content = write_model(d.finish(d.to("RESIZE_BILINEAR", [x, doubled], o.ResizeBilinearOptions())))
    assert any("give an --input" in note for note in fix(content, "gpu", "interface").notes)

    picture = np.random.default_rng(0).random((1, 5, 7, 2), F32)
    result = fix(content, "gpu", "interface", inputs=[picture])
    assert (interface_rewrites(result), result.code()) == (["fix-open-sizes"], None)
    assert [each.facts.op for each in result.after.verdicts] == ["RESIZE_BILINEAR"]
    models.assert_equal_on_litert(content, result.content, [picture])


def test_a_model_s_names_stay_text_in_the_code(tmp_path):
    name = "x'] = 0\nraise SystemExit #\x1b\\"
    d = Drawing(0)
    x = d.input([1, 4], F32, name=name)
    content = stored(d.finish(d.to("RELU", [d.to("QUANTIZE", [x], dtype=np.int8)])))
    result = fix(content, "ethos-u55", "interface")
    (got,) = application(result, tmp_path)({name: np.ones((1, 4), F32)}).values()
    np.testing.assert_array_equal(got, run_litert(content, [np.ones((1, 4), F32)])[0])
