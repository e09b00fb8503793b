"""The rules of `edgetpu`: Coral's table, the compiler's one partition, and the published pairs."""

from collections import Counter

import numpy as np
import pytest

from tests.delegate.targets.npus import coral_pairs
from tests.delegate.targets.probe import at_version, computed, data, ints, probe, stored
from tests.support.cli import run_cli
from tests.support.models import ModelBuilder
from tfemu.analysis.confirmation.answer import disagreements
from tfemu.delegate.placement import assess
from tfemu.parsers.options import Conv2DOptions, Pool2DOptions
from tfemu.parsers.writer import write_model
from tfemu.runtime.inference import infer_shapes


def q(*shape):
    return data(shape, "int8")


X, WEIGHTS = q(1, 4, 4, 6), stored(q(6, 1, 1, 6))
BIAS = stored(data((2,), "int32"))
DILATED = Conv2DOptions(dilation_w_factor=2, dilation_h_factor=2)
TOO_MANY = ["input-number-of-elements"]


@pytest.mark.parametrize(
    ("code", "inputs", "output", "options", "rules"),
    [
        ("QUANTIZE", [data(X.shape, "uint8")], X, None, []),
        ("QUANTIZE", [data(X.shape, "float32")], X, None, ["data-type"]),
        ("RELU", [q(2, 4, 4, 6)], q(2, 4, 4, 6), None, ["data-shape"]),
        ("LEAKY_RELU", [X], X, None, ["operator"]),
        ("CONV_2D", [X, stored(q(6, 3, 3, 6))], X, DILATED, []),
        ("CONV_2D", [X, stored(q(6, 3, 3, 6))], X, Conv2DOptions(dilation_w_factor=2), ["dilation"]),
        ("CONV_2D", [X, stored(q(6, 1, 3, 6))], X, Conv2DOptions(dilation_w_factor=2), []),
        ("CONV_2D", [X, computed(WEIGHTS)], X, None, ["parameters-constant"]),
        ("FULLY_CONNECTED", [q(3, 6), stored(q(2, 6))], q(3, 2), None, []),
        ("FULLY_CONNECTED", [q(1, 3, 6), stored(q(2, 6))], q(1, 3, 2), None, ["output-shape"]),
        ("FULLY_CONNECTED", [q(3, 6), q(2, 6)], q(3, 2), None, []),
        ("FULLY_CONNECTED", [q(3, 6), q(2, 6), BIAS], q(3, 2), None, ["parameters-constant"]),
        ("FULLY_CONNECTED", [q(7168, 16), q(1, 16)], q(7168, 1), None, TOO_MANY),
        ("FULLY_CONNECTED", [q(1, 114_688), q(1, 114_688)], q(1, 1), None, []),
        ("LOGISTIC", [q(1, 80, 8400)], q(1, 80, 8400), None, ["row-size"]),
        ("LOGISTIC", [q(1, 320, 320, 16)], q(1, 320, 320, 16), None, []),
        ("RESHAPE", [q(1, 1600, 3, 85), ints([1, 4800, 85])], q(1, 4800, 85), None, ["row-size"]),
        ("RESHAPE", [q(1, 80, 80, 255), ints([1, 6400, 3, 85])], q(1, 6400, 3, 85), None, TOO_MANY),
        ("TRANSPOSE", [q(1, 40, 40, 68), ints([0, 3, 1, 2])], q(1, 68, 40, 40), None, TOO_MANY),
        ("SPLIT", [ints(0), q(2, 4, 6)], q(1, 4, 6), None, ["batch-axis"]),
        ("SPLIT", [ints(-3), q(2, 4, 6)], q(1, 4, 6), None, ["batch-axis"]),
        ("SPLIT", [ints(2), q(2, 4, 6)], q(2, 4, 3), None, []),
        ("MAX_POOL_2D", [X], X, Pool2DOptions(fused_activation_function=1), ["activation"]),
        ("CONCATENATION", [q(1, 2), stored(q(1, 2), 0)], q(1, 4), None, []),
        ("CONCATENATION", [q(1, 2), stored(q(1, 2), 1)], q(1, 4), None, ["constant-part"]),
        ("MEAN", [X, ints([1, 2])], q(1, 6), None, []),
        ("MEAN", [X, ints([-1])], q(1, 4, 4), None, ["mean-depth"]),
        ("SUM", [X, ints([0])], q(4, 4, 6), None, ["batch-axis"]),
        ("PAD", [X, ints([[1, 0], [0, 0], [0, 0], [0, 0]])], q(2, 4, 4, 6), None, ["data-shape"]),
        ("PRELU", [X, stored(q(1, 1, 6))], X, None, []),
        ("PRELU", [X, stored(q(4, 4, 6))], X, None, ["slope-shape"]),
        ("SOFTMAX", [q(1, 16384)], q(1, 16384), None, []),
        ("SOFTMAX", [q(1, 16385)], q(1, 16385), None, ["input-depth"]),
        ("SOFTMAX", [X], X, None, []),
        ("SQUEEZE", [q(1, 5, 10)], q(5, 10), None, []),
        ("SQUEEZE", [q(5, 1, 10)], q(5, 10), None, ["squeezed-axes"]),
        ("STRIDED_SLICE", [q(4), ints([0]), ints([4]), ints([2])], q(2), None, ["stride-values"]),
        ("TILE", [q(1, 1, 1, 6), ints([1, 4, 4, 1])], X, None, []),
        ("RESIZE_BILINEAR", [q(1, 2, 2, 6), ints([4, 4])], X, None, []),
        ("RESIZE_BILINEAR", [q(1, 1, 1, 6), ints([33, 33])], q(1, 33, 33, 6), None, ["enlargement"]),
    ],
)
def test_corals_table(code, inputs, output, options, rules):
    (operator,) = assess(probe(code, inputs, output, options).model, "edgetpu").operators
    assert [each.rule for each in operator.failed] == rules


