"""What an agreement does not prove: where a target is known to be wrong, or its arithmetic is unknown."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from tfemu.analysis.comparison.engines import Emulator
from tfemu.analysis.comparison.result import Comparison, OperatorResult, Verdict
from tfemu.analysis.comparison.sides import Side
from tfemu.analysis.hazards import Hazard, hazard_warnings
from tfemu.analysis.summary import numerical_warnings
from tfemu.analysis.text import counted
from tfemu.delegate.arithmetic import REFERENCE, Arithmetic
from tfemu.delegate.overflows import integer_overflow_cause
from tfemu.parsers.calls import reachable
from tfemu.parsers.model import Model
from tfemu.runtime.settings import Site

_UNMODELLED = "there is no model of the target's arithmetic for"
_HAZARDOUS = "the target has a known hazard in"
_OVERFLOWING = "the target's kernels can overflow in"


class KnownFaults(NamedTuple):
    warnings: tuple[str, ...]
    doubts: Mapping[Site, str]
    """The operators for which the device may give other values than the emulation."""

    @property
    def caveats(self) -> tuple[str, ...]:
        counts = Counter(self.doubts.values())
        order = _HAZARDOUS, _OVERFLOWING, _UNMODELLED
        return tuple(f"{why} {counted(counts[why], 'operator')}" for why in order if counts[why])


def known_faults(model: Model, entries: Iterable[int], sides: Iterable[Side]) -> KnownFaults:
    reached = set(reachable(model, entries))
    emulators = [each for each in sides if isinstance(each, Emulator)]
    hazards = [hazard for each in emulators for hazard in each.hazards if hazard.site[0] in reached]
    used = [each for emulator in emulators for each in _arithmetic_used(model, emulator, reached)]
    cautions = dict.fromkeys(arithmetic.caution for _, arithmetic in used if arithmetic.caution)
    warnings = *numerical_warnings(model), *hazard_warnings(hazards, reached), *cautions
    return KnownFaults(warnings, dict(_doubts(model, used, hazards)))


def with_caveats(comparison: Comparison, model: Model, number: int, side: Side, against: Side) -> Comparison:
    known = known_faults(model, [number], [side, against])
    comparison, doubts = replace(comparison, warnings=known.warnings, caveats=known.caveats), known.doubts
    # A real engine or a dump that agrees with the emulation has really agreed.
    if not (doubts and isinstance(side, Emulator) and side.settings.arithmetic != REFERENCE):
        return comparison

    def qualified(row: OperatorResult) -> OperatorResult:
        why = doubts.get((row.subgraph, row.index))
        is_cleared = row.verdict in (Verdict.EXACT, Verdict.ROUNDING)
        return replace(row, verdict=Verdict.UNCHECKED, reason=f"{why} it") if why and is_cleared else row

    outputs = (
        each if each.verdict is Verdict.SUSPECT else replace(each, verdict=Verdict.UNCHECKED)
        for each in comparison.outputs
    )
    return replace(comparison, operators=tuple(map(qualified, comparison.operators)), outputs=tuple(outputs))


def _arithmetic_used(
    model: Model, emulator: Emulator, reached: set[int]
) -> Iterator[tuple[Site, Arithmetic]]:
    """Yield how a target or its CPU computes each operator that is not left to LiteRT."""
    settings = emulator.settings
    for number in reached if settings.arithmetic != REFERENCE else ():
        subgraph = model.subgraphs[number]
        for index in range(len(subgraph.operators)):
            if (site := (number, index)) not in settings.refused:
                yield site, settings.arithmetic_at(site).for_operator(subgraph, index)


def _doubts(
    model: Model, used: Iterable[tuple[Site, Arithmetic]], hazards: Iterable[Hazard]
) -> Iterator[tuple[Site, str]]:
    """Of an operator's doubts, the last is the most serious."""
    for (number, index), arithmetic in used:
        subgraph = model.subgraphs[number]
        if integer_overflow_cause(subgraph, subgraph.operators[index]):
            yield (number, index), _OVERFLOWING
        elif not arithmetic.is_modelled:
            yield (number, index), _UNMODELLED
    yield from ((hazard.site, _HAZARDOUS) for hazard in hazards if hazard.is_wrong)
