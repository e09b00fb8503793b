"""Which operators make TFLite allocate a tensor at run time.

That is what a delegate means by a dynamic tensor. A -1 in a shape signature is mostly harmless.
"""

from collections.abc import Iterator

from tfemu.delegate.targets.node import ModelGraph, ModelNode
from tfemu.delegate.targets.rule import rule
from tfemu.parsers.operators import facts_of


@rule(
    "dynamic-tensor",
    "each output's size",
    "known before the model runs",
    "Fix every input size, the batch too, and replace size-changing selections with masks or a top-k.",
)
def static_outputs(node: ModelNode) -> Iterator[str]:
    if cause := _cause(node) or _cause_in_branches(node):
        yield cause


def _cause(node: ModelNode) -> str | None:
    if node.name in ("UNIQUE", "EMBEDDING_LOOKUP_SPARSE") or node.name.startswith("Flex"):
        return "decided by the data"
    if any(output.type_name in ("string", "variant") for output in node.outputs()):
        return "decided by its strings or lists"
    if node.name == "READ_VARIABLE" and any(not output.shape for output in node.outputs()):
        return "that of a variable with no stored shape"
    if node.name in ("SLICE", "TOPK_V2") and any(-1 in (x.shape_signature or ()) for x in node.inputs(0)):
        return "left open by an input with a -1 in its shape signature"

    positions = (3,) if node.option("offset") else facts_of(node.name).shape_inputs
    for position in positions:
        if not node.graph.known_early.issuperset(node.input_indices(position)):
            return f"decided by the values of input {position}"
    return None


def _cause_in_branches(node: ModelNode) -> str | None:
    """A loop or a branch is dynamic if one of its own operators is."""
    model = node.graph.model
    for key in ("body_subgraph_index", "then_subgraph_index", "else_subgraph_index"):
        index = node.option(key, -1) if node.name in ("WHILE", "IF") else -1
        if 0 <= index < len(model.subgraphs) and any(map(_cause, ModelGraph(model, index).nodes)):
            return f"decided inside subgraph {index}"
    return None
