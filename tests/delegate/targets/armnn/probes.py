"""Probes of the causes that Arm NN's source shows, beyond those that all targets share."""

from dataclasses import replace
from itertools import product

import numpy as np

from tests.delegate.targets import probes_arithmetic as arithmetic
from tests.delegate.targets import probes_movement as movement
from tests.delegate.targets.probe import Probe, data, ints, probe, scaled, stored
from tests.delegate.targets.probes_arithmetic import MAIN, binary, reduction, unary, weighted
from tests.operators import test_lstm
from tests.support.models import ModelBuilder
from tfemu.parsers import options as o
from tfemu.parsers.constants import constant_bytes
from tfemu.parsers.enums import ActivationFunctionType, Padding
from tfemu.parsers.reader import read_model

FLOAT = "float32"


def edited(original, edit, note):
    """Return a probe with `edit` applied to each tensor."""
    (graph,) = original.model.subgraphs
    tensors = tuple(map(edit, graph.tensors))
    inputs = tuple(at for at in graph.inputs if not tensors[at].is_constant)
    model = replace(original.model, subgraphs=(replace(graph, tensors=tensors, inputs=inputs),))
    return Probe(f"{original.label} {note}", model)


def chain(*links, share=False):
    """Feed each probe's output to the next one's first input. With `share`, equal constants are merged."""
    builder, last, constants = ModelBuilder(), None, {}
    for link in links:
        (graph,) = link.model.subgraphs
        moved = {-1: -1} | ({} if last is None else {graph.inputs[0]: last})
        for index, tensor in enumerate(graph.tensors):
            key = (
                (tensor.shape, tensor.type, bytes(tensor.data)) if share and tensor.is_constant else object()
            )
            if index not in moved and key not in constants:
                constants[key] = builder.add_tensor(replace(tensor, name=f"t{len(builder.tensors)}"))
                builder.inputs += [constants[key]] * (index in graph.inputs)
            moved.setdefault(index, constants.get(key))
        (operator,) = graph.operators
        reads, writes = (tuple(moved[at] for at in side) for side in (operator.inputs, operator.outputs))
        builder.operators.append(replace(operator, inputs=reads, outputs=writes))
        last = writes[0]
    return Probe(" then ".join(link.label for link in links) + " shared" * share, builder.model([last]))


def one_of_each(kind):
    """Yield an ordinary probe of each kind of layer."""
    shape = [1, 4, 4, 2]
    x = data(shape, kind)
    yield from (make(shape, kind) for make in movement.OF_ANY_RANK)
    yield from (unary(code, shape, kind) for code in ("RELU", "ABS", "FLOOR", "LOGICAL_NOT"))
    yield from (binary(code, x, x) for code in ("ADD", "MAXIMUM", "EQUAL", "PRELU", "LOGICAL_AND"))
    yield reduction("REDUCE_MAX", shape, kind, [1])
    yield arithmetic.pool("MAX_POOL_2D", kind)
    yield movement.resize("RESIZE_NEAREST_NEIGHBOR", kind)
    yield movement.pad(shape, kind, "MIRROR_PAD", o.MirrorPadOptions(0))
    yield probe("ARG_MAX", [x, ints(3)], data(shape[:3], "int32"), o.ArgMaxOptions(2))
    yield probe("SPACE_TO_DEPTH", [x], data([1, 2, 2, 8], kind), o.SpaceToDepthOptions(2))
    yield probe("DEPTH_TO_SPACE", [data([1, 2, 2, 8], kind)], x, o.DepthToSpaceOptions(2))
    yield probe("CAST", [x], data(shape, "int32" if kind == FLOAT else FLOAT))
    yield probe("SHAPE", [x], data([4], "int32"), o.ShapeOptions(2))


def odd_operands():
    for kind in (FLOAT, "int32", "bool", "int64"):
        for each in one_of_each(kind):
            (graph,) = each.model.subgraphs
            first = graph.tensors[graph.inputs[0]]
            yield edited(each, lambda t, first=first: stored(t) if t is first else t, "of a constant")
    for code, batch in product(("CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"), (1, 2)):
        each = weighted(code, FLOAT, batch=batch, edit=arithmetic.no_bias if code[0] == "T" else None)
        yield edited(each, lambda t: stored(t) if t.shape[-1] == 4 and not t.data else t, "of a constant")
    for kind in ("int8", "uint8", "int16"):
        yield from (edited(each, lambda t: scaled(t, None), "unscaled") for each in one_of_each(kind))
    for each in one_of_each("int8"):
        last = each.model.subgraphs[0].tensors[-1]
        if last.quantization:
            yield edited(each, lambda t, last=last: scaled(t, 0.05, 3) if t is last else t, "rescaled")
    for kind in ("int8", "uint8", "int16", "float16"):
        yield probe("DEQUANTIZE", [stored(data([2, 3], kind), 3)], data([2, 3], FLOAT), note="of threes")
    for kind in (FLOAT, "int32"):
        yield probe("FILL", [ints([2, 3]), stored(data([], kind), 7)], data([2, 3], kind))


