"""Each limit refuses quickly and within little memory, says what is at fault, and can be raised."""

import re
import time
from pathlib import Path

import numpy as np
import pytest

import tfemu
from tests.robustness import costly
from tests.robustness.capped import run_capped, time_cap
from tests.support.oracle import BACKEND_ORDERS
from tfemu.delegate.survey import survey
from tfemu.delegate.targets import TARGET_NAMES
from tfemu.errors import InputError, LimitError, RunError
from tfemu.limits import Limit
from tfemu.parsers.appended import appended_files
from tfemu.parsers.reader import read_model
from tfemu.runtime.fallback.litert_model import on_trial
from tfemu.runtime.kernels.backend import evaluate
from tfemu.runtime.session import Session

SECONDS = 5

# A model, a request that is over the default limit, a modest request, a limit below it, and who is blamed.
REQUESTS = [
    (Limit.RANK, costly.many_axes, 17, 5, 4, "tensor 0"),
    (Limit.NESTING, costly.nested, 33, 3, 2, "subgraph 0"),
    (Limit.OPERATORS, costly.chain, None, 5, 4, "the model"),
    (Limit.ZIP_BYTES, costly.zip_bomb, None, 5000, 4999, "the model"),
    (Limit.TENSOR_BYTES, costly.tiled, 2**30, 100, 1599, "TILE"),
    (Limit.TENSOR_BYTES, costly.doubling_loop, None, 10, 4000, "WHILE.*CONCATENATION"),
    (Limit.ARENA_BYTES, costly.many_outputs, 10**9, 1000, 20_000, "operator 7"),
    (Limit.ARENA_BYTES, costly.many_constants, 10**9, 10_000, 200_000, "operator|constants"),
    (Limit.ARENA_BYTES, costly.many_variables, 10**9, 1000, 20_000, "variable"),
    (Limit.ARENA_BYTES, costly.many_segments, None, 1000, 20_000, "TILE"),
    (Limit.ARENA_BYTES, costly.dilated, None, 30, 15_000, "operator 0"),
    (Limit.ARENA_BYTES, costly.many_sparse, None, 1000, 20_000, "DENSIFY"),
    (Limit.TABLE_BYTES, costly.many_ranges, 10**9, 1000, 20_000, "RANGE"),
    (Limit.TABLE_BYTES, costly.one_hot, 10**9, 1000, 3999, "ONE_HOT"),
    (Limit.TABLE_BYTES, costly.stretched, 10**8, 1000, 20_000, "RESIZE_BILINEAR"),
    (Limit.WORK, costly.wide_pool, 4000, 60, 10**7, "MAX_POOL_2D"),
    (Limit.WORK, costly.folded_convolution, 2000, 130, 10**8, "CONV_2D"),
    (Limit.WORK, costly.wide_response, 10**6, 1000, 10**7, "LOCAL_RESPONSE_NORMALIZATION"),
    (Limit.WORK, costly.many_products, 4096, 64, 10**7, "BATCH_MATMUL"),
    (Limit.WORK, costly.heavy_loop, None, 100, 10**8, "WHILE"),
    (Limit.WORK, costly.growing_loop, None, 20, 10**8, "WHILE"),
    (Limit.LOOP_ITERATIONS, costly.long_loop, None, 100, 99, "WHILE"),
]
HUGE_REQUESTS = [(limit, build, huge, blamed) for limit, build, huge, _, _, blamed in REQUESTS if huge]
MODEST_REQUESTS = [(limit, build, modest, low, blamed) for limit, build, _, modest, low, blamed in REQUESTS]


def named(rows):
    return [pytest.param(*row, id=row[1].__name__) for row in rows]


def run(content, backends=("numpy",), **choices):
    appended_files(read_model(content))
    interpreter = tfemu.Interpreter(model_content=content, backends=backends, **choices)
    interpreter.allocate_tensors()
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def quickly(function, *arguments):
    with time_cap(SECONDS):
        return function(*arguments)


@pytest.mark.parametrize("backends", BACKEND_ORDERS.values(), ids=BACKEND_ORDERS)
@pytest.mark.parametrize(("limit", "build", "size", "blamed"), named(HUGE_REQUESTS))
def test_a_huge_request_is_refused_under_the_caps(limit, build, size, blamed, backends):
    with pytest.raises(LimitError, match=f"({blamed}).*set {limit.variable}"):
        run_capped(quickly, run, build(size), backends)


@pytest.mark.parametrize(("limit", "build", "size", "blamed"), named(HUGE_REQUESTS[2:]))
def test_a_model_too_costly_to_run_still_gets_its_report(limit, build, size, blamed):
    assert run_capped(count_reports, build(size)) == len(TARGET_NAMES)


