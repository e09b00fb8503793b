"""The usual causes of a ruined model, each with its cure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfemu.analysis.fp16.measures import peak
from tfemu.analysis.quantizing.layers import Layer, counterparts
from tfemu.analysis.scales import destroying_scales
from tfemu.parsers.inputs.values import quantization_of
from tfemu.parsers.model import Array, Operator, Subgraph

_CURES = {
    "mask": "Mask with a small number such as -100, or keep float from the mask to the SOFTMAX.",
    "padding": "Pad with a value that is within the data's range, or keep the padding in float.",
    "shared-scale": "Give the parts as separate outputs, or divide the larger by a constant before the join.",
    "outlier-channels": "Move the large channels' scale into the next weights (SmoothQuant), rotate them "
    "(the quantizer's Hadamard recipes), or keep these layers in more bits.",
    "small-divisor": "Keep the normalisation, from the squares to the division, in int16 or float.",
}
# Over few rows, the peaks of ordinary channels lie far apart too.
_OUTLIER_RATIO, _OUTLIER_RATIO_IN_FEW_ROWS, _FEW_ROWS = 10, 50, 8
_UNLIKE_RATIO = 16
_FEWEST_STEPS = 2
_JOINS = ("CONCATENATION", "PACK")
_FEWEST_CHANNELS = 8
_DIVISORS = {"RSQRT": 0, "SQRT": 0, "DIV": 1}
# Values are blamed only at a layer whose error counts: beside the worst layer's, and at all.
_SHARE_OF_THE_WORST, _LEAST_ERROR = 0.02, 1e-4


@dataclass(frozen=True)
class Ruin:
    kind: str
    layers: list[Layer]
    """The worst first."""
    cause: str
    """As seen at the first."""

    @property
    def cure(self) -> str:
        return _CURES[self.kind]


def find_ruins(
    layers: Sequence[Layer],
    subgraph: Subgraph,
    quantised: Subgraph,
    values: Mapping[int, Array],
    sensitivities: Mapping[int, float],
) -> list[Ruin]:
    """Look at the scales of the plain quantised model, and at the float model's values for one sample."""
    peaks = peaks_of_parts(subgraph, values)
    found = {x.index: (_kind_of(x.op), cause) for x, cause in ruinous_scales(layers, quantised, peaks)}
    least = max(_SHARE_OF_THE_WORST * max(sensitivities.values(), default=0), _LEAST_ERROR)
    for layer in layers:
        # A divisor is ruined where it is computed: in the squares, their mean, and the sum with an epsilon.
        blamed = _with_sources(layers, layer.index, 3 if layer.op in _DIVISORS else 0)
        if any(sensitivities.get(index, 0) >= least for index in blamed):
            for sign in _signs(subgraph.operators[layer.index], values, peaks.get(layer.index, [])):
                found.setdefault(layer.index, sign)
    ruins: dict[str, Ruin] = {}
    for index in sorted(found, key=lambda index: -sensitivities.get(index, 0)):
        kind, cause = found[index]
        ruins.setdefault(kind, Ruin(kind, [], cause)).layers.append(layers[index])
    return list(ruins.values())


def peaks_of_parts(subgraph: Subgraph, values: Mapping[int, Array]) -> dict[int, list[float]]:
    """Return, for each operator that joins tensors, the largest magnitude in each that is not all zeros."""
    joins = ((n, each) for n, each in enumerate(subgraph.operators) if each.code in _JOINS)
    return {
        index: [
            size
            for i in join.inputs
            if i in values and values[i].dtype.kind == "f" and (size := peak(values[i]))
        ]
        for index, join in joins
    }


def ruinous_scales(
    layers: Sequence[Layer], quantised: Subgraph, peaks: Mapping[int, Sequence[float]]
) -> list[tuple[Layer, str]]:
    """Return each layer that calls for a scale which leaves nothing of a tensor, and what is lost."""
    origins = {place: layers[index] for index, place in counterparts(layers, quantised).items()}
    found: dict[Layer, str] = {}
    for place, reason in destroying_scales(quantised):
        if place in origins:
            found.setdefault(origins[place], reason.rsplit("; ", 1)[0])
    # The quantizer may give a part the shared scale at its source, and then the model alone shows no loss.
    for place, layer in origins.items():
        parts = peaks.get(layer.index)
        coded = parts and quantization_of(quantised.tensors[quantised.operators[place].outputs[0]])
        if parts and coded and min(parts) < _FEWEST_STEPS * coded.scale:
            found.setdefault(
                layer,
                f"its scale of {coded.scale:.3g} is too coarse for a part that reaches {min(parts):.3g}",
            )
    return list(found.items())


def _with_sources(layers: Sequence[Layer], index: int, depth: int) -> Iterator[int]:
    yield index
    for source in layers[index].sources if depth else ():
        yield from _with_sources(layers, source, depth - 1)


def _kind_of(op: str) -> str:
    if op == "PADV2":
        return "padding"
    return "shared-scale" if op in (*_JOINS, "MAXIMUM", "MINIMUM") else "mask"


def _signs(
    operator: Operator, values: Mapping[int, Array], peaks: Sequence[float]
) -> Iterator[tuple[str, str]]:
    sizes = {
        position: np.abs(x)
        for position, index in enumerate(operator.inputs)
        if (x := values.get(index)) is not None and x.dtype.kind == "f" and x.size
    }
    if peaks and _UNLIKE_RATIO * min(peaks) < max(peaks):
        yield "shared-scale", f"parts that reach {min(peaks):.3g} and {max(peaks):.3g} must share one scale"
    divisor = sizes.get(_DIVISORS.get(operator.code, -1))
    if divisor is not None and divisor.max() > _UNLIKE_RATIO * divisor.min():
        span = f"from {divisor.min():.3g} to {divisor.max():.3g}"
        yield "small-divisor", f"its operand runs {span}, so the small values get few steps or none"
    for x in sizes.values():
        if x.ndim > 1 and x.shape[-1] >= _FEWEST_CHANNELS:
            channels = x.reshape(-1, x.shape[-1]).max(axis=0)
            largest, usual = channels.max(), np.median(channels)
            ratio = _OUTLIER_RATIO_IN_FEW_ROWS if x.size < _FEW_ROWS * channels.size else _OUTLIER_RATIO
            if largest > ratio * usual > 0:
                where = f"channel {channels.argmax()} of its input reaches {largest:.3g}"
                yield (
                    "outlier-channels",
                    f"{where} and sets the scale, while the median one reaches {usual:.3g}",
                )