def scalars():
    for kind in (*MAIN, "int32", "bool"):
        x, row = data([], kind), data([3], kind)
        yield from (unary(code, [], kind) for code in ("ABS", "EXP", "FLOOR", "TANH", "LOGICAL_NOT"))
        yield from (binary(code, x, x) for code in ("SUB", "FLOOR_DIV", "LESS", "LOGICAL_OR", "PRELU"))
        yield from (binary(code, data([1], kind), x) for code in ("LESS", "LOGICAL_OR"))
        yield binary("ADD", x, x, ActivationFunctionType.RELU)
        yield from (reduction(code, [2, 3], kind, [0, 1], keep=False) for code in ("SUM", "MEAN"))
        yield probe("ARG_MAX", [row, ints(0)], data([], "int32"), o.ArgMaxOptions(2))
        yield probe("CAST", [x], data([], "int32" if kind == FLOAT else FLOAT))
        yield probe("GATHER", [row, ints(1)], x, o.GatherOptions(0))
        yield probe("GATHER_ND", [row, ints([1])], x)
        yield probe("RESHAPE", [data([1], kind), ints([])], x)
        yield probe("RESHAPE", [x, ints([1, 1])], data([1, 1], kind))
        yield probe("SQUEEZE", [data([1], kind)], x, o.SqueezeOptions((0,)))
        yield probe("FILL", [ints([]), stored(x)], x)
        yield movement.pack([], kind)
        yield movement.strided_slice([1], kind, result=(), shrink_axis_mask=1)
        expand = probe("EXPAND_DIMS", [x, ints(0)], data([1], kind))
        yield from (expand, chain(expand, movement.concatenate([1], kind)))
        yield chain(expand, binary("MUL", data([1], kind), data([2, 3], kind)))
        yield chain(expand, movement.reshape([1], kind))
    for x in (data([], "int8"), stored(data([], "int8")), stored(data([], "float16"))):
        yield probe("DEQUANTIZE", [x], data([], FLOAT))
    yield probe("QUANTIZE", [data([], FLOAT)], data([], "int8"))


def empty_tensors():
    shape = [0, 3]
    x = data(shape, FLOAT)
    yield from (unary(code, shape, FLOAT) for code in ("RELU", "ABS", "SOFTMAX"))
    yield binary("ADD", x, x)
    yield reduction("SUM", shape, FLOAT, [0])
    yield movement.transpose(shape, FLOAT)
    yield probe("CONCATENATION", [x, data([2, 3], FLOAT)], data([2, 3], FLOAT), o.ConcatenationOptions(0))


def shapes():
    for kind in MAIN:
        x, box = data([2, 3], kind), data([1, 3, 1], kind)
        yield probe("PACK", [x, x], data([2, 3, 2], kind), o.PackOptions(2, -1))
        yield probe("PACK", [x], data([1, 2, 3], kind), o.PackOptions(1, 0))
        yield probe("UNPACK", [x], [data([3], kind)] * 2, o.UnpackOptions(2, -2))
        yield probe("SQUEEZE", [data([1, 2, 1, 2, 3], kind)], data([2, 2, 3], kind), o.SqueezeOptions(()))
        squeeze = probe("SQUEEZE", [box], data([3], kind), o.SqueezeOptions((0, -1)))
        yield from (squeeze, chain(squeeze, unary("RELU", [3], kind)))
        yield probe("SUM", [x, ints([])], x, o.ReducerOptions(False))
        yield probe("MEAN", [x, ints([])], x, o.ReducerOptions(True))
        yield probe("GATHER", [x, ints([[0], [1]])], data([2, 1], kind), o.GatherOptions(1, 1))
        yield probe("GATHER", [x, ints([0, 1])], data([2], kind), o.GatherOptions(1, 1))
        yield probe("TILE", [x, ints([2, 1], "int64")], data([4, 3], kind))
        yield probe("PAD", [x, ints([[0, 0]] * 2, "int64")], x)
        yield probe("PADV2", [x, ints([[0, 1]] * 2), data([], kind)], data([3, 4], kind))
        yield probe("RESHAPE", [x, ints([3, 2])], data([3, 2], kind), o.ReshapeOptions((6,)))
        yield movement.pad([2] * 5, kind, "MIRROR_PAD", o.MirrorPadOptions(0))
        for begin, end, result, masks in (
            ([1, 0], [0, 3], [3], {"shrink_axis_mask": 1, "end_mask": 1}),
            ([0, 2], [2, 0], [2], {"shrink_axis_mask": 2}),
            ([0, 1], [2, 2], [2, 2], {"offset": True}),
            ([0, 0], [2, 2], [2, 2], {"offset": True}),
            ([0, 1], [0, 2], [2, 1], {"ellipsis_mask": 1}),
            ([0, 0], [1, 2], [1, 2, 3], {"new_axis_mask": 1}),
        ):
            bounds = [ints(begin), ints(end), ints([1, 1])]
            options, note = o.StridedSliceOptions(**masks), f"{begin}:{end}"
            yield probe("STRIDED_SLICE", [x, *bounds], data(result, kind), options, note)
        for left, right in (([2, 2], []), ([], [2]), ([2], [1]), ([1, 2], [2]), ([2], [])):
            inputs, lead = [data([*left, 3, 4], kind), data([*right, 4, 5], kind)], max(left, right, key=len)
            yield probe("BATCH_MATMUL", inputs, data([*lead, 3, 5], kind), o.BatchMatMulOptions())
        for shape, result in (([4], [1, 8]), ([4], [8]), ([2, 2], [1, 8]), ([1, 8], [2, 8])):
            inputs = [data(shape, kind), *arithmetic.parameters([8, 4], kind)]
            options = o.FullyConnectedOptions(keep_num_dims=len(result) == 1)
            yield probe("FULLY_CONNECTED", inputs, data(result, kind), options)
        yield from transposed_convolutions(kind)
    for shape in ([2, 3], [3]):
        yield binary("LOGICAL_AND", data([2, 3], "bool"), data(shape, "bool"))
    yield weighted("CONV_2D", "int8", per_channel=True, edit=one_bias_scale)


