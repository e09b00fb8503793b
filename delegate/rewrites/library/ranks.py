"""The same operator on tensors of another rank.

Each kind of operator gives its axes roles. Neighbours with the same role can be one axis, an axis
of size 1 can go, and new ones can be put in front. The rewrites differ only in which of these they do.
"""

from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import TypeAlias

from tfemu.delegate.rewrites.core import emitting, families
from tfemu.delegate.rewrites.core.builder import PatchBuilder
from tfemu.delegate.rewrites.core.rewrite import require, rewrite
from tfemu.delegate.rewrites.core.sizes import with_rank
from tfemu.delegate.rewrites.core.wires import Op, Wire
from tfemu.delegate.rewrites.library.slices import slice_by, spans_of
from tfemu.parsers.model import Shape
from tfemu.parsers.operators import REDUCTIONS
from tfemu.parsers.options import FullyConnectedOptions, ReducerOptions

Groups: TypeAlias = list[list[int]]
"""For each new axis, the old ones that it is made of. A new axis of size 1 has none."""
Regroup: TypeAlias = Callable[[Sequence[Hashable]], Groups]

_UNIT = "of size 1"
_FREE = "left alone"


def _roles(shape: Shape, special: Sequence[int]) -> list[Hashable]:
    """An axis's number is a role that no other shares."""
    return [axis if axis in special else _UNIT if size == 1 else _FREE for axis, size in enumerate(shape)]


def _merged(b: PatchBuilder, x: Wire, groups: Groups, rank: int | None = None) -> Wire:
    shape = with_rank(x.shape, rank or x.rank)
    return b.reshape(x, _sizes(shape, groups))


def _sizes(shape: Shape, groups: Groups) -> Shape:
    return tuple(prod(shape[axis] for axis in group) for group in groups)


def _position(axis: int, groups: Groups) -> int:
    return next(position for position, group in enumerate(groups) if axis in group)


def _broadcast_roles(op: Op, axes: int) -> list[Hashable]:
    shapes = [with_rank(wire.shape, op.out.rank) for wire in op.inputs]
    return [_UNIT if op.out.shape[a] == 1 else tuple(shape[a] == 1 for shape in shapes) for a in range(axes)]


def _elementwise(b: PatchBuilder, op: Op, regroup: Regroup) -> Wire:
    require(families.is_elementwise(op))
    groups = regroup(_broadcast_roles(op, op.out.rank))
    inputs = [_merged(b, x, groups, op.out.rank) for x in op.inputs]
    if op.name == "POW" and inputs[0].shape == inputs[1].shape and op.inputs[0].shape != op.inputs[1].shape:
        b.rounds()  # TFLite multiplies out a whole exponent only where it broadcasts.
    return b.again(op, inputs, _sizes(op.out.shape, groups))


def _matrix_product(b: PatchBuilder, op: Op, regroup: Regroup) -> Wire:
    rank = op.out.rank
    groups = regroup([*_broadcast_roles(op, rank - 2), rank - 2, rank - 1])
    inputs = [x if x.is_constant and x.rank == 2 else _merged(b, x, groups, rank) for x in op.inputs]
    return b.again(op, inputs, _sizes(op.out.shape, groups))


def _fully_connected(b: PatchBuilder, op: Op, regroup: Regroup) -> Wire:
    require(op.operator.options_as(FullyConnectedOptions).weights_format == 0)
    x = b.reshape(op.inputs[0], (*op.out.shape[:-1], op.inputs[1].shape[-1]))
    groups = regroup(_roles(x.shape, [x.rank - 1]))
    inputs = [_merged(b, x, groups), *op.operands[1:]]
    return b.again(op, inputs, _sizes(op.out.shape, groups), keep_num_dims=True)


def _transpose(b: PatchBuilder, op: Op, regroup: Regroup) -> Wire:
    x, order = op.inputs[0], emitting.order_of(b, op)
    groups = regroup(moving_together(x.shape, order))
    new_order = sorted(range(len(groups)), key=lambda at: order.index(groups[at][0]) if groups[at] else -1)
    return emitting.transpose(b, _merged(b, x, groups), new_order)


def moving_together(shape: Shape, order: Sequence[int]) -> list[Hashable]:
    """Return the roles of a transpose's input axes: those that stay neighbours share one."""
    kept = [axis for axis, size in enumerate(shape) if size != 1]
    place = {axis: at for at, axis in enumerate(axis for axis in order if axis in kept)}
    roles: list[Hashable] = [_UNIT] * len(shape)
    for at, axis in enumerate(kept):
        follows = at > 0 and place[axis] == place[kept[at - 1]] + 1
        roles[axis] = roles[kept[at - 1]] if follows else axis
    return roles


def _by_axis(b: PatchBuilder, op: Op, regroup: Regroup) -> Wire:
    """A TILE or a padding: its parameter has an entry for each axis."""
    x, entries = op.inputs[0], b.value(op.inputs[1]).tolist()
    idle = 1 if op.name == "TILE" else [0, 0]
    groups = regroup(_roles(x.shape, [axis for axis, entry in enumerate(entries) if entry != idle]))
    parameter = b.ints([entries[group[0]] if group else idle for group in groups])
    return b.again(op, [_merged(b, x, groups), parameter, *op.inputs[2:]], _sizes(op.out.shape, groups))


