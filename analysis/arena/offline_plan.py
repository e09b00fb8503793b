"""Offsets for a model's tensors, worked out with more patience than Micro's planner has."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from tfemu.delegate.targets.micro import planner
from tfemu.delegate.targets.micro.planner import NEVER, OFFLINE_PLAN, UNPINNED, Buffer
from tfemu.parsers.model import Model
from tfemu.runtime import arena


def planned_models(model: Model, buffers: Sequence[Buffer]) -> Iterator[Model]:
    """Yield the model with each of several plans. Micro fits the scratch memory into their gaps."""
    blocks, block_of = _blocks(model, buffers)
    starts = [0, *accumulate(len(subgraph.tensors) for subgraph in model.subgraphs)]
    for offsets in _packings(blocks):
        words = [UNPINNED] * starts[-1]
        for buffer, block in zip(buffers, block_of, strict=True):
            if buffer.tensor is not None:
                words[starts[buffer.subgraph] + buffer.tensor] = 0 if block is None else offsets[block]
        if max(words, default=0) < 2**31:
            plan = np.array([1, 0, len(words), *words], "<i4").tobytes()
            yield replace(model, metadata={**model.metadata, OFFLINE_PLAN: memoryview(plan)})


def _blocks(model: Model, buffers: Sequence[Buffer]) -> tuple[list[Buffer], list[int | None]]:
    """Return what needs a place, and the block of each buffer. One that is never used can lie anywhere.

    Micro's RESHAPE copies nothing where its input and output lie at one address, so they are one block.
    """
    main = model.subgraphs[0]
    planned = {each.tensor for each in buffers if each.subgraph == 0}
    origins: dict[int | None, int] = {}
    for operator in main.operators:
        if operator.code == "RESHAPE" and operator.inputs and len(operator.outputs) == 1:
            source = operator.inputs[0]
            if source in planned:
                origins[operator.outputs[0]] = origins.get(source, source)

    blocks: list[Buffer] = []
    numbers: dict[object, int] = {}
    block_of: list[int | None] = []
    for each in buffers:
        is_main_tensor = each.subgraph == 0 and each.tensor is not None
        key = origins.get(each.tensor, each.tensor) if is_main_tensor else (id(each),)
        if each.first == NEVER:
            block_of.append(None)
            continue
        if key not in numbers:
            numbers[key] = len(blocks)
            blocks.append(replace(each))
        block = blocks[numbers[key]]
        block.size, block.first = max(block.size, each.size), min(block.first, each.first)
        block.last = max(block.last, each.last)
        block_of.append(numbers[key])
    return blocks, block_of


def _packings(blocks: Sequence[Buffer]) -> Iterator[list[int]]:
    indices = range(len(blocks))
    yield planner.greedy_offsets(blocks)
    spans = [each.last - each.first + 1 for each in blocks]
    yield planner.first_fit(blocks, sorted(indices, key=lambda at: -blocks[at].size * spans[at]))
    yield planner.first_fit(blocks, sorted(indices, key=lambda at: (-spans[at], -blocks[at].size)))

    by_start = sorted(indices, key=lambda at: blocks[at].first)
    packed = arena.pack([arena.Buffer(blocks[at].size, blocks[at].first, blocks[at].last) for at in by_start])
    offsets = dict(zip(by_start, packed.offsets, strict=True))
    yield [offsets[at] for at in indices]
