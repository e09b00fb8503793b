"""The result as a page, with plots of accuracy against size and against cost."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tfemu.analysis.pages import render_page
from tfemu.analysis.quantizing.recipes import Scheme
from tfemu.analysis.quantizing.result import Quantised
from tfemu.analysis.quantizing.trials import Trial

_TEMPLATE = Path(__file__).with_name("quantize.html")
_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 700, 16, 250
_TICKS, _SHOWN_LAYERS, _LONGEST_NAME = 5, 20, 60


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    start: float
    end: float

    @classmethod
    def over(cls, title: str, values: Sequence[float], start: float, end: float) -> "Axis":
        low, high = min(values), max(values)
        return cls(title, low, high if high > low else low + (abs(low) or 1) / 100, start, end)

    def at(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        step = (self.high - self.low) / (_TICKS - 1)
        values = [self.low + turn * step for turn in range(_TICKS)]
        digits = next((n for n in range(3, 9) if len({f"{each:.{n}g}" for each in values}) == _TICKS), 9)
        return [(self.at(value), f"{value:.{digits}g}") for value in values]


class Plot(NamedTuple):
    x: Axis
    y: Axis
    goal: float
    points: list[tuple[int, Trial, float, float]]
    """Each trial's number, the trial and its two values."""


def render_html(result: Quantised) -> str:
    plots = [_plot(result, "Size in MB", lambda trial: trial.cost.size / 1e6)]
    if result.scheme is Scheme.STATIC_INT8:
        whole = 2 * sum(layer.work for layer in result.layers)
        plots.append(
            _plot(result, "Work on wider activations, in %", lambda t: 100 * t.cost.wide_work / whole)
        )
    kept = [(op, precision, len(at), ", ".join(map(str, at))) for op, precision, at in result.kept_by_kind]
    sensitive = [
        (layer.index, layer.op, f"{result.sensitivities[layer.index]:.6f}", layer.name[-_LONGEST_NAME:])
        for layer in result.ranking[:_SHOWN_LAYERS]
    ]
    return render_page(_TEMPLATE, result=result, plots=plots, kept=kept, sensitive=sensitive)


def _plot(result: Quantised, title: str, measure: Callable[[Trial], float]) -> Plot:
    by_cosine = result.goal.max_drop is None
    goal = (
        (result.goal.min_cosine or 0)
        if by_cosine
        else (result.float_metric or 0) - (result.goal.max_drop or 0)
    )
    points = [
        (number, trial, measure(trial), trial.accuracy.cosine if by_cosine else trial.accuracy.metric or 0)
        for number, trial in enumerate(result.trials, 1)
        if trial.accuracy and not trial.is_float
    ]
    x = Axis.over(title, [point[2] for point in points], _LEFT, _RIGHT)
    name = "Lowest cosine" if by_cosine else result.metric or ""
    return Plot(x, Axis.over(name, [goal, *(point[3] for point in points)], _BOTTOM, _TOP), goal, points)
