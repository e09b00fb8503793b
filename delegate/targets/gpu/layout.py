"""How the accelerator sees a model's tensors.

It holds every tensor as BHWC. The first axis is always the batch, so ranks 1 to 3 become [n, 1, 1, 1],
[n, 1, 1, c] and [n, 1, w, c]. Parts of its model builder put the ones in front instead, as NumPy does, and
most of its faults are places where the two conventions meet.
"""

from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import Operand
from tfemu.parsers.model import Shape, Tensor
from tfemu.parsers.operators import COMPARISONS

BINARY = (
    "ADD ADD_N SUB MUL DIV MAXIMUM MINIMUM FLOOR_DIV FLOOR_MOD RIGHT_SHIFT POW ATAN2 SQUARED_DIFFERENCE "
    f"LOGICAL_AND LOGICAL_OR {COMPARISONS}"
)
CONVOLUTIONS = "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED"
TO_RANK_4 = "Reshape the operands to rank 4 with leading ones, and reshape the result back."


def bhwc(shape: Shape) -> Shape:
    return (*shape[:1], *(1,) * (4 - len(shape)), *shape[1:])


def with_leading_ones(shape: Shape, rank: int = 4) -> Shape:
    return (*(1,) * (rank - len(shape)), *shape)


def batch(tensor: Tensor) -> int:
    return bhwc(tensor.shape)[0]


def channels(tensor: Tensor) -> int:
    return bhwc(tensor.shape)[-1]


def is_quantized(tensor: Tensor) -> bool:
    """The accelerator computes on such a tensor as floats, and rounds them in a node of its own."""
    return tensor.type_name in ("int8", "uint8", "int4", "int2") and bool(
        tensor.quantization or tensor.block_quantization
    )


def is_real(tensor: Tensor) -> bool:
    return tensor.type_name in ("float32", "float16") or is_quantized(tensor)


def widens_constant(node: ModelNode | None) -> bool:
    """Whether this is a DEQUANTIZE of a float16 constant, which the accelerator reads straight through."""
    if node is None or node.name != "DEQUANTIZE":
        return False
    return any(x.is_constant and x.type_name == "float16" for x in node.inputs(0))


def is_stored(node: ModelNode, tensor: Tensor) -> bool:
    return tensor.is_constant or widens_constant(node.writer_of(tensor))


def stored_inputs(node: ModelNode, *positions: int) -> list[Tensor]:
    return [x for x in node.inputs(*positions) if is_stored(node, x)]


def run_time_inputs(node: ModelNode, *positions: int) -> list[Tensor]:
    return [x for x in node.inputs(*positions) if not is_stored(node, x)]


def repeats_an_input(node: ModelNode) -> bool:
    inputs = run_time_inputs(node)
    return len(set(inputs)) < len(inputs)


def is_slice_of(part: Shape, whole: Shape, axis: int) -> bool:
    """Whether a part of a PACK or an UNPACK is laid out as a slice of the whole, and so needs no reshape."""
    axis %= max(len(whole), 1)
    return bhwc(part) == bhwc((*whole[:axis], 1, *whole[axis + 1 :]))


def gpu_readers(node: ModelNode) -> list[ModelNode]:
    return [reader for reader in node.readers() if reader.index in node.graph.delegated]


def leaves_the_gpu(node: ModelNode) -> bool:
    """Whether a result is an output of the subgraph, or is read on the CPU."""
    is_output = not set(node.operator.outputs).isdisjoint(node.graph.subgraph.outputs)
    return is_output or len(gpu_readers(node)) < len(node.readers())


RUN_TIME_INPUTS = Operand("input", "each run-time input", run_time_inputs)
RUN_TIME = Operand("tensor", "each run-time tensor", lambda node: run_time_inputs(node) + node.outputs())
