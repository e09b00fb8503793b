"""Which layers the backend takes, and the planner for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tfemu.delegate.graph import DType, Node
from tfemu.delegate.layers.attention import Attention, Rotary
from tfemu.delegate.layers.audio import AutoGain, AutoScale, FixedPointFft, FixedPointLog, NearestRoot
from tfemu.delegate.layers.conversion import ComplexPart
from tfemu.delegate.layers.convolution import BatchMatMul, Convolution, DepthwiseConvolution, FullyConnected
from tfemu.delegate.layers.detection import DecodeBoxes, NonMaxSuppression, SelectDetections
from tfemu.delegate.layers.indexing import FlatIndex, Gather, Scatter
from tfemu.delegate.layers.normalization import Normalize
from tfemu.delegate.layers.pooling import AveragePool, MaxPool
from tfemu.delegate.layers.product import PackedProduct, QuantizeRows
from tfemu.delegate.layers.recurrent import Standardize
from tfemu.delegate.layers.reduction import ArgExtreme, CumulativeSum, Reduce
from tfemu.delegate.layers.resize import ResizeBilinear
from tfemu.delegate.layers.selection import Nonzero, TopK
from tfemu.delegate.layers.sequential import Sequential
from tfemu.delegate.layers.signal import RealFft2d
from tfemu.delegate.layers.softmax import (
    LogSoftmax,
    QuantizedLogSoftmax,
    QuantizedSoftmax,
    Softmax,
    WideSoftmax,
)
from tfemu.runtime.jit.elementwise import is_plain
from tfemu.runtime.jit.request import Request
from tfemu.runtime.jit.routines import audio
from tfemu.runtime.jit.routines.accumulation import plan_running_sum, plan_scatter
from tfemu.runtime.jit.routines.attention_plan import plan_attention, plan_rotary
from tfemu.runtime.jit.routines.boxes import plan_decode, plan_suppression
from tfemu.runtime.jit.routines.convolution_plan import (
    plan_batch_matmul,
    plan_convolution,
    plan_fully_connected,
)
from tfemu.runtime.jit.routines.depthwise import plan_depthwise
from tfemu.runtime.jit.routines.detections import plan_detections
from tfemu.runtime.jit.routines.fourier import plan_complex_part, plan_real_transform, transforms_rows
from tfemu.runtime.jit.routines.gather import plan_flat_index, plan_gather
from tfemu.runtime.jit.routines.normalization import plan_normalize, plan_quantize_rows
from tfemu.runtime.jit.routines.pooling import plan_pool
from tfemu.runtime.jit.routines.product_plan import has_whole_words, plan_packed_product
from tfemu.runtime.jit.routines.reduction import plan_arg_extreme, plan_reduce
from tfemu.runtime.jit.routines.resize import plan_resize
from tfemu.runtime.jit.routines.selection import plan_nonzero, plan_top_k
from tfemu.runtime.jit.routines.softmax import plan_softmax
from tfemu.runtime.jit.routines.standardize import plan_standardize
from tfemu.runtime.jit.task import Task


@dataclass(frozen=True)
class Planner:
    plan: Callable[[Request, Any], Task | Sequence[Task]]
    accepts: Callable[[Node], bool] = lambda node: True
    ends_in_formula: bool = True
    """Whether it stores through a formula, which lets it take windows and fused elementwise layers."""
    other_types: tuple[DTypeLike, ...] = ()
    """What it takes besides the types that every CPU computes in."""

    def takes(self, dtype: DType) -> bool:
        return is_plain(dtype) or dtype in self.other_types


def _has_constant_filters(node: Node) -> bool:
    return all(value.constant is not None for value in node.inputs[1:])


def _has_few_batch_axes(node: Node) -> bool:
    return sum(size > 1 for size in node.output.shape[:-2]) <= 2


def _peaks_at_its_maximum(node: Node) -> bool:
    return isinstance(node.layer, Softmax) and node.layer.beta >= 0


def _reads_numbers(node: Node) -> bool:
    return node.inputs[0].dtype.kind != "b"


def _suppresses_as_tflite(node: Node) -> bool:
    return isinstance(node.layer, SelectDetections) and not node.layer.cascades


def _plan_sequential(request: Request, layer: Sequential) -> Task | Sequence[Task]:
    """The planners of sums keep to `request.order`."""
    return _PLANNERS[type(layer.layer)].plan(request, layer.layer)


def _sums_in_float32(node: Node) -> bool:
    assert isinstance(node.layer, Sequential)
    return node.layer.half is None and _PLANNERS[type(node.layer.layer)].accepts(node)


_PLANNERS: dict[type, Planner] = {
    Convolution: Planner(plan_convolution, _has_constant_filters),
    DepthwiseConvolution: Planner(plan_depthwise, _has_constant_filters),
    FullyConnected: Planner(plan_fully_connected, _has_constant_filters),
    BatchMatMul: Planner(plan_batch_matmul, _has_few_batch_axes),
    PackedProduct: Planner(plan_packed_product, has_whole_words, other_types=(np.float16,)),
    QuantizeRows: Planner(plan_quantize_rows, ends_in_formula=False),
    Normalize: Planner(plan_normalize),
    Attention: Planner(plan_attention, ends_in_formula=False),
    Rotary: Planner(plan_rotary),
    Sequential: Planner(_plan_sequential, _sums_in_float32),
    MaxPool: Planner(plan_pool),
    AveragePool: Planner(plan_pool),
    Reduce: Planner(plan_reduce),
    ArgExtreme: Planner(plan_arg_extreme, _reads_numbers),
    ResizeBilinear: Planner(plan_resize),
    Softmax: Planner(plan_softmax, _peaks_at_its_maximum, ends_in_formula=False),
    QuantizedSoftmax: Planner(plan_softmax, ends_in_formula=False),
    LogSoftmax: Planner(plan_softmax, ends_in_formula=False),
    WideSoftmax: Planner(plan_softmax, ends_in_formula=False),
    QuantizedLogSoftmax: Planner(plan_softmax, ends_in_formula=False),
    Standardize: Planner(plan_standardize, ends_in_formula=False),
    CumulativeSum: Planner(plan_running_sum, _reads_numbers, ends_in_formula=False),
    Scatter: Planner(plan_scatter, _reads_numbers, ends_in_formula=False),
    TopK: Planner(plan_top_k, _reads_numbers, ends_in_formula=False),
    Nonzero: Planner(plan_nonzero, ends_in_formula=False),
    NonMaxSuppression: Planner(plan_suppression, ends_in_formula=False),
    DecodeBoxes: Planner(plan_decode, ends_in_formula=False),
    SelectDetections: Planner(plan_detections, _suppresses_as_tflite, ends_in_formula=False),
    RealFft2d: Planner(
        plan_real_transform, transforms_rows, ends_in_formula=False, other_types=(np.complex64,)
    ),
    ComplexPart: Planner(plan_complex_part, other_types=(np.complex64,)),
    AutoScale: Planner(audio.plan_auto_scale, ends_in_formula=False),
    FixedPointFft: Planner(audio.plan_fixed_point_fft, ends_in_formula=False),
    NearestRoot: Planner(audio.plan_nearest_root),
    AutoGain: Planner(audio.plan_auto_gain, lambda node: node.inputs[2].constant is not None),
    FixedPointLog: Planner(audio.plan_fixed_point_log),
    FlatIndex: Planner(plan_flat_index, ends_in_formula=False),
    Gather: Planner(plan_gather, ends_in_formula=False, other_types=(np.float16,)),
}


def find_planner(node: Node) -> Planner | None:
    planner = _PLANNERS.get(type(node.layer))
    if planner and all(value.size and planner.takes(value.dtype) for value in node.inputs + node.outputs):
        return planner if planner.accepts(node) else None
    return None
