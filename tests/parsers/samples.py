"""Models that use every part of the format, and ways to compare and damage them."""

import dataclasses
import io
import zipfile
from collections.abc import Mapping

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import Builder

from tests.support.models import ModelBuilder
from tfemu.errors import ModelError
from tfemu.parsers import options
from tfemu.parsers.appended import appended_files
from tfemu.parsers.constants import constant_array
from tfemu.parsers.enums import TensorType
from tfemu.parsers.extract import extract
from tfemu.parsers.model import BlockQuantization, Signature, SparseLevel, Sparsity, Tensor
from tfemu.parsers.reader import read_model
from tfemu.parsers.validate import scale_warnings
from tfemu.parsers.writer import write_model

SPARSE_VALUES = np.array([[1, 0, 2, 3], [0, 4, 0, 0], [0, 0, 5, 0], [0, 0, 0, 6]], np.float32)


def sparse_tensor():
    """SPARSE_VALUES in blocks of 2 by 2."""
    rows = SparseLevel(0, np.array([0, 2, 3], np.int32), np.array([0, 1, 1], np.int32))
    sparsity = Sparsity((0, 1, 2, 3), (0, 1), (SparseLevel(2), rows, SparseLevel(2), SparseLevel(2)))
    stored = np.array([1, 0, 0, 4, 2, 3, 0, 0, 5, 0, 0, 6], np.float32)
    return Tensor("sparse", (4, 4), TensorType.FLOAT32, memoryview(stored.tobytes()), sparsity=sparsity)


def dense_model():
    """Tensors: 0 input, 1 weights, 2 bias, 3 hidden, 4 output."""
    b = ModelBuilder()
    x = b.input([1, 4], np.int8, scale=0.5, name="x")
    weights = b.constant(np.arange(8, dtype=np.int8).reshape(2, 4), scale=[0.5, 0.25], name="weights")
    bias = b.constant(np.int32([3, -3]), scale=[0.25, 0.125], name="bias")
    hidden = b.tensor([1, 2], np.int8, scale=1, name="hidden")
    y = b.tensor([1, 2], np.int8, scale=1, name="y")
    b.op("FULLY_CONNECTED", [x, weights, bias], [hidden], options.FullyConnectedOptions())
    b.op("RELU", [hidden], [y])
    return b.model([y], signatures=[Signature("main", 0, {"x": x}, {"y": y})])


def unary_subgraph(code, operator_options=None):
    b = ModelBuilder()
    x, y = b.input([2], np.float32), b.tensor([2], np.float32)
    b.op(code, [x], [y], operator_options)
    return b.subgraph([y])


def branching_model():
    """NEG, then an IF between subgraphs 3 (ABS) and 2 (SQUARE). Nothing calls subgraph 1."""
    b = ModelBuilder()
    condition, x = b.input([1], np.bool_), b.input([2], np.float32)
    negated, y = b.tensor([2], np.float32), b.tensor([2], np.float32)
    b.op("NEG", [x], [negated])
    b.op("IF", [condition, negated], [y], options.IfOptions(3, 2))
    return b.model([y], *map(unary_subgraph, ["EXP", "SQUARE", "ABS"]))


def exotic_model():
    b = ModelBuilder()
    b.constant(np.float32([0]), name="unused")
    x = b.input([1, 4], np.float32, shape_signature=[-1, 4])
    scales = b.constant(np.ones((2, 2), np.float16))
    codes = b.constant(np.arange(-4, 4).reshape(2, 4), type=TensorType.INT4)
    b.tensors[codes] = dataclasses.replace(
        b.tensors[codes], block_quantization=BlockQuantization(scales, -1, 2)
    )
    operands = [
        x,
        None,
        codes,
        b.add_tensor(sparse_tensor()),
        b.constant([b"one", b"", b"three"]),
        b.constant(np.zeros((0, 3), np.int32)),
        b.tensor([2], np.int16, scale=0.1, is_variable=True),
    ]
    inner = b.tensor([1], np.int8, scale=0.5, zero_point=-3)
    hidden, y = b.tensor([2], np.float32), b.tensor([2], np.float32)
    b.op("Mine", operands, [hidden], version=3, custom_options=b"\x01\x02", intermediates=[inner])
    b.op("STABLEHLO_COMPOSITE", [hidden], [y], options.StableHLOCompositeOptions("odml.abs", 1, b"\x00\x07"))
    model = b.model([y], unary_subgraph("ABS"))
    return dataclasses.replace(model, description="exotic é", metadata={"note": memoryview(b"hello")})


def with_zip(content, files, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO(content)
    with zipfile.ZipFile(file, "a", compression) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return file.getvalue()


def unpack(content):
    return schema.ModelT.InitFromPackedBuf(content, 0)


def pack(tables):
    builder = Builder()
    builder.Finish(tables.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def edited(model, path, value):
    """Return the model's file with one field set through LiteRT's schema. A path reads like `a.0.b`."""
    tables = parent = unpack(write_model(model))
    *steps, field = path.split(".")
    for step in steps:
        parent = parent[int(step)] if step.isdigit() else getattr(parent, step)
    assert hasattr(parent, field)
    setattr(parent, field, value)
    return pack(tables)


def plain(value):
    """Return a record's contents as values that compare with ==."""
    if dataclasses.is_dataclass(value):
        of_the_file = ("source", "origin", "has_trailing_weights")
        return {name: plain(item) for name, item in vars(value).items() if name not in of_the_file}
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, np.ndarray | memoryview):
        return value.tobytes()
    if isinstance(value, tuple):
        return type(value), [plain(item) for item in value]
    return value


def litert(content):
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    return interpreter


def litert_outputs(content, inputs):
    interpreter = litert(content)
    for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def exercise(content):
    """Return whether the bytes read. If they do, all that trusts a validated model must work."""
    try:
        model = read_model(content)
        appended_files(model)
    except ModelError:
        return False
    scale_warnings(model)
    for number, subgraph in enumerate(model.subgraphs):
        for tensor in subgraph.tensors:
            if tensor.is_constant:
                assert constant_array(tensor).shape == tensor.shape
        extract(model, number, range(len(subgraph.operators)), subgraph.outputs)
    assert len(read_model(write_model(model)).subgraphs) == len(model.subgraphs)
    return True
