"""Operators that call a subgraph, replaced by what they would run."""

from collections.abc import Sequence

from tfemu.delegate.rewrites.core.builder import PatchBuilder
from tfemu.delegate.rewrites.core.loading import load
from tfemu.delegate.rewrites.core.rewrite import Declined, require, rewrite
from tfemu.delegate.rewrites.core.wires import Op, Wire, constant_wire

MOST_UNROLLED_OPERATORS = 4096
_MOST_ITERATIONS = 256
_MOST_COUNTER_ELEMENTS = 16
# Calls within calls multiply, so a small file could otherwise grow without end.
_MOST_GROWTH = 8


@rewrite("STABLEHLO_COMPOSITE", any_shape=True, repeats=True)
def inline_composite(b: PatchBuilder, op: Op) -> list[Wire]:
    """Replace the composite with the operators that define it."""
    return _inline(b, op.option("decomposition_subgraph_index"), op.inputs)[0]


@rewrite("IF", any_shape=True)
def take_the_fixed_branch(b: PatchBuilder, op: Op) -> list[Wire]:
    """Keep only the branch that its constant condition chooses."""
    require(op.inputs[0].is_static, "its condition depends on the data")
    branch = "then" if b.value(op.inputs[0]).all() else "else"
    return _inline(b, op.option(f"{branch}_subgraph_index"), op.inputs[1:])[0]


@rewrite("WHILE", any_shape=True, repeats=True)
def unroll_loop(b: PatchBuilder, op: Op) -> list[Wire]:
    """Unroll the loop, whose length is fixed."""
    carried, emitted = op.inputs, 0
    for _ in range(_MOST_ITERATIONS + 1):
        if not _continues(b, op.option("cond_subgraph_index"), carried):
            return carried
        results, count = _inline(b, op.option("body_subgraph_index"), carried)
        carried, emitted = [_counter_as_constant(b, wire) for wire in results], emitted + count
        require(
            emitted <= MOST_UNROLLED_OPERATORS,
            f"it would unroll to over {MOST_UNROLLED_OPERATORS:,} operators",
        )
    raise Declined(f"it runs more than {_MOST_ITERATIONS} times")


def _continues(b: PatchBuilder, condition: int, carried: Sequence[Wire]) -> bool:
    loaded = load(b.draft.model, condition, b.draft.emulator, carried)
    require(not any(op.has_effect for op in loaded.ops), "its condition has side effects")
    answer = loaded.wires[b.draft.model.subgraphs[condition].outputs[0]]
    require(answer.is_static, "the number of its iterations depends on the data")
    return bool(b.value(answer).all())


def _inline(b: PatchBuilder, callee: int, arguments: Sequence[Wire]) -> tuple[list[Wire], int]:
    """Return the results, and how many operators it took."""
    subgraph = b.draft.model.subgraphs[callee]
    require(len(arguments) == len(subgraph.inputs))
    room = _MOST_GROWTH * (len(b.draft.source.operators) + MOST_UNROLLED_OPERATORS)
    require(len(b.draft.ops) + len(subgraph.operators) <= room, "the model would grow too large")
    require(not any(wire.is_ragged for wire in arguments), "its shapes depend on the data")
    require(not any(tensor.is_variable for tensor in subgraph.tensors), "its subgraph has state of its own")
    loaded = load(b.draft.model, callee, b.draft.emulator, arguments)
    constants: dict[Wire, Wire] = {}
    for op in loaded.ops:
        b.add(op.reading(constants))
        constants |= {wire: _counter_as_constant(b, wire) for wire in op.outputs}
    results = [loaded.wires[index] for index in subgraph.outputs]
    return [constants.get(wire, wire) for wire in results], len(loaded.ops)


def _counter_as_constant(b: PatchBuilder, wire: Wire) -> Wire:
    """Loop counters, and the bounds of slices that follow from them, must be constants to be of use."""
    is_counter = wire.dtype.kind in "ib" and wire.size <= _MOST_COUNTER_ELEMENTS
    is_foldable = is_counter and wire.is_static and not (wire.is_constant or wire.is_ragged)
    if is_foldable and wire.is_reproducible:
        return constant_wire(b.value(wire), wire.type, wire.quantization)
    return wire
