"""Work that can be done once, ahead of time, or not at all."""

from dataclasses import replace

from tfemu.delegate.rewrites.core.builder import PatchBuilder
from tfemu.delegate.rewrites.core.rewrite import Declined, require, rewrite
from tfemu.delegate.rewrites.core.sizes import stored
from tfemu.delegate.rewrites.core.wires import Op, Wire, constant_wire


@rewrite()
def fold_constants(b: PatchBuilder, op: Op) -> None:
    """Compute it once, and store the result as a constant.

    What reads only constants after that is folded with it, unless that would make the file larger.
    """
    require(op.outputs and all(wire.is_static for wire in op.outputs))
    is_copy = op.name == "RESHAPE" and op.inputs[0].is_constant
    require(not (is_copy and op.out.is_output), "it gives an output, which some operator must write")
    if not op.out.is_reproducible:
        b.rounds()
    pending = [op]
    while pending:
        each = pending.pop()
        if b.is_replaced(each):
            continue
        try:
            require(each is op or _folds_freely(each))
            results = [_as_constant(b, wire) for wire in each.outputs]
        except Declined:
            if each is op:
                raise
            continue
        b.replace(each, *results)
        pending += (reader for wire in each.outputs for reader in wire.readers)


@rewrite(any_shape=True)
def fold_operands(b: PatchBuilder, op: Op) -> None:
    """Store as constants its weights and parameters, which other operators compute from constants."""
    computed = [wire for wire in op.inputs if wire.is_static and not wire.is_constant and not wire.is_output]
    require(computed and not all(wire.is_static for wire in op.inputs))
    for writer in dict.fromkeys(wire.writer for wire in computed if wire.writer):
        if not writer.out.is_reproducible:
            b.rounds()
        b.replace(writer, *(_as_constant(b, wire) for wire in writer.outputs))


def _folds_freely(op: Op) -> bool:
    if not (op.outputs and all(wire.is_static and not wire.is_output for wire in op.outputs)):
        return False
    grows = sum(wire.nbytes for wire in op.outputs) > max(sum(wire.nbytes for wire in op.inputs), 1024)
    # A sparse float16 weight is read straight through its DEQUANTIZE once it is dense.
    return not grows and op.name != "DEQUANTIZE" and op.out.is_reproducible


def _as_constant(b: PatchBuilder, wire: Wire) -> Wire:
    require(not wire.tensor.block_quantization)
    constant = constant_wire(b.value(wire).reshape(stored(wire.shape)), wire.type, wire.quantization)
    constant.tensor = replace(constant.tensor, name=wire.tensor.name)
    return constant


@rewrite("FULLY_CONNECTED CONV_2D DEPTHWISE_CONV_2D")
def store_weights_densely(b: PatchBuilder, op: Op) -> Wire:
    """Store its sparse weights in full."""
    require(any(wire.tensor.sparsity for wire in op.inputs))
    inputs = [wire and (_as_constant(b, wire) if wire.tensor.sparsity else wire) for wire in op.operands]
    if op.out.is_float:
        b.rounds()  # The sparse kernel adds its terms block by block.
    return b.again(op, inputs, op.out.shape)


@rewrite(any_shape=True)
def remove_unread(b: PatchBuilder, op: Op) -> None:
    """Remove it, since nothing reads its results."""
    require(op.is_unread)
    b.remove(op)


@rewrite(
    "QUANTIZE CAST CONCATENATION SPLIT SPLIT_V RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR PAD PADV2 MIRROR_PAD"
)
def remove_identity(b: PatchBuilder, op: Op) -> Wire:
    """Remove it, since it changes nothing."""
    x = op.inputs[op.name == "SPLIT"]
    require(len(op.outputs) == 1 and x.shape == op.out.shape and x.is_coded_like(op.out) and x.is_plain)
    require(not op.option("fused_activation_function") and not (x.is_open and op.name.startswith("RESIZE")))
    return x
