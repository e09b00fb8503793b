"""Memory in a report: a target's own figures, or else the tensors that are alive at once."""

from collections.abc import Sequence

from tfemu.analysis.report.costs import live_buffers
from tfemu.delegate.placement import Placement, SubgraphPlacement
from tfemu.delegate.survey import Survey
from tfemu.delegate.targets.memory import LIVE_TENSORS, MemoryUse, OperatorUse, PeakBuffer
from tfemu.parsers.content import stored_content
from tfemu.parsers.model import Model
from tfemu.runtime.arena import in_use


def memory_use(model: Model, placement: Placement, surveys: Sequence[Survey]) -> MemoryUse:
    if placement.target.memory:
        return placement.target.memory(model)
    uses = map(_live_tensors, range(len(surveys)), surveys, placement.subgraphs)
    operators, buffers = max(uses, key=lambda use: sum(each.bytes for each in use[1]))
    size = len(stored_content(model))
    return MemoryUse(LIVE_TENSORS, model_bytes=size, operators=operators, peak_buffers=buffers)


def _live_tensors(
    number: int, surveyed: Survey, placed: SubgraphPlacement
) -> tuple[tuple[OperatorUse, ...], tuple[PeakBuffer, ...]]:
    order = [index for part in placed.partitions for index in part.operators]
    buffers = live_buffers(surveyed, placed)
    sizes = in_use(list(buffers.values()))
    step = sizes.index(max(sizes))
    at_peak = (
        PeakBuffer(surveyed.subgraph.tensors[tensor].name, each.size, number, tensor)
        for tensor, each in buffers.items()
        if each.first <= step <= each.last
    )
    uses = (OperatorUse(number, index, size) for index, size in zip(order, sizes, strict=False))
    return tuple(uses), tuple(sorted(at_peak, key=lambda each: -each.bytes))
