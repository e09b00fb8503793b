"""Smaller models, each with the inputs that make it compute what it did inside the whole."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from tfemu.analysis.comparison.engines import PLAIN
from tfemu.analysis.comparison.exposing import decoded_weights, exposed, results
from tfemu.analysis.comparison.frames import Tensors
from tfemu.errors import Error
from tfemu.parsers.extract import extract
from tfemu.parsers.model import Array, Model, Shape
from tfemu.runtime.fallback.blockers import handle_type


@dataclass(frozen=True)
class Candidate:
    model: Model
    inputs: tuple[Array, ...]
    subgraph: int
    operators: tuple[int, ...]
    """Where its operators are in the original."""
    tensors: Tensors
    """What the failing side held, by this model's indices."""


def cut_out(model: Model, number: int, frame: Tensors, chosen: Collection[int]) -> Candidate | None:
    """Return these operators as a model, or None if the frame lacks one of its inputs."""
    subgraph = model.subgraphs[number]
    operators = _with_prerequisites(model, number, chosen)
    read = {index for position in operators for index in subgraph.operators[position].inputs}
    written = [index for position in operators for index in results(subgraph, position)]
    piece = extract(model, number, operators, [i for i in written if i not in read or i in subgraph.outputs])
    if not piece.outputs or not frame.keys() >= set(piece.inputs):
        return None
    main = piece.model.subgraphs[0]
    numbers = dict(zip(piece.inputs, main.inputs, strict=True))
    for position, operator in zip(operators, main.operators, strict=True):
        numbers.update(zip(subgraph.operators[position].outputs, operator.outputs, strict=True))
    tensors = {new: frame[old] for old, new in numbers.items() if old in frame}
    inputs = tuple(frame[index] for index in piece.inputs)
    resized = _with_shapes(piece.model, {index: tensors[index].shape for index in main.inputs})
    return Candidate(resized, inputs, number, tuple(operators), tensors)


def _with_prerequisites(model: Model, number: int, chosen: Collection[int]) -> list[int]:
    """Add what cannot come through an input: unpacked weights, resource handles and their first values."""
    subgraph = model.subgraphs[number]
    weights, kept, needed = decoded_weights(subgraph), [], set[int]()
    uses_resources = any(handle_type(subgraph, subgraph.operators[position]) for position in chosen)
    for position, operator in reversed(list(enumerate(subgraph.operators))):
        inner = set(operator.outputs) - (set(results(subgraph, position)) - weights)
        if position in chosen or inner & needed or (uses_resources and operator.code == "CALL_ONCE"):
            kept.append(position)
            needed.update(operator.inputs)
    return kept[::-1]


def with_smaller_inputs(candidate: Candidate) -> Iterator[Candidate]:
    """Yield the candidate with half of an axis cut away, wherever that leaves a valid model."""
    sizes = {(axis, size) for array in candidate.inputs for axis, size in enumerate(array.shape) if size > 1}
    for axis, size in sorted(sizes, key=lambda each: (-each[1], each[0])):
        for half in slice((size + 1) // 2), slice(size // 2, None):
            inputs = tuple(
                array[(slice(None),) * axis + (half,)].copy()
                if array.shape[axis : axis + 1] == (size,)
                else array
                for array in candidate.inputs
            )
            if (shapes := shapes_for(candidate.model, inputs)) is not None:
                yield replace(
                    candidate, model=_with_shapes(candidate.model, shapes), inputs=inputs, tensors={}
                )


def shapes_for(model: Model, inputs: tuple[Array, ...]) -> dict[int, Shape] | None:
    """Return every tensor's shape for these inputs, or None if the model cannot take them."""
    main = model.subgraphs[0]
    variant, feeds = exposed(main, with_weights=False), dict(zip(main.inputs, inputs, strict=True))
    try:
        held = feeds | PLAIN.open(model, 0, variant.subgraph)(feeds, variant.subgraph.outputs)
    except Error:
        return None
    return (
        {index: array.shape for index, array in held.items()} if all(a.size for a in held.values()) else None
    )


def _with_shapes(model: Model, shapes: dict[int, Shape]) -> Model:
    main = model.subgraphs[0]
    tensors = tuple(
        replace(tensor, shape=shapes[index], shape_signature=None)
        if shapes.get(index, tensor.shape) != tensor.shape
        else tensor
        for index, tensor in enumerate(main.tensors)
    )
    return Model((replace(main, tensors=tensors), *model.subgraphs[1:]))
