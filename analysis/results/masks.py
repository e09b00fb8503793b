"""Reading a segmenter's output as a class for each pixel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfemu.parsers.inputs.labels import Labels
from tfemu.parsers.inputs.pictures import Layout, Picture
from tfemu.parsers.model import Array

FOREGROUND_LABELS = Labels({0: "background", 1: "foreground"}, "")


def per_pixel(values: Array, layout: Layout | None) -> Array | None:
    """Return an output as height by width by depth, if it is a grid over the input picture."""
    if layout is None or values.ndim not in (3, 4) or len(values) != 1:
        return None
    grid: Array = values[0, ..., None] if values.ndim == 3 else values[0]
    if values.ndim == 4 and layout.channels_first:
        grid = grid.transpose(1, 2, 0)
    height, width = grid.shape[:2]
    same_proportions = abs(height * layout.width - width * layout.height) <= layout.width + layout.height
    return grid if same_proportions and height > 1 else None


def pixel_classes(grid: Array, threshold: float) -> Array:
    """A grid holds a score for each class, one for the foreground, or the classes themselves."""
    if grid.shape[-1] > 1:
        return np.asarray(grid.argmax(axis=-1))
    return (grid[..., 0] >= threshold).astype(np.uint8) if grid.dtype.kind == "f" else grid[..., 0]


def laid_over(classes: Array, picture: Picture | None, shape: Sequence[int], outside: int) -> Array:
    """Stretch the model's classes over the whole picture, at any resolution. A crop leaves some outside."""
    starts, ends = (picture.locate(0, 0), picture.locate(1, 1)) if picture else ((0, 0), (1, 1))
    positions = [
        np.floor(((np.arange(size) + 0.5) / size - start) / (end - start) * own).clip(-1, own).astype(int) + 1
        for size, own, start, end in zip(shape, classes.shape, starts[::-1], ends[::-1], strict=True)
    ]
    return np.pad(classes.astype(np.int64), 1, constant_values=outside)[np.ix_(*positions)]


def shares(classes: Array, labels: Labels) -> list[dict[str, Any]]:
    numbers, counts = np.unique(classes, return_counts=True)
    return [
        {"class": number, "label": labels[number], "share": count / classes.size}
        for count, number in sorted(zip(counts.tolist(), numbers.tolist(), strict=True), reverse=True)
    ]
