"""A model while it is being rewritten. An edit, and undoing it, cost in proportion to the edit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from tfemu.delegate.rewrites.core.loading import Emulator, load
from tfemu.delegate.rewrites.core.wires import Op, Wire, as_subgraph, in_order
from tfemu.parsers.calls import called_subgraphs, renumber_calls
from tfemu.parsers.model import Model, Signature, Subgraph, Tensor


@dataclass(frozen=True, eq=False)
class Edit:
    removed: tuple[Op, ...]
    added: tuple[Op, ...]


@dataclass
class Entry:
    """A signature, by wires."""

    key: str
    inputs: dict[str, Wire]
    outputs: dict[str, Wire]


class Draft:
    """One subgraph. An operator leaves it as soon as nothing needs its outputs."""

    def __init__(self, model: Model, number: int, emulator: Emulator) -> None:
        self.model, self.number, self.emulator = model, number, emulator
        self.source = model.subgraphs[number]
        loaded = load(model, number, emulator)
        self.wires = loaded.wires
        """The file's tensors, by their numbers there."""
        self.inputs = [self.wires[index] for index in self.source.inputs]
        self.outputs = [self.wires[index] for index in self.source.outputs]
        self.entries = [
            Entry(each.key, self._by_name(each.inputs), self._by_name(each.outputs))
            for each in model.signatures
            if each.subgraph == number
        ]
        self.ops: dict[Op, None] = {}
        for wire in (*self.outputs, *(wire for each in self.entries for wire in each.outputs.values())):
            wire.is_output = True
        self._swap((), loaded.ops)
        for op in loaded.ops:
            op.is_unread = not self._is_needed(op)

    def edit(self, removed: Iterable[Op], added: Iterable[Op]) -> Edit:
        gone, new = dict.fromkeys(removed), dict.fromkeys(added)
        self._swap(gone, new)
        suspects = [*(wire.writer for op in gone for wire in op.inputs), *new]
        suspects += (wire.writer for op in new for wire in op.inputs)
        while suspects:
            op = suspects.pop()
            if op in self.ops and op is not None and not self._is_needed(op):
                self._swap([op], ())
                suspects += (wire.writer for wire in op.inputs)
                if op in new:
                    del new[op]
                else:
                    gone[op] = None
        return Edit(tuple(gone), tuple(new))

    def undo(self, edit: Edit) -> None:
        """Edits must be undone last first."""
        self._swap(edit.added, edit.removed)

    def export(self) -> tuple[Subgraph, list[Op], dict[Wire, int]]:
        """Return the subgraph, its operators in order, and the number of each tensor."""
        ops = in_order(self.ops)
        named = [wire for each in self.entries for wire in (*each.inputs.values(), *each.outputs.values())]
        subgraph, numbers = as_subgraph(ops, self.inputs, self.outputs, named)
        tensors = self._with_names(subgraph, ops, numbers)
        return replace(subgraph, name=self.source.name, tensors=tensors), ops, numbers

    def _with_names(
        self, subgraph: Subgraph, ops: Sequence[Op], numbers: Mapping[Wire, int]
    ) -> tuple[Tensor, ...]:
        """Name each new tensor after the output of the file's operator that it helps to compute."""
        tensors = list(subgraph.tensors)
        taken = {tensor.name for tensor in self.source.tensors}
        named, inputs = set[Wire](), set(self.inputs)
        for op in ops:
            origin = self.source.operators[op.key[0]]
            stem = self.source.tensors[origin.outputs[0]].name if origin.outputs else origin.name
            for wire in op.wires:
                if wire.index is None and wire not in named and not (wire.is_output or wire in inputs):
                    named.add(wire)
                    name = f"{stem}/fix_{len(named)}"
                    while name in taken:
                        name += "_"
                    tensors[numbers[wire]] = replace(tensors[numbers[wire]], name=name)
        return tuple(tensors)

    def _by_name(self, indices: Mapping[str, int]) -> dict[str, Wire]:
        return {name: self.wires[index] for name, index in indices.items()}

    def _is_needed(self, op: Op) -> bool:
        return op.is_unread or any(wire.readers or wire.is_output for wire in op.outputs) or op.has_effect

    def _swap(self, removed: Iterable[Op], added: Iterable[Op]) -> None:
        for op in removed:
            del self.ops[op]
            for wire in op.inputs:
                wire.readers.pop(op, None)
        for op in added:
            self.ops[op] = None
            for wire in op.inputs:
                wire.readers[op] = None
            for wire in op.outputs:
                wire.writer = op


@dataclass(frozen=True)
class Export:
    model: Model
    drafts: list[Draft]
    ops: list[list[Op]]
    """The operators of each of the model's subgraphs, in its order."""


class ModelDraft:
    def __init__(self, model: Model, emulator: Emulator) -> None:
        self.model = model
        self.drafts = [Draft(model, number, emulator) for number in range(len(model.subgraphs))]
        called = {n for each in model.subgraphs for op in each.operators for n in called_subgraphs(op)}
        entries = {0, *(signature.subgraph for signature in model.signatures)}
        self._roots = [n for n in range(len(model.subgraphs)) if n in entries or n not in called]

    def export(self) -> Export:
        """Return the model as it stands. A subgraph whose callers are all gone goes too."""
        exported = {}
        pending = list(self._roots)
        while pending:
            if (number := pending.pop()) not in exported:
                exported[number] = self.drafts[number].export()
                pending += (n for op in exported[number][0].operators for n in called_subgraphs(op))
        numbers = {old: new for new, old in enumerate(sorted(exported))}
        subgraphs = tuple(
            replace(each, operators=tuple(renumber_calls(operator, numbers) for operator in each.operators))
            for each in (exported[number][0] for number in numbers)
        )
        entries = {(n, each.key): each for n in numbers for each in self.drafts[n].entries}
        signatures = tuple(
            _signature(entries[each.subgraph, each.key], numbers[each.subgraph], exported[each.subgraph][2])
            for each in self.model.signatures
        )
        model = replace(self.model, subgraphs=subgraphs, signatures=signatures)
        return Export(model, [self.drafts[n] for n in numbers], [exported[n][1] for n in numbers])


def _signature(entry: Entry, subgraph: int, numbers: Mapping[Wire, int]) -> Signature:
    inputs, outputs = (
        {name: numbers[wire] for name, wire in side.items()} for side in (entry.inputs, entry.outputs)
    )
    return Signature(entry.key, subgraph, inputs, outputs)
