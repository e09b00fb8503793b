"""The conditions of faults, for the rules and the arithmetic to share."""

from tfemu.delegate.arithmetic import Operation
from tfemu.delegate.targets import checks
from tfemu.delegate.targets.armnn import layers
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import input_at
from tfemu.delegate.targets.rule import at_least, one_of, rule
from tfemu.parsers.constants import constant_array
from tfemu.parsers.enums import Padding
from tfemu.parsers.operators import COMPARISONS
from tfemu.parsers.options import Pool2DOptions, TransposeConvOptions

# CpuRef decodes every operand to float32, except in binary arithmetic and where it copies bytes.
INTEGERS_THROUGH_FLOAT = frozenset(
    f"CONCATENATION PACK TILE GATHER GATHER_ND REVERSE_V2 ABS NEG {layers.REDUCES} {layers.ARG_MIN_MAX} "
    f"{COMPARISONS}".split()
)
REQUANTIZED_MOVES = frozenset(
    f"{layers.PADS} {layers.SPLITS} {layers.RESIZES} TILE GATHER GATHER_ND REVERSE_V2 MAXIMUM MINIMUM "
    "MAX_POOL_2D AVERAGE_POOL_2D SPACE_TO_DEPTH SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND".split()
)

LSTM_ACTIVATIONS = checks.activations("NONE RELU RELU6 TANH")
FULL_RECURRENCE = checks.rank(at_least(2), input_at(8, "recurrent weights"))


def is_folded_to_zeros(dequantize: Operation) -> bool:
    """The optimiser folds the DEQUANTIZE of any constant, and has formulas for float16 and int8 only."""
    return any(x.is_constant and x.type_name in ("uint8", "int16") for x in dequantize.inputs)


def has_several_axes(reduction: ModelNode) -> bool:
    ranks = [len(x.shape) for x in reduction.inputs(0) if x.shape]
    return len({axis % rank for rank in ranks for axis in reduction.values(1)}) > 1


def is_cropped_away(convolution: Operation) -> bool:
    """Whether a TRANSPOSE_CONV would need negative padding, which Arm NN holds in an unsigned number."""
    options, shapes = convolution.options, [x.shape for x in convolution.inputs[1:3] + convolution.outputs]
    if not isinstance(options, TransposeConvOptions) or options.padding != Padding.SAME:
        return False
    if list(map(len, shapes)) != [4, 4, 4]:
        return False
    filters, before, after = shapes
    strides = {1: options.stride_h, 2: options.stride_w}
    return any((before[at] - 1) * step + filters[at] < after[at] for at, step in strides.items())


def is_folded_as_zeros(pad: Operation) -> bool:
    """Whether the optimiser merges a MIRROR_PAD into its reader. It never looks at the mode of padding."""
    reader = pad.only_reader
    if reader is None or len(pad.inputs) != 2 or not pad.inputs[1].is_constant or pad.has_output_offset:
        return False
    widths = constant_array(pad.inputs[1])
    if widths.shape != (4, 2) or widths[[0, 3]].any() or not widths.any():
        return False
    if isinstance(reader.options, Pool2DOptions):
        return reader.name != "MAX_POOL_2D" and not _pads(reader, reader.options)
    # A hybrid or 16x8 convolution is not delegated.
    is_delegated = len({x.dtype.itemsize for x in reader.inputs[:2]}) == 1
    return reader.name in ("CONV_2D", "DEPTHWISE_CONV_2D") and is_delegated


def _pads(pool: Operation, options: Pool2DOptions) -> bool:
    steps, window = (options.stride_h, options.stride_w), (options.filter_height, options.filter_width)
    sizes = (x.shape[1:3] for x in (pool.inputs[0], pool.outputs[0]))
    return any(
        (after - 1) * step + size > before
        for before, after, step, size in zip(*sizes, steps, window, strict=False)
    )


@rule(
    "filter-reach", "with SAME padding, the filter", "at least as large as the stride", "Pad it with zeros."
)
def reaches_output(node: ModelNode) -> list[str]:
    return ["smaller"] if is_cropped_away(Operation(node.graph.subgraph, node.index)) else []


@rule("groups", "the number of groups", one_of(1), "Split the channels, and convolve each group apart.")
def group_count(node: ModelNode) -> list[int]:
    depths = [x.shape[-1] for x in node.inputs(0, 1) if x.shape and x.shape[-1]]
    return [depths[0] // depths[1]] if len(depths) == 2 else []
