"""Loops, branches, state and updates in place, as one native call, against the numpy backend."""

from dataclasses import replace

import numpy as np
import pytest

from tests.runtime.jit.machines import best_machine_first, fenced, run_graph
from tests.support.ctrl_c import interrupt
from tests.support.graphs import Sketch, constant
from tests.support.oracle import assert_same
from tfemu.delegate.layers.control import BUDGET, If, Load, OverCapacity, Require, Store, While
from tfemu.delegate.layers.convolution import FullyConnected
from tfemu.delegate.layers.elementwise import Binary, BinaryOp, Compare, Comparison
from tfemu.delegate.layers.indexing import Gather, UpdateSlice
from tfemu.delegate.layers.movement import Reshape, Slice
from tfemu.delegate.layers.recurrent import Scan
from tfemu.delegate.quantization import Bounds
from tfemu.errors import LimitError, RunError
from tfemu.runtime.program import Blueprint, Program
from tfemu.runtime.settings import Settings

ADD, SUB, LESS = Binary(BinaryOp.ADD), Binary(BinaryOp.SUB), Compare(Comparison.LESS)
PLAIN = Settings(("numpy",), disabled_passes=frozenset({"sub_tensors"}))
JIT = Settings(("jit",))


def inner(values, build):
    s = Sketch()
    return s.graph(*build(s, *(s.input(value.shape, value.dtype) for value in values)))


def loop(s, budget, end, carried, step, stride=1):
    """Add a While that counts to `end`. `step(sketch, budget, counter, *carried)` makes the next values."""
    inputs = [budget, constant([0], np.int32), *carried, end]
    condition = inner(inputs, lambda s, _, i, *rest: [s.add(LESS, i, rest[-1])])
    body = inner(
        inputs,
        lambda s, budget, i, *rest: [
            s.add(ADD, i, constant(stride, np.int32)),
            *step(s, budget, i, *rest[:-1]),
        ],
    )
    body = replace(body, donated={at + 1: at for at in range(len(body.outputs))})
    return s.add_multiple(While(condition, body, 100), *inputs)[1:]


def started():
    s = Sketch()
    return s, s.input(BUDGET.shape, BUDGET.dtype), s.input((1,), np.int32)


def mixing(s, x):
    size = x.shape[1]
    weights = constant(np.roll(np.eye(size), 1, 0))
    return s.add(FullyConnected(stage=Bounds()), x, weights, constant(np.arange(size) % 3))


def fibonacci():
    """Each carried value is computed from the other, and one result is a window of an input."""
    s, budget, end = started()

    def step(s, budget, i, a, b):
        return s.add(Reshape(b.shape), b), s.add(ADD, a, b)

    return s.graph(*loop(s, budget, end, [s.input((21,), np.int32), s.input((21,), np.int32)], step))


def nested():
    s, budget, end = started()

    def step(s, budget, i, x):
        return loop(s, budget, i, [x], lambda s, budget, j, y: [mixing(s, y)])

    return s.graph(*loop(s, budget, end, [s.input((3, 20))], step))


def filling():
    """Rows are written one by one, and a branch chooses how."""
    s, budget, end = started()

    def step(s, budget, i, table, row):
        then, otherwise = inner([row], lambda s, x: [mixing(s, x)]), inner([row], lambda s, x: [x])
        (row,) = s.add_multiple(If(then, otherwise), s.add(LESS, i, constant(3, np.int32)), row)
        return s.add(
            UpdateSlice(), table, row, s.add(Binary(BinaryOp.MUL), i, constant([1, 2], np.int32))
        ), row

    return s.graph(*loop(s, budget, end, [s.input((5, 23)), s.input((1, 17))], step))


def check_loop(machine, build, turns):
    graph = build()
    rng = np.random.default_rng(0)
    feeds = [[0, 0], [turns], *(rng.integers(-9, 9, value.shape) for value in graph.inputs[2:])]
    assert len(Blueprint.of(graph, JIT).schedules["jit"]) == 1
    expected = run_graph(graph, feeds, PLAIN)
    for at_end, threads in ((True, 1), (False, 3)):
        with fenced(machine, at_end, threads) as settings:
            assert_same(run_graph(graph, feeds, settings), expected)


@best_machine_first
@pytest.mark.parametrize("build", [fibonacci, nested, filling])
def test_a_loop_equals_numpy(in_child, build, machine):
    in_child(check_loop, machine, build, 7)


def test_a_loop_of_no_iterations_passes_its_inputs_on(in_child):
    in_child(check_loop, "portable", filling, 0)


def test_a_long_sequence_takes_no_more_rows_than_a_short_one():
    def graph(steps):
        s = Sketch()
        x, state = s.input((steps, 1, 5), np.int32), s.input((1, 5), np.int32)
        return s.graph(
            *s.add_multiple(Scan(inner([state, state], lambda s, a, b: [s.add(SUB, a, b)]), 0), x, state)
        )

    short, long = (Blueprint.of(graph(steps), JIT).schedules["jit"][0] for steps in (2, 5000))
    assert len(long.words) == len(short.words)
    feeds = [np.arange(25000).reshape(5000, 1, 5), 3]
    assert_same(run_graph(graph(5000), feeds, JIT), run_graph(graph(5000), feeds, PLAIN))


