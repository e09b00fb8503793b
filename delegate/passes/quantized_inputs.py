"""Lets the products that read one input, such as attention's three projections, quantise it once."""

from tfemu.delegate.graph import Graph, Node, Value
from tfemu.delegate.layers.product import QuantizeRows


def share_quantization(graph: Graph) -> Graph:
    first: dict[tuple[QuantizeRows, Value], Node] = {}
    substitutes: dict[Value, Value] = {}
    kept = []
    for node in graph.nodes:
        twin = (
            first.setdefault((node.layer, node.inputs[0]), node)
            if isinstance(node.layer, QuantizeRows)
            else node
        )
        if twin is node:
            kept.append(node)
        else:
            substitutes.update(zip(node.outputs, twin.outputs, strict=True))
    return graph.with_nodes(kept, substitutes) if substitutes else graph
