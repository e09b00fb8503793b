"""`report --log` and `--target all`."""

import subprocess
import sys

import pytest

from tests.analysis.report.models import three_blocks
from tests.analysis.report.test_evidence import chain
from tests.support.cli import run_cli
from tfemu.analysis.device_logs.reading import Claim, read_statements
from tfemu.delegate.targets import TARGET_NAMES

LOGCAT = "01-05 10:00:01.250  4021  4021 E tflite  : "


@pytest.fixture
def model(tmp_path):
    (tmp_path / "m.tflite").write_bytes(three_blocks())
    return tmp_path / "m.tflite"


def held(model, lines, *arguments):
    (log := model.with_suffix(".log")).write_text("\r\n".join(lines), encoding="utf-8", newline="")
    outcome = run_cli("report", model, "--log", log, "--json", *arguments)
    (target,) = outcome.json["targets"]
    found = [
        (each["line"], [site["index"] for site in each["operators"]], each["agrees"])
        for each in target["log"]
    ]
    return outcome.status, target["target"], found


def test_a_log_names_its_own_target(model):
    line = "VERBOSE: Replacing {} out of 6 node(s) with delegate (TfLiteXNNPackDelegate) node."
    assert held(model, ["INFO: started", line.format(4)]) == (0, "xnnpack", [(2, [], True)])
    assert held(model, [line.format(5)]) == (1, "xnnpack", [(1, [], False)])


@pytest.mark.parametrize("prefix", ["", "ERROR: ", LOGCAT, "E/tflite  ( 4021): "])
def test_the_gpus_refusals_lead_to_operators(model, prefix):
    lines = [
        "Following operations are not supported by GPU delegate:",
        "ZEROS_LIKE: Operation is not supported.",
        "LOGISTIC: Not supported on this driver.",
        "4 operations will run on the GPU, and the remaining 2 operations will run on the CPU.",
        "Replacing 1 out of 3 node(s) with delegate (TfLiteXNNPackDelegate) node, yielding 2 partitions.",
    ]
    status, _, found = held(model, [prefix + line for line in lines], "--target", "gpu")
    assert (status, found) == (1, [(2, [4], True), (3, [3], False), (4, [], True)])


def test_a_failure_that_was_not_predicted_differs(model):
    lines = ["ERROR: Node number 2 (FULLY_CONNECTED) failed to prepare."]
    assert held(model, lines, "--target", "xnnpack") == (1, "xnnpack", [(1, [2], False)])
    assert "DIFFERS" in run_cli("report", model, "-t", "xnnpack", "--log", model.with_suffix(".log")).stdout
    assert "give it with --target" in run_cli("report", model, "--log", model.with_suffix(".log")).error
    model.with_suffix(".log").write_text("hello")
    assert "says nothing of delegation" in run_cli("report", model, "--log", model.with_suffix(".log")).error


def test_the_edge_tpu_compilers_rows_add_up():
    text = """Number of operations that will run on Edge TPU: 3
Operator                       Count      Status

PAD                            3          Mapped to Edge TPU
PAD                            2          More than one subgraph is not supported
PAD                            1          Operation is working on an unsupported data type"""
    found = [(each.claim, each.op, each.count) for each in read_statements(text)]
    assert found == [(Claim.DELEGATED, None, 3), (Claim.LEFT, "PAD", 3)]


def test_real_velas_log(model, tmp_path):
    pytest.importorskip("ethosu")
    # Vela cannot read a FULLY_CONNECTED that has no table of options.
    assert not run_cli("report", model, "-t", "ethos-u55", "--json").json["targets"][0]["runs"]
    assert run_cli("report", model, "-t", "ethos-u55", "--confirm").status == 0
    model.write_bytes(chain("NEG", "ABS", "SIN"))
    command = [sys.executable, "-m", "ethosu.vela", model, "--output-dir", tmp_path]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    status, target, found = held(model, log.splitlines())
    assert (status, target) == (0, "ethos-u55")
    assert {0, 1, 2} == {index for _, indices, _ in found for index in indices}


def test_all_targets_give_one_table(model):
    rows = run_cli("report", model, "--target", "all").stdout.splitlines()[1:]
    assert [row.split()[0] for row in rows] == list(TARGET_NAMES)
