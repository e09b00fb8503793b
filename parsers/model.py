"""A `.tflite` model as immutable records. Weights stay in the file's mapping."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from tfemu.parsers.enums import TensorType

if TYPE_CHECKING:
    from tfemu.parsers.containers.origin import Origin

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
OptionsT = TypeVar("OptionsT", bound=tuple[Any, ...])

ABSENT = -1
"""The tensor index of an optional operand that is left out."""

# Types narrower than a byte are unpacked to one. A resource is its handle.
_DTYPE_NAMES = {
    TensorType.STRING: "object",
    TensorType.RESOURCE: "int32",
    TensorType.VARIANT: "object",
    TensorType.INT4: "int8",
    TensorType.INT2: "int8",
    TensorType.UINT4: "uint8",
    TensorType.BFLOAT16: "uint16",
    TensorType.FLOAT8_E4M3FN: "uint8",
    TensorType.FLOAT8_E5M2: "uint8",
}
DTYPES: Mapping[TensorType, np.dtype[Any]] = {
    kind: np.dtype(_DTYPE_NAMES.get(kind, kind.name.lower())) for kind in TensorType
}


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (code - zero point), for the whole tensor or for each index along `axis`.

    There is at least one scale, and as many zero points as scales.
    """

    scales: NDArray[np.float32]
    zero_points: NDArray[np.int64]
    axis: int = 0

    @property
    def per_channel(self) -> bool:
        return len(self.scales) > 1

    @property
    def scale(self) -> float:
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0])


@dataclass(frozen=True)
class BlockQuantization:
    """A scale for each run of `block_size` values on the last axis, held in another tensor."""

    scales: int
    zero_points: int
    block_size: int
    block_shape: Shape = ()
    """The block's extent on every axis, if the file gives one."""
    axes: tuple[int, ...] | None = None
    """Set only for the schema's multi-axis form, in which the scales vary along these axes."""


@dataclass(frozen=True, eq=False)
class SparseLevel:
    """One level of a sparse tensor's traversal: dense, or compressed if it has segments."""

    dense_size: int
    segments: Array | None = None
    indices: Array | None = None


@dataclass(frozen=True, eq=False)
class Sparsity:
    traversal_order: tuple[int, ...]
    block_map: tuple[int, ...]
    levels: tuple[SparseLevel, ...]


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: Shape
    type: TensorType
    data: memoryview | None = None
    """The stored bytes of a constant; `parsers.constants` decodes them."""
    quantization: Quantization | None = None
    block_quantization: BlockQuantization | None = None
    sparsity: Sparsity | None = None
    is_variable: bool = False
    shape_signature: Shape | None = None
    """The shape with -1 for each axis that may be resized."""
    has_rank: bool = False
    stored_shape: Shape | None = None
    """The file's shape, where inference has found another."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self.type]

    @property
    def type_name(self) -> str:
        return self.type.name.lower()

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.data is not None and not self.is_variable


@dataclass(frozen=True, eq=False)
class Operator:
    code: str
    """The builtin's name, such as CONV_2D, or CUSTOM."""
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: tuple[Any, ...] | None = None
    """A record from `parsers.options`."""
    version: int = 1
    custom_code: str = ""
    custom_options: bytes = b""
    intermediates: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return self.custom_code if self.code == "CUSTOM" else self.code

    def options_as(self, kind: type[OptionsT]) -> OptionsT:
        """Return the options. Like TFLite, take a missing table or one of another kind as defaults."""
        return self.options if isinstance(self.options, kind) else kind()


@dataclass(frozen=True, eq=False)
class Subgraph:
    """Tensors, and operators in an order in which each comes after those that it reads from."""

    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    name: str = ""


@dataclass(frozen=True, eq=False)
class Signature:
    key: str
    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@dataclass(frozen=True, eq=False)
class Model:
    subgraphs: tuple[Subgraph, ...]
    signatures: tuple[Signature, ...] = ()
    description: str = ""
    metadata: Mapping[str, memoryview] = field(default_factory=dict)
    source: memoryview | None = None
    """The whole file, if the model was read from one. A zip of label files may end it."""
    origin: "Origin | None" = None
    external_weights: tuple[str, ...] = ()
    """The files or sections that hold weights which `source` lacks."""
    has_trailing_weights: bool = False
    """Whether `source` keeps buffers after its flatbuffer, as large files must."""
