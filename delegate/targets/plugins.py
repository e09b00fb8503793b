"""What LiteRT does with the operators that an NPU's compiler plug-in selects, whoever makes the NPU."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from tfemu.delegate.partitioning import Partition
from tfemu.delegate.targets.checks import tensor_rule
from tfemu.delegate.targets.hazards import half_precision
from tfemu.delegate.targets.node import ModelGraph, ModelNode
from tfemu.delegate.targets.operands import TENSORS, activation
from tfemu.delegate.targets.rule import Rule, none_of, one_of, rule
from tfemu.delegate.targets.target import table
from tfemu.parsers.model import Model
from tfemu.parsers.options import StableHLOCompositeOptions

COMPILATION_FAILS = "compilation fails"
DISPATCH = "DISPATCH_OP"
_NPU_CALL, _CPU_CALL = "odml.npu_call", "odml.cpu_call"

NO_BLOCKS = tensor_rule(
    TENSORS,
    "quantisation",
    lambda x: "in blocks" if x.block_quantization else "plain",
    none_of("in blocks"),
    "Quantise with one scale for each channel.",
).causing(COMPILATION_FAILS)


@rule("state", "each operator", "free of variable and intermediate tensors", "Unroll it, or export one step.")
def _stateless(node: ModelNode) -> Iterator[str]:
    if node.operator.intermediates or any(x.is_variable for x in node.inputs()):
        yield f"{node.name} with such tensors"


@rule("initialiser", "the number of CALL_ONCE", one_of(0), "Pass the state as model inputs and outputs.")
def _no_initialiser(node: ModelNode) -> list[int]:
    """After cutting a partition out, LiteRT deletes every operator that has neither inputs nor outputs."""
    return [1] * (node.name == "CALL_ONCE" and bool(node.graph.delegated))


MODEL_RULES = (
    _stateless.causing("LiteRT's compiler cannot read the model"),
    _no_initialiser.causing("LiteRT's compiler drops the code that initialises variables and tables"),
)


@rule("fused-tanh", "the fused activation", none_of("TANH"), "Export TANH as an operator of its own.")
def _fused_tanh(node: ModelNode) -> list[str]:
    return [activation(node)]


WARNINGS = table(
    *half_precision("65504 or infinity").items(),
    (
        "ADD SUB MUL DIV CONV_2D CONV_3D DEPTHWISE_CONV_2D FULLY_CONNECTED AVERAGE_POOL_2D MAX_POOL_2D",
        [_fused_tanh.causing("the NPU applies what LiteRT's CPU kernels leave out")],
    ),
)


def is_stamped_by(maker: str, model: Model) -> bool:
    """Every plug-in leaves the same operator. Only the metadata says whose code is in it."""
    return bytes(model.metadata.get("LiteRtStamp", b"")).partition(b"\0")[0] == maker.encode()


def plugin_partitions(graph: ModelGraph, taken: Sequence[bool]) -> list[Partition[bool]]:
    """A partition is a run of neighbours in the file, so even an unrelated operator on the CPU ends it."""

    def kind_of(index: int) -> tuple[bool, int | None]:
        is_own_partition = taken[index] and _composite_name(graph.nodes[index]) == _NPU_CALL
        return taken[index], index if is_own_partition else None

    return [Partition(kind, tuple(run)) for (kind, _), run in groupby(range(len(taken)), kind_of)]


def composites(*names: str) -> Rule:
    """The plug-in has kernels for these. LiteRT gives it an `odml.npu_call` without asking."""
    hint = "Make each operator of its body acceptable, as LiteRT inlines it."
    allowed = one_of(*names, _NPU_CALL)
    return Rule("composite", "the composite", allowed, lambda node: [_composite_name(node)], hint)


def cpu_calls(graph: ModelGraph, taken: Sequence[bool]) -> Iterator[tuple[int, str]]:
    is_body = _CPU_CALL in callers(graph)
    for node in graph.nodes:
        if is_body or _composite_name(node) == _CPU_CALL:
            yield node.index, f"the model asks for the CPU with {_CPU_CALL}"


def callers(graph: ModelGraph) -> set[str]:
    """Return the names of the composites whose body this is."""
    options = (each.options for subgraph in graph.model.subgraphs for each in subgraph.operators)
    calls = (each for each in options if isinstance(each, StableHLOCompositeOptions))
    return {each.name for each in calls if each.decomposition_subgraph_index == graph.index}


def _composite_name(node: ModelNode) -> str:
    return str(node.option("name", "")) if node.name == "STABLEHLO_COMPOSITE" else ""
