"""Quantised one-operator models with seeded scales, large enough that a rare rounding shows."""

from dataclasses import replace

import numpy as np

from tests.operators.cases import Case, Const, In, Out, ints
from tests.operators.codes import every_code
from tests.support.oracle import run_tfemu
from tfemu.parsers import options as o
from tfemu.parsers.enums import ActivationFunctionType as Activation
from tfemu.parsers.enums import Padding
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model

_IMAGE = (1, 17, 19, 12)
_UNARY = {np.int8: ("ELU", "HARD_SWISH", "ABS"), np.uint8: ("HARD_SWISH",), np.int16: ("ABS",)}
_STEPS = {"stride_h": 1, "stride_w": 2}


class Draw:
    """Operands of one type, each with a scale and a zero point of its own."""

    def __init__(self, dtype, seed):
        self.dtype, self.rng, self.limits = dtype, np.random.default_rng(seed), np.iinfo(dtype)

    def codes(self, span=8):
        """Return a type, a scale at which its codes cover about `span`, and a zero point."""
        scale = float(np.float32(span * self.rng.uniform(0.6, 1.6) / 2**self.limits.bits))
        offset = 0 if self.dtype is np.int16 else self.limits.min + int(self.rng.integers(90, 166))
        return self.dtype, scale, offset

    def fixed(self, span, zero):
        """Return the output of LOGISTIC, TANH or SOFTMAX. `zero` is its zero point in uint8."""
        if self.dtype is np.int16:
            return Out(np.int16, 2**-15)
        return Out(self.dtype, span / 256, self.limits.min + zero)

    def weighted(self, op, shape, weights_shape, axis, options, per_channel=True, name=""):
        x, count = In(shape, *self.codes()), weights_shape[axis]
        several = per_channel and self.dtype is not np.uint8
        scales = self.rng.uniform(0.004, 0.01, count if several else 1).astype(np.float32)
        if self.dtype is np.uint8:
            weights = Const(weights_shape, np.uint8, scales, 131)
        else:
            weights = Const(weights_shape, np.int8, scales, between=(-127, 127), axis=axis if several else 0)
        wide = np.int64 if self.dtype is np.int16 else np.int32
        bias = Const((count,), wide, scales * np.float32(x.scale), between=(-9000, 9000))
        output = Out(*self.codes(6 * (np.prod(weights_shape) / count) ** 0.5))
        return Case(op, [x, weights, bias], output, options, name=name)


def _weighted(draw):
    conv = o.Conv2DOptions(Padding.SAME, **_STEPS)
    yield draw.weighted("CONV_2D", _IMAGE, (24, 3, 3, 12), 0, conv)
    clamped = conv._replace(fused_activation_function=Activation.RELU6, dilation_h_factor=2)
    yield draw.weighted("CONV_2D", _IMAGE, (24, 2, 1, 12), 0, clamped, per_channel=False, name="relu6")
    depthwise = o.DepthwiseConv2DOptions(Padding.SAME, **_STEPS, depth_multiplier=1)
    yield draw.weighted("DEPTHWISE_CONV_2D", _IMAGE, (1, 3, 3, 12), 3, depthwise)
    for per_channel in (False, True):
        name = "per_channel" if per_channel else ""
        yield draw.weighted(
            "FULLY_CONNECTED", (90, 20), (64, 20), 0, o.FullyConnectedOptions(), per_channel, name
        )
    case = draw.weighted(
        "TRANSPOSE_CONV",
        (1, 16, 18, 12),
        (5, 3, 3, 12),
        0,
        o.TransposeConvOptions(Padding.SAME, 2, 2),
        per_channel=False,
    )
    yield replace(case, inputs=[ints([1, 32, 36, 5]), case.inputs[1], case.inputs[0]])
    operands = [In((3, 40, 9), *draw.codes()), In((3, 9, 40), *draw.codes()[:2], draw.limits.min and 0)]
    yield Case("BATCH_MATMUL", operands, Out(*draw.codes(90)), o.BatchMatMulOptions())


