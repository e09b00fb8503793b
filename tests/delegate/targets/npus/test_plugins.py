"""What `intel-npu` and `qualcomm` share, and the rules of `qualcomm`, which no tool here can check."""

from dataclasses import replace

import numpy as np
import pytest

from tests.delegate.targets.npus.patterns import composite, unary, with_variable
from tests.delegate.targets.probe import computed, data, ints, probe
from tests.support.cli import run_cli
from tests.support.models import ModelBuilder
from tfemu.delegate.placement import assess
from tfemu.delegate.targets import find_target
from tfemu.delegate.targets.arm_cpu import ARM_CPU
from tfemu.parsers.options import GatherOptions, StridedSliceOptions
from tfemu.parsers.writer import write_model

X, ROW = data((2, 4), "float32"), data((1, 4), "float32")


@pytest.mark.parametrize("target", ["intel-npu", "qualcomm"])
def test_an_unrelated_operator_on_the_cpu_ends_a_partition(target):
    model = unary(("ABS", 0), ("ZEROS_LIKE", 0), ("TANH", 1))
    assert [each.partition for each in assess(model, target).operators] == [0, None, 1]


@pytest.mark.parametrize(
    ("code", "inputs", "output", "options", "rules"),
    [
        ("MEAN", [X, ints([0])], ROW, None, []),
        ("MEAN", [X, computed(ints([0]))], ROW, None, ["parameters-constant"]),
        ("SLICE", [X, ints([0, 0], "int64"), ints([1, 4], "int64")], ROW, None, ["parameters-type"]),
        ("REVERSE_V2", [X, ints([1])], X, None, []),
        ("REVERSE_V2", [X, ints([0, 1])], X, None, ["axes-number"]),
        ("GATHER", [X, computed(ints([0]))], ROW, None, []),
        ("GATHER", [X, ints([0, 1])], ROW, GatherOptions(1, 1), ["batch-dims"]),
        (
            "STRIDED_SLICE",
            [X, *[ints([1, 1])] * 3],
            X,
            StridedSliceOptions(ellipsis_mask=1),
            ["ellipsis-mask"],
        ),
        ("FLOOR_MOD", [X, X], X, None, ["data-type"]),
        ("SQUEEZE", [ROW], data((4,), "float32"), None, ["operator"]),
    ],
)
def test_qualcomm_refuses_what_its_builders_give_up_on(code, inputs, output, options, rules):
    (operator,) = assess(probe(code, inputs, output, options).model, "qualcomm").operators
    assert [each.rule for each in operator.failed] == rules


def test_qualcomm_has_a_kernel_for_a_group_norm_and_intel_needs_its_body():
    model = composite("odml.group_norm", "ZEROS_LIKE")
    assert [assess(model, each).delegated_partitions for each in ("qualcomm", "intel-npu")] == [1, 2]


def test_one_tensor_that_qualcomm_cannot_describe_stops_the_model():
    text = data((2,), "string")
    assert not assess(probe("UNIQUE", [text], text).model, "qualcomm").runs
    assert not assess(with_variable(), "qualcomm").runs


def test_intel_warns_of_an_input_whose_size_the_data_decides():
    b = ModelBuilder()
    b.op("WHERE", [b.input([4], np.bool_)], [found := b.tensor([1, 1], np.int64)])
    b.op("CAST", [found], [y := b.tensor([1, 1], np.float32)])
    assert [each.rule for each in assess(b.model([y]), "intel-npu").operators[1].warnings] == [
        "dynamic-input"
    ]


def test_qualcomm_warns_that_it_takes_a_free_size_for_one():
    for tensor, rules in ((ROW, []), (X, ["free-size"])):
        free = replace(tensor, shape_signature=(-1, 4))
        (operator,) = assess(probe("ABS", [free], free).model, "qualcomm").operators
        assert [each.rule for each in operator.warnings] == rules


@pytest.mark.parametrize(
    "arguments", [["report", "--summary"], ["report", "--json"], ["report"], ["compare"]]
)
def test_qualcomm_says_that_it_is_an_upper_bound(arguments, tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(write_model(unary(("ABS", 0))))
    words = " ".join(run_cli(*arguments, path, "--target", "qualcomm").stdout.replace("-", " ").split())
    assert "upper bound" in words


@pytest.mark.parametrize(("name", "cpu"), [("intel-npu", None), ("qualcomm", ARM_CPU), ("edgetpu", ARM_CPU)])
def test_an_npus_arithmetic_is_not_modelled(name, cpu):
    target = find_target(name)
    assert not target.arithmetic.for_operator(unary(("ABS", 0)).subgraphs[0], 0).is_modelled
    assert target.cpu_arithmetic is cpu


def test_compiled_code_runs_only_on_its_makers_npu():
    b = ModelBuilder()
    b.op("DISPATCH_OP", [b.input([4], np.float32)], [y := b.tensor([4], np.float32)])
    model = replace(b.model([y]), metadata={"LiteRtStamp": memoryview(b"IntelOpenVINO".ljust(250, b"\0"))})
    assert assess(model, "intel-npu").runs
    assert assess(model, "intel-npu").delegated_partitions == 1
    assert not assess(model, "qualcomm").runs
