"""The layers that operators become, found without reading the weights."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tfemu.analysis.report.result import Step
from tfemu.analysis.text import tensor_type
from tfemu.delegate.compiler.compiling import assemble_module
from tfemu.delegate.compiler.context import Context
from tfemu.delegate.graph import Value
from tfemu.delegate.layers.control import Load, Store
from tfemu.delegate.layers.eager import Fallback
from tfemu.delegate.module import CompileOptions, EagerStage, GraphStage, Stage
from tfemu.delegate.placement import Placement, SubgraphPlacement
from tfemu.delegate.survey import Survey
from tfemu.parsers.calls import entries_of
from tfemu.parsers.model import ABSENT, Model
from tfemu.runtime.inference import survey_shapes
from tfemu.runtime.kernels.backend import evaluate

# Each subgraph is reported apart, with the operators that a delegate would see. The last pass would
# dissolve the ChannelShuffle that a reader looks for.
_OPTIONS = CompileOptions(
    disabled_passes=frozenset({"inline_calls", "variable_buffers", "bounded_sizes", "fold_shuffles"})
)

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
    makers: dict[Hashable, int] = field(default_factory=dict)
    """The step that makes each value, and each tensor by its index."""

    def add(
        self,
        label: str,
        operators: Sequence[int],
        partition: int | None,
        inputs: Iterable[Hashable],
        outputs: Mapping[Any, Value],
    ) -> None:
        sources = tuple(dict.fromkeys(self.makers[each] for each in inputs if each in self.makers))
        first = next(iter(outputs.values()), None)
        result = tensor_type(first.dtype.name, first.shape) if first else ""
        self.makers.update(dict.fromkeys(outputs, len(self.steps)))
        self.steps.append(Step(label, result, self.subgraph, tuple(operators), partition, sources))
        for index in operators if partition is not None else ():
            self.layers[index].append(label)

    def alias(self, pairs: Iterable[tuple[Hashable, Hashable]]) -> None:
        """Let the first of each pair come from the step that makes the second."""
        self.makers.update({new: self.makers[old] for new, old in pairs if old in self.makers})


def wire(model: Model, number: int, surveyed: Survey, placement: SubgraphPlacement) -> Wiring:
    """Compile the subgraph with the CPU's operators refused, and join its stages into one graph."""
    subgraph, wiring = surveyed.subgraph, Wiring(number)
    on_cpu = {each.index: "it is on the CPU" for each in placement.operators if each.partition is None}
    placed = replace(surveyed, refusals=on_cpu | surveyed.refusals)
    shapes = {index: surveyed.values[index].shape for index in subgraph.inputs}
    module = assemble_module(Context(model, _OPTIONS, evaluate), number, placed, shapes)
    for index in subgraph.inputs:
        wiring.add(subgraph.tensors[index].name, (), None, (), {index: surveyed.values[index]})
    wiring.layers.update({index: ["Constant"] for index in module.folded})
    for stage in module.stages:
        if isinstance(stage, GraphStage):
            _add_layers(wiring, stage, placement)
        else:
            for index in stage.operators:
                _add_whole(wiring, surveyed, stage, index, placement.operators[index].partition)
    return wiring


def _add_layers(wiring: Wiring, stage: GraphStage, placement: SubgraphPlacement) -> None:
    wiring.alias(zip(stage.graph.inputs, stage.inputs, strict=False))
    for node in stage.graph.nodes:
        if not isinstance(node.layer, Load | Store):
            partition = placement.operators[node.operators[0]].partition
            outputs = {value: value for value in node.outputs}
            wiring.add(node.layer.label, node.operators, partition, node.inputs, outputs)
    wiring.alias(zip(stage.outputs, stage.graph.outputs, strict=False))
    for index in stage.operators:
        is_constant = stage.labels[wiring.subgraph, index] == ("Constant",)
        wiring.layers.setdefault(index, ["Constant" if is_constant else ELIMINATED])


def _add_whole(wiring: Wiring, surveyed: Survey, stage: Stage, index: int, partition: int | None) -> None:
    operator = surveyed.subgraph.operators[index]
    outputs = {i: surveyed.values[i] for i in operator.outputs if i != ABSENT}
    layer = stage.layer if isinstance(stage, EagerStage) else None
    if isinstance(layer, Fallback) or index in surveyed.errors:
        wiring.add(operator.name, [index], partition, operator.inputs, outputs)
        wiring.layers.pop(index, None)
    else:
        wiring.add(layer.label if layer else DEFERRED, [index], partition, operator.inputs, outputs)
