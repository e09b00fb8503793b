"""Shapes and loops that change: `python -m benchmarks.dynamic [--any-length MODEL] [--lstm MODEL]`.

Each figure is beside LiteRT's with XNNPACK, and the code cache starts empty. The exit status is 1 if one
misses its bound.
"""

import argparse
import gc
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tfemu
from tests.delegate.bounded.graphs import Writer, decoder, decoder_inputs
from tests.runtime.models import loop
from tfemu.analysis.benchmark.latency import race
from tfemu.errors import LimitError
from tfemu.parsers import options
from tfemu.parsers.enums import ActivationFunctionType, Padding
from tfemu.parsers.model import Array
from tfemu.parsers.reader import read_model
from tfemu.runtime.fallback.litert import Kernels, open_litert

NEW_LENGTHS, MOST_MS_PER_LENGTH = 60, 10
DECODER_STEPS, MOST_DECODER_RATIO = 30, 3
LSTM_STEPS, STEEPEST_CLIFF = (1024, 1025, 4096), 1.5
MOST_SECONDS_TO_REFUSE = 0.5


def any_length_model() -> bytes:
    """Six int8 convolutions over a sequence of open length."""
    w, rng = Writer(), np.random.default_rng(0)
    x, channels = w.input([1, 1, 100, 16], np.int8, 0.1, shape_signature=[1, 1, -1, 16]), 16
    for _ in range(3):
        for code, shape, chosen in (
            ("CONV_2D", (32, 3, 3, channels), options.Conv2DOptions(Padding.SAME, 1, 1)),
            ("DEPTHWISE_CONV_2D", (1, 3, 3, 32), options.DepthwiseConv2DOptions(Padding.SAME, 1, 1, 1)),
        ):
            weights = w.constant(rng.integers(-99, 99, shape, np.int8), 0.01)
            operands = [x, weights, w.constant(np.zeros(32, np.int32), 0.001)]
            x, channels = w.tensor([1, 1, 100, 32], np.int8, 0.1), 32
            w.op(code, operands, [x], chosen)
    return bytes(w.build([x]))


def lstm_model(width: int = 32, cells: int = 64) -> bytes:
    w = Writer()
    x = w.input([1, 1, width], np.float32)
    weights = [w.weights(cells, depth) for depth in (width, cells) for _ in range(4)]
    biases = [w.weights(cells) for _ in range(4)]
    states = [w.tensor([1, cells], np.float32, is_variable=True) for _ in range(2)]
    operands = [x, *weights, *[None] * 3, *biases, None, None, *states, *[None] * 4]
    chosen = options.UnidirectionalSequenceLSTMOptions(ActivationFunctionType.TANH)
    return bytes(w.build([w("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, chosen=chosen)]))


def engines(content: bytes) -> dict[str, Any]:
    return {
        "tfemu": tfemu.Interpreter(model_content=content),
        "LiteRT": open_litert(content, Kernels.XNNPACK),
    }


def inference(interpreter: Any, inputs: Sequence[Array]) -> Callable[[], None]:
    feeds = [(each["index"], x) for each, x in zip(interpreter.get_input_details(), inputs, strict=True)]
    fetches = [each["index"] for each in interpreter.get_output_details()]
    for index, x in feeds:
        interpreter.resize_tensor_input(index, x.shape)
    interpreter.allocate_tensors()

    def run() -> None:
        for index, x in feeds:
            interpreter.set_tensor(index, x)
        interpreter.invoke()
        for index in fetches:
            interpreter.get_tensor(index)

    run()
    return run


def median_ms(content: bytes, inputs: Sequence[Array]) -> tuple[float, float]:
    runs = {name: inference(interpreter, inputs) for name, interpreter in engines(content).items()}
    ours, theirs = (timing.to_dict()["p50_ms"] for timing in race(runs, 1).values())
    return ours, theirs


def new_lengths(content: bytes) -> bool:
    """Time a resize, an allocation and a run. The first length also pays for importing the kernels."""
    main = read_model(content).subgraphs[0]
    (tensor,) = (main.tensors[index] for index in main.inputs)
    times: dict[str, list[float]] = {}
    for name, interpreter in engines(content).items():
        # Otherwise the collector would soon walk all that importing has made, and charge one length for it.
        gc.collect()
        for length in range(101, 102 + NEW_LENGTHS):
            x = np.ones([length if size == -1 else size for size in tensor.shape_signature], tensor.dtype)
            start = time.thread_time()
            inference(interpreter, [x])
            times.setdefault(name, []).append(1e3 * (time.thread_time() - start))
    first, *ours = times["tfemu"]
    print(
        f"{NEW_LENGTHS} new lengths: median {statistics.median(ours):.1f} ms, worst {max(ours):.1f} ms, "
        f"after a first of {first:.0f} ms; LiteRT {statistics.median(times['LiteRT']):.2f} ms"
    )
    return max(ours) < MOST_MS_PER_LENGTH


def growing_decoder() -> bool:
    ours, theirs = median_ms(decoder(), decoder_inputs(DECODER_STEPS))
    print(f"{DECODER_STEPS}-step decoder: {ours:.3f} ms; LiteRT {theirs:.3f} ms; ratio {ours / theirs:.2f}")
    return ours < MOST_DECODER_RATIO * theirs


def long_lstm(content: bytes) -> bool:
    """All the lengths take turns in one race, so that a change of the machine's pace is no cliff."""
    main = read_model(content).subgraphs[0]
    batch, _, width = main.tensors[main.inputs[0]].shape
    runs = {
        (steps, name): inference(interpreter, [np.ones((batch, steps, width), np.float32)])
        for steps in LSTM_STEPS
        for name, interpreter in engines(content).items()
    }
    timings, shortest, slopes = race(runs, 0.5), LSTM_STEPS[0], []
    for steps in LSTM_STEPS:
        ours, theirs = (timings[steps, name].to_dict()["p50_ms"] for name in ("tfemu", "LiteRT"))
        print(f"LSTM of {steps} steps: {ours:.2f} ms; LiteRT {theirs:.2f} ms; ratio {ours / theirs:.2f}")
        slopes.append(timings[steps, "tfemu"].ratio_to(timings[shortest, "tfemu"]) * shortest / steps)
    return max(slopes) < STEEPEST_CLIFF


def endless_loop() -> bool:
    interpreter = tfemu.Interpreter(model_content=loop(step=0))
    interpreter.allocate_tensors()
    interpreter.set_tensor(1, np.int32(1))
    start = time.thread_time()
    try:
        interpreter.invoke()
    except LimitError:
        seconds = time.thread_time() - start
        print(f"an endless loop is refused in {seconds:.3f} s")
        return seconds < MOST_SECONDS_TO_REFUSE
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--any-length", type=Path, help="a model whose one input has an open size")
    parser.add_argument("--lstm", type=Path, help="a float model whose one input is [batch, steps, width]")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["TFEMU_CACHE_DIR"]:
        met = [
            new_lengths(args.any_length.read_bytes() if args.any_length else any_length_model()),
            growing_decoder(),
            long_lstm(args.lstm.read_bytes() if args.lstm else lstm_model()),
            endless_loop(),
        ]
    print(f"{sum(met)} of {len(met)} figures are within their bounds")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
