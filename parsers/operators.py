"""What holds for an operator wherever it runs: the roles of its operands, and what it costs.

The subgraphs that an operator calls are named in its options, which `parsers.calls` reads.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeAlias

from tfemu.parsers.model import ABSENT, Operator, Shape, Subgraph
from tfemu.parsers.options import BatchMatMulOptions

REDUCTIONS = "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL"
COMPARISONS = "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"


@dataclass(frozen=True)
class _Operands:
    subgraph: Subgraph
    operator: Operator

    def shape(self, position: int) -> Shape:
        """An operand that is left out has no elements."""
        index = self.operator.inputs[position] if position < len(self.operator.inputs) else ABSENT
        return (0,) if index == ABSENT else self.subgraph.tensors[index].shape

    @property
    def results(self) -> int:
        return sum(self.subgraph.tensors[i].size for i in self.operator.outputs[:1] if i != ABSENT)


_Count: TypeAlias = Callable[[_Operands], int]


@dataclass(frozen=True)
class OperatorFacts:
    """Operands are given by their positions among the inputs."""

    data: tuple[int, ...] = ()
    """Where the data is, if the other inputs are weights, state, indices or parameters."""
    weights: int | None = None
    bias: int | None = None
    shape_inputs: tuple[int, ...] = ()
    """The inputs whose values, and not only whose shapes, decide the output's shape."""
    moves_data: bool = False
    """Each result is a copy of an element or a constant, chosen without looking at the data.

    CONCATENATION is not among these, since it may rescale and clamp.
    """
    selects: bool = False
    """Each result is a copy of an element, chosen by comparing."""
    is_recurrent: bool = False
    macs: _Count | None = None

    @property
    def is_product(self) -> bool:
        return self.macs is not None and not self.is_recurrent


def _for_each_result(start: int, stop: int) -> _Count:
    """Each result is a sum over these axes of the weights."""
    return lambda operands: operands.results * prod(operands.shape(1)[start:stop])


def _for_each_input(position: int, stop: int) -> _Count:
    """Each element of the data is spread over the first axes of the weights."""
    return lambda operands: prod(operands.shape(position)) * prod(operands.shape(1)[:stop])


def _matrix_product(operands: _Operands) -> int:
    left = operands.shape(0)
    depth = left[-2:-1] if operands.operator.options_as(BatchMatMulOptions).adj_x else left[-1:]
    return operands.results * prod(depth)


def _recurrence(operands: _Operands) -> int:
    """Every matrix but the state meets every step of every sequence once."""
    tensors = [operands.subgraph.tensors[i] for i in operands.operator.inputs[1:] if i != ABSENT]
    matrices = [tensor for tensor in tensors if len(tensor.shape) == 2 and not tensor.is_variable]
    # A basic LSTM takes its state as plain inputs, and weights behind a DEQUANTIZE are not constants.
    matrices = [matrix for matrix in matrices if matrix.is_constant] or matrices
    return prod(operands.shape(0)[:-1]) * sum(matrix.size for matrix in matrices)


_RECURRENT = (
    "SVDF LSTM RNN UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_LSTM "
    "BIDIRECTIONAL_SEQUENCE_RNN"
)
_UNSORTED_SEGMENTS = "UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN"

