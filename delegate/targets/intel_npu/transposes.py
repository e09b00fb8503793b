"""OpenVINO moves transposes towards the outputs, and reorders a TILE's repeats backwards on the way."""

from collections.abc import Iterator

from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.on_reals import names
from tfemu.delegate.targets.operands import data_inputs
from tfemu.delegate.targets.rule import rule

# These are computed with their channels first, and a transpose follows each.
_CHANNELS_FIRST = names(
    "AVERAGE_POOL_2D CONV_2D CONV_3D DEPTHWISE_CONV_2D DEPTH_TO_SPACE MAX_POOL_2D RESIZE_BILINEAR "
    "TRANSPOSE_CONV"
)
_STOP_A_TRANSPOSE = names(
    "BATCH_MATMUL FULLY_CONNECTED L2_NORMALIZATION RESHAPE RESIZE_NEAREST_NEIGHBOR SOFTMAX STRIDED_SLICE"
)


def _arriving_orders(tile: ModelNode, rank: int) -> Iterator[list[int]]:
    """Yield the order of axes of each transpose that reaches the TILE from within its partition."""
    first = tile.index
    while first - 1 in tile.graph.delegated:
        first -= 1
    pending, seen = [(tile, list(range(rank)))], set[ModelNode]()
    while pending:
        node, order = pending.pop()
        if node.name == "TRANSPOSE" and len(axes := node.values(1)) == rank:
            order = [axes[axis] % rank for axis in order]
        if node.name in _CHANNELS_FIRST:
            yield [(0, *range(2, rank), 1)[axis] for axis in order]
            continue
        inputs = [x for x in data_inputs(node) if len(x.shape) == rank and node.name not in _STOP_A_TRANSPOSE]
        writers = [each for each in map(node.writer_of, inputs) if each and each.index >= first]
        if not writers:
            yield order
        pending += [(each, order) for each in writers if each not in seen]
        seen.update(writers)


@rule(
    "tile-axes",
    "the repeats of a TILE that follows a convolution, a pool or a TRANSPOSE",
    "equal on the axes that those rotate",
    "Repeat with BROADCAST_TO or CONCATENATION.",
)
def _repeats_survive(node: ModelNode) -> Iterator[list[int]]:
    repeats = node.values(1) if node.name == "TILE" else []
    if len(set(repeats)) > 1 and any(
        [repeats[order[axis]] for axis in order] != repeats for order in _arriving_orders(node, len(repeats))
    ):
        yield repeats


TILE_KEEPS_ITS_AXES = _repeats_survive.causing("compilation fails, or the result has the wrong shape")
