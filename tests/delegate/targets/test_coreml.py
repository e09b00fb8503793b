"""Core ML's rules, on both sides of each limit. Nothing here runs the real delegate."""

import pytest

from tests.delegate.targets.gpu.expressions import const, f32, i8, op, pattern, weights
from tests.delegate.targets.gpu.patterns import BORDER, FC, MORE_CHANNELS, RELU, SOUND, conv, floats
from tests.delegate.targets.gpu_classic.patterns import image
from tests.delegate.targets.gpu_classic.test_rules import broken_rules
from tests.delegate.targets.probe import at_version
from tfemu.delegate.placement import assess
from tfemu.delegate.targets import find_target

X = image()
HALF_WEIGHTS = op("DEQUANTIZE", weights(4, 1, 1, 4, kind="float16"), to=f32())
ROWS = [
    (SOUND, conv(X, floats(4, 3, 3, 4))),
    (SOUND, conv(X, HALF_WEIGHTS)),
    ("weights-constant", conv(X, f32(4, 3, 3, 4))),
    ("weights-type", conv(X, weights(4, 3, 3, 4))),
    ("groups", conv(X, floats(4, 3, 3, 2))),
    ("input-type", op("RELU", i8(1, 4))),
    ("dequantize", op("DEQUANTIZE", i8(1, 4), to=f32())),
    ("operator", op("SUB", X, X)),
    (SOUND, op("ADD", X, const(f32(4)))),
    (SOUND, op("MUL", f32(2, 4, 4, 4), const(f32()))),
    ("broadcast", op("MUL", f32(2, 4, 4, 4), const(f32(4)))),
    ("broadcast", op("ADD", X, f32(1, 1, 4, 4))),
    ("activation", op("MAX_POOL_2D", X, fused_activation_function=RELU)),
    (SOUND, op("CONCATENATION", X, X, axis=-1)),
    ("axis", op("CONCATENATION", X, X, axis=1)),
    (SOUND, op(FC, f32(1, 4), floats(3, 4), const(f32(3)))),
    ("one-row", op(FC, f32(2, 4), floats(3, 4), const(f32(3)))),
    ("bias-slot", op(FC, f32(1, 4), floats(3, 4), None)),
    (SOUND, op("PAD", X, BORDER)),
    ("padded-axes", op("PAD", X, MORE_CHANNELS)),
    (SOUND, op("MEAN", X, [1, 2], keep_dims=True)),
    ("keep-dims", op("MEAN", X, [1, 2])),
    ("mean-axes", op("MEAN", X, [3], keep_dims=True)),
    ("mean-extent", op("MEAN", X, [1], keep_dims=True)),
    ("data-rank", op("RELU", f32(1, 2, 2, 2, 2))),
    ("coreml-version", op("RESHAPE", X, [1, 16, 4])),
]


@pytest.mark.parametrize(("names", "output"), ROWS)
def test_each_pattern_breaks_its_own_rules_and_no_others(names, output):
    assert broken_rules(pattern(output).model, "coreml:min-nodes-per-partition=1") == set(names.split())


def test_core_ml_2_reshapes_to_rank_3_or_4():
    target = "coreml:coreml-version=2"
    assert broken_rules(pattern(op("RESHAPE", X, [1, 16, 4])).model, target) == set()
    assert broken_rules(pattern(op("RESHAPE", X, [1, 64])).model, target) == {"new-shape-length"}


def test_only_the_first_version_of_most_operators_is_taken():
    assert broken_rules(at_version(pattern(op("RELU", X)), 2).model, "coreml") == {"version"}


def test_a_partition_needs_two_operators():
    model = pattern(op("TANH", op("RELU", op("NEG", op("RELU", X))))).model
    assert [each.partition for each in assess(model, "coreml").operators] == [None, None, 0, 0]


def test_it_claims_neither_a_check_nor_the_arithmetic():
    target = find_target("coreml")
    (subgraph,) = pattern(op("RELU", X)).model.subgraphs
    assert target.evidence.value == "source"
    assert not target.arithmetic.for_operator(subgraph, 0).is_modelled
