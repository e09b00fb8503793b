"""Reductions, and the position of an extreme element."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import inf, prod

from tfemu.delegate.counting import ceil_div
from tfemu.delegate.graph import DType
from tfemu.delegate.layers.reduction import ArgExtreme, Reduce, ReduceOp
from tfemu.parsers.model import Shape
from tfemu.runtime.jit.code import Code, tile_start, unravel
from tfemu.runtime.jit.formula import Formula, Strides, along_last_axis, merge_axes
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.rows import fold_row, lanes_for
from tfemu.runtime.jit.task import Argument, Task, element_strides
from tfemu.runtime.jit.vector import INT32, UINT8, UINT16, Index, Vec, padded

COMBINE: dict[ReduceOp, Callable[[Vec, Vec], Vec]] = {
    ReduceOp.SUM: operator.add,
    ReduceOp.PROD: operator.mul,
    ReduceOp.MAX: Vec.maximum,
    ReduceOp.MIN: Vec.minimum,
    ReduceOp.ANY: operator.or_,
    ReduceOp.ALL: operator.and_,
}


@dataclass(frozen=True)
class Axes:
    """The input's kept and reduced axes. An item is one vector along the last kept axis."""

    dtype: DType
    kept: Shape
    kept_strides: Strides
    reduced: Shape
    reduced_strides: Strides
    lanes: int
    along_rows: bool
    """Whether the vectors run along the last reduced axis instead, and `lanes` is one."""

    @property
    def grid(self) -> Shape:
        return (*self.kept[:-1], ceil_div(self.kept[-1], self.lanes))

    def load(self, source: Ptr) -> Vec:
        return source.gather([lane * self.kept_strides[-1] for lane in range(self.lanes)])

    def items(self, code: Code, formula: Formula) -> Iterator[tuple[Ptr, Callable[[Vec], None]]]:
        """Yield each item's first input, and a function that stores its result."""
        x = code.argument(formula.arguments, self.dtype)
        write = formula.writer(code, [None] * len(self.kept), along_last_axis(self.lanes))
        for item in code.between(code.begin, code.end):
            *outer, last = unravel(item, self.grid)
            position = [*outer, tile_start(last, self.kept[-1], self.lanes)]
            yield x.at(position, self.kept_strides), functools.partial(write, position)


@dataclass(frozen=True)
class Reduction:
    axes: Axes
    op: ReduceOp
    dtype: DType
    formula: Formula

    def emit(self, code: Code) -> None:
        axes, combine = self.axes, COMBINE[self.op]
        for first, store in axes.items(code, self.formula):
            identity = self._identity(code, first)
            total = code.variable(identity.splat(padded(axes.lanes)))
            loops = len(axes.reduced) - axes.along_rows
            for source in _nest(code, first, axes.reduced[:loops], axes.reduced_strides[:loops]):
                elements = self._fold(code, source, identity) if axes.along_rows else axes.load(source)
                total.set(combine(elements.cast(self.dtype), total.get()))
            store(total.get())

    def _fold(self, code: Code, row: Ptr, identity: Vec) -> Vec:
        def load(start: Index, count: int) -> Vec:
            return (row + start).load(count).cast(self.dtype)

        return fold_row(code, self.axes.reduced[-1], 4 * code.isa.lanes, load, COMBINE[self.op], identity)

    def _identity(self, code: Code, first: Ptr) -> Vec:
        if self.op in (ReduceOp.MAX, ReduceOp.MIN) and prod(self.axes.kept) == 1:
            return first.load().cast(self.dtype)
        return code.constant(self.op.identity(self.dtype).item(), self.dtype)


def _nest(code: Code, source: Ptr, shape: Shape, strides: Strides) -> Iterator[Ptr]:
    if not shape:
        yield source
    for index in code.loop(shape[0]) if shape else ():
        yield from _nest(code, source + index * strides[0], shape[1:], strides[1:])


