"""Micro's arena, held to the real package's own account of it; and a lower arena, which it must accept."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import tfemu
from tests.delegate.targets.agreement import corpus
from tests.delegate.targets.micro.test_verdicts import needs_micro
from tests.delegate.targets.probe import data, probe, scaled, stored
from tests.delegate.targets.seeded_graphs import seeded_graphs
from tests.support.corpus import needs_corpus
from tests.support.models import ModelBuilder
from tfemu.analysis.arena.lowering import lower_arena
from tfemu.analysis.confirmation import micro, values
from tfemu.delegate.placement import assess
from tfemu.delegate.targets import find_target
from tfemu.delegate.targets.micro.planner import OFFLINE_PLAN
from tfemu.parsers import options
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model

HOST = find_target("tflite-micro:core=host")


def print_allocations(content, arena_bytes):
    micro.runtime().Interpreter.from_bytes(content, arena_size=arena_bytes).print_allocations()


def real_total_and_head(model):
    """Return None unless the package loads the model in the arena that we name."""
    arena_bytes = HOST.memory(model).arena_bytes
    attempt = micro.MICRO.attempt(print_allocations, values.content_of(model), arena_bytes)
    return None if attempt.failure else tuple(map(int, re.findall(r"(?:total|head) (\d+)", attempt.log)))


def assert_as_the_package(models):
    worst = 0
    for model in models:
        (total, head), ours = real_total_and_head(model), HOST.memory(model)
        assert ours.planned_bytes == head
        worst = max(worst, abs(ours.planned_bytes + ours.persistent_bytes - total) / total)
    print(f"{len(models)} models: every head is equal, and the totals are within {worst:.1%}")
    assert worst <= 0.05


def loop(calls=1):
    condition, body, main = ModelBuilder(), ModelBuilder(), ModelBuilder()
    count, _ = condition.input([1], np.int32), condition.input([50], np.float32)
    condition.op(
        "LESS", [count, condition.constant(np.int32([3]))], [more := condition.tensor([1], np.bool_)]
    )
    count, x = body.input([1], np.int32), body.input([50], np.float32)
    results = [body.tensor([1], np.int32), body.tensor([50], np.float32)]
    body.op("ADD", [count, body.constant(np.int32([1]))], results[:1], options.AddOptions())
    body.op("TANH", [x], results[1:])
    x = main.input([50], np.float32)
    for _ in range(calls):
        made = [main.tensor([1], np.int32), main.tensor([50], np.float32)]
        main.op("WHILE", [main.constant(np.int32([0])), x], made, options.WhileOptions(1, 2))
        x = made[1]
    return main.model([x], condition.subgraph([more]), body.subgraph(results))


def runnable_graphs(seed, count):
    return [
        each.model for each in seeded_graphs(seed, count, ("float", "int8")) if assess(each.model, HOST).runs
    ]


@needs_micro
def test_seeded_graphs_and_loops():
    assert_as_the_package([loop(1), loop(2), *runnable_graphs(3, 40)])


@needs_micro
@needs_corpus
def test_every_real_model_that_micro_runs():
    models = [each.model for each in corpus() if assess(each.model, HOST).runs]
    assert len(models) > 30
    assert_as_the_package(models)


def layer(code, shape, filters, result, settings):
    weights = [scaled(stored(data(filters, "int8")), 0.01)] if filters else []
    return probe(code, [data(shape, "int8"), *weights], data(result, "int8"), settings).model


IMAGE, CONVOLVED = (1, 8, 8, 6), options.Conv2DOptions(0, 1, 1)
BY_CHANNEL = options.DepthwiseConv2DOptions(0, 1, 1, 1)


@pytest.mark.parametrize(
    ("model", "plain", "dsp", "helium"),
    [
        (layer("CONV_2D", IMAGE, (6, 3, 3, 6), IMAGE, CONVOLVED), 224, 224, 256),
        (layer("CONV_2D", IMAGE, (6, 1, 1, 6), IMAGE, CONVOLVED), 0, 0, 0),
        (layer("CONV_2D", (1, 1, 8, 8), (8, 1, 3, 8), (1, 1, 8, 8), CONVOLVED), 96, 96, 32),
        (layer("DEPTHWISE_CONV_2D", IMAGE, (1, 3, 3, 6), IMAGE, BY_CHANNEL), 0, 0, 496 * 9),
        (layer("DEPTHWISE_CONV_2D", IMAGE, (1, 4, 4, 6), IMAGE, BY_CHANNEL), 0, 192, 496 * 16),
        (layer("AVERAGE_POOL_2D", IMAGE, None, IMAGE, options.Pool2DOptions(0, 1, 1, 2, 2)), 0, 32, 0),
    ],
)
def test_cmsis_nn_s_scratch_memory_depends_on_the_core(model, plain, dsp, helium):
    def planned(options):
        return find_target(f"tflite-micro:{options}").memory(model).planned_bytes

    tensors = planned("kernels=reference")
    found = [planned(f"kernels=cmsis-nn:core={core}") - tensors for core in ("M0+", "cortex-m7", "m55")]
    assert found == [plain, dsp, helium]


def test_a_board_s_tail_is_smaller_than_a_host_s():
    board, host = find_target("tflite-micro").memory(loop()), HOST.memory(loop())
    assert board.planned_bytes == host.planned_bytes
    assert 0.4 < board.persistent_bytes / host.persistent_bytes < 0.7


def branches(count=4):
    """Each branch grows and then shrinks. The file has them all grow first."""
    b = ModelBuilder()
    x = b.input([1, 4], np.float32)
    wide = [b.tensor([1, 256], np.float32) for _ in range(count)]
    narrow = [b.tensor([1, 4], np.float32) for _ in range(count)]
    for sources, results, shape in (([x] * count, wide, (256, 4)), (wide, narrow, (4, 256))):
        for number, (source, result) in enumerate(zip(sources, results, strict=True)):
            weights = b.constant(np.random.default_rng(number).standard_normal(shape, np.float32))
            b.op("FULLY_CONNECTED", [source, weights, None], [result], options.FullyConnectedOptions())
    b.op("CONCATENATION", narrow, [y := b.tensor([count, 4], np.float32)], options.ConcatenationOptions(0))
    return b.model([y])


def chain(*sizes):
    b = ModelBuilder()
    x = b.input([1, sizes[0]], np.float32)
    for before, after in pairwise(sizes):
        y = b.tensor([1, after], np.float32)
        if before == after:
            b.op("RESHAPE", [x, b.constant(np.int32([1, after]))], [y])
        else:
            weights = b.constant(np.random.default_rng(0).standard_normal((after, before), np.float32))
            b.op("FULLY_CONNECTED", [x, weights, None], [y], options.FullyConnectedOptions())
        x = y
    return b.model([x])


def assert_micro_accepts(model, lowered):
    lowered, inputs = read_model(write_model(lowered)), values.seeded_inputs(model)
    assert real_total_and_head(lowered)[1] == HOST.memory(lowered).planned_bytes
    results = (micro.run_once(each, inputs).result for each in (model, lowered))
    for before, after in zip(*results, strict=True):
        np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize(
    ("model", "before", "after"),
    [(branches(), 4112, 1088), (chain(96, 64, 60, 128), 880, 752), (chain(4, 256, 256, 4), 2048, 1040)],
    ids=["order", "gaps", "reshape"],
)
def test_the_arena_is_lowered(model, before, after):
    lowered = lower_arena(model, HOST)
    assert [HOST.memory(each).planned_bytes for each in (model, lowered)] == [before, after]
    if not micro.missing():
        assert_micro_accepts(model, lowered)


@needs_micro
def test_micro_accepts_every_plan_for_seeded_graphs():
    pairs = [(model, lower_arena(model, HOST)) for model in [loop(2), *runnable_graphs(4, 40)]]
    changed = [pair for pair in pairs if pair[0] is not pair[1]]
    assert len(changed) >= 5
    for pair in changed:
        assert_micro_accepts(*pair)


def test_fix_lowers_the_arena_once_and_only_for_micro():
    content = write_model(branches())
    fixed = tfemu.fix(content, "tflite-micro")
    assert fixed.proof.runs
    assert (fixed.before.memory.planned_bytes, fixed.after.memory.planned_bytes) == (4112, 1088)
    assert tfemu.fix(fixed.content, "tflite-micro").changes == tfemu.fix(content, "xnnpack").changes == []


def test_a_plan_for_other_tensors_stops_the_model_until_it_is_fixed():
    stale = replace(chain(4, 8), metadata={OFFLINE_PLAN: memoryview(np.int32([1, 0, 1, 0]).tobytes())})
    assert [each.finding.rule for each in assess(stale, HOST).failures] == ["offline-plan"]
    assert tfemu.fix(write_model(stale), "tflite-micro").after.runs
    if not micro.missing():
        assert real_total_and_head(stale) is None
