"""Mean intersection over union, over all the pixels of a data set."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tfemu.analysis.evaluation.examples import Example
from tfemu.analysis.evaluation.running import Outputs
from tfemu.analysis.evaluation.task import Figures, Record, Task
from tfemu.analysis.evaluation.truths import Companions, TruthFile, Truths
from tfemu.analysis.results.findings import Mask
from tfemu.analysis.results.masks import laid_over, per_pixel, pixel_classes, shares
from tfemu.errors import InputError, RunError
from tfemu.parsers.inputs.arrays import NPY_MAGIC, read_npy
from tfemu.parsers.inputs.labels import Labels
from tfemu.parsers.inputs.pictures import Layout
from tfemu.parsers.model import Array

_MASK_FILES = Companions(
    "mask",
    frozenset({".png", ".bmp", ".gif", ".tif", ".tiff", ".npy"}),
    ("masks", "mask", "labels", "annotations", "SegmentationClass"),
    ("_segmentation_mask", "_mask", "-mask", "_seg", "_label", "_gt"),
)
_VOID = 255
_IGNORED = -1
_NAMES_SHOWN = 3


@dataclass(frozen=True, eq=False)
class Segmentation(Task):
    name = "segmentation"
    rating = "mIoU"

    output: int
    layout: Layout
    classes: int | None
    labels: Labels
    threshold: float

    def find_truths(self, root: Path, samples: Sequence[str], given: Path | None) -> Truths | None:
        return _MASK_FILES.pair(root, samples, given)

    def read(self, outputs: Outputs, example: Example) -> Array:
        grid = per_pixel(outputs[0][self.output], self.layout)
        if grid is None:
            raise RunError("the output is no grid over the picture; --task values compares it as it is")
        return pixel_classes(grid, self.threshold)

    def judge(self, answer: Array, example: Example) -> Record:
        true = self._true_classes(example)
        found = laid_over(answer, example.picture, true.shape, _IGNORED)
        counts = (true != _IGNORED) & (found != _IGNORED)
        return _record(found[counts], true[counts])

    def agree(self, answer: Array, other: Array, example: Example) -> Record:
        return _record(answer.ravel(), laid_over(other, None, answer.shape, _IGNORED).ravel())

    def figures(self, records: Sequence[Record]) -> Figures:
        shared, unions = Counter[int](), Counter[int]()
        for number, intersection, union in (row for record in records for row in record["classes"]):
            shared[number] += intersection
            unions[number] += union
        pixels = sum(record["pixels"] for record in records)
        return {
            "miou": float(np.mean([shared[number] / unions[number] for number in unions]))
            if pixels
            else None,
            "pixel_accuracy": shared.total() / pixels if pixels else None,
        }

    def describe(self, answer: Array) -> str:
        rows = shares(answer[answer != _IGNORED], self.labels)[:_NAMES_SHOWN]
        return ", ".join(f"{row['label']} {row['share']:.0%}" for row in rows)

    def describe_truth(self, example: Example) -> str:
        return self.describe(self._true_classes(example))

    def finding(self, answer: Array) -> Mask:
        return Mask("", shares(answer, self.labels), classes=answer)

    def true_finding(self, example: Example) -> Mask:
        return self.finding(self._true_classes(example).clip(0))

    def _true_classes(self, example: Example) -> Array:
        truth = example.truth
        origin = truth.name if isinstance(truth, TruthFile) else "its mask"
        try:
            mask = _decoded(truth.content) if isinstance(truth, TruthFile) else truth
            return self._checked(np.squeeze(mask), example)
        except InputError as error:
            raise InputError(f"cannot use {origin}: {error}") from None

    def _checked(self, mask: Array, example: Example) -> Array:
        if mask.ndim != 2 or mask.dtype.kind not in "biuf" or (mask.astype(float) % 1).any():
            raise InputError(f"it is {mask.dtype.name}{list(mask.shape)}, and not a class for each pixel")
        width, height = (
            example.picture.image.size if example.picture else (self.layout.width, self.layout.height)
        )
        if abs(mask.shape[0] * width - mask.shape[1] * height) > width + height:
            raise InputError(f"it is {mask.shape[1]}x{mask.shape[0]}, and the picture is {width}x{height}")
        mask = mask.astype(np.int64)
        if self.classes == 2 and np.isin(mask, (0, _VOID)).all():
            return mask // _VOID
        if (self.classes or 0) <= _VOID:
            mask[mask == _VOID] = _IGNORED
        if self.classes and mask.max() >= self.classes:
            raise InputError(
                f"it has the class {mask.max()}, and the model's go from 0 to {self.classes - 1}"
            )
        return mask.clip(_IGNORED)


def _record(found: Array, true: Array) -> Record:
    numbers, positions = np.unique(np.concatenate([found, true]), return_inverse=True)
    shared = np.bincount(positions[: len(found)][found == true], minlength=len(numbers))
    unions = np.bincount(positions, minlength=len(numbers)) - shared
    return {
        "rating": float(np.mean(shared / unions)) if len(found) else 1,
        "classes": np.column_stack([numbers, shared, unions]).tolist(),
        "pixels": len(found),
    }


def _decoded(data: bytes) -> Array:
    """A palette's indices and grey levels are classes, so they must not be converted as a photo's are."""
    if data.startswith(NPY_MAGIC):
        return read_npy(data)
    try:
        opened = Image.open(io.BytesIO(data), formats=("PNG", "BMP", "GIF", "TIFF"))
        pixels = np.asarray(ImageOps.exif_transpose(opened))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise InputError("it is not a readable PNG, BMP, GIF or TIFF picture") from None
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[2] == 2 or (pixels[..., :3] == pixels[..., :1]).all():
        return pixels[..., 0]
    return _from_pascal_colours(pixels[..., :3])


def _from_pascal_colours(pixels: Array) -> Array:
    """PASCAL VOC's palette deals a class's bits out to red, green and blue in turn, from the top bit down."""
    is_stray = (pixels & [0x1F, 0x1F, 0x3F]).any(axis=-1)
    if is_stray.any():
        colour = pixels[is_stray][0].tolist()
        raise InputError(
            f"it has the colour {colour}, which is not PASCAL VOC's; save class numbers as grey levels"
        )
    return np.asarray(sum((pixels[..., bit % 3] >> (7 - bit // 3) & 1) << bit for bit in range(8)))
