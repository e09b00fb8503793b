import numpy as np
import pytest

from tests.support.models import ModelBuilder
from tfemu.delegate.placement import assess
from tfemu.errors import InputError
from tfemu.parsers.model import Model
from tfemu.parsers.options import AddOptions, SoftmaxOptions


def chain(codes, shape=(1, 4)):
    """XNNPACK and the GPU take NEG and ABS; neither takes ZEROS_LIKE."""
    b = ModelBuilder()
    x = b.input(shape, np.float32)
    for code in codes.split():
        y = b.tensor(shape, np.float32)
        b.op(code, [x], [y])
        x = y
    return b.model([x])


def numbers(placement):
    return [operator.partition for operator in placement.operators]


THREE_RUNS = chain("NEG ZEROS_LIKE NEG ABS NEG ZEROS_LIKE ABS NEG")


def test_refused_operators_split_the_partitions():
    placement = assess(THREE_RUNS, "xnnpack")
    assert numbers(placement) == [0, None, 1, 1, 1, None, 2, 2]
    assert [part.kind for part in placement.subgraphs[0].partitions] == [True, False, True, False, True]
    assert (placement.delegated_partitions, placement.runs, placement.failures) == (3, True, [])


def test_partitions_are_numbered_through_every_subgraph():
    model = Model((*THREE_RUNS.subgraphs, *chain("NEG").subgraphs))
    last = assess(model, "xnnpack").operators[-1]
    assert (last.subgraph, last.index, last.partition) == (1, 0, 3)


def test_every_failed_rule_is_given_with_both_values_and_a_hint():
    b = ModelBuilder()
    x, y = b.input([1, 4], np.int8, scale=0.1), b.tensor([1, 4], np.int8, scale=1 / 256)
    b.op("SOFTMAX", [x], [y], SoftmaxOptions(beta=0.5))

    (operator,) = assess(b.model([y]), "xnnpack").operators

    values = [(finding.rule, finding.actual, finding.allowed) for finding in operator.failed]
    assert values == [("data-type", "int8", "float32 or float16"), ("beta", "0.5", "1")]
    assert operator.failed[1].message == "`beta` must be 1, not 0.5"
    assert "Multiply the logits" in operator.failed[1].hint
    assert operator.stranded is None


@pytest.mark.parametrize(
    ("limits", "expected", "why"),
    [
        ({"max_delegated_partitions": 1}, [None, None, 0, 0, 0, None, None, None], "number 3 by size"),
        ({"max_delegated_partitions": 2}, [None, None, 0, 0, 0, None, 1, 1], "max_delegated_partitions is 2"),
        ({"min_nodes_per_partition": 2}, [None, None, 0, 0, 0, None, 1, 1], "has 1 operator, and min_nodes"),
        ({"min_nodes_per_partition": 4}, [None] * 8, "min_nodes_per_partition is 4"),
    ],
)
def test_limits_keep_the_largest_partitions_and_say_why(limits, expected, why):
    placement = assess(THREE_RUNS, "xnnpack", **limits)
    assert numbers(placement) == expected
    assert why in placement.operators[0].stranded
    assert placement.operators[0].failed == ()


def test_the_gpu_keeps_one_partition_unless_the_limit_is_lifted():
    assert assess(THREE_RUNS, "gpu").delegated_partitions == 1
    assert assess(THREE_RUNS, "gpu", max_delegated_partitions=0).delegated_partitions == 3
    assert assess(THREE_RUNS, "gpu:max-delegated-partitions=2").delegated_partitions == 2


@pytest.mark.parametrize("value", [-1, 1.5, "2"])
def test_a_bad_limit_is_named(value):
    with pytest.raises(InputError, match="min_nodes_per_partition must be a whole number"):
        assess(THREE_RUNS, "xnnpack", min_nodes_per_partition=value)


@pytest.mark.parametrize(
    ("selectors", "forced"),
    [
        (3, [3]),
        ([np.int64(3), 0], [0, 3]),
        (range(2, 4), [2, 3]),
        ([range(2, 4), 7], [2, 3, 7]),
        ("2-4", [2, 3, 4]),
        ("0:2..3", [2, 3]),
        (" 0, 6 - 7,", [0, 6, 7]),
        ("abs", [3, 6]),
        (["Abs", "0"], [0, 3, 6]),
        ("conv2d", []),
    ],
)
def test_force_cpu_takes_indices_ranges_and_names(selectors, forced):
    placement = assess(THREE_RUNS, "xnnpack", force_cpu=selectors)
    assert [operator.index for operator in placement.operators if operator.forced] == forced
    for index in forced:
        assert placement.operators[index].partition is None
        assert placement.operators[index].stranded == "it is forced to the CPU"


