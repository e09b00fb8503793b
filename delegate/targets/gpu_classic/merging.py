"""Faults where the delegate merges or removes operators, and forgets who else needs their results."""

from collections.abc import Iterator

from tfemu.delegate.targets.gpu.layout import (
    bhwc,
    gpu_readers,
    is_quantized,
    leaves_the_gpu,
    run_time_inputs,
    stored_inputs,
)
from tfemu.delegate.targets.gpu_classic.rules import CONVOLUTIONS, POOLS
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import activation, data_pairs
from tfemu.delegate.targets.rule import rule

COPY_THE_OUTPUT = (
    "Export the value through an operator of its own, such as NEG twice, or keep its reader on the CPU."
)
_WINDOWS = f"{POOLS} CONV_2D DEPTHWISE_CONV_2D"
_PRODUCTS = f"{CONVOLUTIONS} FULLY_CONNECTED BATCH_MATMUL"


def has_fill_value(node: ModelNode) -> bool:
    return any(x.data is None or any(bytes(x.data)) for x in node.inputs(2))


def _next_in_line(node: ModelNode) -> list[ModelNode]:
    """Return the one reader that a node can merge with. Rounding or an activation would stand between."""
    readers = gpu_readers(node)
    is_direct = activation(node) == "NONE" and not any(map(is_quantized, node.outputs()))
    return readers if is_direct and len(readers) == 1 == len(run_time_inputs(readers[0])) else []


def _pads_pixels(node: ModelNode) -> bool:
    paddings = node.values(1) if node.name in ("PAD", "PADV2") else []
    return len(paddings) == 8 and not any(paddings[:2] + paddings[6:])


def _is_affine(node: ModelNode) -> bool:
    by_channel = [x for x in stored_inputs(node) if x.size in (1, *x.shape[-1:])]
    return node.name in ("ADD", "MUL") and bool(by_channel)


@rule(
    "merged-padding",
    "padding of the height or width",
    "read by no pooling, and by a convolution only if it is zeros",
    "Join constants to the tensor with CONCATENATION, or use the reader's own SAME padding.",
)
def _merged_padding(node: ModelNode) -> Iterator[str]:
    merging = _WINDOWS if has_fill_value(node) else POOLS
    if _pads_pixels(node) and any(node.values(1)):
        yield from (f"read by {each.name}" for each in _next_in_line(node) if each.name in merging.split())


@rule("merged-output", "a result that leaves the GPU", "read by nothing that it merges with", COPY_THE_OUTPUT)
def _merged_output(node: ModelNode) -> Iterator[str]:
    for reader in _next_in_line(node) if leaves_the_gpu(node) else ():
        if (
            (_pads_pixels(node) and reader.name in _WINDOWS.split())
            or (node.name in _PRODUCTS.split() and _is_affine(reader))
            or (_is_affine(node) and reader.name in _PRODUCTS.split())
            or _is_idle(reader, "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
            or (_is_idle(reader, "SLICE STRIDED_SLICE") and leaves_the_gpu(reader))
        ):
            yield f"read by {reader.name}"


def _is_idle(node: ModelNode, names: str) -> bool:
    return node.name in names.split() and any(bhwc(x.shape) == bhwc(y.shape) for x, y in data_pairs(node))


def _is_removed(node: ModelNode) -> bool:
    is_copy = _is_idle(node, "RESHAPE SLICE STRIDED_SLICE") and not any(map(is_quantized, node.outputs()))
    return is_copy and node.index in node.graph.delegated and not leaves_the_gpu(node)


def source(node: ModelNode, index: int) -> int:
    """Return the tensor that stands for this one, once the copies that change nothing are gone."""
    while (writer := node.graph.writers.get(index)) and _is_removed(writer):
        index = writer.operator.inputs[0]
    return index


def final_readers(node: ModelNode) -> list[ModelNode]:
    """Return the readers on the GPU, once the copies that change nothing are gone."""
    return [
        each
        for reader in gpu_readers(node)
        for each in (final_readers(reader) if _is_removed(reader) else [reader])
    ]


@rule(
    "idle-copy",
    "a reshape or slice that changes nothing",
    "read apart from its own input",
    "Remove the reshape or the slice.",
)
def _copy_meets_its_source(node: ModelNode) -> list[str]:
    """Once the copy is gone, its reader has one value twice, which the delegate's graph cannot hold."""
    indices = set(node.input_indices())
    return ["read with it"] * (len({source(node, index) for index in indices}) < len(indices))


FAILURES = (_copy_meets_its_source,)
WRONG_RESULTS = (
    ("PAD PADV2", [_merged_padding.causing("it becomes the reader's own padding, which has other values")]),
)
WRONG_FOR_ANY = (_merged_output.causing("it is never written"),)
