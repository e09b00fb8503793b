"""The one result that every form of a report shows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tfemu.analysis.confirmation.confirming import Confirmation
from tfemu.analysis.report.outline import SubgraphOutline
from tfemu.analysis.text import tensor_type
from tfemu.delegate.placement import Failure, OperatorPlacement
from tfemu.delegate.targets import Finding, Target
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.memory import MemoryUse
from tfemu.parsers.model import Shape
from tfemu.parsers.modules import ModulePath

if TYPE_CHECKING:
    from tfemu.analysis.fixing.advice import Advice, Sites

SCHEMA = 1


@dataclass(frozen=True)
class Output:
    name: str
    type: str
    shape: Shape

    def __str__(self) -> str:
        return tensor_type(self.type, self.shape)


@dataclass(frozen=True)
class OperatorSummary:
    """What holds for an operator on every target."""

    subgraph: int
    index: int
    op: str
    macs: int
    outputs: tuple[Output, ...]
    after: tuple[int, ...]
    """The operators of its subgraph that it waits for."""
    module: ModulePath | None = None
    composite: str | None = None

    @property
    def label(self) -> str:
        return f"{self.op} {self.composite}" if self.composite else self.op

    def to_dict(self) -> dict[str, Any]:
        outputs = [vars(output) | {"shape": list(output.shape)} for output in self.outputs]
        return vars(self) | {
            "outputs": outputs,
            "after": list(self.after),
            "module": self.module and str(self.module),
        }


@dataclass(frozen=True)
class OperatorOnTarget:
    """One operator on one target."""

    facts: OperatorSummary
    placement: OperatorPlacement
    layers: tuple[str, ...]
    not_emulated: str | None
    """Why tfemu cannot compute an operator that the target takes."""
    arithmetic: Mapping[str, Any]
    """What a run under this target computes it with."""
    evidence: Evidence

    @property
    def partition(self) -> int | None:
        return self.placement.partition

    @property
    def reasons(self) -> list[str]:
        stranded = [self.placement.stranded] if self.placement.stranded else []
        return [finding.message for finding in self.placement.failed] + stranded

    @property
    def warnings(self) -> list[str]:
        messages = [finding.message for finding in self.placement.warnings]
        if self.not_emulated:
            messages.append(f"tfemu cannot emulate it: {self.not_emulated}")
        return messages

    def to_dict(self) -> dict[str, Any]:
        return {
            "subgraph": self.facts.subgraph,
            "index": self.facts.index,
            "op": self.facts.op,
            "partition": self.partition,
            "reasons": self.reasons,
            "layers": list(self.layers),
            "failed_rules": [dict(vars(finding)) for finding in self.placement.failed],
            "backend": self.placement.backend,
            "warnings": self.warnings,
            "arithmetic": dict(self.arithmetic),
            "evidence": self.evidence.value,
        }


@dataclass(frozen=True)
class Step:
    """A node of the graph that would run: a layer, a whole operator that has none, or an input."""

    label: str
    result: str
    subgraph: int
    operators: tuple[int, ...]
    partition: int | None
    sources: tuple[int, ...]
    """The steps that it reads from, by their positions among those of its subgraph."""


@dataclass(frozen=True)
class PartitionCost:
    partition: int
    subgraph: int
    operators: int
    macs: int
    input_bytes: int
    output_bytes: int


class Gain(NamedTuple):
    """In order of importance, so that the greater gain compares greater."""

    macs_won: int
    partitions_saved: int
    operators_won: int


@dataclass(frozen=True)
class Fix:
    """Operators that are refused for the same cause, and what mending them all would win."""

    ops: tuple[str, ...]
    sites: tuple[tuple[int, int], ...]
    findings: tuple[Finding, ...]
    """Those of the first operator of each kind."""
    gain: Gain
    advisor: "Callable[[], Mapping[Sites, Advice]]" = dict
    """Finds what `tfemu fix` would do. That takes a search, so it waits until it is asked for."""
    has_own_hints: bool = False
    """The target is a user's, whose hints are shown whatever the rewrites can do."""

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the search's result, and not the model that it needs."""
        return vars(self) | {"advisor": partial(dict, self.advisor())}

    @property
    def advice(self) -> "Advice | None":
        return self.advisor().get(self.sites)

    @property
    def reasons(self) -> list[str]:
        return list(dict.fromkeys(finding.message for finding in self.findings))

    @property
    def hints(self) -> list[str]:
        own = list(dict.fromkeys(finding.hint for finding in self.findings if finding.hint))
        if self.advice is None:
            return own
        return [*(own if self.has_own_hints else []), *self.advice.hints]

    def to_dict(self) -> dict[str, Any]:
        return {
            "ops": list(self.ops),
            "operators": [{"subgraph": subgraph, "index": index} for subgraph, index in self.sites],
            "reasons": self.reasons,
            "hints": self.hints,
            "removed_by_fix": self.advice and self.advice.to_dict(),
            **self.gain._asdict(),
        }


