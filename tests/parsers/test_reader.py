import mmap
import re
import struct
import sys
import tracemalloc

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.parsers.samples import dense_model, edited, exotic_model, pack, plain, unpack
from tests.support.corpus import corpus_models
from tests.support.models import ModelBuilder
from tfemu.errors import InputError, ModelError
from tfemu.parsers.constants import constant_array
from tfemu.parsers.enums import BuiltinOperator
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model

TENSORS = "subgraphs.0.tensors"


def items(vector):
    return () if vector is None else tuple(np.asarray(vector).tolist())


def text(value):
    return (value or b"").decode()


def assert_same_options(record, operator):
    expected = operator.builtinOptions or operator.builtinOptions2
    if expected is None:
        assert record is None
        return
    assert f"{type(record).__name__}T" == type(expected).__name__
    for (name, value), (their_name, theirs) in zip(
        record._asdict().items(), vars(expected).items(), strict=True
    ):
        assert name.replace("_", "") == their_name.lower()
        if isinstance(value, str):
            assert value == text(theirs)
        elif isinstance(value, bytes | tuple):
            assert tuple(value) == items(theirs)
        else:
            assert value == theirs


def assert_same_tensor(tensor, expected, tables, content):
    assert (tensor.name, tensor.shape, tensor.type) == (
        text(expected.name),
        items(expected.shape),
        expected.type,
    )
    assert (tensor.is_variable, tensor.has_rank) == (expected.isVariable, expected.hasRank)
    assert (tensor.shape_signature or ()) == items(expected.shapeSignature)

    buffer = tables.buffers[expected.buffer]
    inline = b"" if buffer.data is None else bytes(buffer.data)
    assert bytes(tensor.data or b"") == (
        content[buffer.offset :][: buffer.size] if buffer.offset > 1 else inline
    )

    parameters = expected.quantization or schema.QuantizationParametersT()
    assert items(tensor.quantization and tensor.quantization.scales) == items(parameters.scale)
    if tensor.quantization:
        assert set(items(tensor.quantization.zero_points)) == set(items(parameters.zeroPoint) or [0])
        if tensor.quantization.per_channel and len(tensor.shape) > 1:
            assert tensor.quantization.axis == parameters.quantizedDimension
    if details := parameters.details:
        blocks = tensor.block_quantization
        assert (blocks.scales, blocks.zero_points) == (details.scales, details.zeroPoints)
        assert blocks.block_size == details.blockSize
    if expected.sparsity:
        assert_same_sparsity(tensor.sparsity, expected.sparsity)


def assert_same_sparsity(sparsity, expected):
    assert sparsity.traversal_order == items(expected.traversalOrder)
    assert sparsity.block_map == items(expected.blockMap)
    for level, theirs in zip(sparsity.levels, expected.dimMetadata, strict=True):
        assert level.dense_size == theirs.denseSize
        assert items(level.segments) == items(theirs.arraySegments and theirs.arraySegments.values)
        assert items(level.indices) == items(theirs.arrayIndices and theirs.arrayIndices.values)


def assert_same_operator(operator, expected, tables):
    code = tables.operatorCodes[expected.opcodeIndex]
    assert BuiltinOperator[operator.code] == max(code.builtinCode, code.deprecatedBuiltinCode)
    assert (operator.version, operator.custom_code) == (code.version, text(code.customCode))
    assert (operator.inputs, operator.outputs) == (items(expected.inputs), items(expected.outputs))
    assert operator.intermediates == items(expected.intermediates)
    assert tuple(operator.custom_options) == items(expected.customOptions)
    assert_same_options(operator.options, expected)


def assert_reads_as_litert(content):
    model, tables = read_model(content), unpack(content)
    assert model.description == text(tables.description)
    assert set(model.metadata) == {text(entry.name) for entry in tables.metadata or ()}
    for signature, expected in zip(model.signatures, tables.signatureDefs or (), strict=True):
        assert (signature.key, signature.subgraph) == (text(expected.signatureKey), expected.subgraphIndex)
        assert signature.inputs == {text(entry.name): entry.tensorIndex for entry in expected.inputs or ()}
        assert signature.outputs == {text(entry.name): entry.tensorIndex for entry in expected.outputs or ()}
    for subgraph, expected in zip(model.subgraphs, tables.subgraphs, strict=True):
        assert (subgraph.inputs, subgraph.outputs) == (items(expected.inputs), items(expected.outputs))
        for tensor, theirs in zip(subgraph.tensors, expected.tensors or (), strict=True):
            assert_same_tensor(tensor, theirs, tables, content)
        for operator, theirs in zip(subgraph.operators, expected.operators or (), strict=True):
            assert_same_operator(operator, theirs, tables)


