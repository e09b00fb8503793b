"""A language model of 2 GB: `python benchmarks/large_model.py [--gigabytes 2] [--threads 1] [--xnnpack]`.

It writes a model of gated feed-forward layers, with random int4 weights in blocks of 32 that a prefill and a
decode signature share. A fresh process with an empty code cache then reports on it and runs both. The
benchmark fails if that process's peak memory, which only Linux reports, is over 1.2 times the file's size.
"""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import tfemu
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import ABSENT, BlockQuantization, Model, Operator, Signature, Subgraph, Tensor
from tfemu.parsers.options import FullyConnectedOptions
from tfemu.parsers.writer import write_model

WIDTH, HIDDEN, VOCABULARY, BLOCK = 3072, 8192, 32_000, 32
TOKENS = {"prefill": 32, "decode": 1}
BYTES_PER_WEIGHT = 0.5 + 2 / BLOCK
LARGEST_SHARE = 1.2


@cache
def stored(name: str, rows: int, depth: int) -> tuple[memoryview, memoryview]:
    """Return codes and scales. The cache makes both signatures share them."""
    rng = np.random.default_rng(list(name.encode()))
    scales = np.full(rows * depth // BLOCK, 0.05 / depth**0.5, np.float16)
    return memoryview(rng.bytes(rows * depth // 2)), memoryview(scales.tobytes())


def subgraph(tokens: int, layers: int) -> Subgraph:
    tensors, operators = [Tensor("tokens", (tokens,), TensorType.INT32)], []

    def add(tensor: Tensor) -> int:
        tensors.append(tensor)
        return len(tensors) - 1

    def matrix(name: str, rows: int, depth: int) -> int:
        codes, scales = stored(name, rows, depth)
        index = add(Tensor(f"{name} scales", (rows, depth // BLOCK), TensorType.FLOAT16, scales))
        blocks = BlockQuantization(index, ABSENT, BLOCK)
        return add(Tensor(name, (rows, depth), TensorType.INT4, codes, block_quantization=blocks))

    def apply(code: str, width: int, *inputs: int, options: Any = None) -> int:
        result = add(Tensor(f"{code} {len(operators)}", (tokens, width), TensorType.FLOAT32))
        operators.append(Operator(code, inputs, (result,), options))
        return result

    def connect(x: int, weights: int) -> int:
        outputs = tensors[weights].shape[0]
        return apply("FULLY_CONNECTED", outputs, x, weights, ABSENT, options=FullyConnectedOptions())

    table = matrix("embeddings", VOCABULARY, WIDTH)
    x = apply("EMBEDDING_LOOKUP", WIDTH, 0, table)
    for layer in range(layers):
        gate, up = (connect(x, matrix(f"{role} {layer}", HIDDEN, WIDTH)) for role in ("gate", "up"))
        hidden = apply("MUL", HIDDEN, apply("LOGISTIC", HIDDEN, gate), up)
        x = apply("ADD", WIDTH, x, connect(hidden, matrix(f"down {layer}", WIDTH, HIDDEN)))
    logits = connect(x, table)
    return Subgraph(tuple(tensors), tuple(operators), (0,), (logits,))


def write(path: Path, gigabytes: float) -> None:
    layers = max(round((gigabytes * 1e9 / BYTES_PER_WEIGHT / WIDTH - VOCABULARY) / (3 * HIDDEN)), 1)
    subgraphs = tuple(subgraph(tokens, layers) for tokens in TOKENS.values())
    signatures = tuple(
        Signature(key, number, {"tokens": 0}, {"logits": subgraphs[number].outputs[0]})
        for number, key in enumerate(TOKENS)
    )
    path.write_bytes(write_model(Model(subgraphs, signatures)))


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(engine: str, path: Path, threads: int) -> float:
    """Print the engine's figures, and return its peak memory over the file's size."""
    start = time.perf_counter()
    if engine == "tfemu":
        tfemu.report(path)
        interpreter = tfemu.Interpreter(model_path=str(path), num_threads=threads, fallback="none")
    else:
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(model_path=str(path), num_threads=threads)
    calls = {
        key: partial(interpreter.get_signature_runner(key), tokens=np.arange(count, dtype=np.int32))
        for key, count in TOKENS.items()
    }
    if not all(np.isfinite(call()["logits"]).all() for call in calls.values()):
        raise ArithmeticError(f"{engine} gives logits that are not finite")
    ready = time.perf_counter() - start
    rates = [f"{key} {TOKENS[key] / min(seconds(call) for _ in range(3)):.1f}" for key, call in calls.items()]
    (kilobytes,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    share = 1024 * int(kilobytes) / path.stat().st_size
    speed = f"first results in {ready:.1f} s; tokens a second: {', '.join(rates)}"
    print(f"{engine}: {speed}; peak memory {share:.2f} times the file", flush=True)
    return share


def in_fresh_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--xnnpack", action="store_true", help="measure LiteRT too")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TFEMU_CACHE_DIR"] = folder
        in_fresh_process(write, path := Path(folder, "large.tflite"), arguments.gigabytes)
        print(f"the file has {path.stat().st_size / 1e9:.2f} GB", flush=True)
        if arguments.xnnpack:
            in_fresh_process(measure, "XNNPACK", path, arguments.threads)
        return int(in_fresh_process(measure, "tfemu", path, arguments.threads) > LARGEST_SHARE)


if __name__ == "__main__":
    sys.exit(main())
