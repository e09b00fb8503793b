"""Bytes to a validated Model. Converters' quirks end here."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakSet

import numpy as np

from tfemu.errors import InputError, ModelError
from tfemu.limits import Limit, within_memory
from tfemu.parsers import options
from tfemu.parsers.containers.origin import Origin, file_content, find_model, split_name
from tfemu.parsers.enums import BuiltinOperator, DimensionType, TensorType
from tfemu.parsers.external import ExternalWeights
from tfemu.parsers.flatbuffer import SCHEMA_VERSION, Decoder, Table
from tfemu.parsers.model import (
    Array,
    BlockQuantization,
    Model,
    Operator,
    Quantization,
    Shape,
    Signature,
    SparseLevel,
    Sparsity,
    Subgraph,
    Tensor,
)
from tfemu.parsers.validate import check_index, describe_tensor, located, validate

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Model

_OPERATOR_NAMES = {code.value: code.name for code in BuiltinOperator}
_TENSOR_TYPES = {kind.value: kind for kind in TensorType}
_AS_READ: WeakSet[Model] = WeakSet()


def read_model(source: ModelSource) -> Model:
    """Return the model in a file or in bytes, without copying its weights, or raise ModelError.

    Either may be a container. `FILE:NAME` chooses among its models.
    """
    if isinstance(source, Model):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        view = memoryview(source)
        return _read(view.cast("B").toreadonly() if view.c_contiguous else memoryview(view.tobytes()))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a model must be a path or bytes, not {type(source).__name__}")
    try:
        file, name = split_name(Path(source))
        return _read(file_content(file), file, name)
    except ModelError as error:
        raise located(error, os.fspath(source)) from None


@within_memory()
def _read(data: memoryview, file: Path | None = None, name: str | None = None) -> Model:
    model = _Reader(*find_model(data, file, name)).model()
    validate(model)
    _AS_READ.add(model)
    return model


def is_as_read(model: Model) -> bool:
    """Tell whether its `source` says all of it. A changed copy of a model keeps the original's."""
    return model in _AS_READ and not model.external_weights


class _Reader:
    def __init__(self, data: memoryview, origin: Origin) -> None:
        self._data, self._origin = data, origin
        self._decoder = Decoder(data)
        self._root = self._decoder.root()
        if self._root["version"] != SCHEMA_VERSION:
            raise ModelError(f"the schema's version is {self._root['version']}, not {SCHEMA_VERSION}")
        self._codes = list(self._root["operator_codes"])
        self._buffers = [self._buffer(table) for table in self._root["buffers"]] or [None]
        self._external = ExternalWeights(
            [table["name"] for table in self._root["external_buffer_groups"]],
            {table["id"]: table for table in self._root["external_buffers"]},
            origin,
        )

    def model(self) -> Model:
        subgraphs = list(self._root["subgraphs"])
        Limit.OPERATORS.check(sum(len(table["operators"]) for table in subgraphs), "the model")
        return Model(
            subgraphs=tuple(self._subgraph(index, table) for index, table in enumerate(subgraphs)),
            signatures=tuple(_signature(table) for table in self._root["signature_defs"]),
            description=self._root["description"],
            metadata={table["name"]: self._metadata(table) for table in self._root["metadata"]},
            source=self._data,
            origin=self._origin,
            external_weights=self._external.names,
            has_trailing_weights=any(table["offset"] > 1 for table in self._root["buffers"]),
        )

    def _buffer(self, table: Table) -> memoryview | None:
        # Large models keep their weights after the flatbuffer. An offset of 1 is a placeholder.
        data = self._decoder.span(table["offset"], table["size"]) if table["offset"] > 1 else table["data"]
        return data or None

    def _metadata(self, table: Table) -> memoryview:
        check_index(table["buffer"], len(self._buffers), f"metadata {table['name']!r}: buffer")
        return self._buffers[table["buffer"]] or memoryview(b"")

    def _subgraph(self, number: int, table: Table) -> Subgraph:
        operators = []
        for index, entry in enumerate(table["operators"]):
            try:
                operators.append(self._operator(entry))
            except ModelError as error:
                raise located(error, f"operator {index} of subgraph {number}") from None

        inputs = set(table["inputs"])
        written = {index for operator in operators for index in operator.outputs}
        tensors = []
        for index, entry in enumerate(table["tensors"]):
            try:
                tensors.append(_tensor(entry, self._tensor_data(entry, index in inputs, index in written)))
            except ModelError as error:
                raise located(error, describe_tensor(number, index, entry["name"])) from None
        return Subgraph(tuple(tensors), tuple(operators), table["inputs"], table["outputs"], table["name"])

    def _tensor_data(self, table: Table, is_input: bool, is_written: bool) -> memoryview | None:
        if table["external_buffer"]:
            return self._external.buffer(table["external_buffer"])
        check_index(table["buffer"], len(self._buffers), "buffer")
        if is_input:
            return None  # Some converters store a placeholder for an input.
        data = self._buffers[table["buffer"]]
        if data is None and 0 in table["shape"] and not is_written and not table["is_variable"]:
            return memoryview(b"")  # The file cannot tell an empty constant from no constant.
        return data

    def _operator(self, table: Table) -> Operator:
        check_index(table["opcode_index"], len(self._codes), "operator code")
        code = self._codes[table["opcode_index"]]
        # Old files fill in only the first field, and some new ones only the second.
        number = max(code["deprecated_builtin_code"], code["builtin_code"])
        if number not in _OPERATOR_NAMES:
            raise ModelError(f"builtin code {number} is unknown: the file is damaged, or newer than tfemu")
        custom_options = table["custom_options"]
        if table["large_custom_options_offset"] > 1:
            custom_options = self._decoder.span(
                table["large_custom_options_offset"], table["large_custom_options_size"]
            )
        return Operator(
            code=_OPERATOR_NAMES[number],
            inputs=table["inputs"],
            outputs=table["outputs"],
            options=self._options(table["builtin_options"] or table["builtin_options_2"]),
            version=code["version"],
            custom_code=code["custom_code"] if number == BuiltinOperator.CUSTOM else "",
            custom_options=self._decoder.copy(custom_options),
            intermediates=table["intermediates"],
        )

    def _options(self, member: tuple[str, Table] | None) -> tuple[Any, ...] | None:
        if member is None:
            return None
        name, table = member
        values = (self._decoder.copy(v) if isinstance(v, memoryview) else v for v in table.values())
        record: tuple[Any, ...] = getattr(options, name)(*values)
        return record


