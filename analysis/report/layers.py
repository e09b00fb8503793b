"""The layers that operators become, found without reading the weights."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tfemu.analysis.report.result import Step
from tfemu.analysis.text import tensor_type
from tfemu.delegate.graph import Graph, Value
from tfemu.delegate.passes.pipeline import rewrite
from tfemu.delegate.placement import Placement, SubgraphPlacement
from tfemu.delegate.survey import Survey
from tfemu.parsers.model import ABSENT, Model
from tfemu.runtime.inference import survey_shapes
from tfemu.runtime.kernels.backend import evaluate
from tfemu.runtime.plan import entries_of

# This pass would dissolve the ChannelShuffle that a reader looks for.
_SKIPPED_PASSES = ("fold_shuffles",)

DEFERRED = "Deferred"
ELIMINATED = "Eliminated"


def as_placed(model: Model, surveys: Sequence[Survey], placement: Placement) -> list[Survey]:
    """Lower again where an operator on the CPU was folded: to the delegate, its result is no constant."""
    entries, placed = set(entries_of(model)), list(surveys)
    for number, subgraph in enumerate(placement.subgraphs):
        on_cpu = [operator.index for operator in subgraph.operators if operator.partition is None]
        compositions = surveys[number].compositions
        if any(compositions[index].is_folded for index in on_cpu if index in compositions):
            placed[number] = survey_shapes(model, number, number in entries, on_cpu)
    return placed


@dataclass
class Wiring:
    """One subgraph's steps under a placement, and the layers of each delegated operator."""

    subgraph: int
    steps: list[Step] = field(default_factory=list)
    layers: defaultdict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    makers: dict[Value, int] = field(default_factory=dict)

    def add(
        self,
        label: str,
        operators: Iterable[int],
        partition: int | None,
        inputs: Iterable[Value],
        outputs: Sequence[Value],
    ) -> None:
        sources = tuple(dict.fromkeys(self.makers[value] for value in inputs if value in self.makers))
        result = tensor_type(outputs[0].dtype.name, outputs[0].shape) if outputs else ""
        self.makers.update(dict.fromkeys(outputs, len(self.steps)))
        self.steps.append(Step(label, result, self.subgraph, tuple(sorted(operators)), partition, sources))
        for index in self.steps[-1].operators if partition is not None else ():
            self.layers[index].append(label)


def wire(number: int, surveyed: Survey, placement: SubgraphPlacement) -> Wiring:
    """Run the passes within each delegated partition, and join what comes out into one graph."""
    subgraph, wiring = surveyed.subgraph, Wiring(number)
    for index in subgraph.inputs:
        wiring.add(subgraph.tensors[index].name, (), None, (), [surveyed.values[index]])
    segments = _segments(surveyed, placement)
    leaving = _leaving(surveyed, segments)
    for partition, operators in segments:
        if partition is not None and _has_layers(surveyed, operators[0]):
            _add_layers(wiring, surveyed.graph(operators, leaving), partition)
            for index in operators:
                if index not in wiring.layers:
                    wiring.layers[index].append(
                        "Constant" if surveyed.compositions[index].is_folded else ELIMINATED
                    )
        else:
            _add_whole(wiring, surveyed, operators[0], partition)
    return wiring


_Segment = tuple[int | None, list[int]]
"""A partition's number, and either a run of its operators that have layers, or one that has none."""


def _has_layers(surveyed: Survey, index: int) -> bool:
    return index in surveyed.compositions and not surveyed.compositions[index].eager


def _segments(surveyed: Survey, placement: SubgraphPlacement) -> list[_Segment]:
    segments: list[_Segment] = []
    for part in placement.partitions:
        is_open = False
        for index in part.operators:
            joins = part.kind and _has_layers(surveyed, index)
            if not (joins and is_open):
                segments.append((placement.operators[index].partition, []))
            segments[-1][1].append(index)
            is_open = joins
    return segments


def _leaving(surveyed: Survey, segments: Sequence[_Segment]) -> set[int]:
    """Return the tensors that are read outside the segment that writes them."""
    leaving = set(surveyed.subgraph.outputs)
    for _, indices in segments:
        operators = [surveyed.subgraph.operators[index] for index in indices]
        written = {tensor for operator in operators for tensor in operator.outputs}
        leaving.update(t for operator in operators for t in operator.inputs if t not in written)
    return leaving


def _add_layers(wiring: Wiring, graph: Graph, partition: int) -> None:
    rewritten = rewrite(graph, evaluate, _SKIPPED_PASSES)
    for node in rewritten.nodes:
        wiring.add(node.layer.label, node.origins, partition, node.inputs, node.outputs)
    for before, after in zip(graph.outputs, rewritten.outputs, strict=True):
        if after in wiring.makers:
            wiring.makers[before] = wiring.makers[after]


def _add_whole(wiring: Wiring, surveyed: Survey, index: int, partition: int | None) -> None:
    operator = surveyed.subgraph.operators[index]
    inputs = [surveyed.values[i] for i in operator.inputs if i in surveyed.values]
    outputs = [surveyed.values[i] for i in operator.outputs if i != ABSENT]
    composition = surveyed.compositions.get(index)
    if partition is None or index in surveyed.refusals or index in surveyed.errors:
        wiring.add(operator.name, [index], partition, inputs, outputs)
        wiring.layers.pop(index, None)
    else:
        wiring.add(composition.labels[0] if composition else DEFERRED, [index], partition, inputs, outputs)
