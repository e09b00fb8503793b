"""Rows of an image, copied to scratch memory in the type that a routine computes in, with their padding.

The loops that follow then have no edge cases, and the model's own tensors keep their plain layout.
"""

from dataclasses import dataclass

import numpy as np

from tfemu.delegate.graph import DType
from tfemu.delegate.layers.window import Window
from tfemu.parsers.model import Shape
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.formula import Strides
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.task import element_strides
from tfemu.runtime.jit.vector import INT32, Index, Vec, join
from tfemu.runtime.views import View


@dataclass(frozen=True)
class Image:
    """The layout of an NHWC array whose channels are adjacent."""

    shape: Shape
    strides: Strides
    """For batch, row and column."""
    dtype: DType

    @classmethod
    def of(cls, x: View) -> "Image":
        return cls(x.shape, element_strides(x)[:3], x.dtype)


@dataclass(frozen=True)
class Staging:
    image: Image
    dtype: DType
    top: int
    left: int
    width: int
    """Columns in a staged row, padding included."""
    offset: int = 0
    """What is added to each element on the way."""
    depth: int = 1
    """How many rows of the image are interleaved, element by element, into one staged row."""

    @classmethod
    def of(
        cls, image: Image, window: Window, out_width: int, dtype: DType, offset: int, depth: int = 1
    ) -> "Staging":
        width = window.reach(1, out_width)
        return cls(image, dtype, window.padding[0][0], window.padding[1][0], width, offset, depth)

    @property
    def pixel(self) -> int:
        return self.image.shape[3] * self.depth

    @property
    def pitch(self) -> int:
        return self.width * self.pixel

    def emit(self, code: Code, source: Ptr, blank: Ptr, first_row: Index, rows: Index, into: Ptr) -> None:
        """Stage rows of one batch item, counted from the top of the padding. `blank` is a `blank_row`."""
        _, height, width, channels = self.image.shape
        _, row_stride, column_stride = self.image.strides
        left = min(self.left, self.width)
        columns = min(width, self.width - left)
        runs, length = (1, columns * channels) if column_stride == channels else (columns, channels)
        fill = self._converted(blank.load())
        for row in code.loop((rows + self.depth - 1) // self.depth):
            ys = (code.index(first_row + row * self.depth + n - self.top) for n in range(self.depth))
            lines = [(source + y * row_stride).where((y >= 0) & (y < height), blank) for y in ys]
            target = into + row * self.pitch
            self._fill(code, target, left * self.pixel, fill)
            for run in code.loop(runs):
                starts = [line + run * column_stride for line in lines]
                self._copy(code, starts, target + (left + run) * self.pixel, length)
            done = (left + columns) * self.pixel
            self._fill(code, target + done, self.pitch - done, fill)

    def _lanes(self, code: Code, length: int, depth: int = 1) -> int:
        return min(
            max(8 * code.isa.lanes // (self.dtype.itemsize * depth), 1), 1 << (length.bit_length() - 1)
        )

    def _converted(self, elements: Vec) -> Vec:
        if self.offset:
            elements = elements.cast(INT32 if self.dtype.kind == "f" else self.dtype) + self.offset
        return elements.cast(self.dtype)

    def _copy(self, code: Code, sources: list[Ptr], target: Ptr, length: int) -> None:
        for start in code.tiles(length, lanes := self._lanes(code, length, self.depth)) if length else ():
            elements = join([(source + start).load(lanes) for source in sources])
            interleaved = elements.pick(
                [lane + n * lanes for lane in range(lanes) for n in range(self.depth)]
            )
            (target + start * self.depth).store(self._converted(interleaved))

    def _fill(self, code: Code, target: Ptr, length: int, fill: Vec) -> None:
        for start in code.tiles(length, lanes := self._lanes(code, length)) if length else ():
            (target + start).store(fill.splat(lanes))


def blank_row(staging: Staging | None, zero_point: int) -> View:
    """Return a row of padding, laid out like the image's own rows."""
    if staging is None:
        return View.of([0])
    image = staging.image
    return View.of(np.full((image.shape[2] - 1) * image.strides[2] + image.shape[3], zero_point, image.dtype))
