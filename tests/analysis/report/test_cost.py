"""What a report itself costs: calls, memory and imports. Calls are counted, as times are noisy."""

import cProfile
import pstats
import subprocess
import sys

import numpy as np
import pytest

import tfemu
from tests.analysis.report.models import alternating
from tests.runtime import test_scaling
from tests.runtime.models import apply
from tests.support.models import ModelBuilder
from tfemu.analysis.report.formats import RENDERERS
from tfemu.models import DIGITS_MODEL
from tfemu.parsers import writer
from tfemu.parsers.enums import TensorType
from tfemu.parsers.flatbuffer import encode
from tfemu.parsers.model import Quantization, Tensor

FORMS = {
    "blockers": alternating,
    "merging": lambda count: test_scaling.model_of(test_scaling.merging_chain, count),
    "wide": lambda count: test_scaling.model_of(test_scaling.wide, count),
}


def work(model):
    with cProfile.Profile() as profile:
        report = tfemu.report(model, "xnnpack")
        size = sum(
            len(render(report)) for name, render in RENDERERS.items() if name not in ("html", "header")
        )
    return np.array([pstats.Stats(profile).total_calls, size])


@pytest.mark.parametrize("count", [60, pytest.param(2000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_ten_times_the_operators_take_about_ten_times_the_work_and_text(form, count):
    tfemu.report(form(4), "xnnpack")
    assert all(work(form(10 * count)) < 11 * work(form(count)))


def in_new_process(code, *arguments):
    command = [sys.executable, "-c", f"import sys, tfemu\n{code}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def test_neither_litert_nor_llvm_is_imported():
    code = "for t in (None, 'armnn,xnnpack,gpu,ethos-u55'): tfemu.report(sys.argv[1], t)\nprint(*sys.modules)"
    packages = {name.split(".")[0] for name in in_new_process(code, DIGITS_MODEL)}
    assert "numpy" in packages
    assert not packages & {"ai_edge_litert", "tflite_runtime", "llvmlite"}


def write_with_holes(path, model, sizes):
    """Write a model whose buffers have these sizes, and follow the flatbuffer as holes in the file."""
    root, start = writer._Writer().model(model), 4096
    offsets = np.cumsum([start, *sizes]).tolist()
    tables = [{"offset": offset, "size": size} for offset, size in zip(offsets, sizes, strict=False)]
    with path.open("wb") as file:
        assert file.write(encode(root | {"buffers": [{}, *tables]})) <= start
        file.truncate(offsets[-1])


@pytest.mark.skipif(sys.platform != "linux", reason="it needs sparse files and Linux's account of memory")
def test_gigabytes_of_weights_are_neither_copied_nor_touched(tmp_path):
    b, side = ModelBuilder(), 1 << 14
    x = b.input([1, side], np.float32)
    scale = Quantization(np.float32([0.5]), np.int64([0]))
    widths = [(TensorType.FLOAT32, 4), (TensorType.FLOAT16, 2), (TensorType.INT8, 1), (TensorType.INT4, 0.5)]
    for kind, _ in widths * 2:
        quantization = scale if "INT" in kind.name else None
        placeholder = memoryview(bytearray(1))
        weights = b.add_tensor(Tensor("w", (side, side), kind, placeholder, quantization))
        if kind == TensorType.FLOAT16:
            weights = apply(b, "DEQUANTIZE", [weights], [side, side])
        x = apply(b, "FULLY_CONNECTED", [x, weights, None], [1, side])
    path = tmp_path / "large.tflite"
    write_with_holes(path, b.model([x]), [int(side * side * width) for _, width in widths * 2])
    assert path.stat().st_size > 3 << 30

    code = """
tfemu.report(sys.argv[1], "armnn,xnnpack,gpu,ethos-u55,tflite-micro")
own = tfemu.report(sys.argv[1]).targets[0]
print(own.macs.delegated, open("/proc/self/status").read().split("VmHWM:")[1])
"""
    macs, kilobytes, *_ = in_new_process(code, path)
    assert int(macs) == 8 * side * side
    assert int(kilobytes) < 120_000
