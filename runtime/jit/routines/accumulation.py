"""Running sums, and rows combined into the places that another input names."""

from dataclasses import dataclass
from math import prod

from tfemu.delegate.counting import ceil_div
from tfemu.delegate.graph import DType
from tfemu.delegate.layers.indexing import Scatter, stray_index
from tfemu.delegate.layers.reduction import CumulativeSum, ReduceOp
from tfemu.parsers.model import Array
from tfemu.runtime.copies import Copy
from tfemu.runtime.jit.code import Code, tile_start, unravel
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines.reduction import COMBINE
from tfemu.runtime.jit.routines.rows import lanes_for
from tfemu.runtime.jit.routines.sweep import plan_copy
from tfemu.runtime.jit.task import Complaint, Task
from tfemu.runtime.jit.vector import INT64, Vec


@dataclass(frozen=True)
class RunningSum:
    """The input is [outer, size, inner]. An item is one vector along `inner`, for one index of `outer`."""

    outer: int
    size: int
    inner: int
    lanes: int
    dtype: DType
    exclusive: bool
    reverse: bool

    @property
    def grid(self) -> tuple[int, int]:
        return self.outer, ceil_div(self.inner, self.lanes)

    def emit(self, code: Code) -> None:
        out, x = (code.argument(position, self.dtype) for position in range(2))
        for item in code.between(code.begin, code.end):
            outer, tile = unravel(item, self.grid)
            first = outer * (self.size * self.inner) + tile_start(tile, self.inner, self.lanes)
            total = code.variable(code.constant(0, self.dtype, self.lanes))
            for step in code.loop(self.size):
                at = first + (self.size - 1 - step if self.reverse else step) * self.inner
                before = total.get()
                total.set(before + (x + at).load(self.lanes))
                (out + at).store(before if self.exclusive else total.get())


def plan_running_sum(request: Request, layer: CumulativeSum) -> Task:
    (x,), axis = request.inputs, layer.axis
    outer, inner = prod(x.shape[:axis]), prod(x.shape[axis + 1 :])
    lanes = lanes_for(inner, 2 * request.isa.lanes)
    routine = RunningSum(outer, x.shape[axis], inner, lanes, x.dtype, layer.exclusive, layer.reverse)
    return Task(routine, [request.out, x], prod(routine.grid), 4 * x.size / lanes)


@dataclass(frozen=True)
class ScatterRows:
    """The arguments are the output, which holds the starting values, the indices and the updates."""

    op: ReduceOp | None
    rows: int
    updates: int
    width: int
    dtype: DType
    index_type: DType

    def emit(self, code: Code) -> None:
        out, updates = (code.argument(position, self.dtype) for position in (0, 2))
        lanes = lanes_for(self.width, code.isa.lanes)
        for number in code.loop(self.updates):
            row = (code.argument(1, self.index_type) + number).load().cast(INT64)
            code.fail_if(row >= self.rows)
            with code.when(row >= 0):
                # Combining twice would show, so the last vector cannot move back to be whole.
                whole, rest = divmod(self.width, lanes)
                for first, turns, count in ((0, whole, lanes), (whole * lanes, rest, 1)):
                    for turn in code.loop(turns):
                        target = out + row * self.width + first + turn * count
                        update = (updates + number * self.width + first + turn * count).load(count)
                        target.store(self._combined(update, target.load(count)))

    def _combined(self, update: Vec, old: Vec) -> Vec:
        if self.op is None:
            return update
        combined = COMBINE[self.op](update, old)
        skips_nan = self.op in (ReduceOp.MAX, ReduceOp.MIN) and self.dtype.kind == "f"
        return combined.where(old.equals(old), update) if skips_nan else combined


def _stray_row(indices: Array, rows: int) -> str | None:
    return stray_index(indices[indices >= 0], rows)


def plan_scatter(request: Request, layer: Scatter) -> list[Task]:
    (start, indices, updates), out = request.inputs, request.out
    routine = ScatterRows(
        layer.op, layer.rows, indices.size, out.size // layer.rows, out.dtype, indices.dtype
    )
    complaint = Complaint(_stray_row, (indices, layer.rows))
    combine = Task(routine, [out, indices, updates], 1, updates.size, complaint=complaint)
    return [plan_copy(Copy(out, start), request.isa), combine]
