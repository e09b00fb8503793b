"""Vector code that LLVM can compile for any CPU. Other instruction sets override what they do better."""

import numpy as np

from tfemu.delegate.graph import DType
from tfemu.parsers.model import Array
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.vector import INT16, INT32, INT64, UINT8, Vec


class InstructionSet:
    name = "portable"
    features: frozenset[str] = frozenset()
    """What LLVM must report of the CPU."""
    barred: tuple[str, ...] = ("avx512", "avx10", "avxvnni", "i8mm")
    """How the names of better sets' features start. Left on, they would creep into the code."""
    tuning: tuple[str, ...] = ()
    """Hints for LLVM."""
    lanes = 4
    """32-bit lanes in one register."""
    registers = 16
    byte_operand: DType | None = None
    """The type of activations that `dot_bytes` takes, if there is such an instruction."""
    dot_needs_temporary = True
    """Whether an integer product passes through a register before it is added."""
    word_depth = 2
    """How many int16 products one instruction adds to each lane."""
    multiplies_matrices = False
    """Whether it has `multiply_byte_matrices`."""
    converts_halves = False
    """Whether float16 converts by an instruction, and not by a library that may be absent."""

    @property
    def sweep(self) -> int:
        """Elements that elementwise code handles at once: enough that narrowing to bytes fills a register."""
        return max(16, 2 * self.lanes)

    def dot_bytes(self, total: Vec, activations: Vec, weights: Vec) -> Vec:
        """Add the four products of each lane's bytes to it."""
        return self._dot(total, activations, weights)

    def dot_words(self, total: Vec, activations: Vec, weights: Vec) -> Vec:
        """Add the two products of each lane's int16 halves to it."""
        return self._dot(total, activations, weights)

    def multiply_byte_matrices(self, total: Vec, rows: Vec, columns: Vec) -> Vec:
        """Add the 2x2 product of two rows of eight bytes and two such columns."""
        raise NotImplementedError

    def _dot(self, total: Vec, activations: Vec, weights: Vec) -> Vec:
        products = activations.cast(INT32) * weights.cast(INT32)
        depth = products.lanes // total.lanes
        parts = [products.pick(range(offset, products.lanes, depth)) for offset in range(depth)]
        return total + sum(parts[1:], parts[0])

    def prepare_multiplier(self, factor: Vec, low: Vec, high: Vec) -> list[Vec]:
        """Arrange an int32 factor, and the two words of an int64 addend, for `high_words`."""
        return [factor, join_words(low, high, range(factor.lanes))]

    def high_words(self, x: Vec, multiplier: list[Vec], signs: Vec | None) -> Vec:
        """Return (x * factor + addend) >> 32 for int32 lanes, the sum less 2**31 where `signs` < 0."""
        factor, addend = multiplier
        total = x.cast(INT64) * factor.cast(INT64) + addend
        return ((total - (signs.cast(INT64) & 1 << 31) if signs else total) >> 32).cast(INT32)

    def narrow_to_bytes(self, x: Vec, zero_point: Vec, dtype: DType) -> Vec:
        """Add an int16 zero point, which all lanes share, and saturate."""
        return x.saturate(INT16).call("llvm.sadd.sat", zero_point).saturate(dtype)

    def pack_byte_table(self, table: Array) -> Array:
        """Arrange 256 bytes for `look_up_bytes`."""
        return table.view(np.uint8)

    def look_up_bytes(self, table: Ptr, positions: Vec) -> Vec:
        return look_up(table.view(UINT8), positions)

    def pause(self, builder: object) -> None:
        """Tell the CPU that this is a waiting loop."""


def join_words(low: Vec, high: Vec, lanes: range) -> Vec:
    return low.pick([word for lane in lanes for word in (lane, lane + low.lanes)], high).view(INT64)


def look_up(table: Ptr, positions: Vec) -> Vec:
    """Return the table's entry for each lane, one at a time."""
    entries = [(table + position.cast(INT64)).load() for position in positions.split(1)]
    result = entries[0].splat(positions.lanes)
    for lane, entry in enumerate(entries[1:], 1):
        result = result.with_lane(lane, entry)
    return result
