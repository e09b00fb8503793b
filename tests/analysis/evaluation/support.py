"""Tiny models whose answers follow from a sample's values, so that a test can say what they will be."""

import numpy as np
from PIL import Image

from tests.analysis.comparison.faults import save_model
from tests.runtime.models import apply
from tests.support.cli import run_cli
from tests.support.models import ModelBuilder

QUICK = "--backends", "numpy", "--workers", 1


def run(model, dataset, *arguments):
    return run_cli("run", model, "--dataset", dataset, *QUICK, "--json", *arguments)


def compare(model, dataset, *arguments):
    return run_cli("compare", model, "--dataset", dataset, *QUICK, "--json", *arguments)


def save_picture(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(pixels)).save(path)


def looking_up(folder, tables, name="model.tflite", side=8):
    """Save a model that gives entry N of each table for a picture whose pixels are all N."""
    b = ModelBuilder()
    flat = [side * side * 3]
    pixels = apply(
        b, "RESHAPE", [b.input([1, side, side, 3], np.int32), b.constant(np.int32(flat))], flat, np.int32
    )
    first = apply(b, "GATHER", [pixels, b.constant(np.int32([0]))], [1], np.int32)
    outputs = [
        apply(b, "GATHER", [b.constant(each), first], [1, *each.shape[1:]], each.dtype) for each in tables
    ]
    return save_model(folder, b.build(outputs), name)


def rounding(folder, shape, *steps, name="model.tflite"):
    """Save a model that negates its input twice for each step, and rounds to that step if it is not None."""
    b = ModelBuilder()
    x = b.input(shape, np.float32)
    for step in steps:
        x = apply(b, "NEG", [apply(b, "NEG", [x], shape)], shape)
        if step:
            x = apply(b, "DEQUANTIZE", [apply(b, "QUANTIZE", [x], shape, np.int8, scale=step)], shape)
    return save_model(folder, b.build([x]), name)
