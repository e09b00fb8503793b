"""The float16 risk table, and `--precision` on the commands."""

import numpy as np
import pytest

from tests.delegate.arithmetic.cases import with_stored_shapes
from tests.delegate.arithmetic.test_choices import INTEGER_FLOOR_DIV
from tests.delegate.arithmetic.test_real_tools import FLOOR_DIV, SUM_OVERFLOWS
from tests.operators.cases import Case, Const, Out
from tests.operators.codes import fed
from tests.runtime import models
from tests.support.cli import run_cli
from tests.support.models import ModelBuilder
from tfemu.analysis.fp16.search import find_remedy
from tfemu.parsers import options


@pytest.fixture
def command(tmp_path):
    def run(name, job, *flags):
        content, runs = with_stored_shapes(job) if isinstance(job, Case) else job
        (tmp_path / "model.tflite").write_bytes(content)
        for position, array in enumerate(runs[0]):
            np.save(tmp_path / f"{position}.npy", array)
            flags += ("--input", tmp_path / f"{position}.npy")
        return run_cli(name, tmp_path / "model.tflite", *flags)

    return run


def chain(values, *steps):
    """Return a model that applies (operator, constant) steps in turn, and its input."""
    b = ModelBuilder()
    x = b.input([1, 2], np.float32)
    for name, operand in steps:
        x, before = b.tensor([1, 2], np.float32), x
        b.op(name, [before, b.constant(np.float32([operand]))], [x])
    return b.build([x]), [[np.float32(values)]]


def kept(table):
    return [each["index"] for each in table["keep_in_float32"]["operators"]]


@pytest.mark.parametrize("target", [(), ("--target", "gpu")])
def test_it_names_a_sum_that_overflows(command, target):
    outcome = command("fp16", SUM_OVERFLOWS, "--json", *target)
    table = outcome.json
    assert (outcome.status, table["passed"], kept(table)) == (1, False, [0])
    assert table["first_overflow"] == {"subgraph": 0, "index": 0, "op": "SUM"}
    assert table["operators"][0]["headroom"] == pytest.approx(65504 / 75264)
    assert "The first overflow is at operator 0 (SUM)" in command("fp16", SUM_OVERFLOWS, *target).stdout


def test_it_names_an_integer_that_float16_cannot_hold(command):
    case = Case("FLOOR_DIV", [fed([[2303]]), fed([[48]])], Out())
    table = command("fp16", case, "--target", "gpu", "--json").json
    assert (table["operators"][0]["lost_integer"], table["first_overflow"], kept(table)) == (2303, None, [0])
    assert "cannot hold the integer 2303" in command("fp16", FLOOR_DIV).stdout


def test_it_counts_the_weights_that_are_lost(command):
    weights = Const((1, 6), values=[1e5, -7e4, 1e-8, 1e-6, 0, 0.5])
    case = Case("FULLY_CONNECTED", [fed([[0.25] * 6]), weights], Out(), options.FullyConnectedOptions())
    (row,) = command("fp16", case, "--json").json["operators"]
    assert row["weights"] == {"clamped": 2, "flushed": 1, "subnormal": 1}


def test_it_keeps_only_the_operators_that_see_the_large_value(command):
    steps = [("ADD", 1), ("MUL", 1000), ("MUL", 1000), ("DIV", 1000), ("SUB", 3), ("MUL", 0.5)]
    table = command("fp16", chain([[0.5, 1.5]], *steps), "--json").json
    assert (table["first_overflow"]["index"], kept(table), table["error"]) == (2, [2, 3], "inf")
    assert table["keep_in_float32"]["minimal"]
    assert table["keep_in_float32"]["error"] <= 0.01


def test_any_sample_of_a_batch_can_overflow(command):
    table = command("fp16", chain([[1, 1], [1, 90], [2, 2]], ("MUL", 1000), ("ADD", 1)), "--json").json
    assert [row["peak"] for row in table["operators"]] == [90000, 90001]


def test_it_finds_a_sum_that_overflows_only_in_a_narrow_accumulator(command):
    weights = Const((1, 4), values=[1, 1, 1, -2.5])
    case = Case("FULLY_CONNECTED", [fed([[24000] * 4]), weights], Out(), options.FullyConnectedOptions())
    assert command("fp16", case, "--json").json["first_overflow"] is None
    assert command("fp16", case, "--precision", "fp16:accumulator=fp16", "--json").json["first_overflow"]


def test_a_safe_model_passes(command):
    outcome = command("fp16", chain([[0.1, 0.2]], ("ADD", 1)))
    assert outcome.status == 0
    assert "within the tolerance of 0.01" in outcome.stdout
    assert "No operator would compute in float16" in command("fp16", INTEGER_FLOOR_DIV).stdout


@pytest.mark.parametrize("name", models.SAMPLES)
def test_it_takes_state_and_control_flow(command, name):
    table = command("fp16", (models.SAMPLES[name](), [[]]), "--tolerance", "0", "--json").json
    assert table["keep_in_float32"]["error"] == 0


def test_it_refuses_what_it_cannot_use(command):
    assert "needs a precision of fp16" in command("fp16", FLOOR_DIV, "--precision", "fp32").error
    assert "not nan" in command("fp16", FLOOR_DIV, "--tolerance", "nan").error


@pytest.mark.parametrize("needed", [{0}, {37}, {3, 18, 39}, set(range(40))])
def test_the_search_finds_exactly_the_operators_that_matter(needed):
    sites = [(0, index) for index in range(40)]

    def error_with(chosen):
        return float(not needed <= {index for _, index in chosen})

    remedy = find_remedy(sites, error_with, 0.5, trials=200)
    assert ({index for _, index in remedy.sites}, remedy.is_minimal) == (needed, True)
    hurried = find_remedy(sites, error_with, 0.5, trials=0)
    assert (error_with(hurried.sites), hurried.is_minimal) == (0, False)


def test_run_takes_a_precision_and_says_so(command):
    flags = "--precision", "fp16:overflow=saturate"
    assert command("run", SUM_OVERFLOWS, *flags, "--json").json["outputs"][0]["values"] == [65504]
    assert (
        "reference in fp16:accumulator=fp32:overflow=saturate" in command("run", SUM_OVERFLOWS, *flags).stdout
    )


def test_run_warns_of_a_fault_that_it_reproduces(command):
    outcome = command("run", INTEGER_FLOOR_DIV, "--target", "armnn@23.08", "--json")
    assert outcome.json["outputs"][0]["values"] == [-3, 3]
    assert outcome.stderr.splitlines() == [f"warning: {outcome.json['warnings'][0]}"]


def test_compare_suspects_the_overflow(command):
    (row,) = command("compare", SUM_OVERFLOWS, "--precision", "fp16", "--json").json["operators"]
    assert (row["verdict"], row["arithmetic"]["precision"][:4]) == ("suspect", "fp16")
