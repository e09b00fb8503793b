"""Each of the GPU's rules names its own fault, and stays quiet on the sound model next to it."""

import numpy as np
import pytest

import tfemu
from tests.delegate.targets.gpu.expressions import const, f32, op, pattern, weights
from tests.delegate.targets.gpu.patterns import rows
from tests.support.models import ModelBuilder
from tfemu.delegate.placement import assess
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import BlockQuantization, Tensor
from tfemu.parsers.writer import write_model


def broken_rules(placement):
    # EXPAND_DIMS stands for any reader on the CPU, and DENSIFY and its DEQUANTIZE are always there.
    judged = [each for each in placement.operators if each.name not in ("EXPAND_DIMS", "DENSIFY")]
    if any(each.name == "DENSIFY" for each in placement.operators):
        judged = [each for each in judged if each.name != "DEQUANTIZE"]
    findings = [finding for each in judged for finding in each.failed + each.warnings]
    return {each.rule for each in (*findings, *(failure.finding for failure in placement.failures))}


def test_each_pattern_breaks_its_own_rules_and_no_others():
    found = [(probe.label, rules, broken_rules(assess(probe.model, "gpu"))) for rules, probe in rows()]
    assert [each for each in found if each[1] != each[2]] == []


@pytest.mark.parametrize(
    ("count", "precision", "runs"),
    [(8, "fp32", True), (9, "fp32", False), (9, "fp16", True), (17, "fp16", False)],
)
def test_flattening_is_wrong_with_few_rows_and_does_not_compile_with_many(count, precision, runs):
    model = pattern(op("FULLY_CONNECTED", f32(1, count, 8), weights(12, 8), None)).model
    (report,) = tfemu.report(write_model(model), f"gpu:precision={precision}").to_dict()["targets"]
    assert report["runs"] == runs
    assert "rows are written to the wrong places" in report["operators"][0]["warnings"][0]


def test_a_fault_goes_with_its_operator_to_the_cpu():
    model = pattern(op("NEG", op("FULLY_CONNECTED", f32(1, 64, 8), weights(12, 8), None))).model
    assert not assess(model, "gpu").runs
    assert assess(model, "gpu", force_cpu="FULLY_CONNECTED").runs


def test_a_reader_that_is_forced_to_the_cpu_makes_its_input_an_output():
    y = op("FULLY_CONNECTED", f32(2, 8), weights(8, 8, kind="float32"), None)
    model = pattern(op("ADD", y, const(f32(8))), op("NEG", y)).model
    assert broken_rules(assess(model, "gpu")) == set()
    assert broken_rules(assess(model, "gpu", force_cpu="NEG")) == {"output-reused"}


def test_an_embedding_table_in_blocks_aborts():
    b = ModelBuilder()
    blocks = BlockQuantization(b.constant(np.ones((4, 1), np.float16)), -1, 32)
    table = b.add_tensor(Tensor("table", (4, 32), TensorType.INT4, memoryview(bytes(64)), None, blocks))
    y = b.tensor([2, 32], np.float32)
    b.op("EMBEDDING_LOOKUP", [b.input([2], np.int32), table], [y])
    assert broken_rules(assess(b.model([y]), "gpu")) == {"table-blocks"}
