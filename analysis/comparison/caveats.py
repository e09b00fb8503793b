"""What an agreement does not prove: where a target is known to be wrong, or its arithmetic is unknown."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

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


def with_caveats(comparison: Comparison, model: Model, number: int, side: Side, against: Side) -> Comparison:
    reached = set(reachable(model, [number]))
    emulators = [each for each in (side, against) if isinstance(each, Emulator)]
    hazards = [hazard for each in emulators for hazard in each.hazards]
    warnings = hazard_warnings(hazards, reached)
    used = [each for emulator in emulators for each in _arithmetic_used(model, emulator, reached)]
    warnings += dict.fromkeys(arithmetic.caution for _, arithmetic in used if arithmetic.caution)
    doubts = dict(_doubts(model, used, (hazard for hazard in hazards if hazard.site[0] in reached)))
    caveats = tuple(
        f"{why} {counted(count, 'operator')}"
        for why in (_HAZARDOUS, _OVERFLOWING, _UNMODELLED)
        if (count := list(doubts.values()).count(why))
    )
    comparison = replace(comparison, warnings=(*numerical_warnings(model), *warnings), caveats=caveats)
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
    """Yield how a target computes each operator that it takes."""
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
