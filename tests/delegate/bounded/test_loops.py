"""Loops whose tensors grow, or are written row by row, run as one layer."""

import numpy as np
import pytest

from tests.delegate.bounded.graphs import F32, I32, Writer, decoder, decoder_inputs, loop
from tests.runtime import models
from tests.support.graphs import labels
from tests.support.oracle import BACKEND_ORDERS, SUMS, assert_matches_litert, run_tfemu
from tfemu.parsers import options
from tfemu.parsers.reader import read_model
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings


def only_loop(content):
    (stage,) = Session(read_model(content), Settings(("numpy",))).link().module.stages
    (layer,) = (node.layer for node in stage.graph.nodes if node.layer.label == "While")
    return layer


def test_a_decoder_gets_more_room_when_it_needs_it():
    assert only_loop(decoder())
    assert_matches_litert(decoder(), *map(decoder_inputs, (3, 0, 31, 32, 5)), tolerance=SUMS)


def test_a_decoder_is_prepared_once_for_all_lengths_that_fit():
    session = Session(read_model(decoder()), Settings(("numpy",)))
    stages = list(session.link().stages)
    assert [len(session.call(0, decoder_inputs(steps))[1]) for steps in (4, 30, 9)] == [5, 31, 10]
    assert list(session.link().stages) == stages


def test_a_tensor_may_start_empty_and_may_shrink():
    def step(w, left, taken):
        return [w.strided(left, [1], [0], end_mask=1), w.join(w.strided(left, [0], [1]), taken)]

    content = loop(
        [((5,), F32), ((0,), F32)], lambda w, left, _: w("GREATER", w.size(left), I32(1), dtype=bool), step
    )
    assert only_loop(content)
    assert_matches_litert(content, [np.arange(5, dtype=F32), np.zeros(0, F32)])


def test_carried_values_may_change_places():
    def step(w, count, a, b):
        return [w("SUB", count, I32(1)), b, a]

    content = loop(
        [((), I32), ((2,), F32), ((2,), F32)], lambda w, n, *_: w("GREATER", n, I32(0), dtype=bool), step
    )
    # LiteRT copies them one after the other, and so loses one.
    for backends in BACKEND_ORDERS.values():
        results = run_tfemu(content, [np.array(3, I32), F32([1, 2]), F32([3, 4])], backends=backends)
        assert [result.tolist() for result in results] == [0, [3, 4], [1, 2]]


def sequence_writer():
    """The converter's form of a loop that writes a row of its sequence in each step."""
    main, condition, body = Writer(), Writer(), Writer()
    (step, _), (at, rows) = ([w.input([], I32), w.input([6, 3], F32)] for w in (condition, body))
    following = body("ADD", at, I32(1))
    head = body("SLICE", rows, [0, 0], body.join(body("EXPAND_DIMS", at, I32(0)), [-1]))
    tail = body("SLICE", rows, body.join(body("RESHAPE", following, [1]), [0]), [-1, -1])
    written = body.join(head, body.reduce("SUM", rows, [0], keep=True), tail)
    operands = I32(0), main.input([6, 3], F32)
    _, result = main("WHILE", *operands, chosen=options.WhileOptions(1, 2), outputs=[I32, F32])
    holds = condition("LESS", step, I32(6), dtype=bool)
    return main.build([result], condition.subgraph([holds]), body.subgraph([following, written]))


def test_a_row_is_written_into_its_sequence_without_joining_anything():
    body = only_loop(sequence_writer()).body
    assert [value.shape for value in body.outputs] == [(), (6, 3)]
    assert labels(body).count("UpdateSlice") == 1 and "Gather" not in labels(body)
    assert_matches_litert(sequence_writer(), [np.arange(18, dtype=F32).reshape(6, 3)])


@pytest.mark.parametrize("steps", [2, 7])
def test_state_is_changed_once_even_if_a_tensor_outgrows_its_room(steps):
    model = read_model(models.loop(grows=True))
    main, (condition, body) = Writer(), model.subgraphs[1:]
    given = [main.input([], I32), main.input([], I32), main.input([2], F32)]
    state, one = main.tensor([1, 1], F32, is_variable=True), F32([[1]])
    runs = main("RNN", one, one, one, F32([0]), state, chosen=options.RNNOptions())
    *_, grown = main("WHILE", *given, chosen=options.WhileOptions(1, 2), outputs=[I32, I32, F32])
    inputs = [np.array(0, I32), np.array(steps, I32), F32([1, 2])]
    assert_matches_litert(main.build([runs, grown], condition, body), inputs, inputs)
