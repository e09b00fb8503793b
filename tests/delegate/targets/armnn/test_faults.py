"""Models on which Arm NN 23.08 fails or errs, each with what its real delegate does on CpuRef."""

import numpy as np
import pytest

from tests.delegate.targets import probes_movement as movement
from tests.delegate.targets.armnn.emulation import emulate
from tests.delegate.targets.armnn.faults import (
    DOES_NOT_LOAD,
    ON_CPU,
    UNDEFINED,
    VALUES,
    scalar_add,
    sequence_lstm,
)
from tests.delegate.targets.armnn.oracle import inputs_of
from tests.delegate.targets.probe import data, probe
from tests.delegate.targets.probes_arithmetic import pool, unary, weighted
from tfemu.delegate.placement import assess
from tfemu.delegate.targets import find_target
from tfemu.delegate.targets.evidence import Evidence
from tfemu.errors import InputError, Unsupported
from tfemu.runtime.inference import infer_shapes

REAL = "armnn@23.08"


def placed(case, target=REAL, **choices):
    return assess(infer_shapes(case.model), target, **choices)


def warned_of(placement):
    return [finding.rule for operator in placement.operators for finding in operator.warnings]


@pytest.mark.parametrize("name", DOES_NOT_LOAD)
def test_a_failure_names_its_cause_and_goes_away_with_the_operator(name):
    case, cause = DOES_NOT_LOAD[name]
    assert [(failure.finding.rule, failure.fatal) for failure in placed(case).failures] == [(cause, True)]
    assert placed(case, force_cpu=range(len(case.model.subgraphs[0].operators))).runs
    with pytest.raises(Unsupported, match="does not run on armnn"):
        emulate(case.model, REAL, inputs_of(case))


@pytest.mark.parametrize("name", ON_CPU)
def test_what_stays_on_the_cpu(name):
    case, cause = ON_CPU[name]
    placement = placed(case)
    assert placement.runs
    assert [finding.rule for finding in placement.operators[0].failed] == [cause]


@pytest.mark.parametrize("backends", [["numpy"], ["jit", "numpy"]], ids="+".join)
@pytest.mark.parametrize("name", VALUES)
def test_the_delegate_s_values_are_reproduced_with_a_warning(name, backends):
    case = VALUES[name]
    assert warned_of(placed(case)) == case.warnings
    (result,) = emulate(case.model, REAL, case.inputs, backends)
    np.testing.assert_allclose(result.ravel(), case.expected, rtol=1e-6 * (result.dtype.kind == "f"))


@pytest.mark.parametrize("name", UNDEFINED)
def test_an_undefined_result_is_warned_of_and_has_no_model(name):
    case, cause = UNDEFINED[name]
    assert cause in warned_of(placed(case))
    assert not find_target(REAL).arithmetic.for_operator(case.model.subgraphs[0], 0).is_modelled


def test_an_lstm_starts_each_run_afresh():
    case = sequence_lstm("float")
    first, second = (emulate(case.model, REAL, inputs_of(case), runs=runs)[0] for runs in (1, 2))
    assert warned_of(placed(case)) == ["lstm-state"]
    np.testing.assert_array_equal(second, first)
    assert np.abs(emulate(case.model, None, inputs_of(case), runs=2)[0] - first).max() > 1e-3


def test_sizes_are_too_small_to_lose_digits():
    from_sizes = movement.concatenate([4], "int32")
    assert warned_of(placed(from_sizes)) == ["large-integers"]
    assert warned_of(placed(VALUES["shape_then_tile"])) == []


def test_infer_output_shape_cures_a_scalar_output_but_not_that_of_unpack():
    inferring = f"{REAL}:infer-output-shape=true"
    assert placed(scalar_add(), inferring).delegated_partitions == 1
    assert placed(scalar_add(), inferring).runs
    assert not placed(movement.unpack([2], "float32"), inferring).runs
    with pytest.raises(InputError, match="no rules for infer-output-shape"):
        find_target("armnn@20.08:infer-output-shape=true")


def test_24_11_keeps_every_failure_that_its_source_is_not_known_to_mend():
    mended = [name for name, (case, _) in DOES_NOT_LOAD.items() if placed(case, "armnn").runs]
    assert mended == ["scalar_add", "ss_ellipsis"]
    assert placed(scalar_add(), "armnn").delegated_partitions == 0


@pytest.mark.parametrize(
    ("case", "takers"),
    [
        (weighted("CONV_2D", "int8"), "GpuAcc CpuAcc CpuRef"),
        (unary("CEIL", [4], "float32"), "CpuRef"),
        (movement.reverse([2, 3], "float32"), "CpuRef"),
        (pool("MAX_POOL_2D", "int16"), "CpuRef"),
        (unary("EXP", [4], "int8"), "CpuAcc CpuRef"),
        (movement.transpose([2, 3], "int32"), "GpuAcc CpuAcc"),
        (probe("CAST", [data([4], "int64")], data([4], "int32")), "GpuAcc"),
    ],
    ids=lambda value: getattr(value, "label", "").split(" ")[0],
)
def test_each_backend_has_its_own_layers(case, takers):
    backends = ("GpuAcc", "CpuAcc", "CpuRef")
    taking = [name for name in backends if placed(case, f"{REAL}:backends={name}").delegated_partitions]
    assert taking == takers.split()


@pytest.mark.parametrize(
    ("target", "evidence"),
    [
        (f"{REAL}:backends=CpuAcc+CpuRef", Evidence.CHECKED),
        (f"{REAL}:backends=GpuAcc+CpuRef", Evidence.SOURCE),
        ("armnn", Evidence.SOURCE),
    ],
)
def test_only_what_was_run_counts_as_checked(target, evidence):
    assert find_target(target).evidence is evidence