def heavy(stride, layers=12, size=256):
    s, budget, end = started()

    def step(s, budget, i, x):
        for _ in range(layers):
            x = mixing(s, x)
        return [x]

    return s.graph(*loop(s, budget, end, [s.input((8, size))], step, stride))


def iterations_before_refusal(graph):
    program = Program(graph, JIT)
    program.inputs[1][...] = 1
    with pytest.raises(LimitError, match=r"\(WHILE\): it needs 1,000,001 loop iterations"):
        program.run()
    return program.inputs[0][0]


def test_an_endless_loop_is_refused_without_running_its_heavy_part_to_the_limit(in_child):
    assert in_child(iterations_before_refusal, heavy(stride=0)) <= 4096
    assert in_child(iterations_before_refusal, heavy(stride=0, layers=1, size=2)) == 1_000_001


def test_looking_ahead_leaves_a_finite_loop_as_it_is():
    graph, feeds = heavy(stride=1, size=4), [0, 4200, 1]
    program = Program(graph, JIT)
    assert_same(run_graph(graph, feeds, JIT), run_graph(graph, feeds, PLAIN))
    program.inputs[1][...] = 4200
    program.run()
    assert program.inputs[0].tolist() == [4200, 420_000]


def iterations_before_ctrl_c(threads):
    program = Program(heavy(stride=1), replace(JIT, threads=threads))
    program.inputs[1][...] = 1_000_000
    interrupt(program.run, 0.01)
    return program.inputs[0][0]


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_long_loop(in_child, threads):
    assert in_child(iterations_before_ctrl_c, threads) < 50_000


def test_a_fault_in_a_loop_names_both_operators_and_keeps_its_class():
    def gather(s, budget, i, x):
        return [s.add(Gather(0), constant([1, 2, 3]), i)]

    def require(s, budget, i, x):
        s.add_multiple(Require("row {} does not fit", OverCapacity), s.add(LESS, i, constant(2, np.int32)), i)
        return [x]

    for step, kind, message in [
        (gather, RunError, r"operator 0 \(WHILE\): operator 1 \(Gather\): index 3 is out"),
        (require, OverCapacity, r"operator 0 \(WHILE\): row \[2\] does not fit"),
    ]:
        s, budget, end = started()
        with pytest.raises(kind, match=message):
            run_graph(s.graph(*loop(s, budget, end, [s.input((1,))], step)), [0, 5, 0], JIT)


def cache(s, buffer, update, start):
    updated = s.add(UpdateSlice(), s.add(Load(), buffer), update, start)
    s.add_multiple(Store(), updated, buffer)
    return [s.add(ADD, updated, updated)]


def old_value_read_later(s, buffer, update, start):
    old = s.add(Load(), buffer)
    s.add_multiple(Store(), s.add(UpdateSlice(), old, update, start), buffer)
    return [s.add(ADD, old, old)]


def never_stored(s, buffer, update, start):
    return [s.add(ADD, *[s.add(UpdateSlice(), s.add(Load(), buffer), update, start)] * 2)]


def updated_after_the_store(s, buffer, update, start):
    first = s.add(UpdateSlice(), s.add(Load(), buffer), update, start)
    s.add_multiple(Store(), first, buffer)
    return [s.add(ADD, *[s.add(UpdateSlice(), first, s.add(ADD, update, update), start)] * 2)]


def updated_from_itself(s, buffer, update, start):
    old = s.add(Load(), buffer)
    s.add_multiple(
        Store(), s.add(UpdateSlice(), old, s.add(Slice((range(3), range(40))), old), start), buffer
    )
    return []


def not_donated(s, x, update, start):
    return [s.add(UpdateSlice(), x, update, start)]


@pytest.mark.parametrize("backend", ["jit", "numpy"])
@pytest.mark.parametrize(
    "build",
    [cache, old_value_read_later, never_stored, updated_after_the_store, updated_from_itself, not_donated],
)
def test_sharing_memory_changes_neither_results_nor_state(build, backend):
    s = Sketch()
    graph = s.graph(*build(s, s.input((6, 40)), s.input((2, 9)), s.input((2,), np.int64)))
    ours, plain = Program(graph, Settings((backend,))), Program(graph, PLAIN)
    for program in (ours, plain):
        program.inputs[0][...] = np.arange(240).reshape(6, 40)
        for start in ([1, 3], [-5, 99], [2**40, 0]):
            program.inputs[1][...], program.inputs[2][...] = start[1], start
            program.run()
    assert_same(ours.outputs + ours.inputs, plain.outputs + plain.inputs)


def test_a_cache_is_updated_without_being_copied():
    s = Sketch()
    inputs = s.input((6, 40)), s.input((2, 9)), s.input((2,), np.int64)
    state = s.graph(*cache(s, *inputs))
    s.nodes = []
    donated = replace(s.graph(*not_donated(s, *inputs)), donated={0: 0})
    assert [len(Blueprint.of(g, JIT).schedules["jit"][0].pieces) for g in (state, donated)] == [2, 1]
