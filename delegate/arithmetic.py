"""The choices in which kernel sets differ. Lowerings read them; layers hold the outcome."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfemu.delegate.quantization import Rounding
from tfemu.parsers.model import ABSENT, Subgraph
from tfemu.parsers.operators import facts_of

HALF_MAX = float(np.finfo(np.float16).max)


class Derivation(Enum):
    """The precision in which a multiplier or a table is worked out from float32 scales."""

    DOUBLE = auto()
    FLOAT32_PRODUCT = auto()
    """The product in float32, and the division in double."""
    FLOAT32 = auto()

    def multiplier(self, scale: float, factor: ArrayLike, output_scale: float) -> NDArray[np.float64]:
        """Return scale * factor / output_scale."""
        narrow: Any = np.float64 if self is Derivation.DOUBLE else np.float32
        wide: Any = np.float32 if self is Derivation.FLOAT32 else np.float64
        product = np.asarray(narrow(scale) * np.asarray(factor, narrow), wide)
        return np.asarray(product / wide(output_scale), np.float64)


@dataclass(frozen=True)
class Half:
    """float32 tensors stored as float16."""

    narrow_sums: bool = False
    """Whether a sum is rounded to float16 after every term, or only when it is stored."""
    saturates: bool = False
    """Whether a value that is too large becomes 65504, or infinity."""

    def __str__(self) -> str:
        accumulator = "fp16" if self.narrow_sums else "fp32"
        overflow = "saturate" if self.saturates else "inf"
        return f"fp16:accumulator={accumulator}:overflow={overflow}"


class Operation:
    """What decides how an operator is computed. It is all known without a run."""

    def __init__(self, subgraph: Subgraph, index: int) -> None:
        self._subgraph, self._operator = subgraph, subgraph.operators[index]
        self.name, self.options = self._operator.name, self._operator.options
        self.inputs = [subgraph.tensors[i] for i in self._operator.inputs if i != ABSENT]
        self.outputs = [subgraph.tensors[i] for i in self._operator.outputs if i != ABSENT]

    @property
    def alone(self) -> Subgraph:
        """Its subgraph without the other operators."""
        return replace(self._subgraph, operators=(self._operator,))

    @property
    def readers(self) -> set[str]:
        """The names of the operators that read its outputs."""
        written = set(self._operator.outputs)
        return {each.name for each in self._subgraph.operators if not written.isdisjoint(each.inputs)}

    @property
    def only_reader(self) -> "Operation | None":
        """The operator that reads its output, if nothing else does, the subgraph's caller included."""
        written, operators = set(self._operator.outputs), enumerate(self._subgraph.operators)
        reads = [index for index, each in operators for tensor in each.inputs if tensor in written]
        is_alone = len(reads) == 1 and written.isdisjoint(self._subgraph.outputs)
        return Operation(self._subgraph, reads[0]) if is_alone else None

    def has_input(self, position: int) -> bool:
        """`inputs` leaves out the absent ones, so it cannot tell."""
        return self._operator.inputs[position : position + 1] not in ((), (ABSENT,))

    def has(self, *dtypes: type) -> bool:
        return any(tensor.dtype in dtypes for tensor in self.inputs + self.outputs)

    @property
    def is_quantized(self) -> bool:
        codes = (tensor for tensor in self.inputs + self.outputs if tensor.dtype.itemsize <= 2)
        return any(tensor.quantization or tensor.block_quantization for tensor in codes)

    @property
    def has_channel_scales(self) -> bool:
        return any(x.quantization and x.quantization.per_channel for x in self.inputs)

    @property
    def has_output_offset(self) -> bool:
        return any(x.quantization and x.quantization.zero_point for x in self.outputs)

    @property
    def changes_scale(self) -> bool:
        """Whether its output is quantised otherwise than its first data input."""
        data = self.inputs[min(facts_of(self.name).data, default=0) :]
        ends = [x.quantization for x in data[:1] + self.outputs]
        return len({end and (end.scale, end.zero_point) for end in ends}) > 1

    @property
    def is_hybrid(self) -> bool:
        """Whether it takes float32 data and quantised weights."""
        return self.is_quantized and all(
            any(tensor.dtype == np.float32 for tensor in side) for side in (self.inputs, self.outputs)
        )


@dataclass(frozen=True)
class Arithmetic:
    name: str
    verification: str
    """How it was checked against the real thing."""
    refine: "Callable[[Arithmetic, Operation], Arithmetic | None] | None" = None
    """Returns the choices for one operator, or None if there is no model of the target's."""
    half: Half | None = None
    halves_codes: bool = False
    """Whether `half` holds for quantised tensors too, and not only for float32 ones."""

    rounding: Rounding = Rounding.DOUBLE
    fully_connected_rounding: Rounding = Rounding.FLOAT64
    derivation: Derivation = Derivation.DOUBLE
    bounds_round_to_even: bool = False
    """For the codes at which a fused activation clamps."""
    fuses_products: bool = False
    """Whether a * b + c rounds only once where a table is filled, as compilers for Arm have it."""
    quantize_rows: Callable[..., Any] | None = None
    """Takes the place of both ways in which a dynamic-range operator quantises its input."""
    lowering: Callable[..., Any] | None = None
    """Takes the place of the registered lowering."""

    is_modelled: bool = True
    caution: str | None = None
    """A fault of the target's that this reproduces."""

    def for_operator(self, subgraph: Subgraph, index: int) -> "Arithmetic":
        """Return what computes one operator: these choices, refined, or else the reference's."""
        if not (self.refine or self.half):
            return self
        operation = Operation(subgraph, index)
        is_halved = operation.has(np.float32) or (self.halves_codes and operation.is_quantized)
        # Rounding the limits of a RANGE would change its length. Its readers round its result.
        rounded = self if is_halved and operation.name != "RANGE" else replace(self, half=None)
        refined = self.refine(rounded, operation) if self.refine else rounded
        if refined is not None:
            return refined
        note = f"there is no model of how {self.name} computes this, so it is computed as the reference does"
        return replace(REFERENCE, verification=note, half=rounded.half, is_modelled=False)

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "precision": str(self.half or "fp32"),
            "modelled": self.is_modelled,
            "verification": self.verification,
            "caution": self.caution,
        }


REFERENCE = Arithmetic("reference", "tested against LiteRT 2.4's reference kernels; integers to the bit")
ON_LITERT = Arithmetic("litert", "computed by LiteRT itself")
"""What a result says of an operator that falls back."""
