"""Small models as expressions. Shapes are inferred, and constants are seeded.

x = f32(2, 3)
pattern(op("ADD", op("NEG", x), const(f32(3))))
"""

import zlib
from dataclasses import dataclass, replace

import numpy as np
from flatbuffers import flexbuffers

from tests.delegate.targets.probe import Probe, data, scaled, stored
from tests.support.models import ModelBuilder
from tfemu.parsers import options as schema_options
from tfemu.parsers.constants import constant_array
from tfemu.parsers.model import Tensor
from tfemu.runtime.inference import infer_shapes

_WINDOW = {"stride_h": 1, "stride_w": 1}
_OPTIONS = {
    "CONV_2D": schema_options.Conv2DOptions(**_WINDOW),
    "DEPTHWISE_CONV_2D": schema_options.DepthwiseConv2DOptions(**_WINDOW, depth_multiplier=1),
    "TRANSPOSE_CONV": schema_options.TransposeConvOptions(**_WINDOW),
    "MAX_POOL_2D": schema_options.Pool2DOptions(**_WINDOW, filter_height=2, filter_width=2),
    "AVERAGE_POOL_2D": schema_options.Pool2DOptions(**_WINDOW, filter_height=2, filter_width=2),
    "SOFTMAX": schema_options.SoftmaxOptions(1.0),
    "BATCH_MATMUL": schema_options.BatchMatMulOptions(),
    "ONE_HOT": schema_options.OneHotOptions(-1),
    "STABLEHLO_COMPOSITE": schema_options.StableHLOCompositeOptions(),
    **dict.fromkeys(
        ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_PROD", "REDUCE_ANY"], schema_options.ReducerOptions()
    ),
}


def f32(*shape):
    return data(shape, "float32")


def i8(*shape):
    return data(shape, "int8", 1 / 64)


def i32(*shape):
    return data(shape, "int32")


def mask(*shape):
    return data(shape, "bool")


def const(tensor, gain=1.0):
    """Return a constant like this tensor, with values that are far apart and never zero."""
    rng = np.random.default_rng(zlib.crc32(_describe(tensor).encode()))
    spread = rng.permutation(np.linspace(0.3, 1.5, tensor.size)) * np.resize([1, -1], tensor.size)
    peak = {"int8": 80, "uint8": 80, "int16": 80, "int4": 4, "int32": 6}.get(tensor.type_name, gain)
    values = spread > 0 if tensor.type_name == "bool" else spread * peak + 128 * (tensor.type_name == "uint8")
    return stored(tensor, values.reshape(tensor.shape))


def weights(*shape, kind="int8", axis=None):
    """Return constant weights that keep the input's range, with a scale for each index along `axis`."""
    gain = 1 / np.sqrt(np.prod(shape[1:]))
    if kind.startswith("float"):
        return const(data(shape, kind), gain)
    scale = gain / (4 if kind == "int4" else 80)
    scales = scale if axis is None else scale * np.linspace(0.8, 1.2, shape[axis])
    return const(scaled(data(shape, kind), scales, 128 * (kind == "uint8"), axis or 0))


@dataclass(frozen=True, eq=False)
class Operation:
    code: str
    operands: tuple
    results: tuple[Tensor, ...]
    """Their types and quantisation."""
    settings: dict


@dataclass(frozen=True)
class Result:
    operation: Operation
    position: int


def op(code, *operands, to=None, **settings):
    """Return the result, or several if `to` is a list. It is like the first operand unless `to` is given.

    A list among the operands is an int32 constant, and the settings are the operator's options.
    """
    operands = tuple(stored(i32(*np.shape(x)), x) if isinstance(x, list | int) else x for x in operands)
    first = (
        operands[0].operation.results[operands[0].position]
        if isinstance(operands[0], Result)
        else operands[0]
    )
    likes = to if isinstance(to, list) else [to or first]
    operation = Operation(code, operands, tuple(replace(each, data=None) for each in likes), settings)
    results = [Result(operation, position) for position in range(len(likes))]
    return results if isinstance(to, list) else results[0]


def pattern(*outputs, subgraphs=()):
    builder, indices, texts = ModelBuilder(), {None: None}, []

    def add(tensor):
        return builder.add_tensor(replace(tensor, name=f"t{len(builder.tensors)}"))

    def visit(value):
        if value in indices:
            return indices[value]
        if isinstance(value, Tensor):
            indices[value] = add(value)
            builder.inputs += [indices[value]] * (not value.is_constant)
            return indices[value]
        operation = value.operation
        reads = [visit(each) for each in operation.operands]
        writes = [add(replace(each, shape=())) for each in operation.results]
        indices.update({Result(operation, position): index for position, index in enumerate(writes)})
        builder.op(operation.code, reads, writes, _options(operation))
        words = [_mention(each, indices) for each in operation.operands]
        words += [
            f"{key}={value}" for key, value in operation.settings.items() if not isinstance(value, bytes)
        ]
        texts.append(f"t{writes[0]}={operation.code}({' '.join(words)})")
        return indices[value]

    results = [visit(each) for each in outputs]
    label = " ".join([*texts, "->", *(f"t{index}" for index in results)])
    return Probe(label, infer_shapes(builder.model(results, *subgraphs)))


def _options(operation):
    record = getattr(schema_options, operation.code.title().replace("_", "") + "Options", lambda: None)
    default = _OPTIONS[operation.code] if operation.code in _OPTIONS else record()
    return default._replace(**operation.settings) if default else None


def _mention(operand, indices):
    if operand is None:
        return "absent"
    if isinstance(operand, Result):
        return f"t{indices[operand]}"
    return _describe(operand) if operand.is_constant else f"t{indices[operand]}:{_describe(operand)}"


def _describe(tensor):
    if tensor.is_constant and tensor.type_name == "int32" and tensor.size <= 8:
        return str(constant_array(tensor).tolist()).replace(" ", "")
    per_axis = "per-axis:" * bool(tensor.quantization and tensor.quantization.per_channel)
    return f"{'const:' * tensor.is_constant}{per_axis}{tensor.type_name}[{'x'.join(map(str, tensor.shape))}]"


def composite(name, *operands, code="NEG", **attributes):
    """Return a composite between two NEGs. Whatever its name, its body is `code` of one operand."""
    body = ModelBuilder()
    body.inputs = [body.add_tensor(replace(each, data=None, name="operand")) for each in operands]
    result = body.add_tensor(replace(operands[0], name="result"))
    body.op(code, body.inputs[:1], [result], _options(Operation(code, (), (), {})))
    settings = {"name": name, "decomposition_subgraph_index": 1}
    settings["composite_attributes"] = bytes(flexbuffers.Dumps(attributes))
    called = op("STABLEHLO_COMPOSITE", op("NEG", operands[0]), *operands[1:], **settings)
    return pattern(op("NEG", called), subgraphs=[body.subgraph([result])])