def count_reports(content):
    with time_cap(SECONDS):
        return len(tfemu.report(content, targets=TARGET_NAMES).to_dict()["targets"])


@pytest.mark.parametrize(("limit", "build", "size", "low", "blamed"), named(MODEST_REQUESTS))
def test_the_variable_lowers_and_raises_the_limit(limit, build, size, low, blamed, monkeypatch):
    monkeypatch.setenv(limit.variable, str(low))
    with pytest.raises(LimitError, match=f"({blamed}).*set {limit.variable}"):
        run_capped(quickly, run, build(size), environment={limit.variable: str(low)})
    monkeypatch.setenv(limit.variable, str(1000 * low))
    assert np.isfinite(run(build(size))).all()


def test_a_limit_can_go_above_its_default(monkeypatch):
    monkeypatch.setenv(Limit.RANK.variable, "17")
    assert run(costly.many_axes(17), BACKEND_ORDERS["jit"]).ndim == 17


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "build"), named([(Limit.OPERATORS, costly.chain), (Limit.ZIP_BYTES, costly.zip_bomb)])
)
def test_a_large_file_is_refused_under_the_caps(limit, build):
    with pytest.raises(LimitError, match=limit.variable):
        run_capped(quickly, run, build(limit.default + 1))


@pytest.mark.parametrize(
    ("name", "operands"),
    [
        ("RESHAPE", "xv"),
        ("RESHAPE", "x"),
        ("BROADCAST_TO", "xv"),
        ("TRANSPOSE", "xv"),
        ("STRIDED_SLICE", "xvvv"),
        ("TRANSPOSE_CONV", "vxx"),
    ],
)
def test_a_long_list_of_axes_is_refused_before_it_is_used(name, operands):
    content = costly.long_lists(name, operands, 300_000)
    with pytest.raises(LimitError, match=f"{name}.*{Limit.RANK.variable}"):
        run_capped(quickly, run, content)
    assert run_capped(count_reports, content) == len(TARGET_NAMES)


def test_an_operator_that_falls_back_meets_the_limit_on_work_first():
    with pytest.raises(LimitError, match=f"MAX_POOL_2D.*{Limit.WORK.variable}"):
        run(costly.wide_pool(4000), force_cpu=0)


def test_a_trial_run_has_limits_on_time_and_memory(monkeypatch):
    assert on_trial(len, "warm") == 4
    monkeypatch.setenv(Limit.ARENA_BYTES.variable, "1000")
    monkeypatch.setenv(Limit.FALLBACK_SECONDS.variable, "1")
    with pytest.raises(MemoryError):
        on_trial(np.empty, 2 << 30, np.uint8)
    with pytest.raises(RunError, match=f"did not finish in 1 s.*{Limit.FALLBACK_SECONDS.variable}"):
        on_trial(time.sleep, 60)


@pytest.mark.parametrize(
    "content", [costly.tiled(2**27), costly.many_segments(2**29, count=1)], ids=["allocate", "invoke"]
)
def test_a_machine_with_less_memory_than_the_limits_allow_gives_an_error(content):
    with pytest.raises(LimitError, match="more memory than this process can get"):
        run_capped(quickly, run, content)


def test_preparing_nested_calls_does_not_explore_every_shape():
    assert run_capped(quickly, run, costly.diverging_calls(24)).shape == (2,)


def test_a_loop_whose_shapes_keep_changing_is_not_compiled_each_time():
    session = Session(read_model(costly.growing_loop(12)))
    assert session.call(0, [np.array(0, np.int32), np.float32([1])])[1].shape == (13,)
    (stage,) = session.latest(2).stages
    assert {backend.name for backend in stage.program.backend_of.values()} == {"numpy"}


def test_what_is_too_costly_to_fold_is_run_instead():
    content = costly.many_constants(4_000_000, count=6)
    folded = [each.is_folded for each in survey(read_model(content), 0, evaluate).compositions.values()]
    assert folded[0]
    assert not folded[-1]
    interpreter = tfemu.Interpreter(model_content=content)
    interpreter.allocate_tensors()
    interpreter.invoke()
    assert all(
        (interpreter.get_tensor(each["index"]) == 1).all() for each in interpreter.get_output_details()
    )


@pytest.mark.parametrize("text", ["", "4G", "-1", "1e9"])
def test_a_limit_that_is_no_whole_number_is_named(text, monkeypatch):
    monkeypatch.setenv(Limit.RANK.variable, text)
    with pytest.raises(InputError, match=Limit.RANK.variable):
        read_model(costly.chain(1))


@pytest.mark.parametrize("limit", Limit)
def test_the_page_gives_each_default(limit):
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    assert re.search(rf"\| `{limit.variable}` \| {limit.default:,}[ |]", page)
