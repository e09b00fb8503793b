"""Views against NumPy's own, and the store of weights."""

import pickle

import numpy as np
import pytest

from tests.support.graphs import Sketch, run_program
from tests.support.oracle import assert_same
from tfemu.delegate.graph import Value
from tfemu.delegate.layers.convolution import FullyConnected
from tfemu.delegate.quantization import Bounds
from tfemu.runtime.program import Blueprint, Program
from tfemu.runtime.settings import Settings
from tfemu.runtime.views import View
from tfemu.runtime.weights import Packed, WeightStore

NUMBERS = np.arange(2 * 6 * 4, dtype=np.int16).reshape(2, 6, 4)
CHANGES = {
    "index": lambda x: x[1, ..., -1],
    "backwards": lambda x: x[:, ::-2, 1:],
    "new axes": lambda x: x[None, :, None],
    "empty": lambda x: x[:, 6:],
    "transposed": lambda x: x.transpose((2, 0, 1))[1:].swapaxes(0, 2),
    "joined": lambda x: x[:, :, :2].reshape((3, 4, 1, 2)),
    "split window": lambda x: x[:, ::-1, 1:3].reshape((2, 2, 3, 2)),
    "other type": lambda x: x[1].view(np.uint16),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_view_names_the_elements_that_numpy_would(change):
    assert_same([CHANGES[change](View.of(NUMBERS)).values], [CHANGES[change](NUMBERS)])


def test_a_view_refuses_a_reshape_that_would_copy():
    with pytest.raises(AssertionError, match="cannot be joined"):
        View.of(NUMBERS)[:, :, :2].reshape((24,))


def test_views_overlap_only_within_one_buffer():
    x = View.of(NUMBERS)
    assert x[0].overlaps(x[:, ::-1])
    assert not any(x[0].overlaps(other) for other in (x[1], x[:, :0], View.of(NUMBERS)))


def test_weights_are_known_by_their_place_in_the_file_or_by_their_contents():
    store, content = WeightStore(), NUMBERS.tobytes()

    def packed(array):
        return store.array(Packed(np.negative, (View.of(array),)))

    stored, computed = packed(np.frombuffer(content, np.int16, 8)), packed(NUMBERS)
    assert packed(np.frombuffer(content, np.int16, 8)) is stored
    assert packed(NUMBERS.copy()) is computed
    assert packed(np.frombuffer(content, np.int16, 8, 2))[0] == -1
    assert packed(NUMBERS + 1)[0, 0, 0] == -1


def product(rows, weights):
    sketch = Sketch()
    constants = Value.of(weights), Value.of(np.zeros(len(weights), np.float32))
    x = sketch.input((rows, weights.shape[1]))
    return sketch.graph(sketch.add(FullyConnected(stage=Bounds()), x, *constants))


def test_every_shape_shares_one_packing_until_the_last_program_goes():
    store, weights = WeightStore(), np.ones((320, 256), np.float32)
    programs = [Program(product(rows, weights), Settings(("jit",)), weights=store) for rows in (1, 5, 14)]
    assert store.nbytes <= weights.nbytes
    programs.clear()
    assert store.nbytes == 0


def test_a_pickled_blueprint_links_to_other_memory():
    graph, settings = product(3, np.eye(20, dtype=np.float32)), Settings(("jit",))
    program = Program(pickle.loads(pickle.dumps(Blueprint.of(graph, settings))), settings)
    assert_same(run_program(program), program.inputs)
