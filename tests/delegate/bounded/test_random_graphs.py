"""Random operators on bounded tensors give what they give on the true shapes, errors included."""

import numpy as np
import pytest

from tests.delegate.bounded.graphs import F32, I32, I64, Writer
from tests.support.oracle import SUMS, assert_same
from tfemu.errors import Error
from tfemu.parsers import options
from tfemu.parsers.reader import read_model
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings

ROWS = 5


def add_operator(w, rng, ranks):
    """Add one at random. It is often invalid."""

    def pick(items):
        return items[rng.integers(len(items))]

    x, y = pick(list(ranks)[-3:]), pick(list(ranks))
    rank = ranks[x]
    axis = int(rng.integers(max(rank, 1)))

    def number(least=-2):
        other = pick([each for each in ranks if ranks[each]])
        size = w.size(other, int(rng.integers(ranks[other])))
        constant = I32(rng.integers(least, 4))
        return pick(
            [lambda: constant] * 3 + [lambda: size, lambda: w(pick(["SUB", "MINIMUM"]), size, constant)]
        )()

    def numbers(count, least=-2):
        return w.pack(*(number(least) for _ in range(max(count, 1))))

    def masks():
        names = "begin_mask", "end_mask", "shrink_axis_mask", "new_axis_mask"
        return {name: int(rng.integers(4)) * (rng.random() < 0.4) for name in names}

    def strided():
        bounds = numbers(axis + 1), numbers(axis + 1), [1] * (axis + 1)
        return w("STRIDED_SLICE", x, *bounds, chosen=options.StridedSliceOptions(**masks()))

    makers = [
        lambda: w(pick(["ADD", "MAXIMUM", "MUL"]), x, y),
        lambda: w.reduce(pick(["SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN"]), x, [axis], pick([False, True])),
        lambda: w("CAST", w.arg_max(x, axis), dtype=F32),
        lambda: w.softmax(x),
        lambda: w.product(x, y, pick([False, True]), pick([False, True])),
        lambda: w("FULLY_CONNECTED", x, y, None, chosen=options.FullyConnectedOptions()),
        lambda: w("RESHAPE", x, numbers(rng.integers(1, 4), -1)),
        lambda: w("RESHAPE", x, pick([[-1], [-1, 2], [1, -1, 1], [2, -1], [2, -1, 1]])),
        lambda: w("EXPAND_DIMS", x, I32(axis)),
        lambda: w("SQUEEZE", x, chosen=options.SqueezeOptions((axis,))),
        lambda: w("TRANSPOSE", x, rng.permutation(rank).tolist()),
        lambda: w("TILE", x, numbers(rank, 1)),
        lambda: w("PAD", x, w("RESHAPE", numbers(2 * rank, 0), [-1, 2])),
        lambda: w("SLICE", x, numbers(rank, 0), numbers(rank, -1)),
        lambda: w("SLICE", x, numbers(rank, 0), [-1] * rank),
        strided,
        strided,
        lambda: w.join(x, y, x, axis=axis),
        lambda: w.pack(x, y, axis=axis),
        lambda: w.gather(x, w("RANGE", I32(0), number(0), I32(1)), axis),
        lambda: w("GATHER_ND", y, w("WHERE", w("RELU", x), dtype=I64)),
        lambda: w("TOPK_V2", x, number(0), outputs=[F32, I32])[0],
        lambda: w("FILL", numbers(2, 0), F32(2), dtype=F32),
    ]
    return pick(makers)()


def session_of(content, backends=("numpy",), *disabled):
    return Session(
        read_model(content), Settings(backends, fallback=False, disabled_passes=frozenset(disabled))
    )


def outcome(session, rows):
    try:
        return session.call(0, [rows])
    except Error:
        return []


def check_seed(seed, backends=("numpy",), operators=5):
    rng, w = np.random.default_rng(seed), Writer()
    samples = rng.integers(-3, 6, (6, ROWS, 2)).astype(F32)
    samples[-1] = -1
    rows = w.input([ROWS, 2], F32)
    ranks = {rows: 2, w.positive_rows(rows, 1): 2, w.positive_rows(rows): 2}
    while len(ranks) < 3 + operators:
        count = len(w.operators)
        made = add_operator(w, rng, ranks)
        results = outcome(session_of(w.build([made]), ("numpy",), "bounded_sizes"), samples[0])
        if results and 0 < results[0].size < 300:
            ranks[made] = results[0].ndim
        else:
            del w.operators[count:]
    content = w.build(list(ranks)[1:])
    bounded, exact = session_of(content, backends), session_of(content, ("numpy",), "bounded_sizes")
    for sample in samples:
        assert_same(outcome(bounded, sample), outcome(exact, sample), SUMS, f"seed {seed}")


@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph(seed):
    check_seed(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12, 60))
def test_a_random_graph_in_generated_code(seed):
    check_seed(seed, ("jit", "numpy"))
