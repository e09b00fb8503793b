"""What `inspect` and `report` do with one model of a batch, and the columns of their tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfemu.analysis.batch.finding import Listed
from tfemu.analysis.batch.running import Outcome
from tfemu.analysis.report import wording
from tfemu.analysis.report.build import report
from tfemu.analysis.report.checks import Outline, failed_checks
from tfemu.analysis.summary import summarize
from tfemu.analysis.text import tensor_type
from tfemu.parsers.reader import read_model

INSPECT_COLUMNS = ("bytes", "operators", "subgraphs", "inputs", "outputs", "warnings")
_PORTS_SHOWN = 2


def inspect_one(model: Listed) -> Outcome:
    summary = summarize(read_model(model.path))

    def ports(side: str) -> str:
        shown = [tensor_type(port["type"], port["shape_signature"]) for port in summary[side][:_PORTS_SHOWN]]
        return ", ".join(shown) + f" and {len(summary[side]) - len(shown)} more" * (
            len(summary[side]) > len(shown)
        )

    operators = sum(subgraph["operators"] for subgraph in summary["subgraphs"])
    counts = (f"{count:,}" for count in (summary["bytes"], operators, len(summary["subgraphs"])))
    return Outcome(summary, [[*counts, ports("inputs"), ports("outputs"), str(len(summary["warnings"]))]])


@dataclass(frozen=True)
class ReportOne:
    choices: Mapping[str, Any]
    """The arguments of `report`."""
    limits: Mapping[str, Any]
    """The arguments of `failed_checks`."""
    baselines: Mapping[str, Mapping[str, Outline]] | None

    def __call__(self, model: Listed) -> Outcome:
        found, baseline = report(model.path, **self.choices), (self.baselines or {}).get(model.name)
        return Outcome(
            found.to_dict(),
            [wording.summary_row(target) for target in found.targets],
            failed_checks(found, baseline=baseline, **self.limits),
            warnings=["it is not in the baseline"] * (self.baselines is not None and baseline is None),
        )