def _slice(b: PatchBuilder, op: Op, regroup: Regroup) -> Wire:
    x, spans = op.inputs[0], spans_of(b, op)
    groups = regroup(_roles(x.shape, [axis for axis, span in enumerate(spans) if span is not None]))
    taken = [spans[group[0]] if group else None for group in groups]
    return slice_by(b, _merged(b, x, groups), taken, strided=op.name == "STRIDED_SLICE")


def _concatenation(b: PatchBuilder, op: Op, regroup: Regroup) -> Wire:
    axis = op.option("axis") % op.out.rank
    groups = regroup(_roles(op.out.shape, [axis]))
    inputs = [_merged(b, x, groups) for x in op.inputs]
    return b.again(op, inputs, _sizes(op.out.shape, groups), axis=_position(axis, groups))


def _along_the_last_axis(b: PatchBuilder, op: Op, regroup: Regroup) -> Wire:
    groups = regroup(_roles(op.out.shape, [op.out.rank - 1]))
    return b.again(op, [_merged(b, op.inputs[0], groups)], _sizes(op.out.shape, groups))


def _along_an_axis(b: PatchBuilder, op: Op, regroup: Regroup) -> Wire:
    x, axes = op.inputs[0], emitting.axes_of(b, op.inputs[1], op.inputs[0].rank)
    require(len(axes) == 1)
    groups = regroup(_roles(x.shape, axes))
    y, axis = _merged(b, x, groups), _position(axes[0], groups)
    shape = y.shape[:axis] + y.shape[axis + 1 :] if op.name.startswith("ARG_") else y.shape
    return b.again(op, [y, b.ints([axis] if op.inputs[1].rank else axis)], shape)


def _reduction(b: PatchBuilder, op: Op, regroup: Regroup) -> Wire:
    x = op.inputs[0]
    axes = [axis for axis in emitting.axes_of(b, op.inputs[1], x.rank) if x.rank and x.shape[axis] != 1]
    require(axes)
    groups = regroup(["reduced" if axis in axes else role for axis, role in enumerate(_roles(x.shape, []))])
    y, reduced = _merged(b, x, groups), sorted({_position(axis, groups) for axis in axes})
    shape = tuple(1 if axis in reduced else size for axis, size in enumerate(y.shape))
    return b.again(op, [y, b.ints(reduced)], shape, ReducerOptions(keep_dims=True))


def _gather(b: PatchBuilder, op: Op, regroup: Regroup) -> Wire:
    x, indices = op.inputs
    require(op.option("batch_dims") == 0)
    axis = op.option("axis") % x.rank
    groups = regroup(_roles(x.shape, [axis]))
    b.assume(indices, 0, x.shape[axis] - 1)
    return emitting.gather(
        b, _merged(b, x, groups), b.reshape(indices, [indices.size]), _position(axis, groups)
    )


_HANDLERS: dict[str, Callable[[PatchBuilder, Op, Regroup], Wire]] = {
    name: handler
    for names, handler in (
        (families.ELEMENTWISE, _elementwise),
        ("BATCH_MATMUL", _matrix_product),
        ("FULLY_CONNECTED", _fully_connected),
        ("TRANSPOSE", _transpose),
        (f"TILE {families.PADS}", _by_axis),
        (families.SLICES, _slice),
        ("CONCATENATION", _concatenation),
        (families.ALONG_THE_LAST_AXIS, _along_the_last_axis),
        ("ARG_MAX ARG_MIN CUMSUM REVERSE_V2", _along_an_axis),
        (REDUCTIONS, _reduction),
        ("GATHER", _gather),
    )
    for name in names.split()
}
_OPERATORS = " ".join(_HANDLERS)


def runs_of(roles: Sequence[Hashable]) -> Groups:
    groups: Groups = []
    for axis, role in enumerate(roles):
        if groups and role == roles[groups[-1][-1]]:
            groups[-1].append(axis)
        elif role != _UNIT:
            groups.append([axis])
    return groups


def _regrouped(b: PatchBuilder, op: Op, *, merge: bool, least_rank: int) -> Wire:
    def regroup(roles: Sequence[Hashable]) -> Groups:
        groups = runs_of(roles) if merge else [[axis] for axis in range(len(roles))]
        return [*([] for _ in range(least_rank - len(groups))), *groups]

    result = _HANDLERS[op.name](b, op, regroup)
    new = result.writer
    require(not new or [wire.shape for wire in new.wires] != [wire.shape for wire in op.wires])
    return b.reshape(result, op.out.shape)


@rewrite(_OPERATORS)
def raise_to_four_axes(b: PatchBuilder, op: Op) -> Wire:
    """Give its tensors four axes, by putting axes of size 1 in front."""
    require(all(wire.rank <= 4 for wire in op.wires))
    return _regrouped(b, op, merge=False, least_rank=4)


@rewrite(_OPERATORS)
def merge_axes(b: PatchBuilder, op: Op) -> Wire:
    """Merge the axes that it treats alike, and keep four where that is enough."""
    return _regrouped(b, op, merge=True, least_rank=4)


@rewrite(_OPERATORS)
def fewest_axes(b: PatchBuilder, op: Op) -> Wire:
    """Merge the axes that it treats alike, down to as few as it needs."""
    return _regrouped(b, op, merge=True, least_rank=2 if op.name == "FULLY_CONNECTED" else 1)


@rewrite(f"{families.ELEMENTWISE} BATCH_MATMUL")
def equal_ranks(b: PatchBuilder, op: Op) -> Wire:
    """Give all its tensors the same number of axes, and at least one."""
    return _regrouped(b, op, merge=False, least_rank=1)
