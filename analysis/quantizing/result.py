"""The outcome of a search: one object for the terminal, the page and JSON."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from tfemu.analysis.quantizing.goals import Goal
from tfemu.analysis.quantizing.layers import Layer, Precision
from tfemu.analysis.quantizing.recipes import Recipe, Scheme
from tfemu.analysis.quantizing.ruins import Ruin
from tfemu.analysis.quantizing.trials import Trial
from tfemu.analysis.text import counted
from tfemu.parsers.inputs.ports import input_ports, output_ports
from tfemu.parsers.reader import read_model


@dataclass(frozen=True)
class Quantised:
    model: str
    scheme: Scheme
    goal: Goal
    target: str | None
    signature: str | None
    calibrating: Sequence[str]
    judging: Sequence[str]
    """Both hold the names of samples."""
    preprocessing: Sequence[str]
    notes: Sequence[str]
    layers: Sequence[Layer]
    sensitivities: Mapping[int, float]
    ruins: Sequence[Ruin]
    still_ruined: Sequence[tuple[Layer, str]]
    trials: Sequence[Trial]
    """In the order in which they were made. The first is the plain scheme."""
    best: Trial
    metric: str | None
    float_metric: float | None
    float_size: int
    recipe: Recipe
    content: bytes = field(repr=False)

    @property
    def passed(self) -> bool:
        return self.best.is_met

    @property
    def kept(self) -> list[tuple[Layer, Precision]]:
        """The layers that have more bits than the scheme gives them."""
        plain = self.trials[0].precisions
        return [(self.layers[i], each) for i, each in self.best.precisions.items() if each != plain.get(i)]

    @property
    def kept_by_kind(self) -> list[tuple[str, Precision, list[int]]]:
        kinds: dict[tuple[str, Precision], list[int]] = {}
        for layer, precision in self.kept:
            kinds.setdefault((layer.op, precision), []).append(layer.index)
        return [(*kind, indices) for kind, indices in kinds.items()]

    @property
    def interface(self) -> dict[str, dict[str, str]]:
        model = read_model(self.content)
        sides = {"inputs": input_ports(model, self.signature), "outputs": output_ports(model, self.signature)}
        return {side: {port.name: port.tensor.type_name for port in ports} for side, ports in sides.items()}

    @property
    def verdict(self) -> str:
        accuracy, goal, parts = self.best.accuracy, self.goal, []
        assert accuracy is not None
        if goal.min_cosine is not None:
            parts.append(f"the lowest cosine is {accuracy.cosine:.6g}, for a goal of {goal.min_cosine:g}")
        if goal.max_drop is not None:
            parts.append(
                f"{self.metric} goes from {self.float_metric:.4g} to {accuracy.metric:.4g}, "
                f"where it may drop by {goal.max_drop:g}"
            )
        opening = "The goal is met with" if self.passed else "The goal is not met. The nearest model has"
        return f"{opening} {counted(len(self.kept), 'layer')} in more bits: {', and '.join(parts)}."

    @property
    def warnings(self) -> list[str]:
        """A goal can be met although a small part of an output is lost, or a case that no sample has."""
        return [f"Operator {x.index} ({x.op}) is still ruined: {cause}." for x, cause in self.still_ruined]

    def mac_shares(self, trial: Trial) -> dict[Precision, float]:
        macs = Counter[Precision]()
        for index, precision in trial.precisions.items():
            macs[precision] += self.layers[index].macs
        return {precision: count / macs.total() for precision, count in macs.most_common() if count}

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "model": self.model,
            "scheme": self.scheme.value,
            "target": self.target,
            "goal": asdict(self.goal),
            "passed": self.passed,
            "metric": self.metric,
            "float": {"bytes": self.float_size, "metric": self.float_metric},
            "plain": self._figures(self.trials[0]),
            "chosen": self._figures(self.best),
            "interface": self.interface,
            "kept": [self._layer(layer) | {"precision": each.value} for layer, each in self.kept],
            "ranking": [self._layer(layer) for layer in self.ranking],
            "ruins": [
                {"kind": r.kind, "operators": [x.index for x in r.layers], "cause": r.cause, "cure": r.cure}
                for r in self.ruins
            ],
            "trials": [self._figures(trial) for trial in self.trials],
            "calibration_samples": list(self.calibrating),
            "judging_samples": list(self.judging),
            "preprocessing": list(self.preprocessing),
            "warnings": self.warnings,
            "notes": list(self.notes),
        }

    @property
    def ranking(self) -> list[Layer]:
        return [self.layers[i] for i in sorted(self.sensitivities, key=lambda i: -self.sensitivities[i])]

    def _layer(self, layer: Layer) -> dict[str, Any]:
        error = self.sensitivities.get(layer.index)
        return {"index": layer.index, "op": layer.op, "name": layer.name, "sensitivity": error}

    def _figures(self, trial: Trial) -> dict[str, Any]:
        cost = trial.cost
        placement = {"partitions": cost.partitions, "cpu_macs": cost.cpu_macs, "hazards": cost.hazards}
        return {
            "met": trial.is_met and not trial.is_float,
            "bytes": cost.size,
            "accuracy": trial.accuracy.to_dict() if trial.accuracy else None,
            "measured_on": list(trial.engines),
            "macs": {precision.value: share for precision, share in self.mac_shares(trial).items()},
            "placement": placement if self.target else None,
            "failure": trial.failure or None,
        }