@pytest.mark.parametrize("path", corpus_models())
def test_real_models_read_as_with_literts_schema(path):
    assert_reads_as_litert(path.read_bytes())


@pytest.mark.parametrize("make", [dense_model, exotic_model])
def test_models_from_another_writer_read_as_with_literts_schema(make):
    assert_reads_as_litert(pack(unpack(write_model(make()))))


def test_every_kind_of_source_gives_the_same_model(tmp_path):
    model = dense_model()
    content = write_model(model)
    path = tmp_path / "model.tflite"
    path.write_bytes(content)
    strided = memoryview(np.repeat(np.frombuffer(content, np.uint8), 2))[::2]
    for source in path, str(path), content, bytearray(content), memoryview(content), strided:
        assert plain(read_model(source)) == plain(model)
    assert read_model(model) is model
    holder = read_model(path).subgraphs[0].tensors[1].data.obj
    assert isinstance(holder, bytes if sys.platform == "win32" else mmap.mmap)
    with pytest.raises(InputError, match="path or bytes, not int"):
        read_model(3)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (f"{TENSORS}.2.quantization.quantizedDimension", 3),
        (f"{TENSORS}.0.quantization.quantizedDimension", 3),
        (f"{TENSORS}.1.quantization.zeroPoint", [0]),
        (f"{TENSORS}.1.quantization.zeroPoint", None),
        (f"{TENSORS}.0.shapeSignature", []),
        (f"{TENSORS}.0.buffer", 1),
        ("buffers.0.data", []),
        ("buffers.1.offset", 1),
        ("operatorCodes.0.builtinCode", 0),
        ("operatorCodes.0.deprecatedBuiltinCode", 0),
        ("operatorCodes.0.customCode", "stray"),
    ],
)
def test_a_converters_quirk_reads_like_the_clean_file(path, value):
    assert plain(read_model(edited(dense_model(), path, value))) == plain(dense_model())


def test_an_empty_list_of_scales_is_no_quantisation():
    model = read_model(edited(dense_model(), f"{TENSORS}.0.quantization.scale", []))
    assert model.subgraphs[0].tensors[0].quantization is None


def test_an_empty_tensor_is_constant_only_if_nothing_gives_it_a_value():
    b = ModelBuilder()
    x, empty, y = b.input([0], np.int8), b.tensor([0], np.int8), b.tensor([0], np.int8)
    b.op("ADD", [x, empty], [y])
    tensors = read_model(b.build([y])).subgraphs[0].tensors
    assert [tensor.is_constant for tensor in tensors] == [False, True, False]


def test_custom_options_may_follow_the_flatbuffer():
    tables = unpack(write_model(exotic_model()))
    operator = tables.subgraphs[0].operators[0]
    operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = 8192, 5
    model = read_model(pack(tables).ljust(8192) + b"large")
    assert model.subgraphs[0].operators[0].custom_options == b"large"


def test_gigabytes_of_trailing_weights_are_not_copied(tmp_path):
    size = 3 << 30
    b = ModelBuilder()
    tables = unpack(b.build([b.constant(np.int8([[1]]))]))
    tables.subgraphs[0].tensors[0].shape = [3, 1 << 30]
    tables.buffers[1] = schema.BufferT(offset=4096, size=size)
    path = tmp_path / "large.tflite"
    with path.open("wb") as file:
        file.write(pack(tables))
        file.seek(4096 + size - 1)
        file.write(b"\x07")

    tracemalloc.start()
    try:
        weights = constant_array(read_model(path).subgraphs[0].tensors[0])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert weights[-1, -1] == 7
    assert peak < 1 << 20


def test_many_tables_that_share_one_long_string_are_refused():
    b = ModelBuilder()
    inputs = [b.input([1], np.int8, name="x" * 100_000 if i == 0 else "short") for i in range(200)]
    content = bytearray(b.build(inputs))
    subgraph = schema.Model.GetRootAs(content).Subgraphs(0)
    tables = [subgraph.Tensors(index)._tab for index in inputs]
    names = [table.Pos + table.Offset(10) for table in tables]
    for name in names:
        struct.pack_into("<I", content, name, tables[0].Indirect(names[0]) - name)
    with pytest.raises(ModelError, match=re.escape(f"far more than its {len(content):,} bytes")):
        read_model(content)