def _binary(draw):
    for op, options in (("ADD", o.AddOptions()), ("SUB", o.SubOptions()), ("MUL", o.MulOptions())):
        yield Case(op, [In(_IMAGE, *draw.codes()), In(_IMAGE, *draw.codes(5))], Out(*draw.codes(14)), options)
    yield Case(
        "ADD",
        [In(_IMAGE, *draw.codes(1)), Const((1, 1, 1, 12), *draw.codes())],
        Out(*draw.codes()),
        o.AddOptions(Activation.RELU6),
        name="broadcast",
    )
    slopes = Const((1, 1, 12), *draw.codes(1))
    yield Case("PRELU", [In(_IMAGE, *draw.codes()), slopes], Out(*draw.codes()))
    parts = [In(_IMAGE, *(codes := draw.codes())), In(_IMAGE, *codes)]
    yield Case("CONCATENATION", parts, Out(*codes), o.ConcatenationOptions(3))
    parts = [In(_IMAGE, *draw.codes()), In(_IMAGE, *draw.codes())]
    yield Case("CONCATENATION", parts, Out(*draw.codes()), o.ConcatenationOptions(3), name="rescaled")


def _unary(draw):
    def every(span=8):
        return every_code(*draw.codes(span), shape=(1, 4, 4, -1))

    yield Case("LOGISTIC", [every(16)], draw.fixed(1, 0))
    yield Case("TANH", [every()], draw.fixed(2, 128))
    yield Case("SOFTMAX", [In((60, 20), *draw.codes())], draw.fixed(1, 0), o.SoftmaxOptions(1.0))
    yield Case("LEAKY_RELU", [every()], Out(*draw.codes()), o.LeakyReluOptions(0.3))
    for op in ("RELU", "QUANTIZE", *_UNARY[draw.dtype]):
        yield Case(op, [every()], Out(*draw.codes()))
    yield Case("RELU6", [x := every(16)], Out(x.dtype, x.scale, x.zero_point))
    yield Case("DEQUANTIZE", [every()], Out())
    output = Out(*draw.codes())
    ties = (np.arange(-200, 200, dtype=np.float32) + np.float32(0.5)) * np.float32(output.scale)
    yield Case("QUANTIZE", [In((1, 400), values=ties)], output, name=f"to-{np.dtype(draw.dtype)}")


def _spatial(draw):
    codes = draw.codes()
    x, same = In(_IMAGE, *codes), Out(*codes)
    for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        yield Case(op, [x], same, o.Pool2DOptions(Padding.SAME, **_STEPS, filter_width=3, filter_height=2))
    yield Case("PAD", [x, ints([[0, 0], [1, 2], [2, 1], [0, 0]])], same)
    wide = In((1, 6, 6, 900), *codes)
    yield Case("MEAN", [wide, ints([1, 2])], same, o.ReducerOptions(True))
    yield Case("MEAN", [wide, ints([1, 2])], Out(*draw.codes(3)), o.ReducerOptions(True), name="rescaled")
    yield Case("MEAN", [x, ints([3])], Out(*draw.codes(5)), o.ReducerOptions(True), name="channels")
    yield Case("SUM", [x, ints([1])], Out(*draw.codes(50)), o.ReducerOptions(True))
    for size in ((34, 38), (23, 14)):
        for flag in ("", "align_corners", "half_pixel_centers"):
            options = o.ResizeBilinearOptions(**({flag: True} if flag else {}))
            yield Case("RESIZE_BILINEAR", [x, ints(size)], same, options, name=f"{size[0]}{flag}")


def quantized_cases(dtype, seed):
    draw = Draw(dtype, seed)
    cases = [case for family in (_weighted, _binary, _unary, _spatial) for case in family(draw)]
    return [replace(case, name=f"{case.name}-{np.dtype(dtype)}-{seed}".lstrip("-")) for case in cases]


def with_stored_shapes(case):
    """Return the model and its inputs. Unlike LiteRT, most tools trust the output shapes in the file."""
    content, runs = case.build()
    model = read_model(content)
    graph, results = model.subgraphs[0], run_tfemu(content, runs[0], backends=("numpy",))
    tensors = list(graph.tensors)
    for index, result in zip(graph.outputs, results, strict=True):
        tensors[index] = replace(tensors[index], shape=result.shape)
    return write_model(replace(model, subgraphs=(replace(graph, tensors=tuple(tensors)),))), runs
