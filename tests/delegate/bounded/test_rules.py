"""What follows a size that depends on data stays in one graph, and gives LiteRT's results for every size."""

import numpy as np
import pytest

from tests.delegate.bounded.graphs import F32, I32, I64, Writer
from tests.support.oracle import SUMS, assert_matches_litert, assert_same, run_tfemu
from tfemu.errors import Error
from tfemu.parsers import options
from tfemu.parsers.reader import read_model
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings

ROWS = 8
EXACTLY = {"backends": ("numpy",), "disabled_passes": frozenset({"bounded_sizes"})}


def column(w, x, index=1):
    return w.strided(x, [0, index], [0, index + 1], begin_mask=1, end_mask=1, shrink_axis_mask=2)


def whole_numbers(w, x):
    return w("CAST", w("MUL", x, F32(9)), dtype=I32)


def best(w, x, k):
    return w("TOPK_V2", column(w, x), k, outputs=[F32, I32])


def suppressed(w, x, count):
    settings = count, F32(0.3), F32(-1)
    indices, found = w("NON_MAX_SUPPRESSION_V4", x, column(w, x), *settings, outputs=[I32, I32])
    return [found, w.gather(x, w("SLICE", indices, [0], w.pack(found)))]


# Each takes the writer, the rows that were kept, and all the rows.
FOLLOWERS = {
    "same_size": lambda w, x, _: w("ADD", w("TANH", x), x),
    "broadcast_row": lambda w, x, _: w("MUL", x, F32([1, 2, 3, 4])),
    "outer": lambda w, x, _: w("SUB", column(w, x), w("EXPAND_DIMS", column(w, x, 2), I32(1))),
    "integer_division": lambda w, x, _: w("FLOOR_DIV", [100], whole_numbers(w, w("EXP", column(w, x, 0)))),
    "select": lambda w, x, _: w("SELECT_V2", w("LESS", x, F32(0), dtype=bool), x, F32(7), dtype=F32),
    "sum": lambda w, x, _: w.reduce("SUM", x, [0]),
    "sum_of_rows": lambda w, x, _: w.reduce("SUM", x, [1], keep=True),
    "mean": lambda w, x, _: w.reduce("MEAN", x, [0, 1]),
    "product": lambda w, x, _: w.reduce("REDUCE_PROD", whole_numbers(w, x), [0]),
    "largest": lambda w, x, _: w.reduce("REDUCE_MAX", w("NEG", w("EXP", x)), [0]),
    "least": lambda w, x, _: w.reduce("REDUCE_MIN", x, [0, 1]),
    "all": lambda w, x, _: w.reduce("REDUCE_ALL", w("GREATER", x, F32(0), dtype=bool), [0]),
    "arg_max": lambda w, x, _: w.arg_max(w("NEG", x), 0),
    "cumsum": lambda w, x, _: w("CUMSUM", x, I32(0), chosen=options.CumsumOptions(reverse=True)),
    "softmax": lambda w, x, _: [w.softmax(x), w.softmax(column(w, x))],
    "log_softmax": lambda w, x, _: w("LOG_SOFTMAX", column(w, x)),
    "dense": lambda w, x, _: w.dense(x, 3, 4),
    "dense_on_halves": lambda w, x, _: w.dense(x, 3, 2),
    "gram": lambda w, x, _: [w.product(x, x, adj_x=True), w.product(x, x, adj_y=True)],
    "shape": lambda w, x, _: [w.size(x), w("FILL", w.pack(w.size(x), w.size(x, 1)), F32(2), dtype=F32)],
    "constant_of_that_size": lambda w, x, _: w("NEG", w("FILL", w.pack(w.size(x)), F32(2), dtype=F32)),
    "range": lambda w, x, _: w("RANGE", I32(2), w("ADD", w.size(x), I32(2)), I32(1)),
    "flatten": lambda w, x, _: w("RESHAPE", x, [1, -1, 2]),
    "reshape_by_size": lambda w, x, _: w("RESHAPE", x, w.pack(w.size(x), I32(2), I32(2))),
    "transpose": lambda w, x, _: w("TRANSPOSE", x, [1, 0]),
    "tile": lambda w, x, _: w("TILE", x, [1, 2]),
    "tile_by_size": lambda w, x, _: w("TILE", F32([[1, 2]]), w.pack(w.size(x), I32(1))),
    "pad_to_all": lambda w, x, _: w("PAD", x, w.pack(w.pack(I32(0), w("SUB", I32(9), w.size(x))), [0, 1])),
    "pad_with_value": lambda w, x, _: w("PADV2", x, [[1, 2], [0, 0]], F32(-1)),
    "unpack": lambda w, x, _: w("UNPACK", x, chosen=options.UnpackOptions(4, 1), outputs=[F32] * 4),
    "split": lambda w, x, _: w("SPLIT", I32(1), x, chosen=options.SplitOptions(2), outputs=[F32] * 2),
    "pack": lambda w, x, _: w.pack(column(w, x), column(w, x, 3), axis=1),
    "join": lambda w, x, rows: w.join(x, rows, w.positive_rows(rows, 1), x),
    "join_sideways": lambda w, x, _: w.join(x, w("NEG", x), axis=1),
    "last": lambda w, x, _: w.strided(x, [-1], [0], shrink_axis_mask=1),
    "last_two": lambda w, x, _: w.strided(x, [-2], [0], end_mask=1),
    "first_three": lambda w, x, _: w.strided(x, [0], [3]),
    "middle": lambda w, x, _: w.strided(x, [1], [-1]),
    "as_many": lambda w, x, rows: w.strided(rows, [1], w.pack(w.size(x))),
    "rest": lambda w, x, rows: w("SLICE", rows, w.pack(w.size(x), I32(1)), [-1, 2]),
    "gather_from": lambda w, x, _: w.gather(x, [0, 0]),
    "gather_columns": lambda w, x, _: w.gather(x, [3, 0], axis=1),
    "where_again": lambda w, x, _: w(
        "GATHER_ND", w("NEG", column(w, x)), w("WHERE", column(w, x), dtype=I64)
    ),
    "top_one": lambda w, x, _: best(w, x, I32(1)),
    "top_few": lambda w, x, _: best(w, x, w("MINIMUM", w.size(x), I32(3))),
    "suppression": lambda w, x, _: suppressed(w, x, I32(3)),
    "suppression_of_all": lambda w, x, _: suppressed(w, x, w.size(x)),
}