def test_force_cpu_reaches_other_subgraphs_and_custom_operators():
    model = Model((*chain("NEG").subgraphs, *chain("NEG NEG MyOp").subgraphs))
    placement = assess(model, "xnnpack", force_cpu="1:1,myop")
    assert [operator.forced for operator in placement.operators] == [False, False, True, True]


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("SOFTMAXX", "did you mean SOFTMAX"),
        (8, "there is no operator 8: subgraph 0 has 8"),
        ("5-900000000", "there is no operator 8"),
        (-1, "there is no operator -1"),
        ("4-2", "runs backwards"),
        ("3-", "is not an index"),
        ("2:0", "there is no subgraph 2"),
        (1.5, "not by 1.5"),
    ],
)
def test_a_bad_selector_is_explained(selector, message):
    with pytest.raises(InputError, match=message):
        assess(THREE_RUNS, "xnnpack", force_cpu=selector)


def test_partitions_if_fixed_joins_the_runs_and_respects_the_limits():
    (subgraph,) = assess(THREE_RUNS, "gpu").subgraphs
    assert subgraph.partitions_if_fixed([]) == list(subgraph.partitions)
    assert [part.operators for part in subgraph.partitions_if_fixed([5]) if part.kind] == [(2, 3, 4, 5, 6, 7)]


def dynamic_model():
    b = ModelBuilder()
    x, shape = b.input([1, 4], np.float32), b.input([2], np.int32)
    state = b.tensor([1, 4], np.float32, is_variable=True)
    outputs = [b.tensor([1, 4], np.float32) for _ in range(4)]
    b.op("NEG", [x], outputs[:1])
    b.op("RESHAPE", [x, shape], outputs[1:2])
    b.op("TILE", [x, shape], outputs[2:3])
    b.op("ADD", [x, state], outputs[3:], AddOptions())
    return b.model(outputs)


def test_a_dynamic_tensor_stops_arm_nn_and_keeps_the_whole_subgraph_off_it():
    placement = assess(dynamic_model(), "armnn")
    (failure,) = placement.failures
    assert (failure.finding.rule, failure.operators, failure.fatal) == ("dynamic-tensor", (1, 2), True)
    assert numbers(placement) == [None] * 4
    assert "operator 1 (RESHAPE) breaks dynamic-tensor" in placement.operators[0].stranded

    (subgraph,) = placement.subgraphs
    assert not any(part.kind for part in subgraph.partitions_if_fixed([1]))
    assert [part.kind for part in subgraph.partitions_if_fixed([1, 2])] == [True]


def test_whole_model_failures_come_all_at_once():
    placement = assess(dynamic_model(), "gpu")
    failures = [(failure.finding.rule, failure.fatal) for failure in placement.failures]
    assert failures == [("dynamic-tensor", True), ("variable-tensor", True)]
    assert not placement.runs


@pytest.mark.parametrize("target", ["tflite-micro", "armnn:disable-tflite-runtime-fallback=true"])
def test_without_fallback_one_failure_names_every_operator_left(target):
    placement = assess(chain("NEG SIGN NEG RELU_0_TO_1"), target)
    (failure,) = placement.failures
    assert (failure.operators, failure.fatal) == ((1, 3), True)
    assert "SIGN, RELU_0_TO_1" in failure.finding.message


def test_a_failure_after_acceptance_goes_when_the_operator_is_forced_to_the_cpu():
    b = ModelBuilder()
    x, y = b.input([1] * 7, np.float32), b.tensor([1] * 7, np.float32)
    b.op("SOFTMAX", [x], [y], SoftmaxOptions(1.0))
    assert not assess(b.model([y]), "xnnpack").runs
    assert assess(b.model([y]), "xnnpack", force_cpu=0).runs


def test_unpacked_weights_follow_the_operator_that_reads_them():
    b = ModelBuilder()
    x, wide, y = b.input([4], np.float32), b.tensor([4], np.float32), b.tensor([4], np.float32)
    b.op("DEQUANTIZE", [b.constant(np.ones(4, np.float16))], [wide])
    b.op("ADD", [x, wide], [y], AddOptions())
    model = b.model([y])
    assert numbers(assess(model, "xnnpack")) == [0, 0]
    assert "for operator 1" in assess(model, "xnnpack", force_cpu="ADD").operators[0].stranded


def test_each_operator_goes_to_the_first_backend_that_takes_it():
    model = chain("NEG CEIL SIGN")
    placement = assess(model, "armnn:backends=CpuAcc+CpuRef")
    assert [operator.backend for operator in placement.operators] == ["CpuAcc", "CpuRef", None]
    assert numbers(placement) == [0, 0, None]
    assert [finding.message for finding in placement.operators[2].failed] == [
        "SIGN is not one of the target's operators"
    ]
    assert numbers(assess(model, "armnn:backends=CpuAcc")) == [0, None, None]
