"""Where each operator of a model would run on a target, and why. No kernel runs here."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

from tfemu.delegate.partitioning import Partition
from tfemu.delegate.targets import Finding, Target, TargetLike, find_target
from tfemu.delegate.targets.compiled import for_model
from tfemu.delegate.targets.node import ModelGraph, ModelNode
from tfemu.delegate.targets.rule import findings
from tfemu.delegate.targets.selection import Selector, select_operators
from tfemu.delegate.targets.target import tflite_partitions
from tfemu.errors import InputError
from tfemu.parsers.calls import called_subgraphs, reachable
from tfemu.parsers.model import Model, Operator

FORCED = "it is forced to the CPU"


@dataclass(frozen=True)
class OperatorPlacement:
    subgraph: int
    index: int
    name: str
    failed: tuple[Finding, ...] = ()
    """Every rule that the operator breaks; empty if the target accepts it."""
    partition: int | None = None
    """Its delegated partition, numbered from 0 through the whole model; None on the CPU."""
    stranded: str | None = None
    """Why it is on the CPU although it breaks no rule."""
    forced: bool = False
    backend: str | None = None
    """The Arm NN backend that runs it."""
    warnings: tuple[Finding, ...] = ()
    """How the target, which runs it, may compute it wrongly."""


@dataclass(frozen=True)
class Failure:
    """A fault that costs more than the operators that cause it."""

    finding: Finding
    subgraph: int
    operators: tuple[int, ...]
    fatal: bool
    """True: the model does not run at all. False: the whole subgraph stays on the CPU."""


@dataclass(frozen=True)
class SubgraphPlacement:
    operators: tuple[OperatorPlacement, ...]
    partitions: tuple[Partition[bool], ...]
    """In execution order. The kind is whether the partition is delegated."""
    failures: tuple[Failure, ...]
    _planner: "_Planner"
    host: int | None = None
    """For the body of a delegated composite, that composite's partition. The body has none of its own."""

    def partitions_if_fixed(self, operators: Collection[int]) -> list[Partition[bool]]:
        """Return the partitions if these operators broke no rule. No rule is checked again."""
        return self._planner.plan(frozenset(operators))[0]


@dataclass(frozen=True)
class Placement:
    target: Target
    """With the partition limits that were applied."""
    subgraphs: tuple[SubgraphPlacement, ...]

    @property
    def operators(self) -> list[OperatorPlacement]:
        return [operator for subgraph in self.subgraphs for operator in subgraph.operators]

    @property
    def failures(self) -> list[Failure]:
        return [failure for subgraph in self.subgraphs for failure in subgraph.failures]

    @property
    def runs(self) -> bool:
        return not any(failure.fatal for failure in self.failures)

    @property
    def delegated_partitions(self) -> int:
        return sum(part.kind for each in self.subgraphs if each.host is None for part in each.partitions)


def assess(
    model: Model,
    target: TargetLike,
    force_cpu: Selector | Iterable[Selector] = (),
    max_delegated_partitions: int | None = None,
    min_nodes_per_partition: int | None = None,
) -> Placement:
    """Place every operator of a model whose shapes are inferred.

    The limits default to the target's; 0 lifts one.
    """
    found = for_model(find_target(target), model)
    found = replace(
        found,
        max_delegated_partitions=_limit("max_delegated_partitions", max_delegated_partitions, found),
        min_nodes_per_partition=_limit("min_nodes_per_partition", min_nodes_per_partition, found),
    )
    model = found.sees(model)
    forced = select_operators(model, force_cpu)

    callers = _composites_by_body(model)
    order = _bodies_last(model, callers)
    planners: dict[int, _Planner] = {}
    for index in reversed(order):
        forced_here = {operator for subgraph, operator in forced if subgraph == index}
        planners[index] = _Planner(ModelGraph(model, index), found, forced_here, planners)

    placed: dict[int, SubgraphPlacement] = {}
    first_number = 0
    for index in order:
        composites = [placed[number].operators[at] for number, at in callers[index] if number in placed]
        if host := next((each for each in composites if each.partition is not None), None):
            placed[index] = planners[index].place_inside(host, host.index in planners[host.subgraph].inlined)
        elif composites and found.inlines_composites and not _is_split(composites, found):
            placed[index] = planners[index].place_on_cpu()
        else:
            placed[index] = planners[index].place(first_number)
            first_number += sum(part.kind for part in placed[index].partitions)
    return Placement(found, tuple(placed[index] for index in sorted(placed)))


