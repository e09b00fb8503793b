"""How far one side's values for a tensor are from the other's."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tfemu.analysis.comparison.pairs import Block, Pair
from tfemu.parsers.inputs.values import integer_range, quantization_of
from tfemu.parsers.model import Array

_BINS_EACH_WAY = 10


@dataclass(frozen=True)
class Worst:
    index: list[int]
    step: int
    """Which of several runs it is from."""
    iteration: int | None
    got: float
    expected: float
    got_stored: int | None
    expected_stored: int | None


@dataclass(frozen=True)
class Metrics:
    """Sizes are in real units, and leave out the values that are not finite on both sides."""

    values: int
    peak: float
    """The largest magnitude that is expected."""
    differing: float
    max_abs: float
    max_steps: float | None
    mean: float
    rmse: float
    sqnr_db: float | None
    """None where there is no noise, or no signal."""
    cosine: float | None
    nan: list[int]
    inf: list[int]
    saturated: list[float] | None
    worst: Worst | None
    histogram: dict[str, list[float]]
    energies: tuple[float, float] = (0, 0)
    """The sums of the squares of what is expected and of the errors, which add up over several runs."""

    @property
    def is_finite(self) -> bool:
        """False if only one side has a NaN or an infinity somewhere."""
        return self.worst is None or math.isfinite(self.worst.got - self.worst.expected)

    def is_below(self, least_sqnr_db: float) -> bool:
        """Tell whether too little of the signal is left. Any noise is too much where none is expected."""
        return self.rmse > 0 if self.sqnr_db is None else self.sqnr_db < least_sqnr_db

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "energies"}


@np.errstate(over="ignore", invalid="ignore")
def measure(pair: Pair) -> Metrics:
    changed = finite = worst_at = 0
    peak = largest = 0.0
    farthest, sums = -1.0, np.zeros(5)
    for block in pair.blocks():
        got, expected = _finite_parts(block)
        finite += got.size
        peak = max(peak, float(np.abs(expected).max(initial=0)))
        if not block.differs.any():
            sums[2:] += expected @ expected
            continue
        changed += int(np.count_nonzero(block.differs))
        error = got - expected
        sums += error.sum(), error @ error, expected @ expected, got @ got, got @ expected
        largest = max(largest, float(np.abs(error).max(initial=0)))
        distances = np.where(block.differs, block.distances(), -1)
        if distances.max() > farthest:
            farthest, worst_at = float(distances.max()), block.start + int(distances.argmax())
    total, noise, signal, power, shared = sums.tolist()
    sides, is_quantized = (pair.got, pair.expected), quantization_of(pair.tensor) is not None
    return Metrics(
        values=pair.got.size,
        peak=peak,
        differing=changed / max(pair.got.size, 1),
        max_abs=largest,
        max_steps=_whole(largest / pair.scale) if pair.is_integer else None,
        mean=total / max(finite, 1),
        rmse=math.sqrt(noise / max(finite, 1)),
        sqnr_db=10 * (math.log10(signal) - math.log10(noise)) if _are_sizes(signal, noise) else None,
        cosine=min(shared / math.sqrt(signal * power), 1) if _are_sizes(signal * power) else None,
        nan=[int(np.count_nonzero(np.isnan(side))) for side in sides],
        inf=[int(np.count_nonzero(np.isinf(side))) for side in sides],
        saturated=_saturated(pair) if is_quantized else None,
        worst=_worst(pair, worst_at) if changed else None,
        histogram=_histogram(pair, largest / pair.scale, finite),
        energies=(signal, noise),
    )


def _are_sizes(*sums: float) -> bool:
    """Sums of squares of double values can overflow."""
    return all(0 < each < math.inf for each in sums)


def _finite_parts(block: Block) -> tuple[Array, Array]:
    got, expected = block.got.view(np.float64), block.expected.view(np.float64)
    finite = np.isfinite(got) & np.isfinite(expected)
    return (got, expected) if finite.all() else (got[finite], expected[finite])


def _whole(steps: float) -> float:
    rounded = round(steps, 3)
    return int(rounded) if rounded.is_integer() else rounded


def _saturated(pair: Pair) -> list[float]:
    ends = np.array(integer_range(pair.tensor))
    ranges = (pair.got, ends), (pair.expected, pair.real(ends) if pair.of_twin else ends)
    counts = (np.count_nonzero((values <= low) | (values >= high)) for values, (low, high) in ranges)
    return [int(count) / max(pair.got.size, 1) for count in counts]


def _worst(pair: Pair, position: int) -> Worst:
    offset, calls = position, iter(pair.shapes.items())
    call, shape = next(calls)
    while offset >= math.prod(shape):
        offset -= math.prod(shape)
        call, shape = next(calls)
    stored = pair.got[position], pair.expected[position]
    real = pair.real(stored[0]), stored[1] if pair.of_twin else pair.real(stored[1])
    got, expected = (float(abs(value) if np.iscomplexobj(value) else value) for value in real)
    codes = [int(v) if isinstance(v, np.integer) and quantization_of(pair.tensor) else None for v in stored]
    index = [int(each) for each in np.unravel_index(offset, shape)] if shape else []
    return Worst(index, call.path[0], None if call.is_outermost else call.path[-1], got, expected, *codes)


def _histogram(pair: Pair, largest: float, count: int) -> dict[str, list[float]]:
    """Count signed errors, in steps for an integer tensor, in bins that are centred on zero."""
    is_whole = pair.is_integer and not pair.of_twin and math.isfinite(largest)
    width = math.ceil(round(largest) / _BINS_EACH_WAY) if is_whole else largest / _BINS_EACH_WAY
    if not _are_sizes(width):
        return {"centers": [0], "counts": [count]}
    reach = round(largest / width)
    counts = np.zeros(2 * reach + 1, np.int64)
    for got, expected in map(_finite_parts, pair.blocks()):
        bins = np.rint((got - expected) / pair.scale / width).clip(-reach, reach).astype(np.intp)
        counts += np.bincount(bins + reach, minlength=counts.size)
    return {"centers": [width * k for k in range(-reach, reach + 1)], "counts": list(map(int, counts))}
