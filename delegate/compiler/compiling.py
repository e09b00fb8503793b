"""From a subgraph and the shapes of its inputs to a Module."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from tfemu.delegate.compiler.context import Context
from tfemu.delegate.compiler.stages import StageCompiler, kept_tensors
from tfemu.delegate.compiler.walk import StaticWalk
from tfemu.delegate.graph import Value
from tfemu.delegate.module import Module, Stage
from tfemu.delegate.packed import PackedValue
from tfemu.delegate.partitioning import partition
from tfemu.delegate.survey import Survey, survey_on
from tfemu.errors import ModelError, RunError
from tfemu.parsers.model import Shape


def compile_module(context: Context, number: int, input_shapes: Mapping[int, Shape]) -> Module:
    options = context.options
    refused = {index: reason for (subgraph, index), reason in options.refused.items() if subgraph == number}
    walk = StaticWalk(context, number)
    surveyed = survey_on(walk, input_shapes, refused, lambda index: options.arithmetic_at((number, index)))
    return assemble_module(context, number, surveyed, input_shapes)


def assemble_module(
    context: Context, number: int, surveyed: Survey, input_shapes: Mapping[int, Shape]
) -> Module:
    """Compile a subgraph whose operators have been lowered once. Most need not be lowered again."""
    subgraph = surveyed.subgraph
    folded = {i: c for i, c in surveyed.compositions.items() if c.is_folded and surveyed.is_certain(i)}
    parts = partition(subgraph, [index in surveyed.refusals for index in range(len(subgraph.operators))])
    order = tuple(index for part in parts for index in part.operators if index not in folded)
    needed = {
        *kept_tensors(context, number),
        *(i for index in order for i in subgraph.operators[index].inputs),
    }
    shapes = {index: value.shape for index, value in surveyed.values.items()}
    module = Module(
        subgraph=number,
        input_shapes=input_shapes,
        order=order,
        refusals=surveyed.refusals,
        folded={index: tuple(composition.labels) for index, composition in folded.items()},
        constants={i: value for c in folded.values() for i, value in c.outputs.items() if i in needed},
        constant_bytes=_computed_bytes(surveyed.values.values()),
        shapes=shapes,
    )
    cutter, stages, position = StageCompiler(context, module, surveyed), list[Stage](), 0
    while position < len(order):
        try:
            stages.append(cutter.compile(position, shapes))
        except (ModelError, RunError):
            # The survey would have raised, had the shapes been sure.
            stages.append(cutter.deferred(position, shapes, {}, None))
        shapes.update(stages[-1].expected)
        position += len(stages[-1].operators)
    return replace(module, stages=tuple(stages))


def _computed_bytes(values: Iterable[Value]) -> int:
    """Return the size of the constants that are no view of the file: the folded and the sparse."""
    constants = (value for value in values if value.is_constant and not isinstance(value, PackedValue))
    return sum(value.spec.nbytes for value in constants if not _is_stored(value))


def _is_stored(value: Value) -> bool:
    return bool(value.tensor and value.tensor.data and len(value.tensor.data) >= value.spec.nbytes)
