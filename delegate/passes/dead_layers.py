"""Drops the layers that no output depends on."""

from tfemu.delegate.graph import Graph


def drop_dead_layers(graph: Graph) -> Graph:
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.layer.has_effects or not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return graph if len(kept) == len(graph.nodes) else graph.with_nodes(reversed(kept))
