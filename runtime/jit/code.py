"""The function being generated: its arguments, loops, branches and variables.

A Python loop over `code.loop(...)` runs its body once, to emit it. Over `range` it unrolls.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from tfemu.delegate.counting import ceil_div
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.vector import INT64, POINTER, UINT8, Index, Vec, constant, least, literal, llvm_type

if TYPE_CHECKING:
    from tfemu.runtime.jit.isa.portable import InstructionSet

SIGNATURE = ir.FunctionType(llvm_type(INT64), [POINTER, llvm_type(INT64), llvm_type(INT64), POINTER])
"""status(arguments, begin, end, scratch). Every generated function has it; a status of 0 means success."""
NO_ARGUMENTS = ir.FunctionType(ir.VoidType(), [])


class Variable:
    """A register that loops and branches may assign."""

    def __init__(self, cell: Ptr, initial: Vec) -> None:
        self._cell, self._lanes = cell, initial.lanes
        self.set(initial)

    def get(self) -> Vec:
        return self._cell.load(self._lanes)

    def set(self, value: Vec) -> None:
        self._cell.store(value)


class Code:
    def __init__(self, module: Any, name: str, isa: "InstructionSet") -> None:
        self.isa = isa
        function = ir.Function(module, SIGNATURE, name)
        function.attributes.add("nounwind")
        # Stack slots and arguments are set up in a block of their own, which dominates every use.
        self._entry = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.builder.block))
        arguments, begin, end, scratch = function.args
        self._arguments = Ptr(self._entry, arguments, INT64)
        self.arguments = Ptr(self.builder, arguments, INT64)
        self._loaded: dict[int, Any] = {}
        self.begin, self.end = Vec(self.builder, begin, INT64), Vec(self.builder, end, INT64)
        self.scratch = Ptr(self.builder, scratch, UINT8)

    def argument(self, position: int, dtype: DTypeLike) -> Ptr:
        if position not in self._loaded:
            self._loaded[position] = (self._arguments + position).load_pointer(UINT8).value
        return Ptr(self.builder, self._loaded[position], np.dtype(dtype))

    def move_argument(self, position: int, distance: Vec) -> None:
        """From here on, have the argument point so many bytes further. Call it outside all loops."""
        self._loaded[position] = (self.argument(position, UINT8) + distance).value

    def constant(self, value: float, dtype: DTypeLike, lanes: int = 1) -> Vec:
        return constant(self.builder, value, dtype, lanes)

    def sequence(self, lanes: int, dtype: DTypeLike) -> Vec:
        """Return each lane's own number."""
        return Vec(self.builder, literal(np.dtype(dtype), tuple(range(lanes))), np.dtype(dtype), lanes)

    def index(self, value: Index) -> Vec:
        return value if isinstance(value, Vec) else self.constant(value, INT64)

    def array(self, count: int, dtype: DTypeLike) -> Ptr:
        """Return room on the stack. It becomes registers if every access has a constant index."""
        slot = self._entry.alloca(ir.ArrayType(llvm_type(UINT8), count * np.dtype(dtype).itemsize))
        slot.align, slot.type = 64, POINTER
        return Ptr(self.builder, slot, np.dtype(dtype))

    def variable(self, initial: Index) -> Variable:
        value = self.index(initial)
        return Variable(self.array(value.lanes, value.dtype), value)

    def loop(self, count: Index, unroll: bool = False) -> Iterator[Index]:
        """Count from 0 to `count` - 1."""
        return iter(range(count)) if unroll and isinstance(count, int) else self.between(0, count)

    def repeat(self, count: int, unroll: int) -> Iterator[Index]:
        """Count as `loop` does, with the body emitted `unroll` times in each turn."""
        for turn in self.loop(count // unroll):
            for step in range(unroll):
                yield turn * unroll + step
        yield from range(count - count % unroll, count)

    def between(self, begin: Index, end: Index) -> Iterator[Index]:
        if isinstance(begin, int) and isinstance(end, int):
            yield from range(begin, end) if end - begin <= 1 else self._count(begin, end)
        else:
            with self.when(self.index(begin) < end):
                yield from self._count(begin, end)

    def _count(self, begin: Index, end: Index) -> Iterator[Vec]:
        builder = self.builder
        before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        counter = builder.phi(llvm_type(INT64))
        counter.add_incoming(self.index(begin).value, before)
        yield Vec(builder, counter, INT64)
        following = Vec(builder, counter, INT64) + 1
        counter.add_incoming(following.value, builder.block)
        builder.cbranch(following.differs(end).value, body, after)
        builder.position_at_end(after)

    def tiles(self, size: int, tile: int, unroll: bool = False) -> Iterator[Index]:
        """Yield the start of each tile. The last moves back to fit, so work on it must be repeatable."""
        for number in self.loop(ceil_div(size, tile), unroll):
            yield tile_start(number, size, tile)

    @contextmanager
    def when(self, condition: Vec) -> Iterator[None]:
        with self.builder.if_then(condition.value):
            yield

    @contextmanager
    def forever(self) -> Iterator[Callable[[Vec], None]]:
        """Repeat the body until the function that this yields is given a condition that holds."""
        builder = self.builder
        body, after = builder.append_basic_block(), builder.append_basic_block()

        def leave_if(condition: Vec) -> None:
            rest = builder.append_basic_block()
            builder.cbranch(condition.value, after, rest)
            builder.position_at_end(rest)

        builder.branch(body)
        builder.position_at_end(body)
        yield leave_if
        builder.branch(body)
        builder.position_at_end(after)

    def finish(self, status: Index = 0) -> None:
        self.builder.ret(self.index(status).value)

    def fail_if(self, condition: Vec) -> None:
        with self.when(condition):
            self.finish(1)


def tile_start(number: Index, size: int, tile: int) -> Index:
    return number * tile if size % tile == 0 else least(number * tile, max(size - tile, 0))


def unravel(flat: Index, shape: Sequence[int]) -> list[Index]:
    """Return the coordinates of a position in row-major order."""
    coordinates: list[Index] = []
    for axis in reversed(range(len(shape))):
        outermost = all(size == 1 for size in shape[:axis])
        coordinates.append(0 if shape[axis] == 1 else flat if outermost else flat % shape[axis])
        flat = flat if outermost else flat // shape[axis]
    return coordinates[::-1]
