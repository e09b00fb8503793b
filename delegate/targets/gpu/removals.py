"""Faults where the accelerator takes out operators that it believes to change nothing."""

from collections.abc import Iterator

from tfemu.delegate.targets.gpu.layout import bhwc, gpu_readers, is_quantized, is_slice_of, leaves_the_gpu
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.operands import data_pairs
from tfemu.delegate.targets.rule import rule
from tfemu.parsers.model import Shape

_REMOVE_SLICE = "Remove the slice: it changes nothing."
_USE_SLICES = "Take the parts with one SLICE each."


def _gpu_writer(node: ModelNode, index: int) -> ModelNode | None:
    writer = node.graph.writers.get(index)
    return writer if writer and writer.index in node.graph.delegated else None


def _is_whole_slice(node: ModelNode) -> bool:
    if node.name not in ("SLICE", "STRIDED_SLICE") or set(node.values(3)) - {1}:
        return False
    return any(x.shape == y.shape and not is_quantized(y) for x, y in data_pairs(node))


def _source(node: ModelNode, index: int) -> int:
    while (writer := _gpu_writer(node, index)) and _is_whole_slice(writer):
        index = writer.operator.inputs[0]
    return index


@rule("whole-slice", "a slice of a whole tensor", "read apart from that tensor", _REMOVE_SLICE)
def _slice_meets_its_source(node: ModelNode) -> Iterator[str]:
    """Once the slice is gone, its reader has one value twice, which the accelerator's graph cannot hold."""
    for reader in gpu_readers(node) if _is_whole_slice(node) and not leaves_the_gpu(node) else ():
        sources = [_source(node, index) for index in set(reader.input_indices())]
        if sources.count(_source(node, node.operator.inputs[0])) > 1:
            yield f"read with it by {reader.name}"


@rule("whole-slice", "a tensor and a slice of all of it", "at most one output of the GPU", _REMOVE_SLICE)
def _slice_replaces_an_output(node: ModelNode) -> Iterator[str]:
    writer = _gpu_writer(node, _source(node, node.operator.inputs[0])) if _is_whole_slice(node) else None
    if writer and len(gpu_readers(writer)) == 1 and leaves_the_gpu(node) and leaves_the_gpu(writer):
        yield "two"


def _has_no_reshape(node: ModelNode, part: Shape, whole: Shape) -> bool:
    return node.name not in ("PACK", "UNPACK") or is_slice_of(part, whole, node.option("axis"))


def _split_before(node: ModelNode) -> ModelNode | None:
    """Return the split that this join is cancelled against: one that gives it, and it alone, all it reads."""
    parts = node.input_indices()
    split = _gpu_writer(node, parts[0]) if len(set(parts)) == len(parts) > 1 else None
    if not split or split.name not in ("SPLIT", "SPLIT_V", "UNPACK") or is_quantized(node.inputs()[0]):
        return None
    if not data_pairs(split) or not data_pairs(node):
        return None
    readers = {reader for part in parts for reader in node.graph.readers[part]}
    is_sole = all(reader is node or reader.index not in node.graph.delegated for reader in readers)
    is_direct = all(_has_no_reshape(node, x.shape, y.shape) for x, y in data_pairs(node))
    is_direct &= all(_has_no_reshape(split, y.shape, x.shape) for x, y in data_pairs(split))
    return split if is_sole and is_direct and set(parts) <= set(split.operator.outputs) else None


def _whole(split: ModelNode) -> int:
    return split.operator.inputs[split.name == "SPLIT"]


def _restores_shape(split: ModelNode, join: ModelNode) -> bool:
    return bhwc(split.graph.subgraph.tensors[_whole(split)].shape) == bhwc(join.outputs()[0].shape)


@rule(
    "split-rejoined", "the parts of a split", "joined only to restore a tensor with no other use", _USE_SLICES
)
def _split_rejoined(node: ModelNode) -> Iterator[str]:
    if split := _split_before(node):
        writer = _gpu_writer(node, _whole(split))
        if split.operator.outputs != node.operator.inputs or not _restores_shape(split, node):
            yield "joined in another way"
        elif leaves_the_gpu(split) or (writer and (leaves_the_gpu(writer) or len(writer.readers()) > 1)):
            yield "joined while it or a part is read elsewhere"


@rule("split-rejoined", "a tensor that is split and joined again", "computed on the GPU", _USE_SLICES)
def _input_rejoined(node: ModelNode) -> Iterator[str]:
    split = _split_before(node)
    if split and _restores_shape(split, node) and not _gpu_writer(node, _whole(split)):
        yield "an input to it"


WRONG_RESULTS = (
    ("SLICE STRIDED_SLICE", [_slice_replaces_an_output.causing("the tensor is never written")]),
    ("CONCATENATION PACK", [_split_rejoined.causing("the split and the join are both left out")]),
)
FAILURES_TO_COMPILE = (
    ("SLICE STRIDED_SLICE", [_slice_meets_its_source]),
    ("CONCATENATION PACK", [_input_rejoined]),
)
