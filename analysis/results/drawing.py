"""Findings drawn on the picture that they came from."""

import colorsys
import io
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tfemu.analysis.results.findings import Boxes, Keypoints, Mask, Recognition
from tfemu.analysis.results.masks import laid_over
from tfemu.analysis.text import printable
from tfemu.parsers.inputs.pictures import Picture

Color: TypeAlias = tuple[int, int, int]

_SMALLEST_SIDE = 320  # A smaller picture is enlarged, to make room for the captions.
_LONGEST_CAPTION = 40
_MASK_OPACITY = 0.55
_FAINTEST_KEYPOINT = 0.2
_GOLDEN_RATIO = 0.618034
# Pairs of positions in COCO's list of keypoints.
_FACE = ((0, 1), (0, 2), (1, 3), (2, 4))
_TRUNK = ((5, 6), (5, 11), (6, 12), (11, 12))
_LIMBS = ((5, 7), (7, 9), (6, 8), (8, 10), (11, 13), (13, 15), (12, 14), (14, 16))


def draw(picture: Picture, findings: Sequence[Recognition], image_format: str) -> bytes:
    canvas = _Canvas(picture)
    for finding in findings:
        if isinstance(finding, Boxes):
            canvas.boxes(finding)
        elif isinstance(finding, Keypoints):
            canvas.keypoints(finding)
        elif isinstance(finding, Mask):
            canvas.mask(finding)
        else:
            canvas.legend([(f"{row['label']} {row['score']:.2f}", row["class"]) for row in finding.rows[:1]])
    file = io.BytesIO()
    canvas.image.save(file, image_format)
    return file.getvalue()


def _color(number: int) -> Color:
    """Return a light colour, far in hue from those of nearby numbers."""
    red, green, blue = colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, 0.7, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


class _Canvas:
    def __init__(self, picture: Picture) -> None:
        image = picture.image.convert("RGB")
        zoom = max(1, _SMALLEST_SIDE // max(image.size))
        self.image = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
        self._picture = picture
        self._pen = ImageDraw.Draw(self.image)
        self._line = max(2, max(self.image.size) // 300)
        self._text_size = max(13, max(self.image.size) // 45)
        self._font = ImageFont.load_default(self._text_size)
        self._caption_height = self._text_size + 2 * self._line

    def boxes(self, boxes: Boxes) -> None:
        for row in reversed(boxes.rows):  # The surest is drawn last, on top.
            corners = [*self._point(row["left"], row["top"]), *self._point(row["right"], row["bottom"])]
            if np.isfinite(corners).all():
                (left, right), (top, bottom) = sorted(corners[::2]), sorted(corners[1::2])
                color = _color(row["class"])
                self._pen.rectangle((left, top, right, bottom), outline=color, width=self._line)
                text = f"{row['label']} {row['score']:.2f}" if "score" in row else row["label"]
                self._caption(text, left, top - self._caption_height, color)

    def keypoints(self, keypoints: Keypoints) -> None:
        points = {
            position: self._point(row["x"], row["y"])
            for position, row in enumerate(keypoints.rows)
            if row["score"] >= _FAINTEST_KEYPOINT and max(abs(row["x"]), abs(row["y"])) <= 2
        }
        for start, end in _FACE + _TRUNK + _LIMBS:
            if start in points and end in points:
                self._pen.line((points[start], points[end]), fill=_color(2), width=self._line)
        radius = 2 * self._line
        for x, y in points.values():
            self._pen.ellipse((x - radius, y - radius, x + radius, y + radius), _color(0), "black")

    def mask(self, mask: Mask) -> None:
        classes = laid_over(mask.classes, self._picture, self.image.size[::-1], outside=0)
        shown = [row for row in mask.rows if row["class"] != 0]
        for row in shown:
            opacity = (classes == row["class"]) * np.uint8(255 * _MASK_OPACITY)
            self.image.paste(_color(row["class"]), mask=Image.fromarray(opacity))
        self.legend([(row["label"], row["class"]) for row in shown])

    def legend(self, entries: list[tuple[str, int]]) -> None:
        for position, (text, number) in enumerate(entries[: self.image.height // self._caption_height]):
            self._caption(text, 0, position * self._caption_height, _color(number))

    def _point(self, x: float, y: float) -> tuple[float, float]:
        return x * (self.image.width - 1), y * (self.image.height - 1)

    def _caption(self, text: str, left: float, top: float, color: Color) -> None:
        text = printable(text)[:_LONGEST_CAPTION]
        width = self._pen.textlength(text, self._font) + 2 * self._line
        left, top = max(0, min(left, self.image.width - width)), max(0, top)
        self._pen.rectangle((left, top, left + width, top + self._caption_height), color)
        self._pen.text((left + self._line, top), text, "black", self._font)
