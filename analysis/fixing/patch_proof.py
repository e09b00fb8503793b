"""Runs the operators that a patch replaces beside those that it makes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from weakref import WeakKeyDictionary

import numpy as np

from tfemu.analysis.fixing import samples
from tfemu.analysis.fixing.emulator import Running
from tfemu.delegate.rewrites.core.builder import Patch
from tfemu.delegate.rewrites.core.families import is_elementwise, is_reproducible
from tfemu.delegate.rewrites.core.folding import static_value, work_of
from tfemu.delegate.rewrites.core.knowledge import Bounds, bounds_of
from tfemu.delegate.rewrites.core.rewrite import Declined
from tfemu.delegate.rewrites.core.sizes import broadcast, stored
from tfemu.delegate.rewrites.core.wires import Op, Wire, as_subgraph, constant_wire, free_wires, in_order
from tfemu.errors import Error
from tfemu.parsers.enums import TensorType
from tfemu.parsers.extract import with_callees
from tfemu.parsers.inputs.ports import input_ports
from tfemu.parsers.model import Array, Model

# A share of a result's peak. tfemu adds the terms of a float sum in an order that depends on the shapes.
_FLOAT_NOISE = 2e-5
_MOST_COMBINATIONS = 1 << 16
_MOST_ENUMERATED_ELEMENTS = 1 << 23


@dataclass(frozen=True)
class PatchCheck:
    holds: bool
    runs: int = 0
    """0 if the operators cannot be run on their own, which leaves them to the proof of the whole model."""
    every_code: bool = False
    is_identical: bool = False


class PatchProver:
    def __init__(self, seed: int = 0, most_work: int = 1 << 34) -> None:
        """A patch with more bytes and MACs than `most_work` is left to the proof of the whole model."""
        self._seed, self._most_work = seed, most_work
        self._checks: WeakKeyDictionary[Patch, PatchCheck] = WeakKeyDictionary()

    def check(self, patch: Patch) -> PatchCheck:
        if patch not in self._checks:
            try:
                self._checks[patch] = _Sides(patch).check(np.random.default_rng(self._seed), self._most_work)
            except Declined:
                self._checks[patch] = PatchCheck(holds=False)
        return self._checks[patch]

    def is_exact(self, patch: Patch) -> bool:
        """A patch that may round is exact all the same if it gives the same result for every code."""
        if patch.steps is None:
            return True
        old = (*patch.replaced, *patch.consulted)
        if not all(is_elementwise(op) and is_reproducible(op) for op in old) or not all(
            map(is_reproducible, patch.body)
        ):
            return False
        sources = [wire for wire in free_wires(old) if not wire.is_static]
        if not sources or any(wire.dtype.itemsize > 2 or wire.dtype.kind == "f" for wire in sources):
            return False
        check = self.check(patch)
        return check.every_code and check.is_identical


class _Sides:
    """The old operators and the new, as two small models with the same inputs."""

    def __init__(self, patch: Patch) -> None:
        self.patch = patch
        # A folded constant was computed by running the old operators, so there is nothing to compare.
        self.pairs = [
            (old, new) for old, new in patch.results.items() if not (old.is_static and new.is_constant)
        ]
        self.old = _needed([*patch.replaced, *patch.consulted], [old for old, _ in self.pairs])
        consulted = (op.reading(patch.results) for op in patch.consulted)
        self.new = _needed([*consulted, *patch.body], [new for _, new in self.pairs])
        written = {wire for op in self.new for wire in op.outputs}
        forwarded = [new for _, new in self.pairs if new not in written and not new.is_constant]
        self.sources = list(dict.fromkeys([*free_wires(self.old), *free_wires(self.new), *forwarded]))
        self.inputs = [wire for wire in self.sources if not wire.is_static]

    def check(self, generator: np.random.Generator, most_work: int) -> PatchCheck:
        if not self.pairs:
            return PatchCheck(holds=True, runs=1, is_identical=True)
        if any(wire.is_ragged or wire.type == TensorType.RESOURCE for wire in self.sources):
            return PatchCheck(holds=True)
        if work_of([*self.old, *self.new]) > most_work:
            return PatchCheck(holds=True)
        try:
            old = self._running(self.old, [old for old, _ in self.pairs])
        except Error:
            return PatchCheck(holds=True)
        codes = self._every_code()
        runs, is_identical, every_code = 0, True, False
        try:
            new = self._running(self.new, [new for _, new in self.pairs])
            for arrays in [*([codes] if codes else []), *self._samples(generator)]:
                try:
                    expected = _call(old, arrays)
                except Error:
                    continue
                for (_, wire), got, wanted in zip(self.pairs, _call(new, arrays), expected, strict=True):
                    if got.shape != wanted.shape:
                        return PatchCheck(holds=False)
                    gap = float(samples.gaps(got, wanted).max(initial=0))
                    if gap and gap > self._allowance(wire, wanted):
                        return PatchCheck(holds=False)
                    is_identical &= not gap
                runs, every_code = runs + 1, every_code or arrays is codes
        except Error:
            return PatchCheck(holds=False)
        return PatchCheck(True, runs, every_code, is_identical and runs > 0)

    def _running(self, ops: Sequence[Op], outputs: Sequence[Wire]) -> Running:
        emulator = self.patch.draft.emulator
        constants = {
            wire: constant_wire(static_value(wire, emulator), wire.type, wire.quantization)
            for wire in self.sources
            if wire.is_static
        }
        results = [constants.get(wire, wire) for wire in outputs]
        subgraph, _ = as_subgraph([op.reading(constants) for op in ops], self.inputs, results)
        nameless = tuple(replace(tensor, name="") for tensor in subgraph.tensors)
        return Running(
            Model(with_callees(replace(subgraph, tensors=nameless), self.patch.draft.model)), "none"
        )

    def _bounds(self, wire: Wire) -> Bounds | None:
        known, valid = wire.bounds, self.patch.domains.get(wire)
        if known and valid and max(known[0], valid[0]) <= min(known[1], valid[1]):
            return max(known[0], valid[0]), min(known[1], valid[1])
        return valid or known

    def _samples(self, generator: np.random.Generator) -> Iterator[list[Array]]:
        for draw in (samples.seeded, samples.extreme):
            yield [draw(wire.tensor, generator, self._bounds(wire)) for wire in self.inputs]

    def _every_code(self) -> list[Array] | None:
        """Return inputs that broadcast to every combination of codes, at every position of any constant."""
        ranges = [bounds_of(wire) for wire in self.inputs]
        if not (self.inputs and all(ranges) and all(map(is_elementwise, self.old))):
            return None
        lengths = [high - low + 1 for low, high in filter(None, ranges)]
        if prod(lengths) > _MOST_COMBINATIONS:
            return None
        codes = [np.arange(low, high + 1) for low, high in filter(None, ranges)]
        grids = [
            grid.astype(wire.dtype)
            for grid, wire in zip(np.meshgrid(*codes, indexing="ij"), self.inputs, strict=True)
        ]
        # A GATHER from a constant list is a table, which serves any shape.
        others = [
            op
            for op in self.new
            if not (op.name == "GATHER" and op.inputs[0].is_constant and op.inputs[0].rank == 1)
        ]
        if not all(map(is_elementwise, others)):
            return None
        constants = [wire.shape for op in (*self.old, *others) for wire in op.inputs if wire.is_static]
        positions = stored(broadcast((), *constants))
        if prod(lengths) * prod(positions) > _MOST_ENUMERATED_ELEMENTS:
            return None
        columns = (grid.reshape(-1, *[1] * len(positions)) for grid in grids)
        return [np.broadcast_to(column, (len(column), *positions)) for column in columns]

    def _allowance(self, wire: Wire, expected: Array) -> float:
        steps = self.patch.steps
        if wire.dtype.kind != "f":
            return steps or 0 if wire.quantization else 0
        if steps is None and all(map(is_reproducible, (*self.old, *self.new))):
            return 0
        writer = next((op for op in self.new if wire in op.outputs and op.name == "DEQUANTIZE"), None)
        step = writer and writer.inputs[0].scaling
        noise = max(_FLOAT_NOISE, 2 * float(np.finfo(wire.dtype).eps)) * samples.peak_of(expected)
        return noise + (step[0] * (steps or 0) if step else 0)


def _needed(ops: Sequence[Op], outputs: Sequence[Wire]) -> list[Op]:
    wanted, kept = set(outputs), []
    for op in reversed(in_order(ops)):
        if op.has_effect or not wanted.isdisjoint(op.outputs):
            wanted.update(op.inputs)
            kept.append(op)
    return kept[::-1]


def _call(running: Running, arrays: Sequence[Array]) -> list[Array]:
    names = [port.name for port in input_ports(running.model)]
    return list(running.call(None, dict(zip(names, arrays, strict=True))).values())
