"""A change of interface, and the edits to a model's inputs and outputs that make it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from tfemu.delegate.rewrites.core.draft import Draft, Entry, ModelDraft
from tfemu.delegate.rewrites.core.loading import Emulator
from tfemu.delegate.rewrites.core.rewrite import name_and_summary
from tfemu.delegate.rewrites.core.wires import Wire
from tfemu.delegate.rewrites.interface.duties import Duty
from tfemu.parsers.inputs.ports import input_ports, output_ports
from tfemu.parsers.model import Model, Shape, Signature

MAIN_SIGNATURE = "serving_default"


@dataclass(frozen=True)
class Circumstances:
    emulator: Emulator
    blocked: Collection[tuple[int, int]]
    """The operators that the target objects to, by subgraph and index."""
    input_shapes: Mapping[tuple[int, int], Shape] = field(default_factory=dict)
    """Those of the user's own inputs, by subgraph and position."""


@dataclass(frozen=True)
class InterfaceChange:
    model: Model
    details: tuple[str, ...]
    """What has become of each input or output."""
    duties: tuple[Duty, ...] = ()
    rounds: bool = False


InterfaceFunction: TypeAlias = Callable[[Model, Circumstances], InterfaceChange]


@dataclass(frozen=True, eq=False)
class InterfaceRewrite:
    name: str
    summary: str
    function: InterfaceFunction


def interface_rewrite(function: InterfaceFunction) -> InterfaceRewrite:
    return InterfaceRewrite(*name_and_summary(function), function)


def main_key(model: Model) -> str:
    """Return the key that the main subgraph has, or gets if its interface changes."""
    key = next((each.key for each in model.signatures if each.subgraph == 0), None)
    return unused_name(MAIN_SIGNATURE, [each.key for each in model.signatures]) if key is None else key


def open_entries(model: Model, emulator: Emulator) -> tuple[ModelDraft, list[Draft]]:
    """Return a draft and its entry subgraphs, each with a signature, so that duties can go by names."""
    if not any(each.subgraph == 0 for each in model.signatures):
        inputs, outputs = (
            {port.name: port.index for port in ports} for ports in (input_ports(model), output_ports(model))
        )
        model = replace(model, signatures=(Signature(main_key(model), 0, inputs, outputs), *model.signatures))
    draft = ModelDraft(model, emulator)
    return draft, [each for each in draft.drafts if each.entries]


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def name_port(draft: Draft, wire: Wire, name: str) -> str:
    """Return a name for a new input or output that no signature of the subgraph uses."""
    name = unused_name(name, [key for each in draft.entries for key in (*each.inputs, *each.outputs)])
    wire.tensor = replace(wire.tensor, name=wire.tensor.name or name)
    return name


def add_input(draft: Draft, wire: Wire, name: str) -> str:
    name = name_port(draft, wire, name)
    draft.inputs.append(wire)
    for entry in draft.entries:
        entry.inputs[name] = wire
    return name


def add_output(draft: Draft, wire: Wire, name: str) -> str:
    name = name_port(draft, wire, name)
    wire.is_output = True
    draft.outputs.append(wire)
    for entry in draft.entries:
        entry.outputs[name] = wire
    return name


def exchange_port(draft: Draft, old: Wire, new: Wire) -> list[tuple[Entry, str]]:
    """Put one wire in another's place at the model's edge, under its names. Return those."""
    new.tensor, new.index = replace(new.tensor, name=old.tensor.name), old.index
    new.is_output, old.is_output = new.is_output or old.is_output, False
    for wires in (draft.inputs, draft.outputs):
        wires[:] = [new if wire is old else wire for wire in wires]
    names = []
    for entry in draft.entries:
        for side in (entry.inputs, entry.outputs):
            for name in [name for name, wire in side.items() if wire is old]:
                side[name] = new
                names.append((entry, name))
    return names