@dataclass(frozen=True)
class Share:
    delegated: int
    total: int

    @property
    def fraction(self) -> float | None:
        return self.delegated / self.total if self.total else None


@dataclass(frozen=True)
class LogEntry:
    """What a device's log states, beside the prediction."""

    line: int
    text: str
    operators: tuple[tuple[int, int], ...]
    predicted: str
    agrees: bool

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"operators": [{"subgraph": n, "index": index} for n, index in self.operators]}


@dataclass(frozen=True)
class TargetSummary:
    """A target without its rules, which are functions and would keep a report from being pickled."""

    name: str
    description: str
    version: str
    verification: str
    evidence: Evidence
    compiled_operator: str | None
    family: str | None

    @classmethod
    def of(cls, target: Target) -> "TargetSummary":
        """A verdict on the whole model is as weak as that of the weakest backend."""
        grades = [target.evidence_on(backend.name) for backend in target.backends]
        weakest = max(grades, key=list(Evidence).index)
        return cls(
            target.name,
            target.description,
            target.version,
            target.verification,
            weakest,
            target.compiled_operator,
            target.family,
        )


@dataclass(frozen=True)
class TargetReport:
    target: TargetSummary
    verdicts: Sequence[OperatorOnTarget]
    steps: Sequence[Sequence[Step]]
    """For each subgraph."""
    partitions: Sequence[PartitionCost]
    boundary_bytes: int
    peak_activation_bytes: int
    failures: Sequence[Failure]
    fixes: Sequence[Fix]
    memory: MemoryUse
    confirmation: Confirmation | None = None
    log: Sequence[LogEntry] = ()
    assumptions: Sequence[str] = ()
    """How the report was told to depart from what the target does by default."""

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def runs(self) -> bool:
        return not any(failure.fatal for failure in self.failures)

    @property
    def evidence(self) -> Evidence:
        predicted = self.target.evidence
        return self.confirmation.grade(predicted) if self.confirmation else predicted

    @cached_property
    def operators(self) -> Share:
        return Share(sum(part.operators for part in self.partitions), len(self.verdicts))

    @cached_property
    def macs(self) -> Share:
        total = sum(verdict.facts.macs for verdict in self.verdicts)
        return Share(sum(part.macs for part in self.partitions), total)

    def to_dict(self) -> dict[str, Any]:
        return {
            "target": self.name,
            "description": self.target.description,
            "version": self.target.version,
            "verification": self.target.verification,
            "runs": self.runs,
            "evidence": self.evidence.value,
            "confirmation": self.confirmation and self.confirmation.to_dict(),
            "log": [entry.to_dict() for entry in self.log],
            "assumptions": list(self.assumptions),
            "summary": {
                "operators": self.operators.total,
                "delegated_operators": self.operators.delegated,
                "macs": self.macs.total,
                "delegated_macs": self.macs.delegated,
                "partitions": len(self.partitions),
                "boundary_bytes": self.boundary_bytes,
                "peak_activation_bytes": self.peak_activation_bytes,
            },
            "memory": self.memory.to_dict(),
            "failures": [_failure(failure) for failure in self.failures],
            "fixes": [fix.to_dict() for fix in self.fixes],
            "partitions": [dict(vars(part)) for part in self.partitions],
            "operators": [verdict.to_dict() for verdict in self.verdicts],
        }


@dataclass(frozen=True, repr=False)
class Report:
    model: str
    subgraph_names: Sequence[str]
    operators: Sequence[OperatorSummary]
    targets: Sequence[TargetReport]
    warnings: Sequence[str]
    outline: Sequence[SubgraphOutline]

    def __repr__(self) -> str:
        return f"<Report of {self.model!r} on {', '.join(target.name for target in self.targets)}>"

    def side_by_side(self) -> Iterator[tuple[OperatorSummary, Sequence[OperatorOnTarget]]]:
        """Yield each operator with its verdict on each target."""
        for position, facts in enumerate(self.operators):
            yield facts, [target.verdicts[position] for target in self.targets]

    def to_dict(self) -> dict[str, Any]:
        """Return what `tfemu report --json` prints."""
        return {
            "schema": SCHEMA,
            "model": self.model,
            "warnings": list(self.warnings),
            "targets": [target.to_dict() for target in self.targets],
            "operators": [facts.to_dict() for facts in self.operators],
        }


def _failure(failure: Failure) -> dict[str, Any]:
    where = {"subgraph": failure.subgraph, "operators": list(failure.operators)}
    return asdict(failure.finding) | where | {"fatal": failure.fatal}
