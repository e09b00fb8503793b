"""A TILE behind operators that start, pass on or stop one of OpenVINO's transposes.

Each model ends in a convolution, which cannot be compiled if the TILE has repeated the wrong axes.
"""

import numpy as np

from tests.delegate.targets.probe import Probe
from tests.support.models import ModelBuilder
from tfemu.parsers import options

SHAPE = [1, 4, 4, 4]
_STRIDES = {"stride_w": 1, "stride_h": 1}
_POINT = options.Pool2DOptions(filter_width=1, filter_height=1, **_STRIDES)
X, OTHER = "the last result", "another input"


def _ones(*shape):
    return np.ones(shape, np.float32)


def _ints(*values):
    return np.array(values, np.int32)


def _convolution(depth):
    return [X, _ones(4, 1, 1, depth), _ones(4)], options.Conv2DOptions(**_STRIDES)


# The inputs, the options, and the output's shape if it is not SHAPE.
_STEPS = {
    "CONV_2D": _convolution(4),
    "DEPTHWISE_CONV_2D": (
        [X, _ones(1, 1, 1, 4), _ones(4)],
        options.DepthwiseConv2DOptions(depth_multiplier=1, **_STRIDES),
    ),
    "TRANSPOSE_CONV": ([_ints(*SHAPE), _ones(4, 1, 1, 4), X], options.TransposeConvOptions(**_STRIDES)),
    "AVERAGE_POOL_2D": ([X], _POINT),
    "MAX_POOL_2D": ([X], _POINT),
    "RESIZE_BILINEAR": ([X, _ints(8, 8)], options.ResizeBilinearOptions(), [1, 8, 8, 4]),
    "RESIZE_NEAREST_NEIGHBOR": ([X, _ints(8, 8)], options.ResizeNearestNeighborOptions(), [1, 8, 8, 4]),
    "DEPTH_TO_SPACE": ([X], options.DepthToSpaceOptions(2), [1, 8, 8, 1]),
    "TRANSPOSE to channels last": ([X, _ints(0, 2, 3, 1)], None),
    "TRANSPOSE to channels first": ([X, _ints(0, 3, 1, 2)], None),
    "TRANSPOSE of two axes": ([X, _ints(0, 3, 2, 1)], None),
    "MEAN": ([X, _ints(1, 2)], options.ReducerOptions(True), [1, 1, 1, 4]),
    "RESHAPE": ([X, _ints(1, 2, 8, 4)], None, [1, 2, 8, 4]),
    "PAD": ([X, _ints([0, 0], [1, 1], [1, 1], [0, 0])], None, [1, 6, 6, 4]),
    "SLICE": ([X, _ints(0, 0, 0, 0), _ints(1, 2, 2, 4)], None, [1, 2, 2, 4]),
    "STRIDED_SLICE": (
        [X, _ints(0, 0, 0, 0), _ints(1, 2, 2, 4), _ints(1, 1, 1, 1)],
        options.StridedSliceOptions(),
        [1, 2, 2, 4],
    ),
    "CONCATENATION": ([OTHER, X], options.ConcatenationOptions(axis=3), [1, 4, 4, 8]),
    "ADD": ([OTHER, X], options.AddOptions()),
    "SOFTMAX": ([X], options.SoftmaxOptions(1.0)),
    "L2_NORMALIZATION": ([X], options.L2NormOptions()),
    "BATCH_MATMUL": ([X, _ones(4, 4)], options.BatchMatMulOptions()),
    "FULLY_CONNECTED": ([X, _ones(4, 4), _ones(4)], options.FullyConnectedOptions(keep_num_dims=True)),
    "TANH": ([X], None),
    "NEG": ([X], None),
}


def _tiled(names, repeats):
    b = ModelBuilder()

    def add(code, x, inputs, settings, shape=SHAPE):
        def operand(each):
            return x if each is X else b.input(SHAPE, np.float32) if each is OTHER else b.constant(each)

        b.op(code, list(map(operand, inputs)), [y := b.tensor(shape, np.float32)], settings)
        return y

    x = b.input(SHAPE, np.float32)
    for name in names:
        x = add(name.split()[0], x, *_STEPS[name])
    shape = list(np.multiply(b.tensors[x].shape, repeats))
    x = add("TILE", x, [X, _ints(*repeats)], None, shape)
    y = add("CONV_2D", x, *_convolution(shape[3]), [*shape[:3], 4])
    return Probe(", ".join([*names, f"TILE by {repeats}"]), b.model([y]))


def tiles():
    chains = [chain for name in _STEPS for chain in ([name], ["CONV_2D", name])]
    return [*(_tiled(chain, (1, 3, 2, 1)) for chain in chains), _tiled(["CONV_2D"], (1, 2, 2, 2))]
