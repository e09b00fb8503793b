"""Weights as the file stores them, unpacked in registers into the operands of a dot product.

Each 32-bit word of a row is split into planes by shifts alone, so no weight leaves its lane. With P planes,
plane p holds the word's weights p, p + P and so on. The inputs are staged in the matching order.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfemu.delegate.counting import ceil_div, round_up
from tfemu.delegate.graph import DType
from tfemu.delegate.packed import WeightFormat
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.routines.dot import Dot
from tfemu.runtime.jit.routines.transposition import load_filled, runs
from tfemu.runtime.jit.vector import FLOAT32, INT8, INT16, INT32, UINT8, Vec

FLOAT16 = np.dtype(np.float16)
CACHE_LINE = 64


@dataclass(frozen=True)
class StoredRows:
    """Rows of `depth` weights, and the dot product that they are unpacked for."""

    format: WeightFormat
    depth: int
    stride: int
    """Bytes from one row to the next."""
    dot: Dot

    @property
    def per_word(self) -> int:
        return 32 // self.format.bits

    @property
    def planes(self) -> int:
        return self.per_word // self.dot.depth

    @property
    def nbytes(self) -> int:
        return self.depth * self.format.bits // 8

    @property
    def steps(self) -> int:
        """How many dot products cover one row. For floats they need not end on a whole word."""
        return self.depth if self.dot.depth == 1 else ceil_div(self.depth, self.per_word) * self.planes

    @cached_property
    def offset(self) -> int:
        """What staging adds to each code, and to its zero point, to make it the dot product's operand."""
        return 128 if self.dot.operand == UINT8 else 0

    @property
    def keeps_zero_points(self) -> bool:
        """Bytes have no room to lose their zero point, so their sums are corrected afterwards."""
        return self.dot.depth == 4

    @property
    def input_type(self) -> DType:
        return FLOAT32 if self.dot.operand == FLOAT32 else INT8

    def load(self, code: Code, source: Ptr, count: int) -> Vec:
        """Return one register of words from `count` bytes. Zeros fill it up."""
        return load_filled(source, count, 4 * code.isa.lanes).view(INT32)

    def unpack(self, code: Code, words: Vec) -> list[Vec]:
        bits, dtype = self.format.bits, self.format.dtype
        if dtype == FLOAT32:
            return [words.view(FLOAT32)]
        if dtype == FLOAT16:
            return [widen(code, (words >> shift).cast(INT16).view(FLOAT16)) for shift in (0, 16)]
        width = 32 // self.dot.depth
        fields = words.view(f"int{width}")
        # Up to the top of the field and down again, which extends the sign.
        planes = [(fields << width - end) >> width - bits for end in range(bits, width + 1, bits)]
        return [plane.cast(self.dot.weight) for plane in planes]

    def pitch(self, lanes: int) -> int:
        """Return the elements from one staged row to the next."""
        return round_up(self.depth, lanes * self.per_word)

    def stage(self, code: Code, source: Ptr, zero_point: Ptr, target: Ptr, words: int) -> None:
        """Convert one row of inputs, in the order of the planes of `words` words at a time."""
        length, group = code.isa.lanes * self.per_word, words * self.per_word
        order = [
            start + element
            for start in range(0, length, group)
            for plane in range(self.planes)
            for element in range(plane, group, self.planes)
        ]
        for start, count in runs(code, self.depth, length):
            inputs = load_filled(source + start, count, length).pick(order).cast(self.dot.operand)
            if self.dot.operand == INT16:
                inputs -= zero_point.load().cast(INT16)
            (target + start).store(inputs ^ self.offset if self.offset else inputs)


def widen(code: Code, x: Vec) -> Vec:
    """Return float16 or float32 as float32, also where no instruction converts it."""
    if x.dtype == FLOAT32 or code.isa.converts_halves:
        return x.cast(FLOAT32)
    bits = x.view(INT16).cast(INT32)
    magnitude = (bits & 0x7FFF) << 13
    finite = (magnitude.view(FLOAT32) * 2.0**112).view(INT32)
    return (finite.where(magnitude < 0x1F << 23, magnitude | 0xFF << 23) | bits & -(2**31)).view(FLOAT32)
