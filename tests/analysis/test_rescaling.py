"""`tfemu fp16 --output`."""

import numpy as np
import pytest

from tests.analysis.quantizing.models import WIDTH, Network
from tests.support.cli import run_cli
from tests.support.oracle import run_litert
from tfemu.parsers import options


def layer_norm(n):
    return n.normalize(n.dense(n.x, gain=1000))


def length(n):
    total = options.ReducerOptions(True)
    squares = n.apply("SQUARE", n.multiply(n.x, np.float32([200])))
    return n.apply("SQRT", n.apply("SUM", squares, np.int32([1]), shape=(1, 1), settings=total))


def loud_stream(n):
    stream = n.dense(n.dense(n.x, gain=1000), gain=1000)
    return n.normalize(n.add(stream, n.dense(n.apply("RELU", stream))))


def scaled_product(n):
    x = n.multiply(n.x, np.float32([2000]))
    return n.apply("DIV", n.multiply(x, x), np.float32([1e6]), settings=options.DivOptions())


def large_output(n):
    return n.multiply(n.multiply(n.x, np.float32([1000])), np.float32([1000]))


def large_angle(n):
    return n.apply("SIN", large_output(n))


@pytest.fixture
def rescale(tmp_path):
    def run(build, *flags):
        network = Network()
        content = network.finish(build(network))
        model, data, output = (tmp_path / name for name in ("model.tflite", "x.npy", "safe.tflite"))
        x = np.float32(np.random.default_rng(2).uniform(-1, 1, (1, WIDTH)))
        model.write_bytes(content)
        np.save(data, x)
        outcome = run_cli("fp16", model, "--input", data, "--output", output, *flags)
        return outcome, content, output.read_bytes(), x

    return run


@pytest.mark.parametrize("build", [layer_norm, length, loud_stream, scaled_product])
def test_an_overflow_is_cured_and_float32_gives_the_same_bits(rescale, build):
    outcome, old, new, x = rescale(build, "--json")
    before, after = outcome.json, outcome.json["rescaled"]["after"]
    assert (before["passed"], bool(before["first_overflow"])) == (False, True)
    assert (outcome.status, after["passed"], after["first_overflow"]) == (0, True, None)
    np.testing.assert_array_equal(run_litert(new, [x]), run_litert(old, [x]))


@pytest.mark.parametrize(
    ("build", "reason"),
    [(large_output, "an output itself is too large"), (large_angle, "SIN does not commute")],
)
def test_what_no_scale_cures_is_named_and_copied(rescale, build, reason):
    outcome, old, new, _ = rescale(build)
    assert (outcome.status, new) == (1, old)
    assert reason in outcome.stdout
