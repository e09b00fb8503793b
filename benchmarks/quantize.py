"""Holds the layers that `tfemu quantize --scheme int4` keeps against random ones of as many bytes.

python -m benchmarks.quantize FLOAT_MODEL DATASET MIN_COSINE
"""

import sys
from pathlib import Path

import numpy as np

from tfemu.analysis.comparison.engines import LiteRT
from tfemu.analysis.evaluation.scoring import Data, Scorer
from tfemu.analysis.quantizing.goals import Goal, Judge
from tfemu.analysis.quantizing.layers import Precision
from tfemu.analysis.quantizing.quantizer import Quantizer
from tfemu.analysis.quantizing.quantizing import Progress, Request, quantize
from tfemu.analysis.quantizing.recipes import Scheme, make_recipe
from tfemu.analysis.quantizing.samples import split_samples
from tfemu.parsers.reader import read_model
from tfemu.runtime.fallback.litert import Kernels

DRAWS = 10


def random_choice(layers, weights, generator):
    """Draw until there are at least as many weights, passing over a layer that would overshoot by a tenth."""
    choice, total = {}, 0
    for layer in (layers[at] for at in generator.permutation(len(layers))):
        if total < weights and total + layer.weights <= 1.1 * weights:
            choice[layer.index], total = Precision.INT8_WEIGHTS, total + layer.weights
    return choice


def main(path, dataset, min_cosine):
    model, data, request = (
        read_model(path),
        Data(Path(dataset)),
        Request(Scheme.INT4, Goal(float(min_cosine))),
    )
    result = quantize(Path(path), data, request, Progress())
    _, judging, _ = split_samples(Scorer(model, data), None, request.samples, request.seed)
    engine, quantizer = LiteRT(Kernels.XNNPACK), Quantizer(model)
    judge = Judge(judging.outputs(engine, Path(path).read_bytes()), None)

    def measure(name, content):
        accuracy = judge(judging.outputs(engine, content))
        print(
            f"{name:8}{len(content):12,} bytes, lowest {accuracy.cosine:.4f}, mean {accuracy.mean_cosine:.4f}"
        )
        return accuracy.cosine

    def content_of(choice):
        return quantizer.quantize(make_recipe(model, 0, Scheme.INT4, choice, float_io=False))

    measure("plain", content_of({}))
    chosen = measure("chosen", result.content)
    layers = [
        result.layers[i] for i, each in result.trials[0].precisions.items() if each == Precision.INT4_WEIGHTS
    ]
    weights, generator = sum(layer.weights for layer, _ in result.kept), np.random.default_rng(0)
    drawn = [measure("random", content_of(random_choice(layers, weights, generator))) for _ in range(DRAWS)]
    beaten = sum(chosen > each for each in drawn)
    print(f"The {len(result.kept)} chosen layers beat {beaten} of {DRAWS} random choices.")


if __name__ == "__main__":
    main(*sys.argv[1:])
