"""A Model to the bytes of a `.tflite` file."""

from collections.abc import Mapping
from typing import Any

from tfemu.errors import ModelError
from tfemu.parsers.appended import append_files, appended_files
from tfemu.parsers.enums import BuiltinOperator, DimensionType
from tfemu.parsers.flatbuffer import ALIGNMENT, SCHEMA_VERSION, Table, encode
from tfemu.parsers.layouts import UNIONS
from tfemu.parsers.model import (
    BlockQuantization,
    Model,
    Operator,
    Signature,
    SparseLevel,
    Sparsity,
    Subgraph,
    Tensor,
)

# A flatbuffer ends at 2 GiB. Beyond this many bytes, the weights follow it instead.
_INLINE_BYTES = 1 << 30
_NEWER_OPTIONS = frozenset(UNIONS["BuiltinOptions2"].values())


def write_model(model: Model) -> bytes:
    """Return the model as a file, with every buffer aligned to 16 bytes. It is not validated.

    The files that were appended to the model's source are appended again, unless their zip is damaged.
    """
    try:
        files = appended_files(model)
    except ModelError:
        files = {}  # The model runs without them, so only a caller that needs them should fail.
    return append_files(_flatbuffer(model), files)


def _flatbuffer(model: Model) -> bytes:
    writer = _Writer()
    root = writer.model(model)
    total = sum(len(data) + ALIGNMENT for data in writer.buffers)
    if total > _INLINE_BYTES:
        return _encode_with_trailing_buffers(root, writer.buffers)
    return encode(root | {"buffers": [{}, *({"data": data} for data in writer.buffers)]}, total)


def _encode_with_trailing_buffers(root: Table, buffers: list[memoryview]) -> bytes:
    # Offsets have a fixed width, so placeholders give the flatbuffer its final size.
    tables = [{"offset": 1, "size": len(data)} for data in buffers]
    root = root | {"buffers": [{}, *tables]}
    position = len(encode(root))
    pieces: list[bytes | memoryview] = []
    for table, data in zip(tables, buffers, strict=True):
        padding = -position % ALIGNMENT
        table["offset"] = position + padding
        pieces += [bytes(padding), data]
        position += padding + len(data)
    return b"".join([encode(root), *pieces])


class _Writer:
    """Turns records into tables, and numbers the buffers and operator codes that they share."""

    def __init__(self) -> None:
        self.buffers: list[memoryview] = []
        self._buffer_numbers: dict[int, int] = {}
        self._codes: dict[tuple[str, str, int], int] = {}

    def model(self, model: Model) -> Table:
        subgraphs = [self._subgraph(subgraph) for subgraph in model.subgraphs]
        return {
            "version": SCHEMA_VERSION,
            "operator_codes": [_operator_code(*key) for key in self._codes],
            "subgraphs": subgraphs,
            "description": model.description,
            "metadata": [
                {"name": name, "buffer": self._buffer(data)} for name, data in model.metadata.items()
            ],
            "signature_defs": [_signature(signature) for signature in model.signatures],
        }

    def _buffer(self, data: memoryview | None) -> int:
        if data is None:
            # By convention, the first buffer is empty. An empty constant needs one of its own, without
            # which LiteRT takes it for a run-time tensor.
            return 0
        if id(data) not in self._buffer_numbers:
            self.buffers.append(data)
            self._buffer_numbers[id(data)] = len(self.buffers)
        return self._buffer_numbers[id(data)]

    def _subgraph(self, subgraph: Subgraph) -> Table:
        return {
            "tensors": [self._tensor(tensor) for tensor in subgraph.tensors],
            "inputs": subgraph.inputs,
            "outputs": subgraph.outputs,
            "operators": [self._operator(operator) for operator in subgraph.operators],
            "name": subgraph.name,
        }

    def _tensor(self, tensor: Tensor) -> Table:
        return {
            "shape": tensor.shape,
            "type": tensor.type,
            "buffer": self._buffer(tensor.data),
            "name": tensor.name,
            "quantization": _quantization(tensor),
            "is_variable": tensor.is_variable,
            "sparsity": tensor.sparsity and _sparsity(tensor.sparsity),
            "shape_signature": tensor.shape_signature,
            "has_rank": tensor.has_rank,
        }

    def _operator(self, operator: Operator) -> Table:
        key = operator.code, operator.custom_code, operator.version
        return {
            "opcode_index": self._codes.setdefault(key, len(self._codes)),
            "inputs": operator.inputs,
            "outputs": operator.outputs,
            "custom_options": operator.custom_options or None,
            "intermediates": operator.intermediates or None,
            **_options(operator.options),
        }


def _operator_code(code: str, custom_code: str, version: int) -> Table:
    number = BuiltinOperator[code]
    return {
        "deprecated_builtin_code": min(number, BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES),
        "builtin_code": number,
        "custom_code": custom_code if code == "CUSTOM" else None,
        "version": version,
    }


def _options(record: Any) -> Table:
    if record is None:
        return {}
    name = type(record).__name__
    # LiteRT takes the mere presence of some byte vectors as a request, so empty ones are left out.
    table = {
        field: value for field, value in record._asdict().items() if not isinstance(value, bytes) or value
    }
    return {"builtin_options_2" if name in _NEWER_OPTIONS else "builtin_options": (name, table)}


def _quantization(tensor: Tensor) -> Table | None:
    table: Table = {}
    if tensor.quantization is not None:
        table["scale"] = tensor.quantization.scales
        table["zero_point"] = tensor.quantization.zero_points
        table["quantized_dimension"] = tensor.quantization.axis
    if tensor.block_quantization is not None:
        table["details"] = _block_quantization(tensor.block_quantization)
    return table or None


def _block_quantization(blocks: BlockQuantization) -> tuple[str, Table]:
    table: Table = {
        "scales": blocks.scales,
        "zero_points": blocks.zero_points,
        "block_size": blocks.block_size,
    }
    if blocks.axes is not None:
        return "MultiAxisQuantization", table | {"quantized_dimensions": blocks.axes}
    return "BlockwiseQuantization", table | {"block_shape": blocks.block_shape or None}


def _sparsity(sparsity: Sparsity) -> Table:
    return {
        "traversal_order": sparsity.traversal_order,
        "block_map": sparsity.block_map or None,
        "dim_metadata": [_sparse_level(level) for level in sparsity.levels],
    }


def _sparse_level(level: SparseLevel) -> Table:
    if level.segments is None:
        return {"dense_size": level.dense_size}
    return {
        "format": DimensionType.SPARSE_CSR,
        "dense_size": level.dense_size,
        "array_segments": ("Int32Vector", {"values": level.segments}),
        "array_indices": ("Int32Vector", {"values": level.indices}),
    }


def _signature(signature: Signature) -> Table:
    return {
        "inputs": _tensor_map(signature.inputs),
        "outputs": _tensor_map(signature.outputs),
        "signature_key": signature.key,
        "subgraph_index": signature.subgraph,
    }


def _tensor_map(indices: Mapping[str, int]) -> list[Table]:
    return [{"name": name, "tensor_index": index} for name, index in indices.items()]
