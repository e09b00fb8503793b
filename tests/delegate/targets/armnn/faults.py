"""Small models that show Arm NN 23.08's faults. The slow tests hold every row to the real delegate."""

from typing import NamedTuple

import numpy as np

from tests.delegate.targets import probes_movement as movement
from tests.delegate.targets.armnn.probes import FLOAT, chain, shared_constants
from tests.delegate.targets.armnn.probes import lstm as lstm_probe
from tests.delegate.targets.probe import data, ints, probe, scaled, stored
from tests.delegate.targets.probes_arithmetic import binary, reduction, weighted
from tfemu.parsers import options as o
from tfemu.parsers.model import Model

ROWS = data([2, 3], FLOAT)
LARGE = 2**24 + 1


def scalar_add():
    return binary("ADD", data([], FLOAT), data([], FLOAT))


def sequence_lstm(form):
    return lstm_probe("plain", form)


def cast(kind):
    return probe("CAST", [data([4], FLOAT)], scaled(data([4], kind), None))


def strided_slice(begin, end, result, **options):
    inputs = [ROWS, ints(begin), ints(end), ints([1, 1])]
    return probe("STRIDED_SLICE", inputs, data(result, FLOAT), o.StridedSliceOptions(**options))


def transpose_conv(kernel, stride, activation=0):
    inputs = [ints([1, stride, stride, 1]), stored(data([1, kernel, kernel, 1], FLOAT)), data([1] * 4, FLOAT)]
    options = o.TransposeConvOptions(0, stride, stride, activation)
    return probe("TRANSPOSE_CONV", inputs, data([1, stride, stride, 1], FLOAT), options)


DOES_NOT_LOAD = {
    "and_bcast": (binary("LOGICAL_AND", data([2, 3], "bool"), data([3], "bool")), "same-rank"),
    "bmm_rank4_by_2": (
        probe("BATCH_MATMUL", [data([1, 2, 3, 2], FLOAT), ROWS], data([1, 2, 3, 3], FLOAT)),
        "product-rank",
    ),
    "cast_to_uint8": (cast("uint8"), "output-scaled"),
    "fill_runtime": (probe("FILL", [ints([2, 3]), data([], FLOAT)], ROWS), "fill-value-constant"),
    "greater_scalar": (binary("GREATER", ROWS, data([], FLOAT)), "same-rank"),
    "mean_rank5": (reduction("MEAN", [2] * 5, FLOAT, [4]), "input-rank"),
    "pad_int64": (movement.pad([2, 3], FLOAT, index_kind="int64"), "inferred-shape"),
    "scalar_add": (scalar_add(), "output-rank"),
    "slice_rank5": (movement.plain_slice([2] * 5, FLOAT), "input-rank"),
    "slice_runtime_begin": (
        probe("SLICE", [ROWS, data([2], "int32"), ints([1, 1])], data([1, 1], FLOAT)),
        "begin-constant",
    ),
    "ss_ellipsis": (strided_slice([0, 1], [0, 2], [2, 1], ellipsis_mask=1), "inferred-shape"),
    "ss_offset": (strided_slice([0, 1], [2, 2], [2, 2], offset=True), "inferred-shape"),
    "pack_of_scalars": (movement.pack([], FLOAT), "inferred-shape"),
    "bias_shared_with_add": (next(shared_constants()), "shared-constant"),
}

ON_CPU = {
    "cast_to_bool": (cast("bool"), "data-type"),
    "gather_scalar_index": (movement.gather([4, 6], FLOAT, indices=ints(0)), "gather-rank"),
}

UNDEFINED = {
    "grouped_conv": (weighted("CONV_2D", FLOAT, groups=2), "groups"),
    "int8_lstm": (sequence_lstm("integer"), "input-type"),
}


class Computed(NamedTuple):
    label: str
    model: Model
    inputs: list
    expected: list
    warnings: list


def computed(case, inputs, expected, *warnings):
    graph = case.model.subgraphs[0]
    tensors = (graph.tensors[at] for at in graph.inputs)
    arrays = [np.array(x, t.dtype).reshape(t.shape) for x, t in zip(inputs, tensors, strict=True)]
    return Computed(*case, arrays, expected, list(warnings))


def _mirrored_sums():
    widths, row = ints([[0, 0], [0, 0], [1, 1], [0, 0]]), data([1, 1, 3, 1], FLOAT)
    padded, weights = data([1, 1, 5, 1], FLOAT), [stored(row), stored(data([1], FLOAT), 0)]
    return chain(
        probe("MIRROR_PAD", [row, widths], padded, o.MirrorPadOptions(0)),
        probe("CONV_2D", [padded, *weights], row, o.Conv2DOptions(1, 1, 1)),
    )


_PIXEL = data([1, 1, 1, 3], FLOAT)

VALUES = {
    "cast_float_to_int8": computed(cast("int8"), [[1.7, -1.7, 2.5, 300]], [2, -2, 3, 127], "narrowing-cast"),
    "concat_int32_big": computed(
        movement.concatenate([1], "int32"), [[LARGE], [5]], [2**24, 5], "large-integers"
    ),
    "sum_int32_big": computed(reduction("SUM", [2], "int32", [0]), [[2**24, 1]], [2**24], "large-integers"),
    "equal_int32_big": computed(
        binary("EQUAL", data([1], "int32"), data([1], "int32")), [[LARGE], [2**24]], [1], "large-integers"
    ),
    "shape_then_tile": computed(
        chain(probe("SHAPE", [ROWS], data([2], "int32"), o.ShapeOptions(2)), movement.tile([2], "int32")),
        [range(6)],
        [2, 3, 2, 3],
    ),
    "dequantize_const_uint8": computed(
        probe("DEQUANTIZE", [stored(data([2], "uint8"), 160)], data([2], FLOAT)), [], [0, 0], "folded-type"
    ),
    # The window is symmetric, as in LiteRT's optimised kernel. Its reference stops one channel short.
    "lrn": computed(
        probe(
            "LOCAL_RESPONSE_NORMALIZATION", [_PIXEL], _PIXEL, o.LocalResponseNormalizationOptions(1, 0, 1, 1)
        ),
        [[1, 2, 3]],
        [1 / 5, 2 / 14, 3 / 13],
    ),
    "pad_rank5": computed(movement.pad([1] * 5, FLOAT), [[7]], [0, 0, 0], "input-rank"),
    "tconv_k3_s4": computed(transpose_conv(3, 4), [[5]], [0] * 16, "filter-reach"),
    "tconv_relu": computed(transpose_conv(1, 1, activation=1), [[-5]], [-5], "activation"),
    "mirror_pad_then_conv": computed(_mirrored_sums(), [[1, 2, 4]], [3, 7, 6], "folded-mirror"),
}
