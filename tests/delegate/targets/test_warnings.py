"""Faults that people have reported in other runtimes, and which versions each one is held against."""

import numpy as np
import pytest

from tests.delegate.targets.probe import data, ints, probe
from tests.delegate.targets.probes_arithmetic import binary, reduction, run_time_weights, weighted
from tests.delegate.targets.probes_movement import pad, plain_slice, resize, strided_slice, tile, transpose
from tests.support.models import ModelBuilder
from tfemu.delegate.placement import assess
from tfemu.parsers import options


def sum_that_is_also_an_output(reader="SUM"):
    b = ModelBuilder()
    shape = [1, 2, 2, 4]
    total = b.tensor(shape, np.float32)
    b.op("ADD", [b.input(shape, np.float32), b.input(shape, np.float32)], [total], options.AddOptions())
    if reader == "NEG":
        y = b.tensor(shape, np.float32)
        b.op(reader, [total], [y])
    else:
        y = b.tensor([1, 1, 1, 1], np.float32)
        b.op(reader, [total, b.constant(np.arange(4, dtype=np.int32))], [y], options.ReducerOptions(True))
    return b.model([y, total])


def floor_div(kind):
    return binary("FLOOR_DIV", data([4], kind), data([4], kind)).model


LONG_SUM = reduction("SUM", [1, 112, 112, 1], "float32", [1, 2]).model
HALF_PIXEL = resize("RESIZE_BILINEAR", "float32", half_pixel_centers=True).model


@pytest.mark.parametrize(
    ("model", "target", "words"),
    [
        (pad([2, 2, 1], "float32").model, "gpu", "shifted along the first axis"),
        (pad([1, 2, 2, 1], "float32").model, "gpu", None),
        (sum_that_is_also_an_output(), "gpu", "the first operand in place of the sum"),
        (sum_that_is_also_an_output("NEG"), "gpu", None),
        (LONG_SUM, "gpu", "comes out as 65504"),
        (LONG_SUM, "gpu:precision=fp32", None),
        (LONG_SUM, "xnnpack:precision=fp16", "comes out as infinity"),
        (LONG_SUM, "xnnpack", None),
        (LONG_SUM, "armnn:reduce-fp32-to-fp16=true", "comes out as infinity"),
        (floor_div("float32"), "gpu", "2303 // 48 gives 48"),
        (floor_div("float32"), "armnn@23.08", "1 // 0.1 gives 10"),
        (floor_div("int32"), "armnn@23.08", "-7 // 2 gives -3"),
        (floor_div("int32"), "armnn", None),
        (floor_div("int32"), "armnn:backends=CpuAcc", "above 2^24"),
        (HALF_PIXEL, "armnn@20.08", "`half_pixel_centers` must be false"),
        (HALF_PIXEL, "armnn", None),
    ],
)
def test_what_is_accepted_but_computed_wrongly(model, target, words):
    operators = assess(model, target).operators
    assert all(operator.partition == 0 for operator in operators)
    messages = [warning.message for operator in operators for warning in operator.warnings]
    assert [words in message for message in messages] == [True] if words else messages == []


def test_an_operator_on_the_cpu_has_no_warnings():
    assert assess(LONG_SUM, "gpu", force_cpu="SUM").operators[0].warnings == ()


@pytest.mark.parametrize(
    ("case", "refuses", "words", "takes"),
    [
        (
            probe("BROADCAST_TO", [data([1], "int8"), ints([4])], data([4], "int8")),
            "gpu",
            "not one of",
            "armnn",
        ),
        (probe("GELU", [data([4], "int8")], data([4], "int8")), "armnn@23.08", "not one of", "armnn"),
        (strided_slice([1, 4], "int8", result=[4], shrink_axis_mask=1), "gpu", "shrink_axis_mask", "armnn"),
        (transpose([1, 2, 2, 2, 4], "int8"), "gpu", "at most 4, not 5", "xnnpack"),
        (tile([2, 3], "int8"), "armnn@20.08", "not one of", "armnn@23.08"),
        (plain_slice([2, 3], "int8", -1), "armnn@20.08", "4294967295", "armnn"),
        (weighted("CONV_2D", "float32", edit=run_time_weights), "armnn@20.08", "constant", "armnn"),
        (weighted("CONV_2D", "float32", weight_kind="int8"), "armnn", "not float32 x int8", "xnnpack"),
        (weighted("CONV_2D", "int16"), "armnn", "not int16 x int8", "ethos-u55"),
        (weighted("FULLY_CONNECTED", "int8", per_channel=True), "armnn", "number of scales", "xnnpack"),
        (weighted("TRANSPOSE_CONV", "int8"), "armnn@23.08", "bias must be absent", "gpu"),
    ],
    ids=lambda value: value if isinstance(value, str) else value.label.split()[0],
)
def test_refusals_say_why(case, refuses, words, takes):
    assert words in " ".join(finding.message for finding in assess(case.model, refuses).operators[0].failed)
    assert assess(case.model, takes).delegated_partitions == 1
