from dataclasses import replace

import numpy as np
import pytest

from tests.analysis.fixing import models
from tests.analysis.fixing.models import assert_equal_on_litert, convolve, stored
from tests.delegate.rewrites.drawing import F32, I8, I32, Drawing
from tfemu import fix, report
from tfemu.analysis.fixing import windows
from tfemu.delegate.rewrites.library import calls
from tfemu.parsers import options as o
from tfemu.parsers.inputs import random_inputs
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model


def rewrites(result):
    return {name for change in result.changes for name in change.rewrites}


def is_whole(result):
    return (
        result.passed and result.after.runs and result.after.operators.fraction == 1 and not result.remaining
    )


def described(tmp_path, text):
    (tmp_path / "npu.toml").write_text(text)
    return tmp_path / "npu.toml"


@pytest.mark.parametrize("dtype", [F32, I8])
def test_shuffles_go_to_the_gpu_and_a_second_run_changes_nothing(dtype):
    content = stored(models.shuffling(dtype=dtype))
    result = fix(content, "gpu")
    assert (result.before.operators.delegated, result.after.operators.total, is_whole(result)) == (1, 8, True)
    assert [(change.op, change.sites) for change in result.changes] == [("TRANSPOSE", ((0, 2), (0, 6)))]
    assert_equal_on_litert(content, result.content, random_inputs(read_model(content)))
    again = fix(result.content, "gpu", "rounding,interface")
    assert (again.changes, again.content) == ([], result.content)


def test_an_open_batch_stays_open():
    content = stored(models.shuffling(open_batch=True))
    result = fix(content, "gpu")
    assert is_whole(result)
    assert_equal_on_litert(content, result.content, [np.random.default_rng(0).random((3, 4, 4, 8), F32)])


def test_a_model_that_the_target_takes_comes_back_as_it_is():
    content = stored(models.shuffling())
    result = fix(content, "xnnpack")
    assert (result.changes, result.remaining, result.content) == ([], [], content)


def test_a_rewrite_that_wins_nothing_alone_opens_the_way_for_another(tmp_path):
    d = Drawing(0)
    spread = d.to("BROADCAST_TO", [d.x([1, 2, 1, 3, 4]), d.ints([1, 2, 2, 3, 4])], version=2)
    content = stored(d.finish(spread))
    result = fix(content, described(tmp_path, 'add = ["RESHAPE", "CONCATENATION"]'))
    assert is_whole(result)
    assert rewrites(result) == {"broadcast-as-tile", "tile-as-concatenation"}
    assert_equal_on_litert(content, result.content, d.sample())


def test_nothing_is_applied_behind_a_blocker_that_stays():
    d = Drawing(0)
    x = convolve(d, convolve(d, convolve(d, convolve(d, convolve(d, d.x([1, 4, 4, 8]))))))
    normalized = d.to("LOCAL_RESPONSE_NORMALIZATION", [x], o.LocalResponseNormalizationOptions(1, 1, 1, 0.5))
    result = fix(stored(d.finish(d.to("SQUEEZE", [normalized], o.SqueezeOptions()))), "gpu")
    assert result.changes == []
    assert {each.op: each.why_not for each in result.remaining} == {
        "LOCAL_RESPONSE_NORMALIZATION": ("no rewrite fits this LOCAL_RESPONSE_NORMALIZATION",),
        "SQUEEZE": ("as-reshape would ease this, but the model as a whole would gain nothing",),
    }


def test_a_rewrite_that_rounds_needs_leave():
    content = stored(models.with_island("EXP"))
    refused = fix(content, "ethos-u55")
    assert refused.changes == []
    assert any("--allow rounding" in why for each in refused.remaining for why in each.why_not)
    allowed = fix(content, "ethos-u55", "rounding")
    assert is_whole(allowed)
    assert [change.kind for change in allowed.changes] == ["rounding"]
    assert allowed.patches.on_every_code == 1


def test_a_table_is_exact_and_checked_on_every_code():
    content = stored(models.with_island("SQRT"))
    result = fix(content, "ethos-u85")
    assert is_whole(result)
    assert ("look-up-in-a-table" in rewrites(result), result.patches.on_every_code) == (True, 1)
    assert_equal_on_litert(content, result.content, random_inputs(read_model(content)))


