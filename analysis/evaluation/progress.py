"""All that is known of the samples so far."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from tfemu.analysis.evaluation.job import Finished
from tfemu.analysis.evaluation.layers import Layers, summed
from tfemu.analysis.evaluation.tally import Tally


@dataclass(frozen=True)
class Progress:
    """Every field but the tally is plain JSON. An interrupt never finds a chunk half counted."""

    tally: Tally = field(default_factory=Tally)
    first_row: int = 0
    """The position of the first sample that has a row. A resume file may hold a tally alone."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """Shared with the progress that follows this one, and so perhaps longer than the tally says."""
    layers: Layers = field(default_factory=dict)
    layer_problem: str = ""

    def own_rows(self) -> list[dict[str, Any]]:
        return self.rows[: self.tally.done - self.first_row]

    def after(self, finished: Finished) -> "Progress":
        tally = deepcopy(self.tally)
        for outcome in finished.outcomes:
            tally.add(outcome)
            row = {"sample": outcome.name, "error": outcome.error, **(outcome.details or {})}
            problem = outcome.unreadable or outcome.failure
            self.rows.append(row | ({"problem": problem} if problem else {}))
        problem = self.layer_problem or finished.layer_problem
        return replace(self, tally=tally, layers=summed(self.layers, finished.layers), layer_problem=problem)