@dataclass(frozen=True)
class ArgReduction:
    axes: Axes
    largest: bool
    dtype: DType
    formula: Formula

    def emit(self, code: Code) -> None:
        for first, store in self.axes.items(code, self.formula):
            is_short = self.axes.dtype.itemsize == 1 and self.axes.reduced[0] <= 64
            in_row = self._in_short_row if is_short else self._in_row
            store((in_row if self.axes.along_rows else self._in_columns)(code, first).cast(self.dtype))

    def _ranks(self, elements: Vec) -> Vec:
        if elements.dtype.kind != "f":
            return elements
        return elements.where(elements.equals(elements), -inf if self.largest else inf)

    def _in_columns(self, code: Code, first: Ptr) -> Vec:
        axes = self.axes
        best = code.variable(self._ranks(axes.load(first)))
        place = code.variable(code.constant(0, INT32, padded(axes.lanes)))
        for index in code.between(1, axes.reduced[0]):
            elements = axes.load(first + index * axes.reduced_strides[0])
            wins = elements > best.get() if self.largest else elements < best.get()
            best.set(elements.where(wins, best.get()))
            place.set(place.get().where(~wins, code.index(index).cast(INT32)))
        return place.get()

    def _in_short_row(self, code: Code, first: Ptr) -> Vec:
        """Put each byte's place below it in a 16-bit key, so that one minimum finds both."""
        (size,), flip = self.axes.reduced, 128 * (first.dtype.kind == "i") ^ 255 * self.largest
        lanes, keys = lanes_for(size, 16), []
        for start in code.tiles(size, lanes, unroll=True):
            places = code.sequence(lanes, UINT16) + start ^ flip << 8
            keys.append((first + start).view(UINT8).load(lanes).cast(UINT16) << 8 ^ places)
        return functools.reduce(Vec.minimum, keys).across("umin") & 255

    def _in_row(self, code: Code, first: Ptr) -> Vec:
        """Find the extreme, and then the first place that holds it."""
        (size,), combine = self.axes.reduced, Vec.maximum if self.largest else Vec.minimum
        lanes = lanes_for(size, 4 * code.isa.lanes)
        narrow = UINT8 if size < 256 and first.dtype.itemsize == 1 else INT32

        def ranks(start: Index, count: int) -> Vec:
            return self._ranks((first + start).load(count))

        def places(start: Index, count: int) -> Vec:
            indices = code.sequence(padded(count), narrow) + code.index(start).cast(narrow)
            return indices.where(ranks(start, count).equals(best), size)

        best = fold_row(code, size, lanes, ranks, combine, ranks(0, 1))
        return fold_row(code, size, lanes, places, Vec.minimum, code.constant(size, narrow))


def plan_reduce(request: Request, layer: Reduce) -> Task:
    # Float sums keep the reference's order, since a QUANTIZE after them would show any other.
    ordered = layer.dtype.kind == "f" and layer.op in (ReduceOp.SUM, ReduceOp.PROD)
    axes, formula, arguments = _split_axes(request, layer.axes, ordered)
    return _task(Reduction(axes, layer.op, layer.dtype, formula), arguments)


def plan_arg_extreme(request: Request, layer: ArgExtreme) -> Task:
    axes, formula, arguments = _split_axes(request, (layer.axis,))
    return _task(ArgReduction(axes, layer.largest, layer.dtype, formula), arguments)


def _split_axes(
    request: Request, reduced: tuple[int, ...], ordered: bool = False
) -> tuple[Axes, Formula, list[Argument]]:
    (x,) = request.inputs
    formula, arguments = request.finish()
    strides, kept = element_strides(x), [axis for axis in range(x.ndim) if axis not in reduced]
    in_output = kept if request.out.ndim == x.ndim else range(len(kept))
    layouts = [_choose(strides, kept), *(_choose(layout, in_output) for layout in formula.layouts)]
    shape, (kept_strides, *layouts) = merge_axes(_choose(x.shape, kept), layouts)
    extent, (reduced_strides,) = merge_axes(_choose(x.shape, reduced), [_choose(strides, reduced)])
    along_rows = reduced_strides[-1] == 1 and not ordered
    lanes = 1 if along_rows else lanes_for(shape[-1], 4 * request.isa.lanes if kept_strides[-1] == 1 else 8)
    axes = Axes(x.dtype, shape, kept_strides, extent, reduced_strides, lanes, along_rows)
    return axes, formula.with_layouts(layouts), [*arguments, x]


def _choose(values: tuple[int, ...], axes: Iterable[int]) -> tuple[int, ...]:
    return tuple(values[axis] for axis in axes)


def _task(routine: Reduction | ArgReduction, arguments: list[Argument]) -> Task:
    items = prod(routine.axes.grid)
    return Task(routine, arguments, items, prod(routine.axes.kept + routine.axes.reduced) / 8 + 10 * items)
