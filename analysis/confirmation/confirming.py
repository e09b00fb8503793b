"""`report --confirm`: ask a target's real tool about the very model, and grade the prediction."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, cast

from tfemu.analysis.confirmation.answer import Answer, Disagreement, Kind, Site, disagreements
from tfemu.delegate.placement import Placement
from tfemu.delegate.targets import Target
from tfemu.delegate.targets.catalog import builtin_target
from tfemu.delegate.targets.evidence import Evidence
from tfemu.parsers.compiled import compiled_operators
from tfemu.parsers.model import Model

# For each family of targets, the module here that asks its real tool.
_TOOLS = {
    "gpu": "gpu",
    "xnnpack": "xnnpack",
    "tflite-micro": "micro",
    **dict.fromkeys(("ethos-u55", "ethos-u65", "ethos-u85"), "vela"),
}


class Tool(Protocol):
    def missing(self) -> str | None:
        """Return why the tool cannot be asked here, with how to get it, or None."""

    def ask(self, model: Model, target: Target) -> Answer | None:
        """Return None for a model that the tool cannot be blamed for, as LiteRT's CPU fails on it too."""


@dataclass(frozen=True)
class Confirmation:
    answer: Answer | None
    why_not: str | None = None
    """Why there is no answer."""
    disagreements: tuple[Disagreement, ...] = ()

    def grade(self, predicted: Evidence) -> Evidence:
        """Return the grade of the verdict on the whole model."""
        if self.disagreements:
            return Evidence.CONTRADICTED
        return Evidence.CONFIRMED if self.answer else predicted

    def grade_operator(self, site: Site, predicted: Evidence) -> Evidence:
        """A count says nothing of one operator unless it agrees, and a failure nothing at all."""
        if any(site in each.operators for each in self.disagreements):
            return Evidence.CONTRADICTED
        unlocated = any(
            not each.operators and each.kind is not Kind.PARTITIONS for each in self.disagreements
        )
        if not self.answer or self.answer.failure or unlocated:
            return predicted
        is_counted_out = self.answer.count_on_cpu is not None and site[0] > 0
        return predicted if is_counted_out else Evidence.CONFIRMED

    def to_dict(self) -> dict[str, Any]:
        answer = self.answer or Answer()
        return {
            "asked": self.answer is not None,
            "why_not": self.why_not,
            "failure": answer.failure,
            "values_checked": answer.computed,
            "wrong_values": answer.wrong,
            "disagreements": [
                {
                    "kind": each.kind.value,
                    "message": each.message,
                    "operators": [{"subgraph": number, "index": index} for number, index in each.operators],
                }
                for each in self.disagreements
            ],
        }


def confirm(model: Model, placement: Placement) -> Confirmation:
    """The model is as its file stores it."""
    target = placement.target
    if compiled_operators(model):
        return Confirmation(None, "the model is compiled already")
    if target.family not in _TOOLS:
        return Confirmation(None, "tfemu can ask no real tool for this target")
    if _is_what_if(placement):
        return Confirmation(None, "the real tool cannot follow forced operators or other partition limits")
    tool = cast(Tool, import_module(f"{__package__}.{_TOOLS[target.family]}"))
    if why_not := tool.missing():
        return Confirmation(None, why_not)
    answer = tool.ask(model, target)
    if answer is None:
        return Confirmation(None, "the real tool gave no answer that can be judged on this model")
    return Confirmation(answer, None, tuple(disagreements(placement, answer)))


def _is_what_if(placement: Placement) -> bool:
    usual = builtin_target(str(placement.target.family))
    limits = (
        (each.max_delegated_partitions, each.min_nodes_per_partition) for each in (usual, placement.target)
    )
    return len(set(limits)) > 1 or any(operator.forced for operator in placement.operators)
