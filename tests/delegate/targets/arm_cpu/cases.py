"""Quantised one-operator models, with the shapes on either side of each of LiteRT's choices of code."""

import pkgutil
from dataclasses import replace
from importlib import import_module

import numpy as np

from tests import operators
from tests.delegate.arithmetic.cases import Draw, quantized_cases
from tests.operators.cases import Case, Const, In, Out, ints
from tests.operators.codes import every_code
from tests.operators.test_lstm import basic, lstm
from tfemu.parsers import options as o
from tfemu.parsers.enums import ActivationFunctionType as Activation
from tfemu.parsers.enums import Padding

DTYPES = (np.int8, np.uint8, np.int16)
_FIXED_SCALE = ("LOGISTIC", "LOG_SOFTMAX", "SOFTMAX", "TANH", "UNIDIRECTIONAL_SEQUENCE_LSTM")
_BROADCASTS = [
    ((7, 19, 21), (7, 19, 21)),
    ((7, 19, 21), (21,)),
    ((7, 19, 1), (7, 19, 21)),
    ((7, 19, 21), ()),
    ((3, 1, 5, 2, 21), (3, 4, 5, 1, 21)),
    ((2, 3, 1, 5, 1, 21), (1, 3, 2, 5, 2, 21)),
]


def _tying(case, ratio=2.0**-3):
    """Give small weights and a short shift, so that every eighth result is a tie."""
    x, weights, bias = case.inputs
    centre = weights.zero_point
    weights = replace(weights, scale=2.0**-6, axis=0, between=(centre - 1, centre + 1))
    x = replace(x, scale=2.0**-4, between=(x.zero_point - 50, x.zero_point + 50))
    bias = Const(bias.shape, np.int32, 2.0**-10, between=(-9, 9))
    outputs = replace(case.outputs, scale=2.0**-10 / ratio * 1.003)
    return replace(case, inputs=[x, weights, bias], outputs=outputs)


def _products(draw):
    for rows, depth, outputs in ((1, 8, 301), (1, 7, 301), (2, 8, 301), (1, 40, 4), (1, 40, 3)):
        name, shape = f"{rows}x{depth}x{outputs}", (outputs, 1, 1, depth)
        conv = o.Conv2DOptions(Padding.SAME, 1, 1)
        yield _tying(draw.weighted("CONV_2D", (1, 1, rows, depth), shape, 0, conv, name=name))
        dense = o.FullyConnectedOptions()
        yield _tying(draw.weighted("FULLY_CONNECTED", (rows, depth), shape[::3], 0, dense, name=name))
    yield _tying(draw.weighted("CONV_2D", (1, 9, 9, 8), (8, 3, 3, 4), 0, conv, name="groups"))
    for per_channel in (False, True):
        case = draw.weighted(
            "FULLY_CONNECTED", (90, 20), (64, 20), 0, dense, per_channel, f"32-{per_channel}"
        )
        yield replace(case, inputs=[*case.inputs[:2], replace(case.inputs[2], dtype=np.int32)])
    for channels in (3, 8, 13):
        options = o.TransposeConvOptions(Padding.SAME, 2, 2)
        case = _tying(draw.weighted("TRANSPOSE_CONV", (1, 5, 7, 6), (channels, 3, 3, 6), 0, options))
        x, weights, bias = case.inputs
        yield replace(case, inputs=[ints([1, 9, 13, channels]), weights, x, bias], name=f"{channels}")


def _depthwise(draw):
    if draw.dtype is np.int16:
        return
    images = (9, 9, 16), (8, 8, 16), (8, 9, 16), (9, 9, 13), (1, 9, 32), (1, 1, 256)
    windows = [(image, Padding.SAME, 3, stride) for image in images for stride in (1, 2)]
    windows += [
        (images[0], Padding.VALID, 3, 1),
        (images[1], Padding.VALID, 3, 2),
        (images[0], Padding.SAME, 5, 1),
    ]
    for image, padding, size, stride in windows:
        options, name = (
            o.DepthwiseConv2DOptions(padding, stride, stride, 1),
            f"{image}{padding}{size}{stride}",
        )
        filters = (1, size, size, image[2])
        yield _tying(draw.weighted("DEPTHWISE_CONV_2D", (1, *image), filters, 3, options, name=name))


def _elementwise(draw):
    for shapes in _BROADCASTS:
        for op, options in (("ADD", o.AddOptions()), ("MUL", o.MulOptions())):
            operands = [In(shape, *draw.codes(span)) for shape, span in zip(shapes, (9, 1), strict=True)]
            yield Case(op, operands, Out(*draw.codes(9)), options, name=f"{shapes}")
    # An addend that is one off shows only next to a tie, which simple ratios of scales are full of.
    _, _, zero = draw.codes()
    for shapes in _BROADCASTS:
        operands = [
            In(shape, draw.dtype, scale, zero) for shape, scale in zip(shapes, (0.75, 0.125), strict=True)
        ]
        yield Case("ADD", operands, Out(draw.dtype, 0.75, zero), o.AddOptions(), name=f"ties{shapes}")
    output = Out(*draw.codes())
    ties = (np.arange(-60, 63, dtype=np.float32) + np.float32(0.5)) * np.float32(output.scale)
    extremes = [np.nan, np.inf, -np.inf, 1e20, -1e20]
    values = [*extremes, *ties, *extremes]
    yield Case("QUANTIZE", [In((len(values),), values=values)], output, name="extremes")
    yield Case("DEQUANTIZE", [In((47,), *draw.codes())], Out(), name="tail")
    for approximate in (False, True):
        gelu = o.GeluOptions(approximate)
        yield Case("GELU", [every_code(*draw.codes())], Out(*draw.codes()), gelu, name=f"{approximate}")
    yield Case("EXP", [every_code(*draw.codes(4))], Out(*draw.codes(16)))
    if draw.dtype is np.int16:
        for op, exponent in (("LOGISTIC", -12), ("TANH", -12), ("TANH", -11)):
            yield Case(op, [every_code(np.int16, 2.0**exponent, 0)], draw.fixed(1, 0), name=f"{exponent}")
    else:
        yield Case("HARD_SWISH", [In((47,), *draw.codes(3))], Out(*draw.codes(1)), name="tail")
        for dtype, offset in ((np.int8, 3), (np.uint8, 131)):
            x = In((47,), draw.dtype, 0.25, zero)
            yield Case("QUANTIZE", [x], Out(dtype, 1.0, offset), name=f"tail{offset}")


