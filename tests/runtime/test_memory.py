from itertools import combinations

import numpy as np
import pytest

from tests.support.corpus import corpus_models, needs_corpus
from tests.support.graphs import Sketch
from tfemu.delegate.graph import Spec
from tfemu.delegate.layers.elementwise import Binary, BinaryOp, Clamp
from tfemu.delegate.layers.movement import Tile
from tfemu.delegate.layers.softmax import Softmax
from tfemu.errors import LimitError
from tfemu.parsers.reader import read_model
from tfemu.runtime.arena import Buffer, pack, peak
from tfemu.runtime.memory import ALIGNMENT, Memory, lay_out, new_array
from tfemu.runtime.program import Program
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings


@pytest.mark.parametrize("longest_life", [2, 30, 500])
def test_buffers_in_use_together_never_overlap(longest_life):
    rng = np.random.default_rng(longest_life)
    sizes, lives = rng.integers(0, 9, 700).tolist(), rng.integers(0, longest_life, 700).tolist()
    buffers = [
        Buffer(size, first, first + life) for first, (size, life) in enumerate(zip(sizes, lives, strict=True))
    ]
    size, offsets = pack(buffers)
    assert peak(buffers) <= size <= sum(sizes)
    assert all(0 <= offset <= size - buffer.size for buffer, offset in zip(buffers, offsets, strict=True))
    for (a, at), (b, bt) in combinations(zip(buffers, offsets, strict=True), 2):
        assert a.last < b.first or max(at, bt) >= min(at + a.size, bt + b.size)


def test_a_chain_needs_no_more_than_its_peak():
    sizes = np.random.default_rng(0).integers(1, 99, 600).tolist()
    buffers = [Buffer(size, first, first + 1) for first, size in enumerate(sizes)]
    assert pack(buffers).size == max(np.add(sizes[1:], sizes[:-1]))


def plan_memory(graph, given=None):
    return Memory(lay_out(graph, {}, {}), given or {})


def test_intermediates_share_an_aligned_arena_and_inputs_and_outputs_lie_outside():
    s = Sketch()
    x = s.input((10,))
    graph = s.graph(s.chain(x, *[Clamp(0, 1)] * 6))
    memory = plan_memory(graph)
    assert memory.arena.size == 2 * ALIGNMENT
    for value, array in memory.arrays.items():
        assert array.ctypes.data % ALIGNMENT == 0
        assert np.shares_memory(array, memory.arena) == (value not in (x, *graph.outputs))


def test_a_value_lives_until_its_last_reader():
    s = Sketch()
    skip = s.add(Clamp(0, 1), s.input((16,)))
    graph = s.graph(s.add(Binary(BinaryOp.ADD), skip, s.chain(skip, *[Clamp(0, 1)] * 3)))
    assert plan_memory(graph).arena.size == 3 * 64


def test_a_given_array_is_used_as_it_is():
    s = Sketch()
    x, mine = s.input((4,)), np.zeros(4, np.float32)
    assert plan_memory(s.graph(s.add(Clamp(0, 1), x)), {x: mine}).arrays[x] is mine


def test_strings_start_empty():
    assert new_array(Spec((2,), np.dtype(object))).tolist() == [b"", b""]


def test_too_large_an_arena_is_refused(monkeypatch):
    monkeypatch.setenv("TFEMU_MAX_ARENA_BYTES", "1000")
    s = Sketch()
    with pytest.raises(LimitError, match="TFEMU_MAX_ARENA_BYTES"):
        plan_memory(s.graph(s.chain(s.input((4,)), Tile((50,)), Clamp(0, 1))))


@pytest.mark.parametrize("backend", ["numpy", "jit"])
def test_scratch_space_is_counted_apart_from_the_arena(backend):
    s = Sketch()
    program = Program(s.graph(s.chain(s.input((4, 100)), Softmax(1.0))), Settings((backend,)))
    assert program.memory.arena.size == 0
    assert program.scratch_bytes >= 400


def peak_of_live_tensors(subgraph):
    """Count from the file alone, and only the tensors between operators, as the arena holds no others."""
    first = {i: turn for turn, operator in enumerate(subgraph.operators) for i in operator.outputs}
    last = {i: turn for turn, operator in enumerate(subgraph.operators) for i in operator.inputs}
    live = np.zeros(len(subgraph.operators), np.int64)
    for index in first.keys() - set(subgraph.outputs):
        tensor = subgraph.tensors[index]
        live[first[index] : last[index] + 1] += np.prod(tensor.shape) * tensor.dtype.itemsize
    return live.max()


@needs_corpus
@pytest.mark.parametrize(
    "path", [p for p in corpus_models() if "mlperf_tiny" in p.id or "mobilenet_v2" in p.id]
)
def test_the_arena_is_within_15_percent_of_the_peak(path):
    model = read_model(path.read_bytes())
    (stage,) = Session(model, Settings(("numpy",), fallback=False)).link().stages
    assert stage.program.memory.arena.size <= 1.15 * peak_of_live_tensors(model.subgraphs[0])
