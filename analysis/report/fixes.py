"""What to fix first: each kind of blocker is lifted in turn, and the model is partitioned again."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, TypeAlias

from tfemu.analysis.report.result import Fix, Gain
from tfemu.delegate.partitioning import Partition
from tfemu.delegate.placement import OperatorPlacement, Placement
from tfemu.delegate.targets import Target
from tfemu.parsers.model import Model

if TYPE_CHECKING:
    from tfemu.analysis.fixing.advice import Advice, Sites

# A trial costs a pass over the graph, so bounds on their number keep the report linear.
_MOST_BLOCKERS = 24
_MOST_COMBINATIONS = 8

Macs: TypeAlias = Sequence[Sequence[int]]
"""Each operator's, by subgraph."""
Blocker: TypeAlias = list[OperatorPlacement]
"""Operators of one name that break the same rules."""


def rank_fixes(placement: Placement, macs: Macs) -> list[Fix]:
    """Return the fixes, best first. No operator is in two of them."""
    blockers = _blockers(placement, macs)
    alone = {position: _try(placement, macs, [blocker]) for position, blocker in enumerate(blockers)}
    combined = []
    # A rank-5 reshape and the transpose after it win little apart, and a whole block together.
    for positions in islice(_sharing_a_rule(blockers), _MOST_COMBINATIONS):
        if alone.keys() >= set(positions):
            together = _try(placement, macs, [blockers[position] for position in positions])
            if together.gain > _sum(alone[position].gain for position in positions):
                combined.append(together)
                alone = {position: fix for position, fix in alone.items() if position not in positions}
    fixes = [*combined, *alone.values()]
    return sorted(fixes, key=lambda fix: (any(fix.gain), fix.gain), reverse=True)


def with_advice(fixes: Sequence[Fix], model: Model, target: Target) -> list[Fix]:
    """Let each fix say whether `tfemu fix` removes its blocker."""

    @cache
    def advisor() -> "Mapping[Sites, Advice]":
        from tfemu.analysis.fixing.advice import advise  # Most uses of a report never need the rewrites.

        return advise(model, target, [fix.sites for fix in fixes])

    return [replace(fix, advisor=advisor, has_own_hints=target.family is None) for fix in fixes]


def _blockers(placement: Placement, macs: Macs) -> list[Blocker]:
    """Return the most promising: those that make the whole model fail, then those with the most work."""
    blockers: defaultdict[tuple[str, ...], Blocker] = defaultdict(list)
    for operator in placement.operators:
        if operator.failed and not operator.forced:
            blockers[operator.name, *sorted({finding.rule for finding in operator.failed})].append(operator)
    grave = {(failure.subgraph, index) for failure in placement.failures for index in failure.operators}

    def promise(blocker: Blocker) -> tuple[bool, int, int]:
        sites = [(operator.subgraph, operator.index) for operator in blocker]
        return not grave.isdisjoint(sites), sum(macs[number][index] for number, index in sites), len(sites)

    return sorted(blockers.values(), key=promise, reverse=True)[:_MOST_BLOCKERS]


def _sharing_a_rule(blockers: Sequence[Blocker]) -> list[tuple[int, ...]]:
    """Being missing from the target is not a shared cause: each such operator needs its own replacement."""
    breakers: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for position, (first, *_) in enumerate(blockers):
        for rule in dict.fromkeys((f.rule, f.allowed) for f in first.failed if f.actual != first.name):
            breakers[rule].append(position)
    return list(dict.fromkeys(tuple(positions) for positions in breakers.values() if len(positions) > 1))


def _try(placement: Placement, macs: Macs, blockers: Sequence[Blocker]) -> Fix:
    sites = sorted((operator.subgraph, operator.index) for blocker in blockers for operator in blocker)
    by_subgraph = defaultdict(list)
    for number, index in sites:
        by_subgraph[number].append(index)
    gains = []
    for number, indices in by_subgraph.items():
        subgraph = placement.subgraphs[number]
        before = _score(subgraph.partitions, macs[number])
        after = _score(subgraph.partitions_if_fixed(indices), macs[number])
        gains.append(Gain(*(new - old for old, new in zip(before, after, strict=True))))
    names = dict.fromkeys(blocker[0].name for blocker in blockers)
    findings = dict.fromkeys(finding for blocker in blockers for finding in blocker[0].failed)
    return Fix(tuple(names), tuple(sites), tuple(findings), _sum(gains))


def _score(partitions: Iterable[Partition[bool]], macs: Sequence[int]) -> Gain:
    """Return the gain over delegating nothing."""
    delegated = [part.operators for part in partitions if part.kind]
    return _sum(Gain(sum(macs[index] for index in each), -1, len(each)) for each in delegated)


def _sum(gains: Iterable[Gain]) -> Gain:
    return Gain(*map(sum, zip(Gain(0, 0, 0), *gains, strict=True)))