def _rows(draw):
    if draw.dtype is np.int16:
        return
    for depth in (2, 21, 1001):
        x = In((6000 // depth, depth), *draw.codes(12))
        yield Case("SOFTMAX", [x], draw.fixed(1, 0), o.SoftmaxOptions(0.9), name=f"{depth}")
        yield Case("SOFTMAX", [x], Out(np.int16, 2**-16, -32768), o.SoftmaxOptions(1.0), name=f"wide{depth}")
        yield Case("LOG_SOFTMAX", [x], draw.fixed(16, 255), name=f"{depth}")
    codes = draw.codes()
    for axes, keeps in (([-2, 1], True), ([1, 2], False)):
        x = In((9, 2, 2, 37), *codes)
        yield Case("MEAN", [x, ints(axes)], Out(*codes), o.ReducerOptions(keeps), name=f"{axes}")
    x, half = In((2, 5, 6, 8), *codes), o.ResizeBilinearOptions(half_pixel_centers=True)
    for size in ((40, 48), (30, 18)):
        yield Case("RESIZE_BILINEAR", [x, ints(size)], Out(*codes), half, name=f"{size}")
    nearest = o.ResizeNearestNeighborOptions()
    yield Case("RESIZE_NEAREST_NEIGHBOR", [In((1, 2, 599, 1), *codes), ints([5, 601])], Out(*codes), nearest)


def _finer(case, times):
    """Divide the output's scale, and so make the multiplier so many times larger."""
    return replace(case, outputs=replace(case.outputs, scale=case.outputs.scale / times))


def _large_multipliers(draw):
    if draw.dtype is np.int16:
        return
    for shapes in _BROADCASTS:
        for op, options in (("ADD", o.AddOptions()), ("MUL", o.MulOptions(Activation.RELU))):
            operands = [In(shape, *draw.codes()) for shape in shapes]
            yield _finer(Case(op, operands, Out(*draw.codes()), options, name=f"wraps{shapes}"), 1000)
    for image in ((9, 9, 16), (9, 9, 13)):
        options = o.DepthwiseConv2DOptions(Padding.SAME, 1, 1, 1)
        case = draw.weighted(
            "DEPTHWISE_CONV_2D", (1, *image), (1, 3, 3, image[2]), 3, options, name=f"large{image}"
        )
        x, weights, bias = case.inputs
        x.between, bias.between = (x.zero_point - 3, x.zero_point + 3), (-9, 9)
        weights.between = weights.zero_point - 2, weights.zero_point + 2
        yield replace(case, outputs=replace(case.outputs, scale=x.scale * 0.003))


def _lstms():
    for features in (
        "peephole",
        "projection",
        "time_major peephole projection",
        "cifg peephole projection clip",
    ):
        yield replace(lstm(features, "integer", 12), name=features)
    for features in ("norm", "time_major cifg peephole projection norm clip"):
        yield replace(lstm(features, "integer", 40), name=features)
    saturated = replace(lstm("norm", "integer", 12), name="saturated")
    saturated.intermediates[:4] = [replace(total, scale=4e-5) for total in saturated.intermediates[:4]]
    yield saturated
    for batches in (1, 3):
        yield basic(In, integer=True, batches=batches, cells=203)


def arm_cases(seed):
    cases = []
    for dtype in DTYPES:
        draw = Draw(dtype, seed)
        families = _products, _depthwise, _elementwise, _rows, _large_multipliers
        own = [case for family in families for case in family(draw)]
        cases += [replace(case, name=f"arm-{case.name}-{np.dtype(dtype)}-{seed}") for case in own]
        # LiteRT reads int16 slopes as bytes, in every kernel set.
        cases += [case for case in quantized_cases(dtype, seed) if (case.op, dtype) != ("PRELU", np.int16)]
    return cases + [replace(case, name=f"{case.name}-{seed}") for case in _lstms()]


def rescaled_cases(seed):
    """Return the cases with outputs from 16 times coarser to 4,096 times finer than suits them."""
    rng = np.random.default_rng(seed)
    scaled = [
        case
        for case in arm_cases(seed)
        if getattr(case.outputs, "scale", None) and case.op not in _FIXED_SCALE
    ]
    return [_finer(case, 2 ** rng.uniform(-4, 12)) for case in scaled]


def operator_cases():
    """Return those of the operator tests that are fed, and read or write codes."""
    names = (module.name for module in pkgutil.iter_modules(operators.__path__))
    modules = [import_module(f"tests.operators.{name}") for name in names if name.startswith("test_")]
    cases = [case for module in modules for case in getattr(module, "CASES", ())]
    return [
        case
        for case in cases
        if any(type(operand) is In for operand in case.inputs)
        and any(getattr(each, "scale", None) is not None for each in (*case.inputs, case.outputs))
    ]