def one_bias_scale(weights, bias):
    return weights, scaled(bias, 2**-10)


def transposed_convolutions(kind):
    weights, x = stored(data([2, 3, 3, 2], kind)), data([1, 3, 3, 2], kind)
    same, valid = Padding.SAME, Padding.VALID
    for padding, stride, size in ((same, 2, 6), (same, 2, 5), (same, 4, 12), (valid, 2, 7), (valid, 2, 8)):
        shape = [1, size, size, 2]
        for activation in (0, 1):
            options = o.TransposeConvOptions(int(padding), stride, stride, activation)
            yield probe("TRANSPOSE_CONV", [ints(shape), weights, x], data(shape, kind), options)
    yield probe("TRANSPOSE_CONV", [ints(shape), weights, x, None], data(shape, kind), options)


def patterns():
    for kind, code in product(MAIN, ("PAD", "MIRROR_PAD")):
        options = o.MirrorPadOptions(0) if code == "MIRROR_PAD" else None
        widths = ints([[0, 0], [1, 1], [1, 1], [0, 0]])
        pad = probe(code, [data([1, 10, 10, 4], kind), widths], data([1, 12, 12, 4], kind), options)
        yield from (chain(pad, weighted(each, kind, padding=1)) for each in ("CONV_2D", "DEPTHWISE_CONV_2D"))
        for pool, padding in product(("AVERAGE_POOL_2D", "MAX_POOL_2D"), Padding):
            options = o.Pool2DOptions(int(padding), 1, 1, 3, 3)
            side = 12 if padding == Padding.SAME else 10
            yield chain(
                pad, probe(pool, [data([1, 12, 12, 4], kind)], data([1, side, side, 4], kind), options)
            )


def shared_constants():
    rows = data([144, 8], FLOAT)
    add = binary("ADD", rows, stored(data([8], FLOAT)))
    dense = probe("FULLY_CONNECTED", [rows, *arithmetic.parameters([8, 8], FLOAT)], rows)
    leak = binary("PRELU", rows, stored(data([8], FLOAT)))
    yield from (
        chain(*pair, share=True) for pair in ((add, dense), (dense, add), (add, leak), (dense, dense))
    )


def lstm(features, form="float", steps=4, **how):
    case = test_lstm.lstm(features, form, steps, **how)
    label = f"{case.op} {form} {features} steps={steps} {how.get('activation', '')}"
    return Probe(label.strip(), read_model(case.build()[0]))


def recurrent():
    for form, features in product(("float", "hybrid", "integer"), test_lstm.FEATURES):
        yield from (lstm(features, form), lstm(features, form, None))
    for form, steps in product(("float", "integer"), (1, 3, 4)):
        yield lstm("time_major", form, steps)
    yield from (lstm(features) for features in ("projection unbiased", "diagonal", "20_inputs"))
    yield from (lstm("plain", activation=each) for each in ActivationFunctionType if each.name != "TANH")


def _with_varied_constants(original):
    """Equal weights would hide a sum over the wrong ones."""
    rng = np.random.default_rng(0)

    def vary(tensor):
        if not (tensor.is_constant and len(tensor.shape) > 1 and tensor.type_name in (FLOAT, "int8")):
            return tensor
        return replace(tensor, data=constant_bytes(rng.integers(-4, 5, tensor.shape), tensor.type))

    return Probe(original.label, edited(original, vary, "").model)


def own_probes():
    families = (odd_operands, scalars, empty_tensors, shapes, patterns, shared_constants)
    built = [each for family in families for each in family()]
    return list({each.label: each for each in (*map(_with_varied_constants, built), *recurrent())}.values())
