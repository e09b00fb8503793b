"""Finds layer normalisation and RMS normalisation, which converters spell out in up to twelve operators."""

from tfemu.delegate.graph import Graph, Node, Value
from tfemu.delegate.layers.elementwise import BinaryOp, Unary, UnaryOp
from tfemu.delegate.layers.normalization import Normalize
from tfemu.delegate.layers.reduction import Reduce, ReduceOp
from tfemu.delegate.passes.patterns import before_reshapes, made_by, maker, operands, operands_of, scalar
from tfemu.delegate.passes.rewriter import Rewriter, apply_rule


def fuse_normalization(graph: Graph) -> Graph:
    return apply_rule(graph, _fuse)


def _fuse(graph: Rewriter, node: Node) -> Value | None:
    found = _scaled(graph, node) or _scaled_and_shifted(graph, node)
    if found is None or found[1].shape != node.output.shape or not node.output.size:
        return None
    return graph.add(*found)


def _scaled(graph: Rewriter, node: Node) -> tuple[Normalize, Value] | None:
    """Match `d * gain`, where d may be `x - mean`."""
    for scaled, gain in operands(node, BinaryOp.MUL):
        if not (_is_column(gain, scaled) and (found := _gain(graph, gain))):
            continue
        squared, epsilon = found
        x = _uncentred(graph, squared)
        if x and x is _uncentred(graph, scaled) and x.shape == scaled.shape:
            return Normalize(True, epsilon), x
        if squared is scaled:
            return Normalize(False, epsilon), scaled
    return None


def _scaled_and_shifted(graph: Rewriter, node: Node) -> tuple[Normalize, Value] | None:
    """Match `x * gain + (0 - gain * mean)`, which is how litert-torch writes it."""
    for product, shift in operands(node, BinaryOp.ADD):
        for x, gain in operands(maker(graph, product), BinaryOp.MUL):
            found = _gain(graph, gain) if _is_column(gain, x) and _is_column(shift, x) else None
            if found and _uncentred(graph, found[0]) is x and _is_shift(graph, shift, gain, x):
                return Normalize(True, found[1]), x
    return None


def _is_shift(graph: Rewriter, shift: Value, gain: Value, x: Value) -> bool:
    return any(
        scalar(zero) == 0
        and factor.shape == mean.shape
        and before_reshapes(graph, factor) is before_reshapes(graph, gain)
        and _averaged(graph, mean) is x
        for zero, product in operands_of(graph, shift, BinaryOp.SUB)
        for factor, mean in operands_of(graph, product, BinaryOp.MUL)
    )


def _gain(graph: Rewriter, gain: Value) -> tuple[Value, float] | None:
    """Match `1 / sqrt(mean(d * d) + epsilon)`, and return d and epsilon."""
    for one, root in operands_of(graph, gain, BinaryOp.DIV):
        for total in made_by(graph, root, Unary(UnaryOp.SQRT)) or () if scalar(one) == 1 else ():
            for power, addend in operands_of(graph, total, BinaryOp.ADD):
                squares, epsilon = _averaged(graph, power), scalar(addend)
                for first, second in operands(maker(graph, squares) if squares else None, BinaryOp.MUL):
                    if first is second and epsilon is not None:
                        return first, epsilon
    return None


def _uncentred(graph: Rewriter, deviations: Value) -> Value | None:
    """Match `x - mean(x)`, and return x."""
    for x, mean in operands(maker(graph, deviations), BinaryOp.SUB):
        if _is_column(mean, x) and _averaged(graph, mean) is x:
            return x
    return None


def _averaged(graph: Rewriter, mean: Value) -> Value | None:
    """Match the mean of x along its last axis, and return x."""
    for total, count in operands_of(graph, mean, BinaryOp.DIV):
        node = graph.producer(before_reshapes(graph, total))
        if node and isinstance(node.layer, Reduce) and node.layer.op is ReduceOp.SUM:
            (x,) = node.inputs
            if x.rank - 1 in node.layer.axes and scalar(count) == x.shape[-1] == x.size / max(total.size, 1):
                return x
    return None


def _is_column(column: Value, x: Value) -> bool:
    """Tell whether it has one element for each row of `x`, and broadcasts so."""
    return x.rank > 0 and (1,) * (x.rank - column.rank) + column.shape == (*x.shape[:-1], 1)
