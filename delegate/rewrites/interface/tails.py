"""Post-processing that the target refuses, as a second model for the CPU."""

from dataclasses import replace

from tfemu.delegate.rewrites.core.draft import Draft
from tfemu.delegate.rewrites.core.rewrite import require
from tfemu.delegate.rewrites.core.wires import Op, as_subgraph, free_wires, in_order
from tfemu.delegate.rewrites.interface.change import (
    MAIN_SIGNATURE,
    Circumstances,
    InterfaceChange,
    add_output,
    interface_rewrite,
    open_entries,
)
from tfemu.delegate.rewrites.interface.duties import RunTail
from tfemu.parsers.extract import with_callees
from tfemu.parsers.model import Model, Signature
from tfemu.parsers.operators import count_macs

# An operator with more than this share of its subgraph's MACs is part of the network, not of its tail.
_LARGEST_SHARE = 0.001


@interface_rewrite
def cut_off_the_tail(model: Model, circumstances: Circumstances) -> InterfaceChange:
    """End the model before its post-processing, which becomes a model of its own for the CPU."""
    whole, entries = open_entries(model, circumstances.emulator)
    duties: list[RunTail] = []
    details = []
    for draft in entries:
        if len(draft.entries) == 1 and (tail := _tail(draft, circumstances)):
            duties.append(_cut(draft, tail, len(duties) + 1))
            names = ", ".join(dict.fromkeys(op.name for op in tail))
            details.append(f"the last {len(tail):,} operators of {duties[-1].signature!r} run apart: {names}")
    require(duties)
    return InterfaceChange(whole.export().model, tuple(details), tuple(duties))


def _tail(draft: Draft, circumstances: Circumstances) -> list[Op]:
    """Return the blocked operators that only light work follows, and that work."""
    ops = in_order(draft.ops)
    macs = {op: count_macs(draft.source, draft.source.operators[op.key[0]]) for op in ops}
    most = _LARGEST_SHARE * sum(macs.values())
    network: set[Op] = set()
    for op in reversed(ops):
        if (
            macs[op] > most
            or op.has_effect
            or any(each in network for wire in op.outputs for each in wire.readers)
        ):
            network.add(op)
    tail: dict[Op, None] = {}
    for op in ops:
        # A conversion at the very end takes one line in the application, and needs no second model.
        is_last_conversion = op.name == "DEQUANTIZE" and not op.out.readers
        is_blocked = (draft.number, op.key[0]) in circumstances.blocked and not is_last_conversion
        if op not in network and (is_blocked or any(wire.writer in tail for wire in op.inputs)):
            tail[op] = None
    pending = list(tail)
    while pending:  # The tail takes along what computes its constants.
        for wire in pending.pop().inputs:
            writer = wire.writer
            if not (wire.is_static and writer) or writer in tail or wire.is_output:
                continue
            if all(each in tail for out in writer.outputs for each in out.readers):
                tail[writer] = None
                pending.append(writer)
    return in_order(tail) if most else []


def _cut(draft: Draft, tail: list[Op], number: int) -> RunTail:
    (entry,), written = draft.entries, {wire for op in tail for wire in op.outputs}
    results = {name: wire for name, wire in entry.outputs.items() if wire in written}
    require(results and written.intersection(draft.outputs) <= set(results.values()))
    given = {wire: name for name, wire in (*entry.outputs.items(), *entry.inputs.items())}
    sources = free_wires(tail)
    added = {
        wire: add_output(draft, wire, f"for_tail_{at}")
        for at, wire in enumerate(sources)
        if wire not in given
    }
    names = {(given | added)[wire]: wire for wire in sources}
    require(len(names) == len(sources))

    subgraph, numbers = as_subgraph(tail, sources, list(dict.fromkeys(results.values())))
    inputs, outputs = ({name: numbers[wire] for name, wire in side.items()} for side in (names, results))
    model = Model(
        with_callees(replace(subgraph, name="tail"), draft.model),
        (Signature(MAIN_SIGNATURE, 0, inputs, outputs),),
    )

    draft.outputs[:] = [wire for wire in draft.outputs if wire not in written]
    entry.outputs = {name: wire for name, wire in entry.outputs.items() if wire not in written}
    draft.edit(tail, [])
    from_inputs = tuple(name for name, wire in names.items() if wire in draft.inputs)
    from_outputs = tuple(name for name in names if name not in from_inputs)
    return RunTail(entry.key, model, number, from_inputs, from_outputs, tuple(added.values()))
