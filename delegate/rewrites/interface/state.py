"""State that the model keeps for itself, as inputs and outputs that the application carries over."""

import re
from dataclasses import dataclass, field

import numpy as np

from tfemu.delegate.rewrites.core.builder import PatchBuilder
from tfemu.delegate.rewrites.core.draft import Draft, ModelDraft
from tfemu.delegate.rewrites.core.folding import static_value
from tfemu.delegate.rewrites.core.rewrite import found, require, rewrite
from tfemu.delegate.rewrites.core.sizes import stored
from tfemu.delegate.rewrites.core.wires import Op, Wire, in_order, wire_like
from tfemu.delegate.rewrites.interface.cells import CELLS, unroll_cell
from tfemu.delegate.rewrites.interface.change import (
    Circumstances,
    InterfaceChange,
    add_input,
    add_output,
    interface_rewrite,
    open_entries,
    unused_name,
)
from tfemu.delegate.rewrites.interface.duties import CarryState, describe
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import Array, Model

_ON_VARIABLES = ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


@dataclass
class _Variables:
    """The model's variables, each under a name that is safe in code and in a file."""

    names: dict[object, str] = field(default_factory=dict)
    initial: dict[str, Array] = field(default_factory=dict)

    def name(self, identity: object, text: str) -> str:
        if identity not in self.names:
            self.names[identity] = unused_name(
                "state_" + re.sub(r"\W", "_", text, flags=re.ASCII)[-48:], self.names.values()
            )
        return self.names[identity]

    def of_handle(self, handle: Wire) -> str:
        op = found(handle.writer, "a variable is passed to it from outside")
        require(op.name == "VAR_HANDLE", "a variable passes through a loop or a branch")
        return self.name(
            (op.option("container", ""), op.option("shared_name", "")), op.option("shared_name", "")
        )


@interface_rewrite
def make_state_explicit(model: Model, circumstances: Circumstances) -> InterfaceChange:
    """Pass the state as inputs and outputs."""
    require(any(op.name in (*_ON_VARIABLES, *CELLS) for each in model.subgraphs for op in each.operators))
    whole, entries = open_entries(model, circumstances.emulator)
    variables, initializers = _Variables(), _initializers(entries)
    for number in initializers:
        _read_initial_values(whole.drafts[number], variables)
    _require_state_only_in(whole, {*initializers, *(draft.number for draft in entries)})
    exposed = [_Exposure(draft, variables) for draft in entries]
    duties = tuple(duty for each in exposed for duty in each.duties())
    require(duties)
    details = (
        f"the application keeps {name!r}, {describe(wire)}"
        for each in exposed
        for name, wire in each.current.items()
    )
    return InterfaceChange(
        whole.export().model, tuple(dict.fromkeys(details)), duties, any(each.rounds for each in exposed)
    )


def _initializers(entries: list[Draft]) -> list[int]:
    return sorted(
        {op.option("init_subgraph_index") for each in entries for op in each.ops if op.name == "CALL_ONCE"}
    )


def _read_initial_values(draft: Draft, variables: _Variables) -> None:
    for op in in_order(draft.ops):
        require(op.name in ("VAR_HANDLE", "ASSIGN_VARIABLE") or not op.has_effect, "it also sets up a table")
        if op.name == "ASSIGN_VARIABLE":
            variables.initial[variables.of_handle(op.inputs[0])] = static_value(op.inputs[1], draft.emulator)


def _require_state_only_in(whole: ModelDraft, numbers: set[int]) -> None:
    others = (op for draft in whole.drafts if draft.number not in numbers for op in draft.ops)
    require(not any(op.name in _ON_VARIABLES for op in others), "a loop or a branch uses its variables")


class _Exposure:
    """Follows each variable through one subgraph, and edits the subgraph to match."""

    def __init__(self, draft: Draft, variables: _Variables) -> None:
        self.draft, self.variables = draft, variables
        self.current: dict[str, Wire] = {}
        self.inputs: dict[str, str] = {}
        self.outputs: dict[str, str] = {}
        self.rounds = False
        stateful = [op for op in in_order(draft.ops) if op.name in (*_ON_VARIABLES, *CELLS)]
        if stateful:
            b = PatchBuilder(draft)
            assigned = dict.fromkeys(name for op in stateful for name in self._follow(b, op))
            for name in assigned:
                self.outputs[name] = add_output(draft, b.copy(self.current[name]), f"next_{name}")
            b.remove(stateful[-1])
            b.finish(rewrite()(lambda b, op: None), stateful[-1]).apply()

    def duties(self) -> list[CarryState]:
        initial = self.variables.initial
        for name, wire in self.current.items():
            require(name in initial or name not in self.inputs, f"{name!r} is read before it has a value")
            initial.setdefault(name, np.zeros(stored(wire.shape), wire.dtype))
            require(initial[name].shape == stored(wire.shape), f"{name!r} changes its shape")
        return [
            CarryState(entry.key, name, initial[name], self.inputs.get(name), self.outputs.get(name))
            for entry in self.draft.entries
            for name in self.current
        ]

    def _follow(self, b: PatchBuilder, op: Op) -> list[str]:
        """Replace one operator, and return the variables that it assigns."""
        if op.name in CELLS:
            states = [wire for wire in op.inputs if wire.tensor.is_variable]
            names = [self.variables.name(wire, wire.tensor.name) for wire in states]
            for name, wire in zip(names, states, strict=True):
                self.variables.initial[name] = np.zeros(stored(wire.shape), wire.dtype)
            result, updated = unroll_cell(
                b, op, [self._read(*each) for each in zip(names, states, strict=True)]
            )
            b.replace(op, result)
            self.current.update(zip(names, updated, strict=True))
            self.rounds = True
            return names
        if op.name == "READ_VARIABLE":
            value = self._read(self.variables.of_handle(op.inputs[0]), op.out)
            require(value.shape == op.out.shape and not op.out.is_ragged, "a variable changes its shape")
            b.replace(op, value)
            return []
        b.remove(op)
        if op.name == "ASSIGN_VARIABLE":
            name, value = self.variables.of_handle(op.inputs[0]), op.inputs[1]
            require(not (value.is_ragged or value.is_open), "a variable changes its shape")
            self.current[name] = value
            return [name]
        require(
            all(each.name in _ON_VARIABLES for wire in op.outputs for each in wire.readers),
            "a variable passes through a loop or a branch",
        )
        return []

    def _read(self, name: str, like: Wire) -> Wire:
        if name not in self.current:
            require(like.type not in (TensorType.STRING, TensorType.VARIANT))
            self.current[name] = wire_like(like, like.shape)
            self.inputs[name] = add_input(self.draft, self.current[name], name)
        return self.current[name]
