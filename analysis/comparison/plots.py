"""The geometry of the page's plots."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfemu.analysis.comparison.metrics import Metrics
from tfemu.analysis.comparison.result import Comparison, OperatorResult

WIDTH, HEIGHT = 1100, 220
LEFT, RIGHT, TOP, BOTTOM = 70, 1090, 10, 194
_MOST_TICKS = 12
_INFINITY_GAP = 28
_LEAST_NOISE = 1e-12


class Point(NamedTuple):
    operator: OperatorResult
    x: float
    local: float | None
    accumulated: float | None


@dataclass(frozen=True)
class Plot:
    title: str
    points: list[Point]
    slot: float
    """The width that each operator has."""
    levels: list[tuple[float, str]]

    @property
    def ticks(self) -> list[Point]:
        return self.points[:: math.ceil(len(self.points) / _MOST_TICKS)]


class Bar(NamedTuple):
    center: float
    values: int
    height: float
    """From 0 to 1, on a logarithmic scale, so that a few outliers show."""


def along_the_network(comparison: Comparison) -> list[Plot]:
    operators = comparison.operators
    if not operators:
        return []
    errors = [(operator.local, operator.accumulated) for operator in operators]
    in_steps = any(error and error.max_steps and error.saturated for both in errors for error in both)
    largest = [[_largest(error, in_steps) for error in both] for both in errors]
    return [
        _plot(f"Largest error, in {'steps' if in_steps else 'real units'}", operators, largest),
        _plot("Noise as a share of the signal", operators, [list(map(_noise, both)) for both in errors]),
    ]


def histogram(error: Metrics) -> list[Bar]:
    centers, counts = error.histogram["centers"], error.histogram["counts"]
    tallest = math.log1p(max(*counts, 1))
    return [Bar(c, int(n), round(math.log1p(n) / tallest, 3)) for c, n in zip(centers, counts, strict=True)]


def _largest(error: Metrics | None, in_steps: bool) -> float | None:
    if error and not error.is_finite:
        return math.inf
    return None if error is None else error.max_steps if in_steps else error.max_abs


def _noise(error: Metrics | None) -> float | None:
    if error and not error.is_finite:
        return math.inf
    if error is None or error.sqnr_db is None:
        return 0 if error and not error.differing else None
    return max(10 ** (-error.sqnr_db / 20), _LEAST_NOISE)


def _plot(title: str, operators: Sequence[OperatorResult], values: Sequence[Sequence[float | None]]) -> Plot:
    """Values go on a logarithmic scale, with lines of their own for zero and for what is not finite."""
    sizes = [value for both in values for value in both if value]
    powers = [math.log10(value) for value in sizes if value < math.inf] or [0]
    top = TOP + _INFINITY_GAP * (math.inf in sizes)
    lowest = math.floor(min(powers))
    highest = max(math.ceil(max(powers)), lowest + 1)
    stride = math.ceil((highest - lowest) / 6)

    def height(value: float | None) -> float | None:
        if value is None:
            return None
        if value == math.inf:
            return TOP
        share = 0.12 + 0.88 * (math.log10(value) - lowest) / (highest - lowest) if value else 0
        return round(BOTTOM - share * (BOTTOM - top), 1)

    slot = (RIGHT - LEFT) / len(operators)
    points = [
        Point(operator, round(LEFT + (position + 0.5) * slot, 2), *map(height, both))
        for position, (operator, both) in enumerate(zip(operators, values, strict=True))
    ]
    marks = [0, *(10.0**power for power in range(highest, lowest - 1, -stride))]
    levels = [(height(mark) or 0, f"{mark:g}") for mark in marks] + [(TOP, "inf or NaN")] * (top > TOP)
    return Plot(title, points, round(slot, 3), levels)
