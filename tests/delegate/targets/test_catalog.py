from dataclasses import replace

import numpy as np
import pytest

from scripts import target_rules
from tests.delegate.targets.agreement import all_probes
from tfemu.delegate.placement import assess
from tfemu.delegate.targets import TARGET_NAMES, find_target
from tfemu.delegate.targets.catalog import ARITHMETICS
from tfemu.errors import InputError
from tfemu.parsers.enums import BuiltinOperator
from tfemu.parsers.model import Model

SPECS = [*TARGET_NAMES, "armnn@23.08:backends=CpuAcc+CpuRef", "armnn@20.08"]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (" XNNPack ", {"name": "xnnpack", "precision": "fp32"}),
        ("Ethos_U55", {"name": "ethos-u55", "arithmetic": "ethos-u"}),
        ("ethos-u85-256", {"name": "ethos-u85"}),
        ("gpu", {"precision": "fp16", "max_delegated_partitions": 1}),
        ("gpu:precision=FP32:min_nodes_per_partition=3", {"precision": "fp32", "min_nodes_per_partition": 3}),
        ("armnn", {"version": "Arm NN 24.11", "arithmetic": "armnn"}),
        ("ArmNN@23.08", {"name": "armnn@23.08", "version": "Arm NN 23.08", "arithmetic": "armnn-23.08"}),
        ("armnn:reduce-fp32-to-fp16=1", {"name": "armnn:reduce-fp32-to-fp16=1", "precision": "fp16"}),
        ("armnn:reduce-fp32-to-fp16=false", {"precision": "fp32"}),
        ("tflite-runtime", {"arithmetic": "tflite-runtime", "fallback": True}),
    ],
)
def test_a_spec_gives_a_target_whose_name_finds_it_again(spec, expected):
    target = find_target(spec)
    for found in (target, find_target(target), find_target(target.name)):
        fields = vars(found) | {"arithmetic": found.arithmetic.name}
        assert {key: fields[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("xnpack", "did you mean xnnpack"),
        ("ethos", "did you mean ethos-u"),
        ("hexagon", "choose from .*xnnpack"),
        ("", "unknown target ''"),
        ("armnn@22.02", "choose from 24.11, 23.08, 20.08"),
        ("gpu@2", "has one version, LiteRT 2.4.1"),
        ("armnn:backend=CpuAcc", "did you mean backends"),
        ("armnn:backends", "needs a value"),
        ("armnn:backends=CpuAcc+Npu", "backends: unknown backend 'Npu'"),
        ("armnn@20.08:backends=CpuAcc", "CpuRef only"),
        ("armnn:reduce-fp32-to-fp16=yes", "unknown value 'yes'"),
        ("gpu:precision=fp16:precision=fp32", "sets precision twice"),
        ("gpu:max-delegated-partitions=-1", "whole number"),
        (None, "a name or the path"),
    ],
)
def test_a_mistake_in_a_spec_is_explained(spec, message):
    with pytest.raises(InputError, match=message):
        find_target(spec)


@pytest.mark.parametrize("spec", SPECS)
def test_tables_are_spelled_right_and_every_rule_has_a_hint(spec):
    target = find_target(spec)
    assert target.arithmetic.name in ARITHMETICS
    for backend in target.backends:
        capitals = {name for name in (*backend.operators, *backend.warnings) if name.isupper()}
        assert capitals - set(BuiltinOperator.__members__) <= {"CIRCULAR_BUFFER", "TFLM_DECODE"}
        assert all(rule.hint.endswith(".") for rules in backend.operators.values() for rule in rules)


def damaged(model, rng):
    """Return a model that the reader would let through, but whose operator makes no sense."""
    (graph,) = model.subgraphs
    operator, tensors = graph.operators[0], list(graph.tensors)
    harm = rng.integers(6)
    at = rng.integers(len(tensors))
    if harm == 0:
        operator = replace(operator, inputs=operator.inputs[: rng.integers(3)], options=None)
    elif harm == 1:
        operator = replace(operator, inputs=tuple(rng.permutation([*operator.inputs, -1]).tolist()))
    elif harm == 2:
        operator = replace(operator, outputs=())
    elif harm == 3:
        operator = replace(operator, code=rng.choice(list(BuiltinOperator.__members__)))
    elif harm == 4:
        tensors[at] = replace(tensors[at], shape=[(), (0,), (0, 0, 0, 0)][rng.integers(3)], data=None)
    else:
        tensors[at] = replace(tensors[at], quantization=None)
    return Model((replace(graph, operators=(operator,), tensors=tuple(tensors)),))


def test_nonsense_operators_get_a_verdict_and_never_a_crash():
    rng = np.random.default_rng(0)
    targets = [find_target(spec) for spec in SPECS]
    for case in all_probes():
        model = damaged(case.model, rng)
        for target in targets:
            (operator,) = assess(model, target).operators
            assert (operator.partition is None) == bool(operator.failed or operator.stranded)


def test_the_pages_of_rules_are_current():
    pages = {page: page.read_text(encoding="utf-8") for page in target_rules.written()}
    assert pages == target_rules.render(), "run `python -m scripts.target_rules`"


def test_a_target_that_is_not_emulated_is_not_taken_for_a_typo():
    with pytest.raises(InputError, match="'rknpu'; choose from armnn"):
        find_target("rknpu")
