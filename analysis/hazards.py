"""What a target is known to get wrong in a model, for the commands that show its numbers."""

from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tfemu.analysis.confirmation.confirming import confirm
from tfemu.analysis.text import site
from tfemu.delegate.placement import assess
from tfemu.delegate.targets import TargetLike, find_target
from tfemu.delegate.targets.selection import Selector
from tfemu.errors import Unsupported
from tfemu.parsers.model import Model
from tfemu.runtime.inference import infer_shapes
from tfemu.runtime.settings import Site

_OPERATORS_NAMED = 4


class Hazard(NamedTuple):
    target: str
    operator: str
    site: Site
    message: str
    is_wrong: bool
    """Whether the device may give other values than tfemu, or only leaves the subgraph to the CPU."""


def target_hazards(
    model: Model, target: TargetLike | None, force_cpu: Selector | Iterable[Selector] = ()
) -> Iterator[Hazard]:
    if target is None:
        return
    placement = assess(infer_shapes(model), target, force_cpu)
    name = placement.target.name
    for each in placement.operators:
        for finding in each.warnings:
            yield Hazard(name, each.name, (each.subgraph, each.index), finding.message, True)
    for failure in placement.failures:
        operators = model.subgraphs[failure.subgraph].operators
        for index in failure.operators:
            yield Hazard(
                name, operators[index].name, (failure.subgraph, index), failure.finding.message, False
            )


@contextmanager
def explaining(model: Model, target: TargetLike | None) -> Iterator[None]:
    """Where a whole runtime such as TFLite Micro cannot run the model, add what the real one says."""
    try:
        yield
    except Unsupported as error:
        if target is None or find_target(target).fallback:
            raise
        placement = assess(infer_shapes(model), target)
        answer = None if placement.runs else confirm(model, placement).answer
        if not (answer and answer.failure):
            raise
        raise Unsupported(f"{error}. The real runtime says: {answer.failure}") from None


def hazard_warnings(hazards: Iterable[Hazard], subgraphs: Container[int]) -> list[str]:
    """Return one sentence for each hazard in these subgraphs, however many operators have it."""
    groups: dict[Hazard, list[str]] = {}
    for hazard in hazards:
        if hazard.site[0] in subgraphs:
            groups.setdefault(hazard._replace(site=(0, 0)), []).append(site(*hazard.site))
    sentences = []
    for hazard, sites in groups.items():
        more = f" and {len(sites) - _OPERATORS_NAMED:,} more" if sites[_OPERATORS_NAMED:] else ""
        which = f"operator{'s' * (len(sites) > 1)} {', '.join(sites[:_OPERATORS_NAMED])}{more}"
        effect = "may give other values for" if hazard.is_wrong else "leaves the subgraph to the CPU for"
        sentences.append(f"{hazard.target} {effect} {which} ({hazard.operator}): {hazard.message}")
    return sentences
