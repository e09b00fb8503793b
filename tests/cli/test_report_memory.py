"""Memory in a report: its figures, its gates and the C++ header."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfemu
from tests.support.cli import run_cli
from tests.support.models import ModelBuilder
from tfemu.delegate.targets.ethos_u import compiler
from tfemu.delegate.targets.micro.resolver import resolver_method
from tfemu.delegate.targets.micro.rules import OPERATORS
from tfemu.parsers import options

needs_vela = pytest.mark.skipif(bool(compiler.missing()), reason="Vela is not installed")


def network(side=16, last="RELU", filters=8):
    """A convolution makes the largest tensor, and the pooling after it is the peak."""
    b = ModelBuilder()
    x = b.input([1, side, side, 1], np.int8, 0.1, name="picture")
    wide = b.tensor([1, side, side, filters], np.int8, 0.1, name="wide")
    weights = b.constant(np.ones((filters, 3, 3, 1), np.int8), 0.01)
    bias = b.constant(np.zeros(filters, np.int32), 0.001)
    b.op("CONV_2D", [x, weights, bias], [wide], options.Conv2DOptions(0, 1, 1))
    small, y = (b.tensor([1, side // 2, side // 2, filters], np.int8, 0.1, name=n) for n in ("small", "y"))
    b.op("MAX_POOL_2D", [wide], [small], options.Pool2DOptions(0, 2, 2, 2, 2))
    b.op(last, [small], [y])
    return b.build([y])


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "net.tflite").write_bytes(network())
    return path


def memory(model, target):
    return run_cli("report", model, "-t", target, "--json").json["targets"][0]["memory"]


def test_micro_s_figures_name_the_peak(model):
    found = memory(model, "tflite-micro")
    assert found["planned_bytes"] == found["peak"]["bytes"] == 2048 + 512
    assert found["arena_bytes"] == found["planned_bytes"] + found["persistent_bytes"] + 80
    assert found["flash_bytes"] == model.stat().st_size
    assert [each["bytes"] for each in found["operators"]] == [256 + 2048, 2048 + 512, 512 + 512]
    assert found["peak"]["operators"] == [{"subgraph": 0, "index": 1}]
    assert [each["name"] for each in found["peak"]["tensors"]] == ["wide", "small"]


@pytest.mark.parametrize("shown", ["text", "markdown", "html"])
def test_every_form_has_the_peak_and_a_plot(model, shown):
    text = run_cli("report", model, "-t", "tflite-micro,xnnpack", "--format", shown).stdout
    assert re.search(r"peak of 2\\?\.56 kB is at operator 1", text)
    assert ('class="peak"' if shown == "html" else "████") in text
    assert re.search(r"2\\?\.56 kB live tensors", text)


def test_a_target_without_a_memory_model_has_no_arena(model):
    found = memory(model, "xnnpack")
    assert (found["method"], found["planned_bytes"], found["peak"]["bytes"]) == ("live tensors", None, 2560)
    assert "needs a target that has an arena" in run_cli("report", model, "-t", "gpu", "--max-arena", 9).error


def test_the_gates_hold_to_the_byte(model):
    found = memory(model, "tflite-micro")
    for flag, size in (("--max-arena", found["arena_bytes"]), ("--max-flash", found["flash_bytes"])):
        assert run_cli("report", model, "-t", "tflite-micro,xnnpack", flag, size).status == 0
        failed = run_cli("report", model, "-t", "tflite-micro", flag, size - 1)
        assert failed.status == 1
        assert f"takes {size:,} bytes, over the maximum of {size - 1:,}" in failed.stderr


@pytest.mark.parametrize(
    ("typed", "size"), [("1kB", 1000), ("1 KiB", 1024), ("1.5k", 1536), ("900B", 900), ("0.001MB", 1000)]
)
def test_sizes_have_units(model, typed, size):
    assert (
        f"maximum of {size:,}" in run_cli("report", model, "-t", "tflite-micro", "--max-arena", typed).stderr
    )


@pytest.mark.parametrize("typed", ["", "-1", "64 kilos", "1e9", "nan"])
def test_a_bad_size_is_refused(model, typed):
    assert (
        "takes a size such as" in run_cli("report", model, "-t", "tflite-micro", "--max-flash", typed).error
    )


def test_a_model_that_does_not_run_fits_nowhere(model):
    model.write_bytes(network(last="SIGN"))
    assert "does not run" in run_cli("report", model, "-t", "tflite-micro", "--max-arena", "1M").stderr


@pytest.mark.parametrize(("target", "grown"), [("tflite-micro", "arena"), ("xnnpack", "live tensors")])
def test_a_baseline_fails_on_growth_only(model, tmp_path, target, grown):
    baseline = tmp_path / "old.json"
    run_cli("report", model, "-t", target, "-o", baseline)
    model.write_bytes(network(side=8))
    assert run_cli("report", model, "-t", target, "--baseline", baseline).status == 0
    model.write_bytes(network(side=32))
    failed = run_cli("report", model, "-t", target, "--baseline", baseline)
    assert failed.status == 1
    assert "it has 73,728 MACs, but had 18,432" in failed.stderr
    assert f"bytes of {grown}" in failed.stderr


def test_without_vela_or_a_size_there_is_no_figure(model, monkeypatch):
    assert "name the NPU's size" in memory(model, "ethos-u55")["notes"][0]
    monkeypatch.setattr(compiler, "find_spec", lambda name: None)
    found = memory(model, "ethos-u55-128")
    assert (found["sram_bytes"], found["arena_bytes"], found["cycles"]) == (None, None, None)
    assert "pip install" in found["notes"][0]
    assert run_cli("report", model, "-t", "ethos-u55-128", "--max-arena", "1M").status == 1


@needs_vela
@pytest.mark.parametrize(
    ("target", "arguments"),
    [
        ("ethos-u85-256", ""),
        (
            "ethos-u55-64:memory-mode=sram-only:optimise=size",
            "--config Arm/vela.ini --memory-mode Sram_Only --system-config Ethos_U55_High_End_Embedded "
            "--optimise Size",
        ),
    ],
)
def test_the_npu_s_figures_are_vela_s_own(model, tmp_path, target, arguments):
    command = [sys.executable, "-m", "ethosu.vela", model, "--accelerator-config", target.split(":")[0]]
    subprocess.run([*command, *arguments.split()], cwd=tmp_path, check=True, capture_output=True)
    (summary,) = csv.DictReader(next(tmp_path.glob("output/*summary*")).read_text().splitlines())
    kib = {key.removesuffix("_memory_used"): float(x) for key, x in summary.items() if key.endswith("_used")}
    found = memory(model, target)
    assert (found["sram_bytes"], found["dram_bytes"]) == (1024 * kib["sram"], 1024 * kib["dram"])
    assert found["flash_bytes"] == 1024 * (kib["on_chip_flash"] + kib["off_chip_flash"])
    assert found["cycles"] == int(summary["cycles_total"]) == sum(x["cycles"] for x in found["operators"])
    assert [each["index"] for each in found["operators"]][:2] == [0, 1]
    assert found["model_bytes"] == next(tmp_path.glob("output/*.tflite")).stat().st_size


def test_one_npu_in_two_sizes_is_told_apart(monkeypatch):
    monkeypatch.setattr(compiler, "find_spec", lambda name: None)
    names = [
        each.name for each in tfemu.report(network(), "ethos-u55-32,ethos-u55-256,ethos-u85-256").targets
    ]
    assert names == ["ethos-u55-32", "ethos-u55-256", "ethos-u85"]


def methods(header):
    return re.findall(r"resolver\.(\w+)\(\)", header)


def test_the_header_has_the_resolver_and_the_arena(model, tmp_path):
    odd = model.rename(tmp_path / ("2 net.tflite" if sys.platform == "win32" else "2 net\\.tflite"))
    run_cli("report", odd, "-t", "tflite-micro,xnnpack", "-o", tmp_path / "ops.h")
    header = (tmp_path / "ops.h").read_text()
    assert methods(header) == ["AddConv2D", "AddMaxPool2D", "AddRelu"]
    assert "MicroMutableOpResolver<3>" in header
    assert f"kArenaSize = {memory(odd, 'tflite-micro')['arena_bytes']};" in header
    assert "namespace model_2_net {" in header
    assert "\\" not in header


@needs_vela
def test_an_npu_s_header_has_only_what_is_left_on_the_cpu(model):
    model.write_bytes(network(last="L2_NORMALIZATION"))
    header = run_cli("report", model, "-t", "ethos-u55-128", "--format", "header").stdout
    assert methods(header) == ["AddL2Normalization", "AddEthosU"]


def test_there_is_no_header_for_what_micro_lacks(model):
    assert "one tflite-micro or Ethos-U" in run_cli("report", model, "-t", "gpu", "--format", "header").error
    model.write_bytes(network(last="SIGN"))
    assert "Micro has no SIGN" in run_cli("report", model, "-t", "tflite-micro", "--format", "header").error


@pytest.mark.skipif("TFEMU_MICRO_SOURCE" not in os.environ, reason="needs a checkout of tflite-micro")
def test_every_method_is_the_one_in_micro_s_own_header():
    source = Path(os.environ["TFEMU_MICRO_SOURCE"], "tensorflow/lite/micro/micro_mutable_op_resolver.h")
    registered = r'TfLiteStatus (Add\w+)\([^{]*\{[^}]*?(?:BuiltinOperator_(\w+)|AddCustom\(\s*"(\w+)"|ETHOSU)'
    found = re.findall(registered, source.read_text())
    theirs = {builtin or custom or "ethos-u": method for method, builtin, custom in found}
    theirs.pop("CUSTOM", None)
    assert {name: resolver_method(name) for name in OPERATORS} == theirs
