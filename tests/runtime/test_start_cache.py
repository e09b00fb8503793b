from dataclasses import replace

import numpy as np
import pytest

import tfemu
from tests.delegate.bounded.graphs import F32, Writer
from tests.runtime.calls import exercise, reference_results
from tests.support.oracle import SUMS, assert_same
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model
from tfemu.runtime import session
from tfemu.runtime.program import Blueprint


def deep_model(offset=1):
    """It has weights in the file, a folded constant, and enough operators to be worth keeping."""
    w = Writer()
    x, weights = w.input([1, 64], F32), w.weights(64, 64)
    bias = w("NEG", np.full(64, offset, F32))
    for _ in range(24):
        x = w("TANH", w("FULLY_CONNECTED", x, weights, bias))
    return w.build([x])


@pytest.fixture
def compiled(monkeypatch):
    """The names of the steps that a start has gone through."""
    steps = []

    def watch(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: steps.append(name) or original(*arguments))

    watch(session, "compile_module")
    watch(Blueprint, "of")
    return steps


def test_a_second_start_neither_lowers_nor_plans(compiled, tmp_path):
    (path := tmp_path / "deep.tflite").write_bytes(deep_model())
    first = tfemu.Interpreter(model_content=deep_model())
    expected = exercise(first)
    assert compiled == ["compile_module", "of"]
    second = tfemu.Interpreter(path)
    assert_same(exercise(second), expected)
    assert second.execution_plan() == first.execution_plan()
    assert len(compiled) == 2


def test_other_weights_or_settings_never_meet_an_old_entry(compiled):
    for offset, threads in (2, 1), (3, 1), (3, 2):
        results = exercise(tfemu.Interpreter(model_content=deep_model(offset), num_threads=threads))
        assert_same(results, reference_results(deep_model(offset)), SUMS)
    assert compiled.count("compile_module") == 3


def test_a_damaged_entry_only_costs_compiling(compiled, tmp_path, monkeypatch):
    monkeypatch.setenv("TFEMU_CACHE_DIR", str(tmp_path))
    expected = exercise(tfemu.Interpreter(model_content=deep_model()))
    (entry,) = (tmp_path / "starts").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert_same(exercise(tfemu.Interpreter(model_content=deep_model())), expected)
    assert compiled.count("compile_module") == 2


def test_a_changed_copy_of_a_model_does_not_get_the_original_s_entry():
    model = read_model(deep_model())
    exercise(tfemu.Interpreter(model_content=model))
    main = model.subgraphs[0]
    shorter = replace(model, subgraphs=(replace(main, outputs=main.operators[2].outputs),))
    assert_same(
        exercise(tfemu.Interpreter(model_content=shorter)), reference_results(write_model(shorter)), SUMS
    )


def test_bytes_that_change_under_an_interpreter_leave_no_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("TFEMU_CACHE_DIR", str(tmp_path))
    content = bytearray(deep_model(4))
    interpreter = tfemu.Interpreter(model_content=content)
    content[:] = deep_model(5)
    interpreter.allocate_tensors()
    assert not (tmp_path / "starts").exists()