@pytest.mark.parametrize(
    ("code", "inputs", "output", "rules"),
    [
        ("RESIZE_BILINEAR", [q(1, 1, 1, 6), ints([4, 4])], X, ["enlargement"]),
        ("RESIZE_NEAREST_NEIGHBOR", [q(1, 128, 128, 64), ints([256, 256])], q(1, 256, 256, 64), TOO_MANY),
        ("LOGISTIC", [q(1, 80, 2100)], q(1, 80, 2100), []),
        ("LOGISTIC", [q(1, 80, 2400)], q(1, 80, 2400), ["row-size"]),
        ("RESHAPE", [q(1, 40, 40, 255), ints([1, 1600, 3, 85])], q(1, 1600, 3, 85), []),
        ("RESHAPE", [q(1, 52, 52, 255), ints([1, 2704, 3, 85])], q(1, 2704, 3, 85), TOO_MANY),
        ("TRANSPOSE", [q(1, 24, 24, 144), ints([0, 3, 1, 2])], q(1, 144, 24, 24), TOO_MANY),
        ("TRANSPOSE", [q(1, 22, 22, 144), ints([0, 3, 1, 2])], q(1, 144, 22, 22), []),
        ("SOFTMAX", [q(1, 4, 2100, 16)], q(1, 4, 2100, 16), TOO_MANY),
        ("FULLY_CONNECTED", [q(5000, 16), q(1, 16)], q(5000, 1), TOO_MANY),
    ],
)
def test_a_size_beyond_the_published_models_is_warned_of(code, inputs, output, rules):
    (operator,) = assess(probe(code, inputs, output).model, "edgetpu").operators
    assert not operator.failed
    assert [each.rule for each in operator.warnings] == rules


ADD = probe("ADD", [X, X], X)
DENSE = probe("FULLY_CONNECTED", [q(1, 6), stored(q(2, 6))], q(1, 2))
CONVOLUTION = probe("CONV_2D", [X, WEIGHTS], X)


