"""Two sides taken through one model span by span, with every operator judged on the way."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache

from tfemu.analysis.comparison.dumps import Dump
from tfemu.analysis.comparison.engines import Emulator, Engine, LiteRT
from tfemu.analysis.comparison.exposing import covered, has_state
from tfemu.analysis.comparison.frames import Frames, Steps, input_frames, merged
from tfemu.analysis.comparison.judging import Evidence, Sides, badness
from tfemu.analysis.comparison.output_limits import Limits
from tfemu.analysis.comparison.outputs import OutputJudge
from tfemu.analysis.comparison.result import Comparison, OperatorResult, Verdict
from tfemu.analysis.comparison.sides import Side
from tfemu.analysis.comparison.spans import plan_spans
from tfemu.analysis.comparison.tracing import OrdinaryRun, guarded, run_whole
from tfemu.analysis.comparison.traversal import DumpTraversal, EngineTraversal, Replay, Traversal
from tfemu.analysis.comparison.twin_running import TwinRun
from tfemu.analysis.comparison.twin_verdicts import with_suspects
from tfemu.analysis.comparison.twins import Twin
from tfemu.errors import Error, RunError, Unsupported
from tfemu.parsers.calls import called_subgraphs, reachable
from tfemu.parsers.inputs.ports import Port
from tfemu.parsers.model import Model
from tfemu.parsers.reader import read_model
from tfemu.runtime.fallback.isolation import Crash
from tfemu.runtime.fallback.litert import Kernels
from tfemu.runtime.fallback.litert_model import Rejected
from tfemu.runtime.settings import Settings, Site

Progress = Callable[[int, int], None]
"""Takes the number of operators that are done, and of all."""


class _Contender:
    """One side: its ordinary run, if it makes one, and its way through the spans."""

    def __init__(self, side: Engine | Dump, model: Model, number: int, inputs: Frames, is_long: bool) -> None:
        self.name, self.crash = side.name, ""
        self.ordinary: OrdinaryRun | None = None
        self.traversal: Traversal
        if isinstance(side, Dump):
            self.traversal = DumpTraversal(side, model, number, inputs)
            return
        # The reference kernels are slow, and give the same outputs span by span.
        if side.fuses or not is_long:
            try:
                self.ordinary = guarded(run_whole, side, model, inputs)
            except Crash as crash:
                self.crash = str(crash)
        ends = self.ordinary.ends if self.ordinary else None
        self.traversal = EngineTraversal(side, model, number, inputs, ends)

    @property
    def ends(self) -> Frames:
        return self.ordinary.ends if self.ordinary else self.traversal.held

    def advance(self, span: range, other: Frames) -> Frames:
        try:
            return self.traversal.advance(span, other)
        except Crash as crash:
            self.crash = str(crash)
            raise


class Examination:
    def __init__(
        self, model: Model, number: int, side: Engine | Dump, against: Side, steps: Steps, keeps_tensors: bool
    ) -> None:
        self._model, self._number, self._subgraph = model, number, model.subgraphs[number]
        self._side, self._against, self._steps, self._keeps_tensors = side, against, steps, keeps_tensors
        self._spans = plan_spans(model, number, steps)
        if isinstance(against, Twin) and has_state(read_model(against.content)):
            self._spans = [range(len(self._subgraph.operators))]
        self._contenders: list[_Contender] = []
        self._rows: dict[Site, OperatorResult] = {}
        self._notes: list[str] = []
        self.frames: Frames = {}
        self.is_refused = False
        """Whether the error that ended it was the second side's, for which another may stand in."""

    def result(self, ports: Sequence[Port], limits: Limits, progress: Progress) -> Comparison:
        names = self._side.name, self._against.name
        try:
            ends, traced = self._traverse(progress)
        except Crash:
            crashes = tuple(f"{each.name} {each.crash}" for each in self._contenders if each.crash)
            return Comparison(*names, failures=crashes)
        failures = list(self._crashes())
        rows = [self._with_plan(self._rows[site]) for site in sorted(self._rows)]
        failures += [row.reason for row in rows if row.oracle_overflows]
        if rows and not failures and all(row.verdict is Verdict.UNCHECKED for row in rows):
            raise RunError(f"no operator could be compared: {'; '.join(self._notes) or rows[-1].reason}")
        judge = OutputJudge(self._model, self._number, limits, ends, traced)
        errors = [(port, judge.error(port)) for port in ports]
        if ends.twins:
            rows = with_suspects(self._subgraph, rows, any(judge.is_lost(*each, rows) for each in errors))
        outputs = [judge.judge(port, error, rows) for port, error in errors]
        failures += [complaint for _, complaints in outputs for complaint in complaints]
        return Comparison(
            *names,
            outputs=tuple(output for output, _ in outputs),
            operators=tuple(rows),
            failures=tuple(failures),
            notes=tuple(self._notes),
            twins=bool(ends.twins),
        )

    def _traverse(self, progress: Progress) -> tuple[Sides, Sides | None]:
        """Judge every operator. Return the outputs of ordinary runs, and of those that showed all tensors."""
        progress(0, len(self._subgraph.operators))
        first = self._enter(self._side)
        if isinstance(self._against, Twin):
            twin = TwinRun(self._against, self._model, self._number, self._steps)
            for span in self._each_span(progress):
                self._judge(span, twin.evidence(span, first.advance(span, {})), with_callees=False)
            return twin.ends(first.ends), None
        with self._refusable():
            second = self._enter(self._against)
        replay, known = self._replay(), set[int]()
        for span in self._each_span(progress):
            self._judge(span, self._evidence(span, first, second, replay, known), with_callees=True)
        for position, error in replay.failures.items():
            if not any(position in each.traversal.failures for each in self._contenders):
                why = f"{replay.engine.name} could not go on from the other side's tensors"
                self._notes.append(f"{why} at {self._leave_unchecked(position, why).label}: {error}")
        has_dump = isinstance(self._side, Dump) or isinstance(self._against, Dump)
        is_exact = not has_dump and all(row.verdict.rank <= Verdict.EXACT.rank for row in self._rows.values())
        traced = Sides(first.traversal.held, second.traversal.held) if is_exact else None
        return Sides(first.ends, second.ends), traced

    def _each_span(self, progress: Progress) -> Iterator[range]:
        for span in self._spans:
            if len(self._spans) > 1:
                gc.collect()  # A session refers to itself, and would keep its memory through later spans.
            yield span
            progress(span.stop, len(self._subgraph.operators))

    def _enter(self, side: Engine | Dump) -> _Contender:
        inputs = input_frames(self._number, self._subgraph.inputs, self._steps)
        self._contenders.append(_Contender(side, self._model, self._number, inputs, len(self._spans) > 1))
        return self._contenders[-1]

    @contextmanager
    def _refusable(self) -> Iterator[None]:
        try:
            yield
        except (Rejected, Unsupported):
            self.is_refused = True
            raise

    def _replay(self) -> Replay:
        """A dump cannot be run, so then the other side is the one to be replayed."""
        engine = next((each for each in (self._against, self._side) if isinstance(each, Engine)), None)
        if engine is None:
            self._notes.append("both sides are dumps, so local error is that of the first against tfemu")
        return Replay(engine or Emulator("tfemu", Settings()), self._model, self._number)

    def _evidence(
        self, span: range, first: _Contender, second: _Contender, replay: Replay, known: set[int]
    ) -> Evidence:
        # A dump goes second, since it takes its shapes from the other side.
        early = first.advance(span, {}) if isinstance(self._side, Engine) else None
        with self._refusable():
            expected = second.advance(span, early or {})
        got = early or first.advance(span, expected)
        whole, is_flipped = Sides(got, expected), isinstance(self._against, Dump) and early is not None
        fed = expected if is_flipped else got
        known.update(next(iter(fed.values())))
        covers = {self._number: covered(self._subgraph, known)}
        names = self._side.name, self._against.name
        if early and isinstance(self._against, Engine) and whole.are_identical():
            return Evidence(self._model, whole, whole, fed, covers, names)  # A replay would repeat the run.
        replay.failures |= (first if is_flipped else second).traversal.failures
        given = merged(replay.held, fed)
        replayed = replay.advance(span, fed)

        @cache
        def peers() -> list[Sides]:
            found = []
            for peer in map(LiteRT, Kernels):
                with suppress(Error):
                    found += (
                        [] if peer == replay.engine else [Sides(replay.like(peer, span, given), replayed)]
                    )
            return found

        local = Sides(replayed, fed) if is_flipped else Sides(fed, replayed)
        return Evidence(self._model, whole, local, fed, covers, names, peers)

    def _judge(self, span: range, evidence: Evidence, with_callees: bool) -> None:
        callees = (n for position in span for n in called_subgraphs(self._subgraph.operators[position]))
        bodies = reachable(self._model, callees) if with_callees else ()
        for number in self._number, *bodies:
            positions = (
                span if number == self._number else range(len(self._model.subgraphs[number].operators))
            )
            for row in evidence.operators(number, positions):
                # Operators in several spans may call one body.
                self._rows[number, row.index] = max(
                    self._rows.get((number, row.index), row), row, key=badness
                )
        if self._keeps_tensors:
            self.frames = merged(self.frames, evidence.fed)

    def _crashes(self) -> Iterator[str]:
        """Yield each crash, and take back the verdicts that rest on tfemu's stand-ins."""
        for each in self._contenders:
            for position, crash in each.traversal.failures.items():
                row = self._leave_unchecked(position, f"{each.name} {crash}")
                yield f"{row.reason} in {row.label}"
            if each.crash and not each.traversal.failures:
                yield f"{each.name} {each.crash}, though not when every tensor is shown"
            if isinstance(each.traversal, EngineTraversal) and (error := each.traversal.lost):
                self._notes.append(
                    f"only outputs are known for {each.name}. With inner tensors shown, {error}"
                )

    def _leave_unchecked(self, position: int, reason: str) -> OperatorResult:
        row = replace(
            self._rows[self._number, position], verdict=Verdict.UNCHECKED, reason=reason, local=None
        )
        self._rows[self._number, position] = row = replace(row, accumulated=None, covers=())
        return row

    def _with_plan(self, row: OperatorResult) -> OperatorResult:
        ordinary = self._contenders[0].ordinary
        step = ordinary and ordinary.plan.get((row.subgraph, row.index))
        if not step:
            return row
        return replace(
            row, engine=step["engine"], layers=tuple(step["layers"]), arithmetic=step["arithmetic"]
        )
