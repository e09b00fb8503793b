"""Several models in one command, and the difference between two."""

import os
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.analysis.report.models import three_blocks
from tests.parsers.test_containers import SMALL, TWO_MODELS, adding
from tests.support.cli import run_cli
from tfemu.analysis.batch.finding import Listed
from tfemu.analysis.batch.formats import to_csv, to_junit
from tfemu.analysis.batch.running import Batch, Outcome, run_all


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "set" / "inner").mkdir(parents=True)
    files = {
        "a.tflite": three_blocks(),
        "inner/B.TFLITE": SMALL,
        "c.litertlm": TWO_MODELS,
        "._a.tflite": b"",
        "notes.txt": b"",
    }
    for name, content in files.items():
        (tmp_path / "set" / name).write_bytes(content)
    return tmp_path / "set"


NAMES = ["a.tflite", "c.litertlm:tf_lite_embedder", "c.litertlm:tf_lite_prefill_decode", "inner/B.TFLITE"]


def test_a_folder_gives_one_table_and_a_bad_file_stops_nothing(folder):
    (folder / "bad.tflite").write_text("<html>")
    outcome = run_cli("inspect", folder, "--workers", 2)
    rows = [line.split() for line in outcome.stdout.splitlines()[1:]]
    assert [row[0] for row in rows] == [NAMES[0], "bad.tflite", *NAMES[1:]]
    assert (rows[0][2], rows[1][1], outcome.status) == ("6", "ERROR", 2)
    assert "bad.tflite: not a TensorFlow Lite model" in outcome.stderr


def test_one_baseline_and_junit_for_a_folder(folder, tmp_path):
    common, baseline = ("--target", "xnnpack", "--workers", 1), tmp_path / "all.json"
    first = run_cli("report", folder, *common, "--output", baseline, "--json").json
    assert first["models"][0]["result"] == run_cli("report", folder / "a.tflite", *common, "--json").json

    moved = folder.rename(tmp_path / "moved")
    (moved / "inner/B.TFLITE").write_bytes(adding(*range(5000)))
    (moved / "c.litertlm").unlink()
    outcome = run_cli("report", moved, *common, "--baseline", baseline, "--output", tmp_path / "junit.xml")
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (outcome.status, suite.get("tests"), suite.get("failures")) == (1, "2", "1")
    assert "in the baseline" in suite.find("testcase[@name='inner/B.TFLITE']/failure").text
    assert "tf_lite_embedder is in the baseline, but not among" in outcome.stderr
    assert run_cli("report", moved / "a.tflite", *common, "--baseline", baseline).status == 0


def test_compare_gives_each_model_a_row(folder):
    found = run_cli(
        "compare",
        folder / "a.tflite",
        folder / "inner",
        "--target",
        "xnnpack",
        "--backends",
        "numpy",
        "--workers",
        1,
        "--json",
    )
    assert (found.status, [(each["name"], each["result"]["passed"]) for each in found.json["models"]]) == (
        0,
        [("a.tflite", True), ("B.TFLITE", True)],
    )


def test_mistakes_that_concern_every_model_are_one_error(folder, tmp_path):
    assert "unknown target" in run_cli("report", folder, "--target", "xnpak").error
    assert "a table of models" in run_cli("report", folder, "--output", tmp_path / "a.html").error
    (tmp_path / "empty").mkdir()
    assert "has no file that ends in .tflite" in run_cli("report", tmp_path / "empty").error


def dying(model):
    return os._exit(3) if model.name == "fatal" else Outcome({}, [["fine"]])


def test_a_crash_costs_one_row():
    outcomes = run_all(dying, [Listed(name, Path(name)) for name in ("fatal", "next")], 1, lambda: None)
    assert "exited with status 3" in outcomes["fatal"].error
    assert outcomes["next"].rows == [["fine"]]


def test_names_stay_text():
    batch = Batch("report", ["runs"], {'=a<b>"\x1b': Outcome(failed=["\x00]]>"], rows=[["NO"]])})
    assert ElementTree.fromstring(to_junit(batch)).find(".//testcase").get("name") == '=a<b>"\\x1b'
    assert to_csv(batch).splitlines()[1].startswith("\"'=a")


def test_the_difference_between_two_models(tmp_path):
    old, new = tmp_path / "old.tflite", tmp_path / "new.tflite"
    old.write_bytes(three_blocks())
    new.write_bytes(three_blocks(second="NEG"))
    found = run_cli("diff", old, new, "--target", "xnnpack", "--json").json
    assert (found["totals"]["macs"], found["interface"], found["same_constants"]) == ([192, 192], {}, True)
    assert found["operator_counts"] == {"ZEROS_LIKE": [1, 0], "NEG": [0, 1]}
    assert [[(each["index"], each["op"]) for each in side] for side in found["changes"][0].values()] == [
        [(4, "ZEROS_LIKE")],
        [(4, "NEG")],
    ]
    (target,) = found["targets"]
    assert (target["figures"]["partitions"], target["on_cpu"]) == ([3, 2], {"ZEROS_LIKE": [1, 0]})
    assert "partitions 3 2 -1 (-33.3%)" in " ".join(run_cli("diff", old, new, "-t", "xnnpack").stdout.split())


def test_new_weights_and_a_new_interface_show(tmp_path):
    for name, values in (("old", (1, 2)), ("trained", (1, 3)), ("wider", (1, 2, 3))):
        (tmp_path / name).write_bytes(adding(*values))
    trained, wider = (
        run_cli("diff", tmp_path / "old", tmp_path / name, "--json").json for name in ("trained", "wider")
    )
    assert (trained["same_constants"], trained["changes"]) == (False, [])
    assert wider["interface"]["input t0"] == ["float32[2]", "float32[3]"]
