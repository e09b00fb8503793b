"""Spans: runs of operators whose tensors fit in memory together, each cut out as a model of its own."""

from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass, replace

from tfemu.analysis.comparison.exposing import decoded_weights, has_state, results
from tfemu.analysis.comparison.frames import Call, Frames, Steps, Tensors
from tfemu.parsers.calls import called_subgraphs, reachable
from tfemu.parsers.extract import extract
from tfemu.parsers.model import ABSENT, Model, Subgraph
from tfemu.runtime.settings import Site

# Both sides, the replay and the child processes each hold copies, so the peak is several times this.
_SPAN_BYTES = 48 << 20


def plan_spans(model: Model, number: int, steps: Steps) -> list[range]:
    """Divide a subgraph's operators. State cannot be handed from span to span, so it makes them one."""
    subgraph = model.subgraphs[number]
    if has_state(model):
        return [range(len(subgraph.operators))]
    stored = sum(subgraph.tensors[index].size for index in subgraph.inputs)
    growth = max(sum(array.size for inputs in steps for array in inputs) / max(stored, 1), len(steps))
    starts, held = [0], 0.0
    for position, operator in enumerate(subgraph.operators):
        bodies = (model.subgraphs[callee] for callee in reachable(model, called_subgraphs(operator)))
        written = _size(subgraph, operator.outputs)
        written += sum(_size(body, each.outputs) for body in bodies for each in body.operators)
        constants = (i for i in operator.inputs if i != ABSENT and subgraph.tensors[i].is_constant)
        size = written * growth + _size(subgraph, constants)
        if held and held + size > _SPAN_BYTES:
            starts.append(position)
            held = 0
        held += size
    return [range(*ends) for ends in zip(starts, [*starts[1:], len(subgraph.operators)], strict=True)]


def _size(subgraph: Subgraph, indices: Iterable[int]) -> int:
    return sum(subgraph.tensors[i].size * subgraph.tensors[i].dtype.itemsize for i in indices if i != ABSENT)


def runnable(subgraph: Subgraph, operators: Iterable[int], known: Container[int]) -> list[int]:
    """Return those of the operators whose inputs are known or follow from the others."""
    found, available = [], decoded_weights(subgraph) | {ABSENT}
    for position in operators:
        operator = subgraph.operators[position]
        lacking = (subgraph.tensors[i] for i in operator.inputs if i not in known and i not in available)
        if all(tensor.is_constant or tensor.is_variable for tensor in lacking):
            found.append(position)
            available.update(operator.outputs)
    return found


@dataclass(frozen=True)
class Piece:
    """Some operators of a subgraph as the main subgraph of a new model, and the way back."""

    model: Model
    operators: Mapping[int, int]
    """From the original index to the piece's, as `tensors` and `subgraphs` are too."""
    tensors: Mapping[int, int]
    subgraphs: Mapping[int, int]

    @classmethod
    def of(cls, model: Model, number: int, chosen: Collection[int], frame: Tensors) -> "Piece":
        """Cut the operators out. Inner tensors that become inputs take their shapes from the frame."""
        subgraph = model.subgraphs[number]
        operators = _with_decoders(subgraph, chosen)
        written = {index for position in chosen for index in results(subgraph, position)}
        extracted = extract(model, number, operators, [i for i in subgraph.outputs if i in written])
        main, *callees = extracted.model.subgraphs
        numbers: dict[int, int] = {}
        for position, operator in zip(operators, main.operators, strict=True):
            original = subgraph.operators[position]
            numbers.update(zip(original.inputs + original.outputs, operator.inputs + operator.outputs))  # noqa: B905
        tensors = list(main.tensors)
        for index in set(extracted.inputs) - set(subgraph.inputs):
            tensor = tensors[numbers[index]]
            tensors[numbers[index]] = replace(tensor, shape=frame[index].shape, shape_signature=None)
        piece = Model((replace(main, tensors=tuple(tensors)), *callees))
        positions = {old: new for new, old in enumerate(operators)}
        return cls(piece, positions, numbers, _subgraph_numbers(model, number, operators, piece))

    def site(self, original: Site) -> Site | None:
        """Return where an operator is in the piece, if it is there."""
        number, index = self.subgraphs.get(original[0]), original[1]
        if number is None or (number == 0 and index not in self.operators):
            return None
        return number, index if number else self.operators[index]

    def inward(self, frames: Frames) -> Frames:
        return _renumbered(frames, self.subgraphs, self.operators, self.tensors)

    def outward(self, frames: Frames) -> Frames:
        maps = self.subgraphs, self.operators, self.tensors
        return _renumbered(frames, *({new: old for old, new in each.items()} for each in maps))


def _with_decoders(subgraph: Subgraph, chosen: Collection[int]) -> list[int]:
    """Add the operators that unpack their weights, which delegates must still see as constants."""
    weights, kept, needed = decoded_weights(subgraph), set(chosen), set[int]()
    for position in range(max(kept, default=-1), -1, -1):
        operator = subgraph.operators[position]
        if position in kept or not needed.isdisjoint(operator.outputs):
            kept.add(position)
            needed.update(weights.intersection(operator.inputs))
    return sorted(kept)


def _subgraph_numbers(model: Model, number: int, operators: Iterable[int], piece: Model) -> dict[int, int]:
    numbers = {number: 0}
    pending = [([model.subgraphs[number].operators[i] for i in operators], piece.subgraphs[0].operators)]
    for originals, copies in pending:  # The list grows as callees are found.
        for original, copy in zip(originals, copies, strict=True):
            for old, new in zip(called_subgraphs(original), called_subgraphs(copy), strict=True):
                if old not in numbers:
                    numbers[old] = new
                    pending.append((list(model.subgraphs[old].operators), piece.subgraphs[new].operators))
    return numbers


def _renumbered(
    frames: Frames, subgraphs: Mapping[int, int], operators: Mapping[int, int], tensors: Mapping[int, int]
) -> Frames:
    """Only the outermost subgraph is cut, so the tensors of its callees keep their indices."""
    found = {}
    for call, frame in frames.items():
        if call.is_outermost:
            held = {tensors[index]: array for index, array in frame.items() if index in tensors}
            found[Call(subgraphs[call.subgraph], call.path)] = held
        elif call.path[1] in operators:
            step, caller, *rest = call.path
            found[Call(subgraphs[call.subgraph], (step, operators[caller], *rest))] = frame
    return found
