"""Asks the real Vela where it puts each operator. It only compiles, so no value is checked."""

from dataclasses import replace

from tfemu.analysis.confirmation.answer import Answer
from tfemu.delegate.targets import Target
from tfemu.delegate.targets.ethos_u import compiler
from tfemu.delegate.targets.ethos_u.memory import VelaMemory
from tfemu.parsers.model import ABSENT, Model, Operator, Subgraph
from tfemu.parsers.reader import read_model
from tfemu.parsers.shapes import with_stored_shapes
from tfemu.parsers.writer import write_model


def missing() -> str | None:
    return compiler.missing()


def ask(model: Model, target: Target) -> Answer | None:
    if not isinstance(target.memory, VelaMemory):
        return None
    named = with_unique_names(with_stored_shapes(model))
    compiled = compiler.compile_model(write_model(named), target.memory.configuration)
    return Answer(compiled.failure) if compiled.failure else answer_from(named, read_model(compiled.content))


def with_unique_names(model: Model) -> Model:
    """Vela's output is joined to its input by tensors' names, which real models may repeat or omit."""
    subgraphs = (
        replace(graph, tensors=tuple(replace(t, name=f"s{g}t{i}") for i, t in enumerate(graph.tensors)))
        for g, graph in enumerate(model.subgraphs)
    )
    return replace(model, subgraphs=tuple(subgraphs))


def answer_from(model: Model, compiled: Model) -> Answer:
    left = [_identity(subgraph, each) for subgraph in compiled.subgraphs for each in subgraph.operators]
    kept = set(left)
    on_cpu = tuple(
        (number, index)
        for number, subgraph in enumerate(model.subgraphs)
        for index, operator in enumerate(subgraph.operators)
        if _identity(subgraph, operator) in kept
    )
    return Answer(on_cpu=on_cpu, partitions=sum(name == "ethos-u" for name, *_ in left))


def _identity(subgraph: Subgraph, operator: Operator) -> tuple[str, ...]:
    """Vela keeps bool tensors as int8 ones of its own, named after the originals."""
    tensors = (subgraph.tensors[at] for at in operator.outputs or operator.inputs[:1] if at != ABSENT)
    return (operator.name, *(tensor.name.removesuffix("_int8") for tensor in tensors))