def _is_split(composites: Iterable[OperatorPlacement], target: Target) -> bool:
    return target.splits_composites and all(each.failed and not each.forced for each in composites)


def _body_of(operator: Operator) -> int | None:
    return called_subgraphs(operator)[0] if operator.code == "STABLEHLO_COMPOSITE" else None


def _composites_by_body(model: Model) -> defaultdict[int, list[tuple[int, int]]]:
    callers = defaultdict(list)
    for number, subgraph in enumerate(model.subgraphs):
        for index, operator in enumerate(subgraph.operators):
            if (body := _body_of(operator)) is not None:
                callers[body].append((number, index))
    return callers


def _bodies_last(model: Model, bodies: Collection[int]) -> list[int]:
    """Return every subgraph, with each composite's body after a subgraph that calls it."""
    numbers = range(len(model.subgraphs))
    called = reachable(model, (number for number in numbers if number not in bodies))
    return list(dict.fromkeys([*called, *numbers]))


def _limit(name: str, value: int | None, target: Target) -> int:
    if value is None:
        return int(getattr(target, name))
    if not isinstance(value, Integral) or value < 0:
        raise InputError(f"{name} must be a whole number, or 0 for no limit, not {value!r}")
    return int(value)


class _Planner:
    """One subgraph's verdicts, found once, and the partitions that follow from them."""

    def __init__(
        self, graph: ModelGraph, target: Target, forced: Collection[int], bodies: Mapping[int, "_Planner"]
    ) -> None:
        self.graph = graph
        self.target = target
        self.verdicts = [_verdict(node, target, node.index in forced) for node in graph.nodes]
        self.blocking = {
            node.index: found for node in graph.nodes if (found := findings(target.subgraph_rules, node))
        }
        self.inlined = {node.index for node in graph.nodes if self._is_taken_inlined(node, bodies)}
        for index in self.inlined:
            self.verdicts[index] = replace(self.verdicts[index], failed=())

    def _is_taken_inlined(self, node: ModelNode, bodies: Mapping[int, "_Planner"]) -> bool:
        number = _body_of(node.operator) if self.target.inlines_composites else None
        if number is None or number not in bodies or not self.verdicts[node.index].failed:
            return False
        return not any(each.failed or each.forced for each in bodies[number].verdicts)

    def place(self, first_number: int) -> SubgraphPlacement:
        partitions, stranded = self.plan(frozenset())
        delegated = enumerate((part for part in partitions if part.kind), first_number)
        numbers = {index: number for number, part in delegated for index in part.operators}
        return self._placement(partitions, numbers, stranded)

    def place_inside(self, host: OperatorPlacement, is_inlined: bool) -> SubgraphPlacement:
        """Place the body of a delegated composite. No rule applies to a body that a kernel replaces."""
        assert host.partition is not None
        whole = tflite_partitions(self.graph, [True] * len(self.verdicts))
        if is_inlined:
            numbers = dict.fromkeys(range(len(self.verdicts)), host.partition)
            return replace(self._placement(whole, numbers, {}), host=host.partition)
        operators = (
            replace(each, failed=(), forced=False, partition=host.partition, backend=host.backend)
            for each in self.verdicts
        )
        return SubgraphPlacement(tuple(operators), tuple(whole), (), self, host.partition)

    def place_on_cpu(self) -> SubgraphPlacement:
        stranded = dict.fromkeys(range(len(self.verdicts)), "the composite that it is part of is on the CPU")
        return self._placement(tflite_partitions(self.graph, [False] * len(self.verdicts)), {}, stranded)

    def _placement(
        self, partitions: Iterable[Partition[bool]], numbers: Mapping[int, int], stranded: Mapping[int, str]
    ) -> SubgraphPlacement:
        self.graph.delegated = frozenset(numbers)
        operators = []
        for index, verdict in enumerate(self.verdicts):
            if index in numbers:
                backend = self.target.backend_named(verdict.backend) or self.target.backends[0]
                warnings = backend.hazards(self.graph.nodes[index])
                operators.append(replace(verdict, partition=numbers[index], warnings=warnings))
                continue
            failed = verdict.failed + self.blocking.get(index, ())
            why = None if failed else stranded[index]
            operators.append(replace(verdict, failed=failed, stranded=why, backend=None))
        return SubgraphPlacement(tuple(operators), tuple(partitions), tuple(self._failures(operators)), self)

    def plan(self, fixed: frozenset[int]) -> tuple[list[Partition[bool]], dict[int, str]]:
        """Return the partitions, and why each operator is left out that is accepted."""
        stranded = {each.index: FORCED for each in self.verdicts if each.forced}
        taken = [not each.forced and (not each.failed or each.index in fixed) for each in self.verdicts]

        # The stages are generators, so each one sees `taken` as those before it left it.
        for stage in (self._blocked(fixed), self._held_back(taken), self._over_limits(taken)):
            for index, why in list(stage):
                if taken[index]:
                    taken[index], stranded[index] = False, why
        return self.target.partitioner(self.graph, taken), stranded

    def _blocked(self, fixed: frozenset[int]) -> Iterator[tuple[int, str]]:
        cause = next((index for index in self.blocking if index not in fixed), None)
        if cause is not None:
            name, rule = self.verdicts[cause].name, self.blocking[cause][0].rule
            why = f"operator {cause} ({name}) breaks {rule}, which keeps the whole subgraph on the CPU"
            yield from ((index, why) for index in range(len(self.verdicts)))

    def _held_back(self, taken: Sequence[bool]) -> Iterator[tuple[int, str]]:
        if self.target.held_back:
            yield from self.target.held_back(self.graph, taken)

    def _over_limits(self, taken: Sequence[bool]) -> Iterator[tuple[int, str]]:
        """Keep the largest partitions, as TFLite's delegates do; of equals, the earliest."""
        most, least = self.target.max_delegated_partitions, self.target.min_nodes_per_partition
        if not (most or least):
            return
        candidates = [part.operators for part in self.target.partitioner(self.graph, taken) if part.kind]
        for rank, operators in enumerate(sorted(candidates, key=len, reverse=True), 1):
            why = f"its partition has {len(operators)} operator{'s' * (len(operators) > 1)}"
            if len(operators) < least:
                why += f", and min_nodes_per_partition is {least}"
            elif most and rank > most:
                why += f" and is number {rank} by size, and max_delegated_partitions is {most}"
            else:
                continue
            yield from ((index, why) for index in operators)

    def _failures(self, operators: Sequence[OperatorPlacement]) -> Iterator[Failure]:
        causes: dict[Finding, list[int]] = {}
        fatal: set[Finding] = set()
        for node, operator in zip(self.graph.nodes, operators, strict=True):
            late = self.target.prepare_rules if operator.partition is not None else ()
            stopping = findings((*self.target.model_rules, *late), node)
            fatal.update(stopping)
            for finding in dict.fromkeys((*self.blocking.get(node.index, ()), *stopping)):
                causes.setdefault(finding, []).append(node.index)
        for finding, indices in causes.items():
            yield Failure(finding, self.graph.index, tuple(indices), finding in fatal)

        left = [operator for operator in operators if operator.partition is None]
        if left and not self.target.fallback:
            yield Failure(_no_fallback(left), self.graph.index, tuple(each.index for each in left), True)


def _verdict(node: ModelNode, target: Target, forced: bool) -> OperatorPlacement:
    """Offer the operator to each backend in turn."""
    verdict = OperatorPlacement(node.graph.index, node.index, node.name, forced=forced)
    refusers: dict[Finding, list[str]] = {}
    for backend in target.backends:
        refusals = backend.refusals(node)
        if not refusals:
            return replace(verdict, backend=backend.name)
        for finding in refusals:
            refusers.setdefault(finding, []).append(str(backend.name))

    failed = [
        finding
        if len(names) >= len(target.backends)
        else replace(finding, message=f"{', '.join(names)}: {finding.message}")
        for finding, names in refusers.items()
    ]
    return replace(verdict, failed=tuple(failed))


def _no_fallback(left: Sequence[OperatorPlacement]) -> Finding:
    names = ", ".join(dict.fromkeys(operator.name for operator in left))
    message = (
        f"there is no CPU to fall back on, so the operators left over must be 0, not {len(left)} ({names})"
    )
    return Finding("no-fallback", message, str(len(left)), "0", "Fix or remove each of these operators.")
