"""A twin's tensors for a span of the model: left to itself, and given the model's own operands."""

from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from tfemu.analysis.comparison.engines import PLAIN
from tfemu.analysis.comparison.exposing import covered, results
from tfemu.analysis.comparison.frames import Call, Frames, Steps, Tensors, input_frames, outermost
from tfemu.analysis.comparison.judging import Evidence, Sides
from tfemu.analysis.comparison.pairing import converts
from tfemu.analysis.comparison.spans import Piece
from tfemu.analysis.comparison.traversal import EngineTraversal
from tfemu.analysis.comparison.twins import Twin
from tfemu.errors import Error
from tfemu.parsers.model import Model, Tensor
from tfemu.parsers.reader import read_model
from tfemu.runtime.fallback.blockers import handle_type


class TwinRun:
    def __init__(self, twin: Twin, model: Model, number: int, steps: Steps) -> None:
        self._twin, self._model, self._number = twin, model, number
        self._ours = model.subgraphs[number]
        twin_model = read_model(twin.content)
        self._theirs = twin_model.subgraphs[twin.number]
        twin_steps = [twin.inputs_for(self._ours, inputs) for inputs in steps]
        inputs = input_frames(twin.number, self._theirs.inputs, twin_steps)
        self._traversal = EngineTraversal(twin.engine, twin_model, twin.number, inputs, None)
        self._writers = {i: n for n, operator in enumerate(self._theirs.operators) for i in operator.outputs}
        self._partners = {b: a for a, b in twin.results.items()}
        self._covered = covered(self._ours, twin.results)

    def evidence(self, span: range, got: Frames) -> Evidence:
        got, pairs, traversal = outermost(got), self._twin.results, self._traversal
        operators = self._ours.operators
        if span.stop == len(operators):
            needed = sorted(traversal.pending)
        else:
            wanted = (pairs[i] for position in span for i in operators[position].outputs if i in pairs)
            needed = sorted(traversal.pending.intersection(self._leading_to(wanted, self._done())))
        later = (pairs[i] for operator in operators[span.stop :] for i in operator.outputs if i in pairs)
        own = outermost(traversal.advance(needed, {}, keep=later))
        local: Frames = {call: {} for call in got}
        described: dict[int, Tensor] = {}
        for position in span:
            # The twin may refuse these operands, as a quantised one does NaN. The operator stays unchecked.
            with suppress(Error):
                described |= self._add_local(position, got, own, local)
        whole, covers = self._sides(got, own, pairs), {self._number: self._covered}
        return Evidence(self._model, whole, Sides(got, local, described), got, covers)

    def ends(self, got: Frames) -> Sides:
        return self._sides(got, self._traversal.held, self._twin.outputs)

    def _sides(self, got: Frames, own: Frames, pairs: Mapping[int, int]) -> Sides:
        renumbered = {
            Call(self._number, call.path): {a: frame[b] for a, b in pairs.items() if b in frame}
            for call, frame in own.items()
        }
        return Sides(got, renumbered, {a: self._twin.tensors[b] for a, b in pairs.items()})

    def _done(self) -> set[int]:
        return {index for index, position in self._writers.items() if position not in self._traversal.pending}

    def _leading_to(self, wanted: Iterable[int], known: Container[int]) -> set[int]:
        """Return the twin's operators that compute the wanted tensors from the known ones."""
        found, pending = set[int](), list(wanted)
        while pending:
            position = self._writers.get(pending.pop())
            if position is not None and position not in found:
                found.add(position)
                pending += (index for index in self._theirs.operators[position].inputs if index not in known)
        return found

    def _add_local(self, position: int, got: Frames, own: Frames, local: Frames) -> dict[int, Tensor]:
        """Add what the twin makes of an operator's operands, and return the descriptions of those tensors."""
        operator, pairs = self._ours.operators[position], self._twin.results
        wanted = {a: pairs[a] for a in results(self._ours, position) if a in pairs}
        if not wanted or handle_type(self._ours, operator):
            return {}
        if converts(self._ours, operator) and operator.inputs[0] in pairs:
            source, result = operator.inputs[0], operator.outputs[0]
            for call, frame in got.items():
                local[call] |= {result: frame[source]} if source in frame else {}
            return {result: self._ours.tensors[source]}
        operands = (i for each in sorted(self._covered[position]) for i in self._ours.operators[each].inputs)
        sources = self._partners | {pairs[a]: a for a in operands if a in pairs}
        needed = self._leading_to(wanted.values(), sources)
        for call, values in zip(
            got, self._run(needed, sources, got, own, list(wanted.values())), strict=False
        ):
            local[call] |= {a: values[b] for a, b in wanted.items()}
        return {a: self._twin.tensors[b] for a, b in wanted.items()}

    def _run(
        self, operators: set[int], sources: Mapping[int, int], got: Frames, own: Frames, wanted: Sequence[int]
    ) -> Iterable[Tensors]:
        twin, run = self._twin, None
        written = {i for position in operators for i in self._theirs.operators[position].outputs}
        read = {i for position in operators for i in self._theirs.operators[position].inputs} - written
        for frame, twin_frame in zip(got.values(), own.values(), strict=True):
            feeds = {b: twin_frame[b] for b in read if b in twin_frame}
            for b in read & sources.keys():
                if (a := sources[b]) in frame:
                    feeds[b] = twin.stored(frame[a], self._ours.tensors[a], b)
            if not operators or not read & sources.keys() <= feeds.keys():
                return
            if run is None:
                piece = Piece.of(self._traversal.model, twin.number, operators, feeds)
                shown = replace(piece.model.subgraphs[0], outputs=tuple(piece.tensors[b] for b in wanted))
                run = PLAIN.open(piece.model, 0, shown)
            found = run({piece.tensors[b]: array for b, array in feeds.items()}, shown.outputs)
            yield {b: found[piece.tensors[b]] for b in wanted}
