"""A target: what a delegate accepts, how it partitions, and how it computes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tfemu.delegate.arithmetic import REFERENCE, Arithmetic
from tfemu.delegate.partitioning import Partition, group
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.hints import replacement_hint
from tfemu.delegate.targets.memory import MemoryModel
from tfemu.delegate.targets.node import ModelGraph, ModelNode
from tfemu.delegate.targets.rule import Finding, Rule, findings
from tfemu.parsers.model import Model

RuleTable: TypeAlias = Mapping[str, tuple[Rule, ...]]
Partitioner: TypeAlias = Callable[[ModelGraph, Sequence[bool]], list[Partition[bool]]]
"""Given which operators are taken, returns every operator's partition, in the order of execution."""

ROUNDINGS = ("double", "single", "float32")
PRECISIONS = ("fp32", "fp16")


def table(*rows: tuple[str, Iterable[Rule]]) -> dict[str, tuple[Rule, ...]]:
    """Gather rows of (operator names, rules). An operator gets the rules of every row that names it."""
    rules_of: dict[str, tuple[Rule, ...]] = {}
    for names, rules in rows:
        for name in names.split():
            rules_of[name] = (*rules_of.get(name, ()), *rules)
    return rules_of


def tflite_partitions(graph: ModelGraph, taken: Sequence[bool]) -> list[Partition[bool]]:
    return group(graph.waits_for, taken)


@dataclass(frozen=True, eq=False)
class TargetBackend:
    """The operators that an engine takes. Only Arm NN's targets have more than one."""

    operators: RuleTable
    common: tuple[Rule, ...] = ()
    """Rules for every operator."""
    warnings: RuleTable = field(default_factory=dict)
    """Rules that an accepted operator must meet to be computed correctly."""
    name: str | None = None
    common_warnings: tuple[Rule, ...] = ()
    """Warnings for every operator."""
    arithmetic: Arithmetic | None = None
    evidence: Evidence | None = None
    """Both default to the target's."""

    def hazards(self, node: ModelNode) -> tuple[Finding, ...]:
        return findings((*self.common_warnings, *self.warnings.get(node.name, ())), node)

    def refusals(self, node: ModelNode) -> tuple[Finding, ...]:
        if node.name in self.operators:
            return findings((*self.common, *self.operators[node.name]), node)
        allowed = "one of the target's operators"
        message = f"{node.name} is not {allowed}"
        missing = Finding("operator", message, node.name, allowed, replacement_hint(node))
        return (missing, *findings(self.common, node))


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    description: str
    version: str
    """The upstream release that the rules describe."""
    verification: str
    """Whether the rules were checked against the real thing, or only read from source."""
    backends: tuple[TargetBackend, ...]
    """Each operator goes to the first that accepts it."""

    evidence: Evidence = Evidence.DESCRIBED
    family: str | None = None
    """The built-in target that this is, unless a user's file has changed it."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """What followed the family's name: its version, size and options, with `_` for `-` in their keys."""

    sees: Callable[[Model], Model] = lambda model: model
    """Returns the model as the tool reads it, with the same operators. Shapes are inferred beforehand."""
    compiled_operator: str | None = None
    """The custom operator in which the target's compiler leaves its code."""
    owns_code: Callable[[Model], bool] = lambda model: True
    """Whether a model's code is for this target, where several compilers leave the same operator."""
    subgraph_rules: tuple[Rule, ...] = ()
    """One operator that breaks one of these keeps its whole subgraph on the CPU."""
    model_rules: tuple[Rule, ...] = ()
    """One operator that breaks one of these stops the model from loading, wherever it is placed."""
    prepare_rules: tuple[Rule, ...] = ()
    """The same for delegated operators only: what the target finds out after it has accepted them."""
    fallback: bool = True
    """Whether refused operators have a CPU to run on."""
    held_back: Callable[[ModelGraph, Sequence[bool]], Iterable[tuple[int, str]]] | None = None
    """Given which operators are accepted, yield those that stay behind with their neighbours, and why."""
    inlines_composites: bool = False
    """Whether a composite that it refuses is replaced by its body, and offered again."""
    splits_composites: bool = False
    """Whether it then takes what it can of a body that it cannot take whole."""
    partitioner: Partitioner = tflite_partitions
    max_delegated_partitions: int = 0
    """For each subgraph; 0 is no limit."""
    min_nodes_per_partition: int = 0

    arithmetic: Arithmetic = REFERENCE
    cpu_arithmetic: Arithmetic | None = None
    """How the device's CPU computes what is refused. None leaves that to the LiteRT on this machine."""
    rounding: str | None = None
    """How integer sums are rescaled; None leaves it to `arithmetic`."""
    precision: str = "fp32"
    memory: MemoryModel | None = None

    def backend_named(self, name: str | None) -> TargetBackend | None:
        return next((backend for backend in self.backends if name and backend.name == name), None)

    def evidence_on(self, backend: str | None) -> Evidence:
        found = self.backend_named(backend)
        return (found and found.evidence) or self.evidence