# An operator gets the facts of every row that names it.
_ROWS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("CONV_2D DEPTHWISE_CONV_2D CONV_3D FULLY_CONNECTED", {"data": (0,), "weights": 1, "bias": 2}),
    ("Convolution2DTransposeBias", {"data": (0,), "weights": 1, "bias": 2, "macs": _for_each_input(0, 3)}),
    ("TRANSPOSE_CONV CONV_3D_TRANSPOSE", {"data": (2,), "weights": 1, "bias": 3, "shape_inputs": (0,)}),
    ("CONV_2D", {"macs": _for_each_result(1, 4)}),
    ("DEPTHWISE_CONV_2D", {"macs": _for_each_result(1, 3)}),
    ("FULLY_CONNECTED", {"macs": _for_each_result(1, 2)}),
    ("CONV_3D", {"macs": _for_each_result(0, 4)}),
    ("TRANSPOSE_CONV", {"macs": _for_each_input(2, 3)}),
    ("CONV_3D_TRANSPOSE", {"macs": _for_each_input(2, 4)}),
    ("BATCH_MATMUL", {"macs": _matrix_product}),
    (_RECURRENT, {"data": (0,), "is_recurrent": True, "macs": _recurrence}),
    (
        "RESHAPE EXPAND_DIMS TRANSPOSE TILE BROADCAST_TO PAD PADV2 MIRROR_PAD RESIZE_BILINEAR "
        f"RESIZE_NEAREST_NEIGHBOR ARG_MAX ARG_MIN TOPK_V2 {REDUCTIONS}",
        {"data": (0,), "shape_inputs": (1,)},
    ),
    ("SPLIT_V SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", {"data": (0,), "shape_inputs": (1, 2)}),
    ("SLICE", {"data": (0,), "shape_inputs": (2,)}),
    ("STRIDED_SLICE", {"data": (0,), "shape_inputs": (1, 2, 3)}),
    ("REVERSE_V2 GATHER GATHER_ND CUMSUM", {"data": (0,)}),
    ("SPLIT FILL", {"data": (1,), "shape_inputs": (0,)}),
    ("SCATTER_ND", {"data": (1,), "shape_inputs": (2,)}),
    ("EMBEDDING_LOOKUP ASSIGN_VARIABLE", {"data": (1,)}),
    ("DYNAMIC_UPDATE_SLICE", {"data": (0, 1)}),
    ("SELECT SELECT_V2", {"data": (1, 2)}),
    ("WHERE RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", {"shape_inputs": (0,)}),
    ("ONE_HOT RFFT2D SPARSE_TO_DENSE MULTINOMIAL DILATE", {"shape_inputs": (1,)}),
    ("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", {"shape_inputs": (2,)}),
    ("SEGMENT_SUM", {"shape_inputs": (0, 1)}),
    (_UNSORTED_SEGMENTS, {"shape_inputs": (1, 2)}),
    ("RANGE", {"shape_inputs": (0, 1, 2)}),
    (
        "ASSIGN_VARIABLE BATCH_TO_SPACE_ND BITCAST BROADCAST_TO DENSIFY DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE "
        "EXPAND_DIMS FILL GATHER GATHER_ND MATRIX_DIAG MATRIX_SET_DIAG MIRROR_PAD ONE_HOT PACK PAD PADV2 "
        "READ_VARIABLE RESHAPE RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 SELECT SELECT_V2 SLICE "
        "SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK "
        "ZEROS_LIKE",
        {"moves_data": True},
    ),
    ("MAX_POOL_2D REDUCE_MAX REDUCE_MIN TOPK_V2", {"selects": True}),
)
_NOTHING_SPECIAL = OperatorFacts()


def _gather() -> dict[str, OperatorFacts]:
    table: dict[str, OperatorFacts] = {}
    for names, facts in _ROWS:
        table |= {name: replace(table.get(name, _NOTHING_SPECIAL), **facts) for name in names.split()}
    return table


_TABLE = _gather()


def facts_of(name: str) -> OperatorFacts:
    return _TABLE.get(name, _NOTHING_SPECIAL)


def operators_where(holds: Callable[[OperatorFacts], bool]) -> frozenset[str]:
    return frozenset(name for name, facts in _TABLE.items() if holds(facts))


def count_macs(subgraph: Subgraph, operator: Operator) -> int:
    """Count the products of convolutions, matrix multiplications and recurrent cells. The rest have none."""
    count = facts_of(operator.name).macs
    has_operands = len(operator.inputs) >= 2 and operator.outputs
    return count(_Operands(subgraph, operator)) if count and has_operands else 0
