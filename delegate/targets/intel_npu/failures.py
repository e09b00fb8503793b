"""Where the plug-in stops with an error. It converts a partition only after it has claimed the operators."""

from collections.abc import Iterator

from tfemu.delegate.targets.checks import AXES_FROM_THE_FRONT, NO_SIGN_BIT, has_options, tensor_rule
from tfemu.delegate.targets.intel_npu.transposes import TILE_KEEPS_ITS_AXES
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import WEIGHTS
from tfemu.delegate.targets.plugins import COMPILATION_FAILS, NO_BLOCKS, callers
from tfemu.delegate.targets.rule import at_most, none_of, rule
from tfemu.parsers.shapes import stored_shape

_MOST_AXES = 5


@rule("input-rank", "the rank of each input of the model", at_most(_MOST_AXES), "Reshape it in the model.")
def _input_rank(node: ModelNode) -> list[int]:
    subgraph = node.graph.subgraph
    ranks = [len(stored_shape(subgraph.tensors[at])) for at in node.input_indices() if at in subgraph.inputs]
    return [rank for rank in ranks if rank > _MOST_AXES and not callers(node.graph)]


@rule(
    "stored-shape",
    "the stored shape of each tensor that enters a partition",
    "its true shape",
    "Convert with every input size fixed.",
)
def _true_shapes(node: ModelNode) -> Iterator[str]:
    for x in node.inputs():
        writer = node.writer_of(x) if stored_shape(x) != x.shape else None
        if writer and not node.graph.delegated.issuperset(range(writer.index, node.index)):
            yield f"{list(stored_shape(x))} for {list(x.shape)}"


BEFORE_PARTITIONING = (_input_rank.causing(COMPILATION_FAILS),)
_CONVERSION_RULES = (
    _true_shapes,
    NO_SIGN_BIT.when("except for TRANSPOSE_CONV", lambda node: node.name != "TRANSPOSE_CONV"),
    # OpenVINO cannot transpose 4-bit weights of rank 4.
    tensor_rule(WEIGHTS, "type", lambda x: x.type_name, none_of("int4"), "Use int8 weights.").on("CONV_2D"),
    AXES_FROM_THE_FRONT.on("TRANSPOSE"),
    has_options.on("ADD CONCATENATION DIV FULLY_CONNECTED GATHER MUL SOFTMAX SUB"),
)
IN_CONVERSION = (
    NO_BLOCKS,
    TILE_KEEPS_ITS_AXES,
    *(each.causing(COMPILATION_FAILS) for each in _CONVERSION_RULES),
)
