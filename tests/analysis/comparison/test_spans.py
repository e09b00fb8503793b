"""A comparison gives the same verdicts however the model is divided."""

import gc
import tracemalloc

import numpy as np
import pytest

import tfemu
from tests.analysis.comparison.faults import (
    GUILTY,
    aborting,
    device_tensors,
    network,
    save_dump,
    save_model,
    wrong_bias,
)
from tests.runtime import models
from tests.runtime.models import apply
from tests.support.models import ModelBuilder
from tfemu.analysis.comparison import spans
from tfemu.analysis.comparison.comparing import Comparer
from tfemu.analysis.comparison.output_limits import Limits
from tfemu.analysis.comparison.sides import Choices

MODEL = network()
FAULTY = device_tensors(MODEL, wrong_bias(MODEL, GUILTY, 12))
RESULTS = [operator.outputs[0] for operator in MODEL.subgraphs[0].operators]


def float16_weights():
    b = ModelBuilder()
    weights = apply(b, "DEQUANTIZE", [b.constant(np.float16([[1, 2], [3, 4]]))], [2, 2])
    x = apply(b, "NEG", [b.input([1, 2], np.float32)], [1, 2])
    return b.build([apply(b, "FULLY_CONNECTED", [x, weights, None], [1, 2])])


COMPARISONS = {
    "engines": lambda folder: tfemu.compare(MODEL, side="litert:xnnpack", against="numpy"),
    "target": lambda folder: tfemu.compare(MODEL, side="numpy:xnnpack", against="numpy", force_cpu="1-2"),
    "dump": lambda folder: tfemu.compare(MODEL, side=save_dump(folder, FAULTY), against="numpy"),
    "dump with gaps": lambda folder: tfemu.compare(
        MODEL, side=save_dump(folder, {i: FAULTY[i] for i in (0, RESULTS[3], RESULTS[6])}), against="numpy"
    ),
    "twin": lambda folder: tfemu.compare(
        MODEL, against=save_model(folder, network(quantized=False)), backends=["numpy"]
    ),
    "loop": lambda folder: tfemu.compare(
        models.loop(), [np.int32(0), np.int32(3), np.float32([1, 2])], side="numpy"
    ),
    "abort": lambda folder: tfemu.compare(*aborting(), side="numpy"),
    "decoded weights": lambda folder: tfemu.compare(
        float16_weights(), side="litert:xnnpack", against="numpy"
    ),
}


@pytest.mark.parametrize("name", COMPARISONS)
def test_one_operator_at_a_time(tmp_path, monkeypatch, name):
    whole = COMPARISONS[name](tmp_path)
    monkeypatch.setattr(spans, "_SPAN_BYTES", 0)
    monkeypatch.setattr(gc, "collect", int)  # It takes long among all of pytest's objects.
    assert COMPARISONS[name](tmp_path).to_dict() == whole.to_dict()


def test_memory_does_not_grow_with_the_length_of_the_model_and_progress_does(monkeypatch):
    size, length, b = 1 << 16, 32, ModelBuilder()
    x = b.input([size], np.float32)
    for _ in range(length):
        x = apply(b, "NEG", [x], [size])
    monkeypatch.setattr(spans, "_SPAN_BYTES", 2 * size * 4)
    comparer, seen = Comparer(b.model([x]), Choices("numpy", "numpy"), Limits()), []
    samples = comparer.samples(None)
    tracemalloc.start()
    comparison = comparer.compare(samples, lambda *counts: seen.append(counts))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert comparison.counts["exact"] == length
    assert peak < length * size * 4
    assert seen == [(done, length) for done in range(0, length + 1, 2)]