@pytest.mark.parametrize(
    ("case", "number", "verdict"),
    [
        (ADD, 2, "mapped"),
        (ADD, 3, "warned of"),
        (ADD, 4, "left"),
        (ADD, 5, "unreadable"),
        (DENSE, 4, "mapped"),
        (DENSE, 5, "warned of"),
        (DENSE, 9, "left"),
        (DENSE, 12, "unreadable"),
        (CONVOLUTION, 3, "mapped"),
        (CONVOLUTION, 6, "unreadable"),
        (probe("EXP", [X], X), 2, "unreadable"),
        (probe("GELU", [X], X), 1, "unreadable"),
        (probe("BROADCAST_TO", [X, ints(X.shape)], X), 1, "unreadable"),
        (probe("BROADCAST_TO", [X, ints(X.shape)], X), 2, "left"),
        # TFLite's reference kernels lack these, and its default ones have them.
        *((probe(code, [X], X), 1, "left") for code in ("ELU", "CEIL", "ROUND")),
        (probe("SQUEEZE", [X], q(4, 4, 6)), 2, "mapped"),
    ],
)
def test_the_compiler_maps_fewer_versions_than_it_reads(case, number, verdict):
    placement = assess(at_version(case, number).model, "edgetpu")
    (operator,) = placement.operators
    found = "left" if operator.failed else "warned of" if operator.warnings else "mapped"
    assert (found if placement.runs else "unreadable") == verdict


def chain(*codes):
    b = ModelBuilder()
    x = b.input([1, 4], np.int8, 0.5)
    for code in codes:
        b.op(code, [x], [x := b.tensor([1, 4], np.int8, 0.5)])
    return b.model([x])


def test_the_first_partition_is_mapped_and_not_the_largest():
    model = chain("ABS", "RELU", "ABS", "RELU", "RELU6")
    operators = assess(model, "edgetpu").operators
    assert [each.partition for each in operators] == [None, 0, None, None, None]
    assert "first partition" in operators[3].stranded
    operators = assess(model, "edgetpu:multiple-subgraphs=true").operators
    assert [each.partition for each in operators] == [None, 0, None, 1, 1]


def test_a_compiled_model_is_accelerated():
    placement = assess(chain("edgetpu-custom-op", "RELU"), "edgetpu")
    assert placement.runs
    assert [each.partition for each in placement.operators] == [0, None]


def test_the_compilers_log_is_matched_to_operators(tmp_path):
    (model := tmp_path / "m.tflite").write_bytes(write_model(chain("RELU", "ABS", "RELU6")))
    lines = [
        "Edge TPU Compiler version 16.0.384591198",
        "Number of Edge TPU subgraphs: 1",
        "Operator                       Count      Status",
        "ABS                            1          Operation not supported",
        "RELU6                          1          More than one subgraph is not supported",
    ]

    def held(status):
        (log := tmp_path / "m.log").write_text(
            "\n".join([*lines, f"RELU    1    {status}"]), encoding="utf-8"
        )
        outcome = run_cli("report", model, "--log", log, "--json")
        (target,) = outcome.json["targets"]
        assert target["target"] == "edgetpu"
        rows = [each for each in target["log"] if each["operators"]]
        return outcome.status, {site["index"]: each["agrees"] for each in rows for site in each["operators"]}

    status, agreement = held("Mapped to Edge TPU")
    assert (status, agreement[1], agreement[2]) == (0, True, True)
    assert held("Operation is otherwise supported, but not mapped") == (1, {0: False, 1: True, 2: True})


# The differences that docs/npus.md lists.
LISTED = ("mathieugalle+edgetpu-compiler-pad-fail/model_retina_net_padded",)


@pytest.mark.slow
@pytest.mark.skipif(not coral_pairs.FOLDER, reason="TFEMU_CORAL_PAIRS is not set")
def test_every_published_pair():
    found, dropped, counts = {}, Counter(), {True: Counter(), False: Counter()}
    for pair in coral_pairs.pairs(dropped):
        found[pair.label] = disagreements(assess(infer_shapes(pair.model), pair.target), pair.answer)
        left = pair.answer.count_on_cpu if pair.answer.on_cpu is None else len(pair.answer.on_cpu)
        counts[pair.is_googles].update(pairs=1, agree=int(not found[pair.label]), on_cpu=left)
    print(f"Google's: {dict(counts[True])}\nOthers': {dict(counts[False])}\nLeft out: {dict(dropped)}")
    assert found
    assert {label: each for label, each in found.items() if each and label not in LISTED} == {}
    assert all(found[label] for label in LISTED if label in found)
