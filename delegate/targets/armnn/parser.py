"""Arm NN 20.08, which Debian ships. It is older than the delegate: its parser takes all or nothing."""

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.armnn.parser_arithmetic import ARMNN_20_08
from tfemu.delegate.targets.checks import constant, option, rank, types
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import (
    BIAS,
    CONSTANTS,
    INPUT,
    OUTPUT,
    PARAMETERS,
    TENSORS,
    WEIGHTS,
)
from tfemu.delegate.targets.rule import at_least, at_most, one_of
from tfemu.delegate.targets.target import Target, TargetBackend, table
from tfemu.parsers.shapes import with_stored_shapes

_REAL = "float32 int8 uint8 int16"
_ARITHMETIC = "ADD SUB MUL DIV MAXIMUM MINIMUM"
_WEIGHTED = "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV"
_WITH_PARAMETERS = (
    "MEAN PAD SLICE STRIDED_SLICE TRANSPOSE SPLIT_V SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND RESIZE_BILINEAR "
    "RESIZE_NEAREST_NEIGHBOR"
)
_OTHERS = (
    "EXP HARD_SWISH RELU RELU6 LEAKY_RELU LOGISTIC TANH SOFTMAX L2_NORMALIZATION QUANTIZE DEQUANTIZE "
    "AVERAGE_POOL_2D MAX_POOL_2D CONCATENATION SPLIT PACK UNPACK"
)


def _keeps_axes(node: ModelNode) -> bool:
    return bool(node.option("keep_num_dims"))


OPERATORS = table(
    (f"{_WITH_PARAMETERS} {_OTHERS}", [types(_REAL)]),
    (f"{_ARITHMETIC} NEG RESHAPE SQUEEZE", [types(f"{_REAL} int32")]),
    (f"{_WITH_PARAMETERS} RESHAPE", [constant(PARAMETERS)]),
    (_WEIGHTED, [constant(WEIGHTS), constant(BIAS)]),
    (
        _WEIGHTED,
        [checks.weight_types(["float32 x float32", "int8 x int8", "uint8 x uint8"], checks.FULL_INT8)],
    ),
    (
        f"{_ARITHMETIC} CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED",
        [checks.activations("NONE RELU RELU6 TANH")],
    ),
    ("AVERAGE_POOL_2D MAX_POOL_2D CONCATENATION", [checks.activations("NONE RELU RELU6 TANH")]),
    ("TRANSPOSE_CONV", [checks.input_count(one_of(3), "Add the bias with an ADD of its own.")]),
    (
        "FULLY_CONNECTED",
        [checks.per_tensor(WEIGHTS), rank(one_of(2), OUTPUT).when("with keep_num_dims", _keeps_axes)],
    ),
    (f"{_ARITHMETIC} RELU RELU6 LOGISTIC TANH MEAN UNPACK", [rank(at_least(1), OUTPUT)]),
    ("MAXIMUM MINIMUM RESHAPE", [checks.same_quantization]),
    ("SOFTMAX", [checks.same_type]),
    ("DEQUANTIZE", [checks.per_tensor(INPUT)]),
    ("MEAN TRANSPOSE", [checks.AXES_FROM_THE_FRONT]),
    ("MEAN SLICE STRIDED_SLICE", [rank(at_most(4), INPUT)]),
    ("STRIDED_SLICE", [checks.slices_every_axis, *checks.no_masks("ellipsis", "new_axis")]),
    (
        "SLICE",
        [
            checks.each_value(2, "size", at_least(0), "Give the size in full.").causing(
                "-1 is read as 4294967295"
            )
        ],
    ),
    ("TFLite_Detection_PostProcess", []),
)
_EVERY_OPERATOR = (rank(at_most(5), TENSORS), types("float32 int8 uint8 int32", CONSTANTS))

_HALF_PIXEL = option("half_pixel_centers", one_of(False), "Use a newer Arm NN, or export without the option.")
_WARNINGS = table(("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", [_HALF_PIXEL.causing("the option is ignored")]))


def armnn_parser() -> Target:
    return Target(
        name="armnn@20.08",
        description="Arm NN's TFLite parser, from before the delegate",
        version="Arm NN 20.08",
        verification="checked against Debian's build",
        evidence=Evidence.CHECKED,
        backends=(TargetBackend(OPERATORS, _EVERY_OPERATOR, _WARNINGS, "CpuRef"),),
        fallback=False,
        arithmetic=ARMNN_20_08,
        sees=with_stored_shapes,
    )