def test_a_hazard_is_stepped_round():
    d = Drawing(0)
    content = stored(d.finish(d.to("ADD", [d.x([1, 2, 2, 4], I32), d.c([4], I32)], o.AddOptions())))
    before = report(content, "gpu").targets[0]
    assert not before.runs or any(each.warnings for each in before.verdicts)
    result = fix(content, "gpu")
    assert is_whole(result)
    assert_equal_on_litert(content, result.content, d.sample())


def test_transposes_are_cancelled_where_the_target_takes_them():
    d = Drawing(0)
    first = d.to("TRANSPOSE", [convolve(d, d.x([1, 4, 4, 8], I8)), d.ints([0, 3, 1, 2])])
    last = d.to("TRANSPOSE", [d.to("RELU", [first]), d.ints([0, 2, 3, 1])])
    result = fix(stored(d.finish(convolve(d, last))), "ethos-u55")
    assert [each.facts.op for each in result.after.verdicts] == ["CONV_2D", "RELU", "CONV_2D"]


def test_stale_shapes_are_refreshed_for_micro_alone():
    d = Drawing(0)
    stale = d.store_shape(convolve(d, d.x([1, 4, 4, 8], I8)), [1, 1, 1, 8])
    content = write_model(d.finish(d.store_shape(d.to("RELU", [stale]), [1, 4, 4, 8])))
    assert fix(content, "gpu").changes == []
    result = fix(content, "tflite-micro")
    assert (rewrites(result), is_whole(result)) == ({"refresh-shapes"}, True)
    assert read_model(result.content).subgraphs[0].tensors[stale].shape == (1, 4, 4, 8)


def test_metadata_that_numbers_tensors_is_dropped_with_a_note():
    metadata = {"OfflineMemoryAllocation": memoryview(bytes(12)), "author": memoryview(b"me")}
    result = fix(stored(replace(models.shuffling(), metadata=metadata)), "gpu")
    assert {name: bytes(data) for name, data in read_model(result.content).metadata.items()} == {
        "author": b"me"
    }
    assert "OfflineMemoryAllocation" in result.notes[0]


def test_the_operators_judged_grow_in_step_with_the_model(monkeypatch):
    judged = []
    assess = windows.assess

    def counting(model, *arguments, **limits):
        judged[-1] += sum(len(subgraph.operators) for subgraph in model.subgraphs)
        return assess(model, *arguments, **limits)

    monkeypatch.setattr(windows, "assess", counting)
    for blocks in (5, 20):
        judged.append(0)
        assert is_whole(fix(stored(models.shuffling(blocks)), "gpu"))
    assert judged[1] <= 4.5 * judged[0]


def test_a_loop_that_is_too_long_stays_and_says_why(monkeypatch):
    monkeypatch.setattr(calls, "_MOST_ITERATIONS", 3)
    d = Drawing(0)
    condition = d.call(lambda e: [e.to("LESS", [e.x([], I32), e.ints(5)], dtype=np.bool_)])
    body = d.call(lambda e: [e.to("ADD", [e.x([], I32), e.ints(1)], o.AddOptions())])
    count = d.to("WHILE", [d.ints(0)], o.WhileOptions(condition, body))
    result = fix(stored(d.finish(d.to("ADD", [d.x([4], I32), count], o.AddOptions()))), "gpu")
    (loop,) = (each for each in result.remaining if each.op == "WHILE")
    assert loop.why_not == ("unroll-loop does not apply, as it runs more than 3 times",)


def test_an_int16_island_is_not_rounded_anew():
    d = Drawing(0)
    x, y = (d.to("DEQUANTIZE", [d.x([64, 64], np.int16)], dtype=F32) for _ in range(2))
    content = stored(d.finish(d.to("QUANTIZE", [d.to("SQUARED_DIFFERENCE", [x, y])], dtype=np.int16)))
    assert_equal_on_litert(content, fix(content, "ethos-u85", "rounding").content, d.sample())
