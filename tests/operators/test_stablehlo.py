import numpy as np
import pytest

from tests.operators.cases import Case, Const, In, Out, each_case
from tests.support.models import ModelBuilder
from tests.support.oracle import assert_matches_litert, assert_same, run_tfemu
from tfemu.errors import ModelError, Unsupported
from tfemu.parsers import options

ALSO_COVERS = {"STABLEHLO_SCATTER", "STABLEHLO_REDUCE_WINDOW"}
COMBINERS = ("STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM")
WITH_NAN = [np.nan, 1, -np.inf, 2, np.nan, 0]


def gather(name, shape, indices, rank, *settings, dtype=np.float32, index_type=np.int32):
    inputs = [In(shape, dtype), In(indices, index_type, between=(-2, 8))]
    out = Out(dtype, shape=(1,) * rank)
    return Case("STABLEHLO_GATHER", inputs, out, options.StablehloGatherOptions(*settings), name=name)


def pad(name, dtype, *paddings):
    inputs = [In((3, 4, 2), dtype), Const((), dtype)]
    return Case("STABLEHLO_PAD", inputs, Out(dtype), options.StablehloPadOptions(*paddings), name=name)


CASES = [
    *(
        Case(op, [In((2, 19), dtype)] * 2, Out(dtype))
        for op in COMBINERS
        for dtype in (np.float32, np.int8, np.int64)
    ),
    *(
        Case(op, [In((6,), values=WITH_NAN), In((6,), values=WITH_NAN[::-1])], Out(), name="nan")
        for op in COMBINERS[2:]
    ),
    pad("edges", np.float32, (1, 0, 2), (0, 3, 1), (0, 0, 0)),
    pad("gaps and crops", np.int16, (-1, 2, 0), (1, -3, 0), (2, 1, 0)),
    gather("rows", (7, 5), (2, 3, 1), 3, (2,), (0,), (0,), 2, (1, 5)),
    gather("a middle axis", (3, 7, 2), (4, 1), 3, (0, 2), (1,), (1,), 1, (3, 1, 2), index_type=np.int64),
    gather("points", (6, 7), (2, 5), 1, (), (0, 1), (1, 0), 0, (1, 1), dtype=np.int8),
    gather("windows", (4, 7, 3, 6), (3, 2, 2), 5, (0, 2, 3), (2,), (3, 1), 1, (2, 3, 1, 4)),
    gather("whole", (3, 4), (2, 1), 3, (1, 2), (), (0,), 1, (3, 2), dtype=np.int64),
]


@each_case(CASES)
def test_equals_litert(case):
    case.check()


def test_a_gather_takes_scalar_indices_on_which_litert_crashes():
    content, [[x, indices]] = gather("scalars", (3, 7, 2), (4,), 3, (0, 2), (1,), (1,), 1, (3, 1, 2)).build(
        runs=1
    )
    assert_same(run_tfemu(content, [x, indices]), [x.take(indices, 1, mode="clip")])


def with_body(op, combiner, operands, make_options):
    """Return a model of one operator whose body is the combiner, and inputs for it."""
    dtype, body, model = operands[0].dtype, ModelBuilder(), ModelBuilder()
    pair = [body.input((), dtype), result := body.input((), dtype)]
    if combiner:
        body.op(combiner, pair, [result := body.tensor((), dtype)])
    out = model.tensor(operands[0].shape, dtype)
    model.op(op, [model.input(each.shape, each.dtype) for each in operands], [out], make_options(1))
    rng = np.random.default_rng(0)
    return model.build([out], body.subgraph([result])), [each.draw(rng) for each in operands]


def scatter(combiner, dtype, shape, indices, updates, *settings):
    operands = [In(shape, dtype), In(indices, np.int32, between=(-1, 5)), In(updates, dtype)]
    if combiner in COMBINERS[2:]:
        operands[0] = In(shape, dtype, values=np.resize(WITH_NAN, shape))
    return with_body(
        "STABLEHLO_SCATTER",
        combiner,
        operands,
        lambda body: options.StablehloScatterOptions(False, *settings, False, body),
    )


LAYOUTS = {
    "rows": ((5, 3, 6), (9, 1), (9, 3, 6), (1, 2), (0,), (0,), 1),
    "points": ((4, 5), (2, 30), (30,), (), (0, 1), (1, 0), 0),
    "windows before the batch": ((5, 4, 6), (7, 2), (2, 7, 3), (0, 2), (1,), (0, 2), 1),
    "a cache's column": ((2, 5, 4), (1,), (2, 1, 4), (0, 1, 2), (), (1,), 0),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_scatter_replaces_as_litert_does(layout):
    assert_matches_litert(*scatter(None, np.int32, *LAYOUTS[layout]))


@pytest.mark.parametrize("combiner", COMBINERS)
def test_a_scatter_combines_as_litert_does(combiner):
    assert_matches_litert(*scatter(combiner, np.float32, *LAYOUTS["windows before the batch"]))


@pytest.mark.parametrize(
    ("combiner", "dtype", "settings"),
    [
        (COMBINERS[2], np.float32, ((1, 3, 3), (1, 2, 2), (1, 1, 1), (1, 1, 1), (0, 0, 1, 1, 0, 1))),
        (COMBINERS[0], np.float32, ((2, 2, 1), (1, 1, 3), (2, 1, 2), (1, 3, 1), (1, 0, -1, 2, 0, -2))),
        (COMBINERS[3], np.int8, ((1, 1, 7), (1, 1, 1), (1, 1, 1), (1, 1, 1), (0, 0, 0, 0, 6, 0))),
    ],
)
def test_windows_reduce_as_in_litert(combiner, dtype, settings):
    operands = [In((2, 6, 7), dtype), In((), dtype)]
    model = with_body(
        "STABLEHLO_REDUCE_WINDOW",
        combiner,
        operands,
        lambda n: options.StablehloReduceWindowOptions(*settings, n),
    )
    assert_matches_litert(*model)


def test_another_body_is_left_to_litert():
    with pytest.raises(Unsupported, match="its body is not one addition"):
        run_tfemu(*scatter("SUB", np.float32, *LAYOUTS["rows"]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (((1,), (0,), (0,), 1, (1, 9)), "do not fit in"),
        (((1,), (0,), (2,), 1, (1, 5)), "not ascending axes"),
        (((1,), (0,), (0, 1), 1, (1, 5)), "1 coordinates for 2 axes"),
        (((1,), (0,), (0,), 1, (2, 5)), "must have a slice of 1"),
        (((7,), (0,), (0,), 1, (1, 5)), "not ascending axes"),
    ],
)
def test_a_gather_that_does_not_fit_is_an_error(settings, message):
    content, runs = gather("bad", (7, 5), (3, 1), 2, *settings).build()
    with pytest.raises(ModelError, match=message):
        run_tfemu(content, *runs)
