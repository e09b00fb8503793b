"""Some of a subgraph's operators as a model of their own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from tfemu.parsers.calls import called_subgraphs, renumber_calls
from tfemu.parsers.model import ABSENT, Model, Operator, Subgraph, Tensor


@dataclass(frozen=True, eq=False)
class Extract:
    model: Model
    inputs: tuple[int, ...]
    """The original index of each of the sub-model's inputs, in its order."""
    outputs: tuple[int, ...]
    variables: Mapping[int, int]
    """For each variable tensor, from its original index to its index in the sub-model."""


def extract(model: Model, subgraph: int, operators: Sequence[int], outputs: Sequence[int]) -> Extract:
    """Return the operators, in the order given, with the tensors they use and the subgraphs they call."""
    source = model.subgraphs[subgraph]
    chosen = [source.operators[index] for index in operators]
    kept = _used_tensors(source, chosen, outputs)
    numbers = {ABSENT: ABSENT} | {old: new for new, old in enumerate(kept)}
    inputs = _free_tensors(source, chosen, outputs)
    main = Subgraph(
        tensors=tuple(_renumber_tensor(source.tensors[index], numbers) for index in kept),
        operators=tuple(_renumber_operands(operator, numbers) for operator in chosen),
        inputs=_renumber(inputs, numbers),
        outputs=_renumber(outputs, numbers),
        name=source.name,
    )
    variables = {index: numbers[index] for index in kept if source.tensors[index].is_variable}
    return Extract(Model(with_callees(main, model)), inputs, tuple(outputs), variables)


def _used_tensors(source: Subgraph, operators: Sequence[Operator], outputs: Sequence[int]) -> list[int]:
    used = {*outputs}
    for operator in operators:
        used.update(operator.inputs, operator.outputs, operator.intermediates)
    pending = list(used - {ABSENT})
    while pending:
        if blocks := source.tensors[pending.pop()].block_quantization:
            found = {blocks.scales, blocks.zero_points} - {ABSENT} - used
            used |= found
            pending += found
    return sorted(used - {ABSENT})


def _free_tensors(source: Subgraph, operators: Sequence[Operator], outputs: Sequence[int]) -> tuple[int, ...]:
    """Return the tensors whose values must come from outside, in the order of their first use."""
    written = {index for operator in operators for index in operator.outputs}
    read = dict.fromkeys([*(index for operator in operators for index in operator.inputs), *outputs])
    return tuple(
        index
        for index in read
        if index != ABSENT
        and index not in written
        and not (source.tensors[index].is_constant or source.tensors[index].is_variable)
    )


def with_callees(main: Subgraph, model: Model) -> tuple[Subgraph, ...]:
    """Return a subgraph and, renumbered to follow it, those of the model that it calls."""
    subgraphs = [main]
    numbers: dict[int, int] = {}
    for subgraph in subgraphs:  # The list grows as callees are found.
        for operator in subgraph.operators:
            for callee in called_subgraphs(operator):
                if callee not in numbers:
                    numbers[callee] = len(subgraphs)
                    subgraphs.append(model.subgraphs[callee])
    return tuple(
        replace(
            subgraph, operators=tuple(renumber_calls(operator, numbers) for operator in subgraph.operators)
        )
        for subgraph in subgraphs
    )


def _renumber(indices: Iterable[int], numbers: Mapping[int, int]) -> tuple[int, ...]:
    return tuple(numbers[index] for index in indices)


def _renumber_operands(operator: Operator, numbers: Mapping[int, int]) -> Operator:
    return replace(
        operator,
        inputs=_renumber(operator.inputs, numbers),
        outputs=_renumber(operator.outputs, numbers),
        intermediates=_renumber(operator.intermediates, numbers),
    )


def _renumber_tensor(tensor: Tensor, numbers: Mapping[int, int]) -> Tensor:
    blocks = tensor.block_quantization
    if blocks is None:
        return tensor
    blocks = replace(blocks, scales=numbers[blocks.scales], zero_points=numbers[blocks.zero_points])
    return replace(tensor, block_quantization=blocks)
