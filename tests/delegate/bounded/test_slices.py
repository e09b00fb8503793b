"""Writing a row into a sequence, as the converter does in each step of a loop."""

import numpy as np
import pytest

from tests.support.models import ModelBuilder
from tests.support.oracle import assert_matches_litert
from tfemu.errors import ModelError
from tfemu.parsers.options import ConcatenationOptions, StridedSliceOptions
from tfemu.parsers.reader import read_model
from tfemu.runtime.session import Session

STEPS = 24


def row_writer(activation=0):
    model = ModelBuilder()
    sequence, row = model.input((STEPS, 3), np.float32), model.input((1, 3), np.float32)
    head_size, tail_start = model.input((2,), np.int32), model.input((2,), np.int32)
    head, tail, joined = (model.tensor((), np.float32) for _ in range(3))
    model.op("SLICE", [sequence, model.constant(np.int32([0, 0])), head_size], [head])
    model.op("SLICE", [sequence, tail_start, model.constant(np.int32([-1, -1]))], [tail])
    options = ConcatenationOptions(axis=0, fused_activation_function=activation)
    model.op("CONCATENATION", [head, row, tail], [joined], options)
    return model.build([joined])


def step(index, width=-1):
    values = np.random.default_rng(index).normal(size=(STEPS + 1, 3)).astype(np.float32)
    return [values[1:], values[:1], np.int32([index, width]), np.int32([index + 1, 0])]


def test_every_step_matches_litert():
    assert_matches_litert(row_writer(), *map(step, range(STEPS)))


def test_later_steps_prepare_nothing():
    session = Session(read_model(row_writer()))
    session.call(0, step(0))
    (first,) = session.link().stages
    for index in range(1, STEPS):
        session.call(0, step(index))
    assert list(session.link().stages) == [first]


def test_a_fused_activation_still_applies():
    session = Session(read_model(row_writer(activation=1)))
    for index in range(3):
        sequence, row, *_ = inputs = step(index)
        expected = np.concatenate([sequence[:index], row, sequence[index + 1 :]]).clip(0)
        np.testing.assert_array_equal(session.call(0, inputs)[0], expected)


@pytest.mark.parametrize(
    ("inputs", "message"), [(step(STEPS), "SLICE.*reach outside"), (step(2, width=2), "cannot be joined")]
)
def test_later_steps_are_still_checked(inputs, message):
    session = Session(read_model(row_writer()))
    session.call(0, step(1))
    with pytest.raises(ModelError, match=message):
        session.call(0, inputs)


@pytest.mark.parametrize("shrink", [0, 1, 3])
def test_a_strided_slice_follows_its_bounds(shrink):
    model = ModelBuilder()
    x, bounds = model.input((STEPS, 3), np.float32), [model.input((2,), np.int32) for _ in range(3)]
    y = model.tensor((), np.float32)
    model.op("STRIDED_SLICE", [x, *bounds], [y], StridedSliceOptions(shrink_axis_mask=shrink))
    runs = [
        [step(i)[0], *np.int32([[i, 2], [i + 3, -4], [2, 1 if shrink & 2 else -1]])] for i in range(STEPS)
    ]
    assert_matches_litert(model.build([y]), *runs)
