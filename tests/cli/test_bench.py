import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.runtime import models
from tests.support.cli import run_cli
from tests.support.models import ModelBuilder
from tfemu.analysis.benchmark import latency
from tfemu.models import DIGIT_PICTURE, DIGITS_MODEL


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(latency, "_PAUSE_SECONDS", 0)


@pytest.fixture
def dense(tmp_path):
    path = tmp_path / "dense.tflite"
    path.write_bytes(models.dense())
    return path


def bench(*arguments):
    return run_cli("bench", "--seconds", 0, "--no-startup", *arguments)


def test_each_order_of_backends_is_set_against_each_peer(dense):
    result = bench(dense, "--backends", "jit,numpy", "--backends", "numpy", "--threads", 2, "--json").json
    rows, peers = result["models"][0]["latency"], ["XNNPACK", "optimised", "reference"]
    assert (result["schema"], result["threads"]) == (1, 2)
    assert [row["engine"] for row in rows] == ["jit,numpy", "numpy", *peers]
    assert [list(row["ratios"]) for row in rows] == [peers, peers, [], [], []]
    assert all(row["min_ms"] <= row["p50_ms"] <= row["p99_ms"] <= row["max_ms"] for row in rows)


def test_start_up_and_memory_come_from_fresh_processes_with_a_cache_of_their_own(
    dense, tmp_path, monkeypatch
):
    monkeypatch.setenv("TFEMU_CACHE_DIR", str(tmp_path))
    ballast = b"x" * (400 << 20)
    (model,) = bench(dense, "--startup", "--soak", 25, "--peers", "none", "--json").json["models"]
    assert os.environ["TFEMU_CACHE_DIR"] == str(tmp_path)
    assert (model["soak"]["invokes"], len(model["soak"]["resident_bytes"])) == (25, 11)
    assert list(model["startup"]) == ["cold", "cached"]
    for start in model["startup"].values() if sys.platform == "linux" else ():
        assert 0 < start["import_bytes"] < start["resident_bytes"] <= start["peak_bytes"] < len(ballast)


def test_a_batch_is_timed_for_tfemu_and_the_first_peer(dense):
    (model,) = bench(dense, "--batch", 3, "--peers", "Optimized,xnnpack", "--json").json["models"]
    assert [(row["engine"], row["size"]) for row in model["batch"]] == [("jit,numpy", 3), ("optimised", 3)]
    assert all(row["ratio"] > 0 for row in model["batch"])


def test_a_model_that_fixes_its_batch_is_still_timed(tmp_path):
    b, path = ModelBuilder(), tmp_path / "fixed.tflite"
    operands = [b.input([1, 2, 2], np.float32), b.constant(np.int32([1, 4]))]
    path.write_bytes(b.build([models.apply(b, "RESHAPE", operands, [1, 4])]))
    outcome = bench(path, "--batch", 3)
    assert outcome.status == 0
    assert "fixed: latency in ms" in outcome.stdout
    ours, theirs = outcome.stderr.splitlines()
    assert "jit,numpy did not run a batch of 3 for fixed" in ours
    assert "RESHAPE" in ours
    assert "XNNPACK did not run a batch of 3 for fixed: LiteRT" in theirs


def test_a_batch_too_large_to_hold_is_not_made(dense):
    (model,) = bench(dense, "--peers", "none", "--batch", 10**12, "--json").json["models"]
    assert f"a batch of {10**12}" in model["batch"][0]["failure"]


def test_the_terminal_shows_the_slowest_layers_unless_asked_for_all():
    arguments = DIGITS_MODEL, "--backends", "numpy", "--peers", "none", "--input", DIGIT_PICTURE
    short, full = bench(*arguments).stdout, bench(*arguments, "--profile").stdout
    assert "the slowest 10" in short
    assert short.count("%") == 10 < full.count("%")
    assert "GMAC/s" in full


@pytest.mark.skipif(sys.platform == "win32", reason="no file can have such a name")
def test_markdown_has_a_row_for_each_model_and_keeps_names_as_text(dense):
    odd = dense.with_name("a|<b>.tflite")
    odd.write_bytes(dense.read_bytes())
    lines = bench(dense, odd, "--peers", "xnnpack", "--markdown").stdout.splitlines()
    start = lines.index("| model | jit,numpy | XNNPACK | jit,numpy / XNNPACK |")
    firsts = [line.split(" | ")[0] for line in lines[start + 1 : start + 5]]
    assert firsts == ["| ---", "| dense", r"| a\|\<b\>", "| geometric mean"]


def test_the_trace_lays_the_layers_end_to_end(dense, tmp_path):
    path = tmp_path / "trace.json"
    result = bench(dense, "--backends", "numpy", "--peers", "none", "--trace", path, "--json").json
    name, *spans = json.loads(path.read_text())["traceEvents"]
    assert name["args"] == {"name": "dense"}
    assert [span["args"] for span in spans] == result["models"][0]["layers"]
    assert [span["ts"] for span in spans[1:]] == [span["ts"] + span["dur"] for span in spans[:-1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--peers", "gpu"], "kernel set 'gpu'"),
        (["--backends", "cuda"], "cuda"),
        (["--seconds", "inf"], "must be finite"),
        (["--json", "--markdown"], "not both"),
        (["--trace", "dense.tflite"], "one of the inputs"),
        (["missing.tflite"], "missing.tflite"),
        (["--target", "nothing"], "nothing"),
    ],
)
def test_refusals(arguments, message, dense, monkeypatch):
    monkeypatch.chdir(dense.parent)
    assert message in bench(dense, *arguments).error
    assert Path("dense.tflite").read_bytes() == models.dense()
