import json

import pytest

import tfemu
from tests.analysis.report.models import broken, hostile, three_blocks
from tests.support.cli import run_cli
from tfemu.models import DIGITS_MODEL


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(three_blocks())
    return path


def report(model, *arguments):
    return run_cli("report", model, "--target", "xnnpack", *arguments)


def test_the_text_has_each_operator_the_fixes_and_the_targets_side_by_side(model):
    outcome = report(model, "--target", "gpu,ethos-u55")
    rows = [" ".join(line.split()) for line in outcome.stdout.splitlines()]
    assert outcome.status == 0
    assert "# operator output xnnpack gpu ethos-u55 layers" in rows
    assert any(row.startswith("0 FULLY_CONNECTED float32[1, 8] P0") for row in rows)
    assert any(
        row.startswith("xnnpack") and row.endswith(": CUMSUM is not one of the target's operators")
        for row in rows
    )
    assert "1. CUMSUM (operator 1): wins 1 operator, saves 1 partition" in rows
    assert "xnnpack yes 4/6 (66.6%) 100% 3 192 B 128 B live tensors checked" in rows
    assert "FULLY_CONNECTED" not in report(model, "--summary").stdout


def test_json_is_what_the_library_returns(model):
    assert report(model, "--json").json == tfemu.report(model, ["xnnpack"]).to_dict()


def test_each_format_is_the_same_saved_or_printed(model, tmp_path):
    endings = {
        "json": "JSON",
        "csv": "csv",
        "markdown": "md",
        "dot": "dot",
        "overlay": "overlay.json",
        "html": "html",
    }
    assert report(model, *(f"--output={tmp_path}/out/r.{ending}" for ending in endings.values())).status == 0
    for name, ending in endings.items():
        assert (tmp_path / f"out/r.{ending}").read_text("utf-8") == report(model, "--format", name).stdout


def test_hostile_names_cannot_drive_the_terminal(model):
    model.write_bytes(hostile())
    text = report(model).stdout
    assert r"\x1b[2J[red]" in text
    assert all(line.isprintable() for line in text.split("\n"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--min-delegated 66%", None),
        ("--min-delegated 0.5 --force-cpu 0", None),
        ("--min-delegated 67", "66.6% of the operators are delegated, under the minimum of 67%"),
        ("--min-delegated 1", "minimum of 100%"),
        ("--min-delegated 1%", None),
        ("--max-partitions 3", None),
        ("--max-partitions 2", "3 partitions, over the maximum of 2"),
        ("--max-partitions 2 --max-delegated-partitions 2", None),
        ("--max-partitions 1 --min-nodes-per-partition 2", None),
    ],
)
def test_thresholds(model, arguments, message):
    outcome = report(model, "--json", *arguments.split())
    assert outcome.json["schema"] == 1
    assert outcome.status == (1 if message else 0)
    assert message in outcome.stderr if message else not outcome.stderr


def test_a_model_that_cannot_run_is_reported_but_fails_any_check(model):
    model.write_bytes(broken())
    outcome = run_cli("report", model)
    assert (outcome.status, outcome.stdout.count("The model does not run")) == (0, 2)
    assert run_cli("report", model, "--min-delegated", "0").status == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_baseline_as_any_shell_saves_it(model, tmp_path, encoding):
    old = tmp_path / "old.json"
    old.write_text(report(model, "--json", "--force-cpu", "5").stdout, encoding, newline="\r\n")
    outcome = report(model, "--baseline", old, "--force-cpu", "0")
    assert outcome.status == 1
    assert (
        outcome.stderr
        == "check failed: xnnpack: operator 0 (FULLY_CONNECTED) moved to the CPU since the baseline\n"
    )
    assert report(model, "--baseline", old, "--force-cpu", "5").status == 0


def test_a_baseline_of_another_version_of_the_model(model, tmp_path):
    old = tmp_path / "old.json"
    report(model, "--output", old)
    model.write_bytes(three_blocks("NEG", "CUMSUM"))
    assert report(model, "--baseline", old).status == 0
    report(model, "--output", old)
    model.write_bytes(three_blocks("CUMSUM", "CUMSUM"))
    errors = report(model, "--baseline", old).stderr
    assert "3 partitions, but had 2" in errors
    assert "leaves 2 CUMSUM on the CPU, but left 1" in errors


def baseline_with(**fields):
    operator = {"subgraph": 0, "index": 0, "op": "ADD", "partition": None} | fields
    return json.dumps({"schema": 1, "targets": [{"target": "gpu", "operators": [operator]}]})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is not JSON"),
        ("[" * 100_000, "is not JSON"),
        ("[]", "'schema' is missing"),
        ('{"schema": 2}', "schema is 2, not 1"),
        ('{"schema": 1, "outputs": []}', "'targets' is missing"),
        (baseline_with(partition="null"), "'partition' must hold int, not 'null'"),
        (baseline_with(), "no target 'xnnpack', only gpu"),
    ],
    ids=range(7),
)
def test_a_bad_baseline(model, tmp_path, content, message):
    (tmp_path / "old.json").write_text(content)
    assert message in report(model, "--baseline", tmp_path / "old.json").error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--target xnpack", "did you mean xnnpack"),
        ("--force-cpu 6", "there is no operator 6"),
        ("--min-delegated 101%", "from 0 to 100%"),
        ("--min-delegated nan", "from 0 to 100%"),
        ("--output report.pdf", "cannot tell a format"),
        ("--target gpu --output a.csv --output a.overlay.json", "an overlay shows one target"),
        ("--json --format csv", "cannot both be printed"),
        ("--baseline absent.json", "cannot read the baseline"),
        ("--output model.tflite", "it is one of the inputs"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(model, monkeypatch, arguments, message):
    monkeypatch.chdir(model.parent)
    assert message in report(model, *arguments.split()).error
    assert list(model.parent.iterdir()) == [model]


@pytest.mark.parametrize(
    "arguments",
    [
        "--force-cpu 3-5,softmax --force-cpu 20",
        "--target armnn --force-cpu CONCATENATION",
        "--target xnnpack",
        "--target gpu",
        "--target gpu:max-delegated-partitions=3",
        "--target ethos-u55 --force-cpu 8",
    ],
)
def test_run_executes_exactly_the_reported_placement(arguments):
    (target,) = run_cli("report", DIGITS_MODEL, "--json", *arguments.split()).json["targets"]
    ran = run_cli("run", DIGITS_MODEL, "--json", "--backends", "numpy", *arguments.split()).json["operators"]
    reported = [(row["index"], row["partition"] is None) for row in target["operators"]]
    assert [(row["index"], row["reason"] is not None) for row in ran] == reported
    assert {on_cpu for _, on_cpu in reported} == {True, False}


def test_arm_nn_s_own_commas_between_backends_do_not_start_another_target():
    data = run_cli("report", DIGITS_MODEL, "--target", "armnn:backends=CpuAcc,CpuRef,gpu", "--json").json
    assert [target["target"] for target in data["targets"]] == ["armnn:backends=CpuAcc,CpuRef", "gpu"]


def test_only_a_report_takes_several_targets():
    assert "only a report" in run_cli("run", DIGITS_MODEL, "--target", "armnn,gpu").error
