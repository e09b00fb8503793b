"""Each movement layer as strided copies. Every backend runs the same ones."""

from itertools import accumulate, pairwise
from typing import Generic, NamedTuple, TypeVar

from tfemu.delegate.layers.movement import (
    BroadcastTo,
    ChannelShuffle,
    Concat,
    Movement,
    Pad,
    Reshape,
    Slice,
    Tile,
    Transpose,
)
from tfemu.parsers.model import Array
from tfemu.runtime.views import View

Strided = TypeVar("Strided", Array, View)


class Copy(NamedTuple, Generic[Strided]):
    """The source is broadcast to the target."""

    target: Strided
    source: Strided

    @property
    def is_needed(self) -> bool:
        """False when there is nothing to move, as for a sub-tensor that is in its place already."""
        target, source = self.target, self.source
        if target.shape != source.shape or _start(target) != _start(source):
            return target.size > 0
        axes = zip(target.shape, target.strides, source.strides, strict=True)
        return target.size > 0 and any(size > 1 and a != b for size, a, b in axes)


def _start(x: Array | View) -> object:
    return (x.buffer, x.offset) if isinstance(x, View) else x.ctypes.data


def copies_of(layer: Movement, *operands: Strided) -> list[Copy[Strided]]:
    inputs, out = list(operands[:-1]), operands[-1]
    copies = (Copy(*pair) for pair in _pairs(layer, inputs, out)) if out.size else ()
    return [copy for copy in copies if copy.is_needed]


def _pairs(layer: Movement, inputs: list[Strided], out: Strided) -> list[tuple[Strided, Strided]]:
    x = inputs[0]
    match layer:
        case Reshape():
            return [(out, x.reshape(out.shape))]
        case BroadcastTo():
            return [(out, x)]
        case Transpose(permutation=permutation):
            return [(out, x.transpose(permutation))]
        case Slice():
            return [(out, x[layer.index] if x.ndim else x)]
        case Concat(axis=axis):
            return list(zip(_cut(out, axis, [part.shape[axis] for part in inputs]), inputs, strict=True))
        case Pad():
            return _padding_pairs(layer, x, inputs[1], out)
        case Tile(multiples=multiples):
            # Each axis splits into (repeat, size), so one broadcast copy writes every tile.
            for axis in reversed(range(x.ndim)):
                out, x = _split_axis(out, axis, multiples[axis]), _split_axis(x, axis, 1)
            return [(out, x)]
        case ChannelShuffle(groups=groups, axis=axis):
            interleaved = _split_axis(out, axis, x.shape[axis] // groups)
            return [(interleaved, _split_axis(x, axis, groups).swapaxes(axis, axis + 1))]
    raise NotImplementedError(layer.label)


def _padding_pairs(layer: Pad, x: Strided, fill: Strided, out: Strided) -> list[tuple[Strided, Strided]]:
    """Peel the border off axis by axis, so that no element is written twice."""
    pairs: list[tuple[Strided, Strided]] = []
    for axis, (before, after) in enumerate(layer.paddings):
        head, out, tail = _cut(out, axis, [before, x.shape[axis], after])
        pairs += [(head, fill), (tail, fill)]
    pairs.append((out, x))
    return pairs


def _cut(x: Strided, axis: int, sizes: list[int]) -> list[Strided]:
    return [x[(slice(None),) * axis + (slice(*ends),)] for ends in pairwise(accumulate(sizes, initial=0))]


def _split_axis(x: Strided, axis: int, outer: int) -> Strided:
    """Splitting an axis never makes `reshape` copy, whatever the strides."""
    return x.reshape((*x.shape[:axis], outer, x.shape[axis] // outer, *x.shape[axis + 1 :]))
