"""Asks a target about a few operators at a time, so that judging an edit costs the same in any model.

Rules look at an operator's neighbours, so a window holds a margin round the operators that it is about.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from tfemu.analysis.fixing.scoring import Standing, standings
from tfemu.delegate.placement import Placement, assess
from tfemu.delegate.rewrites.core.draft import Draft
from tfemu.delegate.rewrites.core.knowledge import OF_THE_SHAPE
from tfemu.delegate.rewrites.core.wires import Op, as_subgraph, free_wires, in_order
from tfemu.delegate.targets import Target
from tfemu.parsers.extract import with_callees
from tfemu.parsers.model import Model
from tfemu.runtime.inference import infer_shapes

# A mask may have a reader in every layer, and a chain of shape arithmetic could be of any length.
_MOST_READERS = 8
_MOST_SHAPE_OPERATORS = 32
_MOST_AXES = 8


def assess_without_limits(model: Model, target: Target) -> Placement:
    """A limit on partitions would leave operators on the CPU, and so hide the warnings about them."""
    return assess(model, target, max_delegated_partitions=0, min_nodes_per_partition=0)


def troubles(model: Model, target: Target) -> dict[tuple[int, int], list[tuple[str, str]]]:
    """For each troubled operator of a whole model, pair its name with each of the target's messages."""
    inferred = infer_shapes(model)
    return {
        (number, index): [
            (model.subgraphs[number].operators[index].name, each.message) for each in standing.findings
        ]
        for number, found in enumerate(standings(inferred, assess_without_limits(inferred, target)))
        for index, standing in enumerate(found)
        if standing.findings
    }


def neighbours(draft: Draft, op: Op) -> Iterator[Op]:
    writers = (wire.writer for wire in op.inputs)
    yield from (each for each in writers if each in draft.ops and each is not None)
    for wire in op.outputs:
        yield from islice(wire.readers, _MOST_READERS)


def around(draft: Draft, ops: Iterable[Op], distance: int) -> dict[Op, None]:
    """Return those of the operators that are in the draft, and what lies within so many steps of any."""
    border = list(ops)
    found = dict.fromkeys(op for op in border if op in draft.ops)
    for _ in range(distance):
        border = list(
            dict.fromkeys(each for op in border for each in neighbours(draft, op) if each not in found)
        )
        found.update(dict.fromkeys(border))
    return found


def judge(draft: Draft, ops: dict[Op, None], margin: int, target: Target) -> dict[Op, Standing]:
    if not ops:
        return {}
    inside = around(draft, ops, margin) | _shape_arithmetic(draft, ops) | _sharing_constants(ops)
    window = in_order(inside)
    # What is read only beyond the window must be an output, or a compiler would drop its operator.
    outputs = [
        wire
        for op in window
        for wire in op.outputs
        if wire.is_output
        or (wire.readers and not any(each in inside for each in islice(wire.readers, _MOST_READERS)))
    ]
    subgraph, _ = as_subgraph(window, free_wires(window), outputs)
    model = Model(with_callees(subgraph, draft.model))
    found = standings(model, assess_without_limits(model, target))[0]
    return {op: standing for op, standing in zip(window, found, strict=True) if op in ops}


def _sharing_constants(ops: Iterable[Op]) -> dict[Op, None]:
    """Return another reader of each constant that has one, since a rule may ask whether it is shared."""
    constants = (wire for op in ops for wire in op.inputs if wire.is_constant)
    return dict.fromkeys(op for wire in constants for op in islice(wire.readers, 2))


def _shape_arithmetic(draft: Draft, ops: Iterable[Op]) -> dict[Op, None]:
    """Whether a size is known in advance depends on the whole chain that computes it."""
    found: dict[Op, None] = {}
    for start in ops:
        chain = [start]
        for op in chain:
            for wire in op.inputs if op.name not in OF_THE_SHAPE else ():
                is_size = wire.dtype.kind == "i" and not wire.quantization and wire.tensor.size <= _MOST_AXES
                writer = wire.writer
                if (
                    is_size
                    and writer
                    and writer in draft.ops
                    and writer not in found
                    and len(chain) < _MOST_SHAPE_OPERATORS
                ):
                    found[writer] = None
                    chain.append(writer)
    return found