def _tensor(table: Table, data: memoryview | None) -> Tensor:
    if table["type"] not in _TENSOR_TYPES:
        raise ModelError(f"type {table['type']} is unknown: the file is damaged, or newer than tfemu")
    shape, signature, parameters = table["shape"], table["shape_signature"], table["quantization"]
    return Tensor(
        name=table["name"],
        shape=shape,
        type=_TENSOR_TYPES[table["type"]],
        data=data,
        quantization=parameters and _quantization(parameters, shape),
        block_quantization=parameters and _block_quantization(parameters["details"]),
        sparsity=table["sparsity"] and _sparsity(table["sparsity"]),
        is_variable=table["is_variable"],
        shape_signature=signature or None,
        has_rank=table["has_rank"],
    )


def _quantization(table: Table, shape: Shape) -> Quantization | None:
    count = len(table["scale"])
    if count == 0:
        return None
    zero_points = table["zero_point"]
    if len(zero_points) != count and len(zero_points) <= 1:
        zero_points = np.full(count, zero_points[0] if len(zero_points) else 0)
    axis = table["quantized_dimension"]
    # Old converters give a bias the axis of its weights. With one scale the axis means nothing.
    if len(shape) == 1 or (count == 1 and not 0 <= axis < len(shape)):
        axis = 0
    return Quantization(_frozen(table["scale"], np.float32), _frozen(zero_points, np.int64), axis)


def _frozen(values: Sequence[Any] | Array, dtype: type[np.generic]) -> Array:
    array = np.array(values, dtype)
    array.flags.writeable = False
    return array


def _block_quantization(details: tuple[str, Table] | None) -> BlockQuantization | None:
    if details is None or details[0] == "CustomQuantization":
        return None
    table = details[1]
    return BlockQuantization(
        table["scales"],
        table["zero_points"],
        table["block_size"],
        block_shape=table.get("block_shape", ()),
        axes=table.get("quantized_dimensions"),
    )


def _sparsity(table: Table) -> Sparsity:
    levels = tuple(_sparse_level(level) for level in table["dim_metadata"])
    return Sparsity(table["traversal_order"], table["block_map"], levels)


def _sparse_level(table: Table) -> SparseLevel:
    if table["format"] == DimensionType.DENSE:
        return SparseLevel(table["dense_size"])
    members = table["array_segments"], table["array_indices"]
    if table["format"] != DimensionType.SPARSE_CSR or None in members:
        raise ModelError(f"a sparse level of format {table['format']} lacks valid segments or indices")
    segments, indices = (_frozen(vector["values"], np.int32) for _, vector in members)
    return SparseLevel(table["dense_size"], segments, indices)


def _signature(table: Table) -> Signature:
    return Signature(
        key=table["signature_key"],
        subgraph=table["subgraph_index"],
        inputs={entry["name"]: entry["tensor_index"] for entry in table["inputs"]},
        outputs={entry["name"]: entry["tensor_index"] for entry in table["outputs"]},
    )
