"""Every routine on every machine, between guard pages, against the numpy backend."""

import ctypes
import faulthandler
import inspect
import sys
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest

from tests.operators.cases import In
from tests.runtime.jit import (
    generic_families,  # noqa: F401
    qemu,
    transformer_families,  # noqa: F401
)
from tests.runtime.jit.families import FAMILIES, draw
from tests.runtime.jit.fences import Fences
from tests.runtime.jit.machines import each_machine, fenced, on_machines, routines_of, run_graph, run_layer
from tests.support.oracle import SUMS, assert_same, run_tfemu
from tests.support.random_graphs import RandomModel
from tfemu.delegate.layers.detection import NonMaxSuppression
from tfemu.delegate.layers.elementwise import Binary, BinaryOp, Check, Comparison
from tfemu.delegate.layers.indexing import Gather, Scatter
from tfemu.errors import RunError
from tfemu.parsers.reader import read_model
from tfemu.runtime.jit.isa.avx2 import Avx2
from tfemu.runtime.jit.machine import host_machine
from tfemu.runtime.jit.routines.counting import Holds, Spend
from tfemu.runtime.jit.routines.softmax import TableSoftmax
from tfemu.runtime.jit.task import Routine
from tfemu.runtime.settings import Settings


def check_layer(machine, name, seed):
    graph, drawing = draw(name, seed)
    with np.errstate(all="ignore"):
        expected = run_graph(graph, drawing.feeds, Settings(("numpy",)))
    for at_end in (True, False):
        with fenced(machine, at_end, drawing.threads) as settings:
            results = run_graph(graph, drawing.feeds, settings)
        assert_same(results, expected, drawing.tolerance, f"seed {seed}")


@pytest.mark.parametrize(
    ("name", "machine"),
    [
        pytest.param(name, *machine.values, marks=machine.marks)
        for name, family in FAMILIES.items()
        for machine in on_machines(others_are_slow=family.is_generic)
    ],
)
@pytest.mark.parametrize("rounds", [range(1), pytest.param(range(1, 6), marks=pytest.mark.slow)], ids=len)
def test_a_layer_equals_numpy(in_child, rounds, name, machine):
    seeds = FAMILIES[name].seeds
    for seed in range(rounds.start * seeds, rounds.stop * seeds):
        in_child(check_layer, machine, name, seed)


@pytest.mark.skipif(not qemu.INSTALLED, reason="needs qemu")
def test_the_byte_matrix_product_equals_numpy(in_child):
    for seed in range(FAMILIES["runs_of_eight"].seeds):
        in_child(check_layer, "qemu-i8mm", "runs_of_eight", seed)


def test_the_families_reach_every_routine():
    modules = [
        module for name, module in sys.modules.items() if name.startswith("tfemu.runtime.jit.routines.")
    ]
    classes = {member for module in modules for _, member in inspect.getmembers(module, inspect.isclass)}
    emitters = {kind: inspect.signature(kind.emit) for kind in classes if hasattr(kind, "emit")}
    routines = {
        kind for kind, signature in emitters.items() if list(signature.parameters) == ["self", "code"]
    }
    machine = replace(host_machine(), isa=Avx2())
    graphs = (draw(name, seed)[0] for name, family in FAMILIES.items() for seed in range(family.seeds))
    reached = {type(routine) for graph in graphs for routine in routines_of(graph, machine)}
    # test_control.py runs the routines of loops and branches.
    assert reached == routines - {Routine, TableSoftmax, Holds, Spend}


def check_model(machine, content, runs):
    expected = run_tfemu(content, *runs, backends=("numpy",))
    for at_end, threads in ((True, 1), (False, 3)):
        with fenced(machine, at_end, threads) as settings:
            results = run_tfemu(content, *runs, **vars(replace(settings, backends=("jit", "numpy"))))
        assert_same(results, expected, SUMS)


@each_machine
@pytest.mark.parametrize(("seed", "dtype"), [(0, np.int8), (1, np.uint8), (2, np.float32)])
def test_a_random_model_equals_numpy(in_child, seed, dtype, machine):
    model = RandomModel(seed, dtype)
    in_child(check_model, machine, model.content, model.runs[:1])


@each_machine
def test_the_demo_model_equals_numpy(in_child, machine):
    content = (files("tfemu.models") / "digits.tflite").read_bytes()
    model = read_model(content).subgraphs[0]
    tensor = model.tensors[model.inputs[0]]
    images = In((3, *tensor.shape[1:]), tensor.dtype, between=(0, 1) if tensor.dtype.kind == "f" else None)
    in_child(check_model, machine, content, [[images.draw(np.random.default_rng(0))]])


@each_machine
@pytest.mark.parametrize(
    ("layer", "inputs", "message"),
    [
        (Gather(0), [np.ones((5, 3), np.int8), np.int32([4, 5])], "index 5 is out of range"),
        (Gather(1), [np.ones((5, 3), np.int8), np.int64([0, -(2**62)])], "index -4611686018427387904"),
        (Binary(BinaryOp.DIV), [np.int32(7), np.arange(-18, 1, dtype=np.int32)], "division by zero"),
        (Binary(BinaryOp.POW), [np.int32(7), np.arange(-1, 18, dtype=np.int32)], "negative power"),
        (
            Scatter(None, 3),
            [np.int8(0), np.int32([-4, 3]), np.ones((2, 5), np.int8)],
            "index 3 is out of range",
        ),
        (NonMaxSuppression(1), [np.float32(x) for x in ([[0] * 4], [1], 0, 0, -1)], "sigma -1.0 is negative"),
        (Check(Comparison.LESS, 18, "too large"), [np.arange(19, dtype=np.float32)], "too large"),
    ],
)
def test_bad_data_is_an_error_and_no_fault(in_child, layer, inputs, message, machine):
    with pytest.raises(RunError, match=message):
        in_child(run_layer, machine, layer, *inputs)


def read_beside_a_buffer(at_end):
    faulthandler.disable()
    buffer = Fences(at_end)(5)
    # On Windows, ctypes would turn a fault in one of its calls into an exception.
    return ctypes.c_uint8.from_address(buffer.ctypes.data + (5 if at_end else -1)).value


@pytest.mark.parametrize("at_end", [True, False])
def test_the_guard_pages_catch_a_read_of_one_byte(in_child, at_end):
    with pytest.raises(pytest.fail.Exception, match="crashed"):
        in_child(read_beside_a_buffer, at_end)
