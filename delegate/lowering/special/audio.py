"""The custom operators of TFLite Micro's audio front end, which turn a frame of samples into features."""

import numpy as np

from tfemu.delegate.graph import Value, require, require_rank
from tfemu.delegate.layers.audio import (
    AutoGain,
    AutoScale,
    FixedPointFft,
    FixedPointLog,
    NearestRoot,
    SpectralSubtraction,
)
from tfemu.delegate.layers.elementwise import BinaryOp, Clamp
from tfemu.delegate.layers.reduction import Reduce, ReduceOp
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.common.custom_options import option_map
from tfemu.delegate.lowering.registry import lowers
from tfemu.errors import Unsupported
from tfemu.limits import Limit

_LONGEST_SHIFT = 31


def _option(builder: Builder, name: str, most: int = 2**31 - 1) -> int:
    with option_map(builder.operator, f"have no whole number {name}") as entries:
        number = int(entries[name].AsInt)
    require(0 <= number <= most, f"its {name} must be from 0 to {most}, not {number}")
    return number


def _vector(x: Value, dtype: type) -> Value:
    support_types(x, dtype)
    require_rank(x.shape, 1, "input")
    return x


@lowers("SignalWindow")
def lower_window(builder: Builder, x: Value, weights: Value) -> Value:
    support_types(x, np.int16)
    require(
        _vector(weights, np.int16).shape == x.shape[-1:], f"its weights {weights.spec} do not fit {x.spec}"
    )
    product = builder.binary(BinaryOp.MUL, builder.cast(x, np.int32), builder.cast(weights, np.int32))
    shifted = builder.binary(BinaryOp.RIGHT_SHIFT, product, _option(builder, "shift", _LONGEST_SHIFT))
    return builder.cast(builder.add(Clamp(-32768, 32767), shifted), np.int16)


@lowers("SignalFftAutoScale")
def lower_auto_scale(builder: Builder, x: Value) -> list[Value]:
    return builder.add_multiple(AutoScale(), _vector(x, np.int16))


@lowers("SignalRfft")
def lower_fixed_point_fft(builder: Builder, x: Value) -> Value:
    support_types(x, np.int16)
    length = _option(builder, "fft_length", 1 << 20)
    if length < 4 or length & length - 1:
        raise Unsupported(f"its length {length} is not a power of two from 4")
    return builder.add(FixedPointFft(length), x)


@lowers("SignalEnergy")
def lower_energy(builder: Builder, x: Value) -> Value:
    """Micro leaves the bins outside the range unwritten. Here they are zero."""
    pairs = builder.cast(builder.reshape(_vector(x, np.int16), [x.size // 2, 2]), np.int32)
    energy = builder.add(Reduce(ReduceOp.SUM, (1,), pairs.dtype), builder.binary(BinaryOp.MUL, pairs, pairs))
    bins = np.arange(x.size // 2)
    inside = (bins >= _option(builder, "start_index")) & (bins < _option(builder, "end_index", bins.size))
    kept = builder.binary(
        BinaryOp.MUL, builder.reshape(energy, bins.shape), builder.constant(inside, np.int32)
    )
    return builder.cast(kept, np.uint32)


@lowers("SignalFilterBank")
def lower_filter_bank(
    builder: Builder, x: Value, falling: Value, rising: Value, bins: Value, offsets: Value, widths: Value
) -> Value:
    """Each band of bins is the falling side of one triangular filter, and the rising side of the next."""
    _vector(x, np.uint32)
    count = _option(builder, "num_channels")
    down, up, *bands = (
        builder.constant_array(_vector(v, np.int16)) for v in (falling, rising, bins, offsets, widths)
    )
    require(all(len(each) > count for each in bands), f"{count} channels need {count + 1} bands")
    Limit.TENSOR_BYTES.check(8 * (count + 2) * x.size, "its filters")
    filters = np.zeros((count + 2, x.size), np.int64)
    for band, (first, offset, width) in enumerate(
        zip(*(each[: count + 1].tolist() for each in bands), strict=True)
    ):
        fits = first + width <= x.size and offset + width <= min(len(down), len(up))
        require(min(first, offset, width) >= 0 and fits, f"band {band} lies outside its input or its weights")
        filters[band : band + 2, first : first + width] += [
            side[offset : offset + width] for side in (down, up)
        ]
    terms = builder.binary(BinaryOp.MUL, builder.cast(x, np.int64), builder.constant(filters[1:-1]))
    sums = builder.add(Reduce(ReduceOp.SUM, (1,), terms.dtype), terms)
    return builder.cast(builder.reshape(sums, [count]), np.uint64)


@lowers("SignalFilterBankSquareRoot")
def lower_square_root(builder: Builder, x: Value, shift: Value) -> Value:
    support_types(shift, np.int32)
    bits = builder.cast(builder.reshape(shift, []), np.uint32)
    return builder.binary(BinaryOp.RIGHT_SHIFT, builder.add(NearestRoot(), _vector(x, np.uint64)), bits)


@lowers("SignalFilterBankSpectralSubtraction")
def lower_spectral_subtraction(builder: Builder, x: Value) -> SpectralSubtraction:
    count = _option(builder, "num_channels")
    require(_vector(x, np.uint32).size == count, f"its input {x.spec} does not have {count} channels")
    return SpectralSubtraction(
        site=(builder.model.subgraphs.index(builder.subgraph), builder.index),
        smoothing=(_option(builder, "smoothing"), _option(builder, "alternate_smoothing")),
        retention=(
            _option(builder, "one_minus_smoothing"),
            _option(builder, "alternate_one_minus_smoothing"),
        ),
        weight_bits=_option(builder, "spectral_subtraction_bits", _LONGEST_SHIFT),
        noise_bits=_option(builder, "smoothing_bits", _LONGEST_SHIFT),
        least_share=_option(builder, "min_signal_remaining"),
        clamps=bool(_option(builder, "clamping")),
    )


@lowers("SignalPCAN")
def lower_auto_gain(builder: Builder, x: Value, noise: Value, gains: Value) -> Value:
    return builder.add(
        AutoGain(_option(builder, "snr_shift", _LONGEST_SHIFT)), _vector(x, np.uint32), noise, gains
    )


@lowers("SignalFilterBankLog")
def lower_fixed_point_log(builder: Builder, x: Value) -> Value:
    shift, scale = _option(builder, "input_correction_bits", _LONGEST_SHIFT), _option(builder, "output_scale")
    return builder.add(FixedPointLog(shift, scale), _vector(x, np.uint32))