def model_of(follower):
    w = Writer()
    rows = w.input([ROWS, 4], F32)
    results = follower(w, w.positive_rows(rows), rows)
    return w.build(results if isinstance(results, list) else [results])


def rows_with(count):
    rng = np.random.default_rng(count)
    rows = rng.normal(size=(ROWS, 4)).astype(F32)
    rows[:, 0] = np.abs(rows[:, 0]) * np.where(rng.permutation(ROWS) < count, 1, -1)
    return [rows]


def outcome(content, inputs, **settings):
    try:
        return run_tfemu(content, inputs, **settings)
    except Error:
        return []


@pytest.mark.parametrize("name", FOLLOWERS)
def test_every_count_is_right_in_one_graph(name):
    content = model_of(FOLLOWERS[name])
    assert len(Session(read_model(content), Settings(("numpy",))).link().module.stages) == 1
    assert_matches_litert(content, *map(rows_with, (5, 1, ROWS, 2)), tolerance=SUMS)
    # LiteRT is no judge of empty tensors.
    assert_same(outcome(content, rows_with(0)), outcome(content, rows_with(0), **EXACTLY), SUMS)


FAULTS = {
    "GATHER.*index 2 is out of range for an axis of size 2": lambda w, x, _: w.gather(x, [2]),
    "TOPK_V2.*cannot take 3 elements": lambda w, x, _: best(w, x, I32(3)),
    "ADD.*sizes 2 and 8 do not broadcast": lambda w, x, rows: w("ADD", x, rows),
    "RESHAPE.*has 2 rows": lambda w, x, _: w("RESHAPE", x, [3, 4]),
    "SLICE.*reach outside 2": lambda w, x, _: w("SLICE", x, [0, 0], [3, 4]),
    "CONCATENATION.*cannot be joined": lambda w, x, rows: w.join(x, rows, axis=1),
}


@pytest.mark.parametrize("backends", [("numpy",), ("jit", "numpy")], ids=",".join)
@pytest.mark.parametrize("message", FAULTS)
def test_padding_never_stands_in_for_a_missing_element(message, backends):
    with pytest.raises(Error, match=message):
        run_tfemu(model_of(FAULTS[message]), rows_with(2), backends=backends)


def test_a_size_that_turns_out_to_be_one_is_broadcast():
    content = model_of(lambda w, x, rows: [w("ADD", x, rows), w("SUB", w.positive_rows(rows, 1), x)])
    assert_matches_litert(content, rows_with(1))


def test_codes_keep_their_scales_through_bounded_operators():
    w = Writer()
    rows, codes = w.input([ROWS, 4], F32), w.tensor([], np.int8, 0.05, 3)
    w.op("QUANTIZE", [w.positive_rows(rows)], [codes])
    squashed, total, mean = (w.tensor([], np.int8, *each) for each in ((1 / 256, -128), (0.1, -7), (0.02, 1)))
    w.op("LOGISTIC", [codes], [squashed])
    w.op("ADD", [codes, squashed], [total], options.AddOptions())
    w.op("MEAN", [total, w.constant(I32([0]))], [mean], options.ReducerOptions())
    assert_matches_litert(w.build([total, mean]), *map(rows_with, (5, 1, ROWS)))


def test_an_operator_without_a_rule_gets_the_true_shapes():
    content = model_of(lambda w, x, _: w("NEG", w("REVERSE_V2", x, [0])))
    assert_matches_litert(content, *map(rows_with, (5, 1, 5, 3)))
