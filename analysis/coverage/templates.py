"""A valid use of each operator that has a lowering. Nothing here says which types or backends work."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from flatbuffers import flexbuffers
from numpy.typing import ArrayLike

from tfemu.analysis.coverage.samples import IDENTITY, NEVER, NOTHING, SUM, Operand, Role, Template
from tfemu.parsers import options as o
from tfemu.parsers.enums import ActivationFunctionType, LSTMKernelType, ReduceWindowFunction, TensorType


def _data(*shape: int) -> Operand:
    return Operand(Role.DATA, shape)


def _constant(values: ArrayLike, kind: Role | TensorType = TensorType.INT32) -> Operand:
    return Operand(kind, np.shape(values), values)


def _weights(*shape: int) -> Operand:
    return Operand(Role.WEIGHTS, shape, 1)


def _spanning(low: float, high: float) -> list[Operand]:
    return [Operand(Role.DATA, span=(low, high))]


def _volume_pool() -> bytes:
    stored = flexbuffers.Builder()
    with stored.Map():
        stored.String("data_format", "NDHWC")
        stored.String("padding", "VALID")
        for key in ("ksize", "strides"):
            stored.TypedVectorFromElements(key, [1, 2, 2, 2, 1])
    return bytes(stored.Finish())


def _detection() -> bytes:
    counts = dict.fromkeys(("max_detections", "max_classes_per_detection", "num_classes"), 1)
    reals = dict.fromkeys(("nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale"), 0.5)
    return bytes(flexbuffers.Dumps(counts | reals))


_SCALAR, _VECTOR, _MATRIX = _data(), _data(2), _data(2, 2)
_SEQUENCE, _IMAGE, _VOLUME = _data(2, 2, 2), _data(1, 4, 4, 4), _data(1, 4, 4, 4, 4)
_ZERO, _ONE, _TWO = _constant(0), _constant(1), _constant(2)
_SIZES, _MARGINS = _constant([2, 2]), _constant([[1, 1], [1, 1]])
_BOOL, _INT, _FLOAT, _LONG = (Operand(TensorType[name]) for name in ("BOOL", "INT32", "FLOAT32", "INT64"))
_INDICES, _POINTS = Operand(TensorType.INT32, (2,)), Operand(TensorType.INT32, (2, 2))
_HANDLE, _KEYS = Operand(TensorType.RESOURCE, (1,)), Operand(TensorType.INT64, (2,))
_WORDS, _THRESHOLD = Operand(TensorType.STRING, (2,)), _constant(0.5, TensorType.FLOAT32)

_FILTER, _VOLUME_FILTER, _BIAS = _weights(4, 3, 3, 4), _weights(3, 3, 3, 4, 4), Operand(Role.BIAS, (4,), 0)
_STRIDES: dict[str, Any] = {"stride_w": 1, "stride_h": 1}
_MEDIAPIPE_WINDOW = struct.pack("<6i", 1, 2, 2, 2, 2, 0)

_TANH, _SQUARE = ActivationFunctionType.TANH, _weights(2, 2)
_STATE, _CELL = (Operand(role, (2, 2), is_variable=True) for role in (Role.DATA, Role.MEMORY))
_UNIT_BIAS = Operand(Role.BIAS, (2,), 0)
_RNN = [_SQUARE, _SQUARE, _UNIT_BIAS, _STATE]
_LSTM = [*[_SQUARE] * 8, None, None, None, *[_UNIT_BIAS] * 4, None, None]


def _row(
    names: str,
    inputs: Sequence[Operand | None],
    outputs: Sequence[Operand] = (_SCALAR,),
    options: tuple[Any, ...] | bytes | None = None,
    intermediates: Sequence[Operand] = (),
) -> list[tuple[str, Template]]:
    return [(name, Template(inputs, outputs, options, intermediates)) for name in names.split()]


def _elementwise() -> Iterator[tuple[str, Template]]:
    yield from _row("ABS CEIL COS EXP FLOOR LOG LOGICAL_NOT NEG ROUND RSQRT SIGN SIN SQRT SQUARE", [_MATRIX])
    yield from _row("ELU GELU HARD_SWISH LEAKY_RELU RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 TANH", [_MATRIX])
    yield from _row("ADD ADD_N ATAN2 DIV FLOOR_DIV FLOOR_MOD MUL POW SQUARED_DIFFERENCE SUB", [_MATRIX] * 2)
    yield from _row("BITWISE_XOR LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM PRELU RIGHT_SHIFT", [_MATRIX] * 2)
    yield from _row("EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL", [_MATRIX] * 2, [_BOOL])
    yield from _row("SELECT SELECT_V2", [Operand(TensorType.BOOL, (2, 2)), _MATRIX, _MATRIX])
    yield from _row("LOGISTIC", [_MATRIX], _spanning(0, 1))
    yield from _row("CAST DEQUANTIZE", [_MATRIX], [_FLOAT])
    for part in (_FLOAT, Operand(TensorType.FLOAT64)):
        yield from _row("COMPLEX_ABS IMAG REAL", [_MATRIX], [part])
    for codes in (TensorType.INT8, TensorType.INT16):
        yield from _row("QUANTIZE", [_MATRIX], [Operand(codes)])
    yield from _row("BITCAST", [_MATRIX])
    yield from _row("DENSIFY", [_constant([1, 0], Role.DATA)._replace(is_sparse=True)])
    yield from _row("FAKE_QUANT", [_MATRIX], options=o.FakeQuantOptions(-1, 1, 8))
    yield from _row("BUCKETIZE", [_MATRIX], [_INT], o.BucketizeOptions((0.0, 1.0)))


def _movement() -> Iterator[tuple[str, Template]]:
    yield from _row("MATRIX_DIAG SQUEEZE ZEROS_LIKE", [_MATRIX])
    yield from _row("RANK SHAPE", [_MATRIX], [_INT], o.ShapeOptions(TensorType.INT32))
    yield from _row("BROADCAST_TO TILE", [_MATRIX, _SIZES])
    yield from _row("RESHAPE", [_MATRIX, _constant([4])])
    yield from _row("EXPAND_DIMS", [_MATRIX, _ZERO])
    yield from _row("TRANSPOSE REVERSE_V2", [_MATRIX, _constant([1, 0])])
    yield from _row("CONCATENATION PACK", [_MATRIX] * 2, options=o.PackOptions(2))
    yield from _row("UNPACK", [_MATRIX], [_SCALAR] * 2, o.UnpackOptions(2))
    yield from _row("SPLIT", [_ZERO, _MATRIX], [_SCALAR] * 2, o.SplitOptions(2))
    yield from _row("SPLIT_V", [_MATRIX, _constant([1, 1]), _ZERO], [_SCALAR] * 2, o.SplitVOptions(2))
    yield from _row("SLICE", [_MATRIX, _constant([0, 1]), _constant([2, 1])])
    yield from _row("STRIDED_SLICE", [_MATRIX, _constant([0, 0]), _SIZES, _SIZES])
    yield from _row("MIRROR_PAD PAD", [_MATRIX, _MARGINS], options=o.MirrorPadOptions())
    yield from _row("PADV2", [_MATRIX, _MARGINS, _SCALAR])
    yield from _row("DILATE", [_MATRIX, _SIZES, _SCALAR])
    yield from _row("DEPTH_TO_SPACE", [_IMAGE], options=o.DepthToSpaceOptions(2))
    yield from _row("SPACE_TO_DEPTH", [_IMAGE], options=o.SpaceToDepthOptions(2))
    yield from _row("BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND", [_data(4, 2, 2, 1), _SIZES, _MARGINS])
    yield from _row("FILL", [_SIZES, _SCALAR])
    yield from _row("RANGE", [_constant(value, Role.DATA) for value in (0, 2, 1)])
    yield from _row("BROADCAST_ARGS", [_constant([2, 1], Role.DATA)] * 2)


def _indexing() -> Iterator[tuple[str, Template]]:
    yield from _row("GATHER GATHER_ND", [_MATRIX, _POINTS])
    yield from _row("SCATTER_ND", [_POINTS, _VECTOR, _SIZES])
    yield from _row("SPARSE_TO_DENSE", [_POINTS, _SIZES, _VECTOR, _SCALAR])
    yield from _row("DYNAMIC_UPDATE_SLICE", [_MATRIX, _data(1, 1), _INDICES])
    yield from _row("MATRIX_SET_DIAG", [_MATRIX, _VECTOR])
    yield from _row("ONE_HOT", [_INDICES, _TWO, _SCALAR, _SCALAR])
    yield from _row("REVERSE_SEQUENCE", [_MATRIX, _INDICES], options=o.ReverseSequenceOptions(seq_dim=1))
    yield from _row("SEGMENT_SUM", [_MATRIX, _constant([0, 1])])
    for reduction in ("MAX", "MIN", "PROD", "SUM"):
        yield from _row(f"UNSORTED_SEGMENT_{reduction}", [_MATRIX, _INDICES, _TWO])
    for table in (_MATRIX, _SQUARE):
        yield from _row("EMBEDDING_LOOKUP", [_INDICES, table])
    yield from _row("EMBEDDING_LOOKUP_SPARSE", [_INDICES, _POINTS, _SIZES, _VECTOR, _MATRIX])
    yield from _row("HASHTABLE_LOOKUP", [_INDICES, _INDICES, _VECTOR], [_SCALAR, Operand(TensorType.UINT8)])
    yield from _row("TOPK_V2", [_MATRIX, _ONE], [_SCALAR, _INT])
    yield from _row("UNIQUE", [_VECTOR], [_SCALAR, _INT], o.UniqueOptions(TensorType.INT32))
    yield from _row("WHERE", [_MATRIX], [_LONG])


def _reductions() -> Iterator[tuple[str, Template]]:
    yield from _row(
        "CUMSUM MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM", [_MATRIX, _ONE]
    )
    yield from _row("ARG_MAX", [_MATRIX, _ONE], [_INT], o.ArgMaxOptions(TensorType.INT32))
    yield from _row("ARG_MIN", [_MATRIX, _ONE], [_INT], o.ArgMinOptions(TensorType.INT32))
    yield from _row("SOFTMAX", [_MATRIX], _spanning(0, 1), o.SoftmaxOptions(1.0))
    yield from _row("LOG_SOFTMAX", [_MATRIX], _spanning(-16, 0))
    yield from _row("L2_NORMALIZATION", [_MATRIX])
    yield from _row(
        "LOCAL_RESPONSE_NORMALIZATION", [_IMAGE], options=o.LocalResponseNormalizationOptions(1, 1, 1, 1)
    )
    pool = o.Pool2DOptions(filter_width=2, filter_height=2, **_STRIDES)
    yield from _row("AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D", [_IMAGE], options=pool)
    geometry = [_constant([1, 1], TensorType.INT64)] * 3
    for function in (ReduceWindowFunction.ADD, ReduceWindowFunction.ANY):
        yield from _row(
            "REDUCE_WINDOW", [_MATRIX, _SCALAR, *geometry], options=o.ReduceWindowOptions(function)
        )
    yield from _row("AveragePool3D MaxPool3D", [_VOLUME], options=_volume_pool())
    yield from _row("MaxPoolingWithArgmax2D", [_IMAGE], [_SCALAR] * 2, _MEDIAPIPE_WINDOW)
    yield from _row("MaxUnpooling2D", [_IMAGE] * 2, options=_MEDIAPIPE_WINDOW)
    yield from _row("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", [_IMAGE, _constant([6, 6])])


def _products() -> Iterator[tuple[str, Template]]:
    yield from _row("FULLY_CONNECTED", [_MATRIX, _weights(4, 2), _BIAS], options=o.FullyConnectedOptions())
    for right in (_MATRIX, _SQUARE):
        yield from _row("BATCH_MATMUL", [_MATRIX, right])
    yield from _row("CONV_2D", [_IMAGE, _FILTER, _BIAS], options=o.Conv2DOptions(**_STRIDES))
    depthwise = o.DepthwiseConv2DOptions(depth_multiplier=1, **_STRIDES)
    yield from _row("DEPTHWISE_CONV_2D", [_IMAGE, _weights(1, 3, 3, 4), _BIAS], options=depthwise)
    transposed = [_constant(_IMAGE.shape), _FILTER, _IMAGE, _BIAS]
    yield from _row("TRANSPOSE_CONV", transposed, options=o.TransposeConvOptions(**_STRIDES))
    yield from _row("Convolution2DTransposeBias", [_IMAGE, _FILTER, _BIAS], options=_MEDIAPIPE_WINDOW)
    volume = o.Conv3DOptions(stride_d=1, **_STRIDES)
    yield from _row("CONV_3D", [_VOLUME, _VOLUME_FILTER, _BIAS], options=volume)
    yield from _row(
        "CONV_3D_TRANSPOSE", [_constant(_VOLUME.shape), _VOLUME_FILTER, _VOLUME, _BIAS], options=volume
    )


def _recurrent() -> Iterator[tuple[str, Template]]:
    yield from _row("RNN", [_MATRIX, *_RNN])
    yield from _row("UNIDIRECTIONAL_SEQUENCE_RNN", [_SEQUENCE, *_RNN])
    yield from _row("BIDIRECTIONAL_SEQUENCE_RNN", [_SEQUENCE, *_RNN, *_RNN, None, None, None], [_SCALAR] * 2)
    for name, x, options in (
        ("LSTM", _MATRIX, o.LSTMOptions(_TANH)),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", _SEQUENCE, o.UnidirectionalSequenceLSTMOptions(_TANH)),
    ):
        yield from _row(name, [x, *_LSTM, _STATE, _CELL], options=options, intermediates=[_SCALAR] * 5)
    both_ways = [_SEQUENCE, *_LSTM, *_LSTM, *[_STATE] * 4, *[None] * 9]
    yield from _row(
        "BIDIRECTIONAL_SEQUENCE_LSTM", both_ways, [_SCALAR] * 2, o.BidirectionalSequenceLSTMOptions(_TANH)
    )
    cell = _CELL._replace(span=(-16, 16))
    basic = [_MATRIX, _STATE, _weights(8, 4), Operand(Role.BIAS, (8,), 0), cell]
    results = [_SCALAR, cell._replace(is_variable=False)] * 2
    yield from _row("LSTM", basic, results, o.LSTMOptions(_TANH, kernel_type=LSTMKernelType.BASIC))
    for time_weights in (_weights(2, 1), Operand(Role.MEMORY, (2, 1), 1)):
        yield from _row(
            "SVDF",
            [_MATRIX, _SQUARE, time_weights, _UNIT_BIAS, _CELL],
            options=o.SVDFOptions(1, ActivationFunctionType.RELU),
        )


def _control() -> Iterator[tuple[str, Template]]:
    yield from _row("WHILE", [_MATRIX], options=o.WhileOptions(NEVER, IDENTITY))
    yield from _row("IF", [_BOOL, _MATRIX], options=o.IfOptions(IDENTITY, IDENTITY))
    composite = o.StableHLOCompositeOptions("identity", IDENTITY, bytes(flexbuffers.Dumps({})))
    yield from _row("STABLEHLO_COMPOSITE", [_MATRIX], options=composite)
    yield from _row("STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM", [_MATRIX] * 2)
    yield from _row("STABLEHLO_PAD", [_MATRIX, _SCALAR], options=o.StablehloPadOptions(*[(1, 1)] * 3))
    window = o.StablehloReduceWindowOptions((1, 2), (1, 2), (1, 1), (1, 1), (0,) * 4, SUM)
    yield from _row("STABLEHLO_REDUCE_WINDOW", [_MATRIX, _SCALAR], options=window)
    rows = Operand(TensorType.INT32, (2, 1))
    gather = o.StablehloGatherOptions((1,), (0,), (0,), 1, (1, 2))
    yield from _row("STABLEHLO_GATHER", [_MATRIX, rows], [_MATRIX], gather)
    scatter = o.StablehloScatterOptions(False, (1,), (0,), (0,), 1, False, SUM)
    yield from _row("STABLEHLO_SCATTER", [_MATRIX, rows, _MATRIX], options=scatter)
    yield from _row("CALL_ONCE", [], [], o.CallOnceOptions(NOTHING))
    yield from _row("VAR_HANDLE", [], [_HANDLE])
    yield from _row("READ_VARIABLE", [_HANDLE])
    yield from _row("ASSIGN_VARIABLE", [_HANDLE, _MATRIX], [])
    yield from _row("HASHTABLE", [], [_HANDLE], o.HashtableOptions(0, TensorType.INT64, TensorType.STRING))
    yield from _row("HASHTABLE_SIZE", [_HANDLE], [_LONG])
    for keys in (_KEYS, _WORDS):
        yield from _row("HASHTABLE_IMPORT", [_HANDLE, keys, _VECTOR], [])
        yield from _row("HASHTABLE_FIND", [_HANDLE, keys, _data(1)])


def _others() -> Iterator[tuple[str, Template]]:
    boxes = [_data(2, 4), _VECTOR, _TWO, _THRESHOLD, _THRESHOLD]
    yield from _row("NON_MAX_SUPPRESSION_V4", boxes, [_INT, _INT])
    yield from _row("NON_MAX_SUPPRESSION_V5", [*boxes, _THRESHOLD], [_INT, _SCALAR, _INT])
    detector = [_data(1, 2, 4), _data(1, 2, 2), _data(2, 4)]
    yield from _row("TFLite_Detection_PostProcess", detector, [_FLOAT] * 4, _detection())
    yield from _row("RANDOM_STANDARD_NORMAL RANDOM_UNIFORM", [_SIZES])
    yield from _row("MULTINOMIAL", [_MATRIX, _TWO], [_LONG])
    yield from _row("RFFT2D", [_MATRIX, _SIZES], [Operand(TensorType.COMPLEX64)])
    yield from _row("SKIP_GRAM", [_data(1)], options=o.SkipGramOptions(2))


def _audio() -> Iterator[tuple[str, Template]]:
    ones = "shift start_index end_index num_channels snr_shift input_correction_bits output_scale clamping "
    ones += "smoothing one_minus_smoothing alternate_smoothing alternate_one_minus_smoothing smoothing_bits "
    ones += "spectral_subtraction_bits min_signal_remaining"
    stored = bytes(flexbuffers.Dumps(dict.fromkeys(ones.split(), 1) | {"fft_length": 4}))
    short, level, total = (Operand(kind) for kind in (TensorType.INT16, TensorType.UINT32, TensorType.UINT64))
    zeros, gains = (_constant(np.zeros(count), TensorType.INT16) for count in (2, 125))
    for name, inputs, outputs in (
        ("SignalWindow", [_VECTOR, zeros], [short]),
        ("SignalFftAutoScale", [_VECTOR], [short, _INT]),
        ("SignalRfft", [_VECTOR], [short]),
        ("SignalEnergy", [_VECTOR], [level]),
        ("SignalFilterBank", [_VECTOR, *[zeros] * 5], [total]),
        ("SignalFilterBankSquareRoot", [_VECTOR, _ONE], [level]),
        ("SignalFilterBankSpectralSubtraction", [_data(1)], [level, level]),
        ("SignalPCAN", [_VECTOR, _VECTOR, gains], [level]),
        ("SignalFilterBankLog", [_VECTOR], [short]),
    ):
        yield from _row(name, inputs, outputs, stored)


def templates() -> dict[str, list[Template]]:
    """Return each operator's templates. It needs several if its operands differ from type to type."""
    found: dict[str, list[Template]] = {}
    families = (
        _elementwise,
        _movement,
        _indexing,
        _reductions,
        _products,
        _recurrent,
        _control,
        _others,
        _audio,
    )
    for family in families:
        for name, template in family():
            found.setdefault(name, []).append(template)
    return found
