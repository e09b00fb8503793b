"""Open sizes, and conversions from and to floats, at the model's edges."""

from dataclasses import replace

from tfemu.delegate.rewrites.core.draft import Draft, ModelDraft
from tfemu.delegate.rewrites.core.loading import with_subgraph, with_tensors
from tfemu.delegate.rewrites.core.rewrite import found, require
from tfemu.delegate.rewrites.core.wires import Op, Wire
from tfemu.delegate.rewrites.interface.change import (
    Circumstances,
    InterfaceChange,
    exchange_port,
    interface_rewrite,
    open_entries,
)
from tfemu.delegate.rewrites.interface.duties import DequantizeOutput, Duty, QuantizeInput, describe
from tfemu.parsers.model import Model


@interface_rewrite
def fix_open_sizes(model: Model, circumstances: Circumstances) -> InterfaceChange:
    """Fix the sizes that the model leaves open."""
    details = []
    for number in sorted({0, *(signature.subgraph for signature in model.signatures)}):
        subgraph, fixed = model.subgraphs[number], {}
        for position, index in enumerate(subgraph.inputs):
            tensor = subgraph.tensors[index]
            if -1 in (signature := tensor.shape_signature or ()):
                shape = circumstances.input_shapes.get((number, position))
                # Converters store 1 for an open size. That suits a batch, but is no picture's height.
                is_placeholder = any(
                    mark < 0 and size == 1
                    for mark, size in zip(signature[1:], tensor.shape[1:], strict=False)
                )
                require(
                    shape or not is_placeholder,
                    f"input {tensor.name!r} stores no size of its own; give an --input that has it",
                )
                fixed[index] = replace(tensor, shape=shape or tensor.shape, shape_signature=None)
                details.append(
                    f"input {tensor.name!r} is always {list(fixed[index].shape)}, not {list(signature)}"
                )
        model = with_subgraph(model, number, with_tensors(subgraph, fixed))
    require(details)
    return InterfaceChange(ModelDraft(model, circumstances.emulator).export().model, tuple(details))


@interface_rewrite
def drop_float_conversions(model: Model, circumstances: Circumstances) -> InterfaceChange:
    """Take and give quantised tensors, and leave their conversion to the application."""
    whole, entries = open_entries(model, circumstances.emulator)
    duties: list[Duty] = []
    details = []
    for draft in entries:
        blocked = {op for op in draft.ops if (draft.number, op.key[0]) in circumstances.blocked}
        for wire in list(draft.inputs):
            if (chain := _quantizing(wire)) and blocked.intersection(chain):
                codes = chain[-1].out
                draft.edit(chain, [])
                codes.writer = None
                for entry, name in exchange_port(draft, wire, codes):
                    duties.append(QuantizeInput(entry.key, name, *found(codes.scaling), codes.dtype.name))
                    details.append(f"input {name!r} is {describe(codes)}, not {wire.tensor.type_name}")
        for wire in dict.fromkeys(draft.outputs):
            if wire.writer in blocked and wire.writer and _dequantizes(draft, wire.writer):
                op, codes = wire.writer, wire.writer.inputs[0]
                for entry, name in exchange_port(draft, wire, codes):
                    duties.append(DequantizeOutput(entry.key, name, *found(codes.scaling)))
                    details.append(f"output {name!r} is {describe(codes)}, not float32")
                draft.edit([op], [])
    require(duties)
    return InterfaceChange(whole.export().model, tuple(details), tuple(duties))


def _quantizing(wire: Wire) -> list[Op]:
    """Return the operators that only turn an input into codes: a QUANTIZE, and any CAST before it."""
    chain: list[Op] = []
    while len(wire.readers) == 1 and not wire.is_output:
        (op,) = wire.readers
        if (
            op.name == "QUANTIZE"
            and wire.is_float
            and op.out.is_plain
            and op.out.scaling
            and not op.out.is_output
        ):
            return [*chain, op]
        if chain or op.name != "CAST" or not op.out.is_float:
            break
        chain, wire = [op], op.out
    return []


def _dequantizes(draft: Draft, op: Op) -> bool:
    if op.name != "DEQUANTIZE" or op.out.readers or not op.out.is_float:
        return False
    codes = op.inputs[0]
    is_inner = codes.writer in draft.ops and not codes.is_output
    return is_inner and codes.is_plain and codes.dtype.kind in "iu" and codes.scaling is not None
