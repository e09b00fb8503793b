"""One side on its way through a subgraph, span by span, holding only the tensors that are still needed."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Sequence

from tfemu.analysis.comparison.dumps import Dump
from tfemu.analysis.comparison.engines import PLAIN, Engine
from tfemu.analysis.comparison.exposing import decoded_weights, results, without_padding
from tfemu.analysis.comparison.frames import Frames, merged, outermost
from tfemu.analysis.comparison.spans import Piece, runnable
from tfemu.analysis.comparison.tracing import guarded, record, replay
from tfemu.errors import Error
from tfemu.parsers.model import Model
from tfemu.runtime.fallback.isolation import Crash
from tfemu.runtime.fallback.litert_model import Rejected

_FAILURES_IN_A_SPAN = 8

Task = Callable[[Engine, Model, Frames], Frames]


def on_piece(
    task: Task, engine: Engine, model: Model, number: int, operators: Collection[int], frames: Frames
) -> Frames:
    """Do a task on some operators as a model of their own. Frames keep the whole model's numbering."""
    if not operators:
        return {}
    piece = Piece.of(model, number, operators, next(iter(frames.values())))
    return piece.outward(guarded(task, engine.moved(piece.site), piece.model, piece.inward(frames)))


class Traversal(ABC):
    def __init__(self, model: Model, number: int, inputs: Frames) -> None:
        self.model, self.number, self.subgraph = model, number, model.subgraphs[number]
        self.held = inputs
        """The tensors that operators have yet to read, and the outputs so far."""
        self.pending = set(range(len(self.subgraph.operators)))
        self.failures: dict[int, Error] = {}
        """The operators that the engine could not run."""
        self._weights = decoded_weights(self.subgraph) - set(self.subgraph.outputs)

    def advance(self, operators: Sequence[int], other: Frames, keep: Iterable[int] = ()) -> Frames:
        """Return the tensors held so far and those of these operators. `other` has the other side's."""
        frames = self._frames(operators, other)
        self.pending.difference_update(operators)
        read = {index for position in self.pending for index in self.subgraph.operators[position].inputs}
        needed = read.union(self.subgraph.outputs, keep) - self._weights
        self.held = {
            call: {i: each[i] for i in needed & each.keys()} for call, each in outermost(frames).items()
        }
        return frames

    @abstractmethod
    def _frames(self, operators: Sequence[int], other: Frames) -> Frames: ...

    def _runnable(self, operators: Sequence[int], frames: Frames) -> list[int]:
        left = (position for position in operators if position not in self.failures)
        return runnable(self.subgraph, left, next(iter(frames.values())))

    def _around_failures(
        self,
        task: Task,
        engine: Engine,
        operators: Sequence[int],
        frames: Frames,
        failure: type[Error],
        stand_in: Callable[[int], Frames],
    ) -> Frames:
        """Do the task, leaving out each operator at which it fails, whose results `stand_in` gives."""

        def attempt(chosen: Sequence[int]) -> Frames:
            return on_piece(task, engine, self.model, self.number, chosen, frames)

        def fails(count: int) -> bool:
            try:
                attempt(chosen[:count])
            except Error as error:
                return isinstance(error, failure)
            return False

        for _ in range(_FAILURES_IN_A_SPAN):
            chosen = self._runnable(operators, frames)
            try:
                return attempt(chosen)
            except failure as error:
                culprit = chosen[bisect_left(range(1, len(chosen)), True, key=fails)]
                self.failures[culprit] = error.with_traceback(None)
                frames = merged(frames, stand_in(culprit))
        return attempt(self._runnable(operators, frames))


class EngineTraversal(Traversal):
    """An engine left to itself. Where it crashes, tfemu's result lets it go on."""

    def __init__(
        self, engine: Engine, model: Model, number: int, inputs: Frames, ends: Frames | None
    ) -> None:
        """`ends` has the outputs of an ordinary run, if there was one."""
        super().__init__(model, number, inputs)
        self._engine, self._ends = engine, ends
        self.lost: Error | None = None
        """Why nothing but the outputs is known from some span on."""

    def _frames(self, operators: Sequence[int], other: Frames) -> Frames:
        stand_ins: Frames = {}

        def stand_in(position: int) -> Frames:
            before = [each for each in operators if each <= position]
            plain = outermost(on_piece(record, PLAIN, self.model, self.number, before, self.held))
            for call, frame in plain.items():
                stand_ins.setdefault(call, {}).update({i: frame[i] for i in results(self.subgraph, position)})
            return stand_ins

        if not self.lost:
            try:
                found = self._around_failures(record, self._engine, operators, self.held, Crash, stand_in)
                return merged(merged(self.held, stand_ins), found)
            except (Crash, Rejected) as error:
                if self._ends is None:
                    raise
                self.lost = error
        return merged(self.held, self._ends or {})


class DumpTraversal(Traversal):
    def __init__(self, dump: Dump, model: Model, number: int, inputs: Frames) -> None:
        super().__init__(model, number, inputs)
        self._dump = dump

    def _frames(self, operators: Sequence[int], other: Frames) -> Frames:
        ((call, held),) = self.held.items()
        written = [index for position in operators for index in results(self.subgraph, position)]
        # The dump's own inputs take the place of those that were given beside it.
        wanted = {*written, *(held.keys() & set(self.subgraph.inputs))}
        tensors = self._dump.only(wanted).tensors(self.subgraph, other.get(call, held))
        return {call: held | without_padding(self.subgraph, tensors)}


class Replay(Traversal):
    """An engine that gives each operator the other side's tensors, and its own where those are missing."""

    def __init__(self, engine: Engine, model: Model, number: int) -> None:
        super().__init__(model, number, {})
        self.engine = engine

    def _frames(self, operators: Sequence[int], other: Frames) -> Frames:
        # A wrong index or shape stops the operator that reads it. Whatever wrote it is still to be found.
        frames = merged(self.held, other)
        try:
            found = self._around_failures(replay, self.engine, operators, frames, Error, lambda _: {})
        except Error:
            found = {}
        return merged(self.held, found)

    def like(self, engine: Engine, operators: Sequence[int], other: Frames) -> Frames:
        """Return what another engine makes of a span, given what this one had for it in `other`."""
        return on_piece(replay, engine, self.model, self.number, self._runnable(operators, other), other)
