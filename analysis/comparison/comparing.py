"""`tfemu.compare`: runs both sides, replays one on the other's tensors, and judges every operator."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from tfemu.analysis.comparison.dumps import Dump
from tfemu.analysis.comparison.engines import DEFAULT_BACKENDS, Emulation, Emulator, Engine, LiteRT, has_state
from tfemu.analysis.comparison.exposing import without_padding
from tfemu.analysis.comparison.judging import Both, Evidence
from tfemu.analysis.comparison.metrics import measure
from tfemu.analysis.comparison.output_limits import Limits, step_of
from tfemu.analysis.comparison.result import Comparison, OperatorResult, OutputResult
from tfemu.analysis.comparison.sides import Choices, SideLike, content_of
from tfemu.analysis.comparison.tracing import (
    Call,
    Frames,
    Steps,
    Trace,
    crashing_operator,
    guarded,
    record,
    replay,
    replay_start,
    run_whole,
)
from tfemu.analysis.comparison.twins import Twin
from tfemu.analysis.comparison.verdicts import Verdict
from tfemu.delegate.arithmetic import REFERENCE
from tfemu.delegate.lowering.walk import describe
from tfemu.delegate.targets import TargetLike
from tfemu.delegate.targets.selection import Selector
from tfemu.errors import Error, InputError, RunError, Unsupported
from tfemu.parsers.calls import reachable
from tfemu.parsers.inputs import Preprocessing, Sample, Sources, prepare_samples
from tfemu.parsers.inputs.ports import entry_subgraph, input_ports, output_ports
from tfemu.parsers.model import Model
from tfemu.parsers.reader import ModelSource, read_model
from tfemu.runtime.fallback.foreign import Rejected
from tfemu.runtime.fallback.isolation import Crash
from tfemu.runtime.fallback.litert import Kernels
from tfemu.runtime.settings import Settings

_MOST_SAMPLES = 32
_RUNS_WITH_STATE = 3
_FUSION_LEAST_SQNR_DB = 60


def compare(
    model: ModelSource,
    inputs: Sources = None,
    target: TargetLike | None = None,
    *,
    side: SideLike = "tfemu",
    against: SideLike | None = None,
    precision: str | None = None,
    force_cpu: Selector | Iterable[Selector] = (),
    backends: Sequence[str] = DEFAULT_BACKENDS,
    signature: str | None = None,
    seed: int = 0,
    atol: float | None = None,
    rtol: float | None = None,
    max_steps: int | None = None,
) -> Comparison:
    """Hold one side of a model against another, operator by operator.

    inputs: paths or arrays: one, a list in input order, or a dictionary by name. Random without them.
    side, against: "tfemu", "tfemu:TARGET", "litert", "litert:optimised", "litert:xnnpack", "micro", or the
        path of a dump. `against` may also be a second model, and is LiteRT's reference kernels by default.
    atol, rtol, max_steps: limits on the outputs, besides the verdict on each operator.
    """
    settings = Settings(tuple(backends.replace(",", " ").split() if isinstance(backends, str) else backends))
    choices = Choices(side, against, Emulation(target, precision, force_cpu), settings, signature)
    comparer = Comparer(read_model(model), choices, Limits(atol, rtol, max_steps))
    return comparer.compare(comparer.samples(inputs, seed=seed))


class _Aborted(RunError):
    """A real engine died. The message is the finding."""


class Comparer:
    def __init__(self, model: Model, choices: Choices, limits: Limits) -> None:
        self.model, self._limits, self._signature = model, limits, choices.signature
        self.number = entry_subgraph(model, choices.signature)
        self.side, (self.against, *self._substitutes) = choices.sides(model)
        self._subgraph, self._content = model.subgraphs[self.number], content_of(model)
        self._dumps = [each for each in (self.side, self.against) if isinstance(each, Dump)]
        self.frames: Frames = {}
        """After a comparison, the tensors on which local errors were measured."""
        self._notes = [note for dump in self._dumps for note in dump.notes]
        if choices.signature is None and len(model.signatures) > 1:
            self._notes.append("the model has several signatures, and only the first ran; see --signature")

    def samples(self, sources: Sources, choices: Preprocessing | None = None, seed: int = 0) -> list[Sample]:
        """Return the inputs of each run."""
        if self._dumps:
            return [self._dumped_sample(sources, choices)]
        samples = prepare_samples(self.model, sources, choices, seed=seed, signature=self._signature)
        if len(samples) > _MOST_SAMPLES:
            self._notes.append(f"the first {_MOST_SAMPLES} samples ran; --dataset takes all {len(samples):,}")
        if len(samples) == 1 and has_state(self.model):
            self._notes.append(f"the model has state, so the input ran {_RUNS_WITH_STATE} times")
            return samples * _RUNS_WITH_STATE
        return samples[:_MOST_SAMPLES]

    def compare(self, samples: Sequence[Sample]) -> Comparison:
        self._limits.check_outputs(self._subgraph)
        try:
            result = self._compare([sample.arrays for sample in samples])
        except _Aborted as error:
            result = Comparison(self.side.name, self.against.name, failures=(str(error),))
        for side in self.side, self.against:
            if isinstance(side, Emulator) and side.settings.arithmetic != REFERENCE:
                self._notes.append(f"the arithmetic of {side.name}: {side.settings.arithmetic.verification}")
        return replace(result, inputs=samples[0].notes, notes=tuple(self._notes))

    def _trace(self, side: Engine | Dump, steps: Steps, other: Trace | None = None) -> Trace:
        if isinstance(side, Dump):
            call = Call(self.number, (0,))
            inputs = dict(zip(self._subgraph.inputs, steps[0], strict=True))
            tensors = side.tensors(self._subgraph, other.frames[call] if other else inputs)
            frames = {call: inputs | without_padding(self._subgraph, tensors)}
            return Trace(frames, frames)
        return self._run(side, self._content, self.number, steps)

    def _dumped_sample(self, sources: Sources, choices: Preprocessing | None) -> Sample:
        dump, ports = self._dumps[0], input_ports(self.model, self._signature)
        if sources is not None:
            sample, *others = prepare_samples(self.model, sources, choices, signature=self._signature)
            if others:
                raise InputError(f"a dump is of one run, and the input is a batch of {len(others) + 1:,}")
            return sample
        if missing := [str(port) for port in ports if port.index not in dump.entries]:
            raise InputError(f"{dump.name} lacks input {', '.join(missing)}; add it, or give it with --input")
        held = replace(dump, entries={port.index: dump.entries[port.index] for port in ports})
        arrays = held.tensors(self._subgraph, {})
        for port in ports:
            shape, declared = arrays[port.index].shape, port.declared_shape
            if any(wanted not in (size, -1) for size, wanted in zip(shape, declared, strict=True)):
                raise InputError(f"{dump.name} has shape {list(shape)} for input {port}")
        return Sample(tuple(arrays.values()), tuple(f"{port.name}: from {dump.name}" for port in ports))

    def _run(self, engine: Engine, content: bytes, number: int, steps: Steps) -> Trace:
        try:
            whole = guarded(run_whole, engine, content, number, steps)
        except Crash as crash:
            index = crashing_operator(engine, content, number, steps)
            operators = read_model(content).subgraphs[number].operators
            where = "" if index is None else f" in {describe(number, index, operators[index])}"
            raise _Aborted(f"{engine.name} {crash}{where}") from None
        try:
            return replace(whole, frames=guarded(record, engine, content, number, steps))
        except (Crash, Rejected) as error:
            self._notes.append(f"only outputs are known for {engine.name}. With inner tensors shown, {error}")
            return whole

    def _trace_against(self, steps: Steps, other: Trace | None) -> Trace:
        """Some operators have no reference kernel, and so the default moves on to other engines."""
        first, refusal = self.against, None
        for candidate in first, *self._substitutes:
            assert not isinstance(candidate, Twin)
            try:
                trace = self._trace(candidate, steps, other)
            except (Rejected, Unsupported) as error:
                refusal = refusal or error
                continue
            self.against = candidate
            self._notes += [f"this is against {candidate.name}, because {refusal}"] if refusal else []
            return trace
        assert refusal
        raise refusal

    def _compare(self, steps: Steps) -> Comparison:
        if isinstance(self.against, Twin):
            got = self._trace(self.side, steps)
            evidence, ends = self._twin_evidence(self.against, got, steps)
        else:
            # A dump goes second, since it takes its shapes from the other side.
            early = self._trace(self.side, steps) if isinstance(self.side, Engine) else None
            expected = self._trace_against(steps, early)
            got = early or self._trace(self.side, steps, expected)
            evidence, ends = self._evidence(got, expected), Both(got.ends, expected.ends)
        self.frames = evidence.fed
        numbers = [self.number] if ends.twins else sorted(reachable(self.model, [self.number]))
        operators = tuple(_with_plan(row, got) for number in numbers for row in evidence.operators(number))
        if all(row.verdict is Verdict.UNCHECKED for row in operators) and operators:
            raise RunError(f"no operator could be compared: {'; '.join(self._notes) or operators[-1].reason}")
        failures: list[str] = []
        outputs = tuple(self._outputs(ends, evidence, operators, failures))
        names = self.side.name, self.against.name
        return Comparison(*names, outputs, operators, tuple(failures), twins=bool(ends.twins))

    def _evidence(self, got: Trace, expected: Trace) -> Evidence:
        """A dump cannot be run, so then the other side is the one to be replayed."""
        whole = Both(got.frames, expected.frames)
        if not self._dumps and whole.are_identical():  # A replay would only repeat the run.
            return Evidence(self.model, whole, whole, got.frames)
        flipped = isinstance(self.against, Dump) and isinstance(self.side, Engine)
        runnable, fed = (self.side, expected.frames) if flipped else (self.against, got.frames)
        if not isinstance(runnable, Engine):
            runnable = Emulator("tfemu", Settings())
            self._notes.append("both sides are dumps, so local error is that of the first against tfemu")
        replayed = self._replay(runnable, self._content, fed)
        local = Both(replayed, fed) if flipped else Both(fed, replayed)
        peers = cache(partial(self._peers, runnable, fed, replayed))
        return Evidence(self.model, whole, local, fed, peers)

    def _replay(self, engine: Engine, content: bytes, frames: Frames) -> Frames:
        try:
            return guarded(replay, engine, content, frames)
        except Error as error:
            # Such as an index out of range, or a wrong shape. Whatever wrote it is still to be found.
            self._notes.append(f"{engine.name} could not go on from all of the other side's tensors: {error}")
        return replay_start(engine, content, frames)

    def _peers(self, engine: Engine, fed: Frames, replayed: Frames) -> list[Both]:
        found = []
        for peer in map(LiteRT, Kernels):
            with suppress(Error):
                found += [] if peer == engine else [Both(guarded(replay, peer, self._content, fed), replayed)]
        return found

    def _twin_evidence(self, twin: Twin, got: Trace, steps: Steps) -> tuple[Evidence, Both]:
        main = {call: frame for call, frame in got.frames.items() if len(call.path) == 1}
        fed = {
            Call(twin.number, call.path): twin.translated(self._subgraph, frame)
            for call, frame in main.items()
        }
        twin_steps = [twin.inputs_for(self._subgraph, inputs) for inputs in steps]
        expected = self._run(twin.engine, twin.content, twin.number, twin_steps)

        def both(mine: Frames, frames: Frames, matches: Mapping[int, int]) -> Both:
            renumbered = {
                Call(self.number, call.path): {a: frame[b] for a, b in matches.items() if b in frame}
                for call, frame in frames.items()
                if len(call.path) == 1
            }
            return Both(mine, renumbered, {a: twin.tensors[b] for a, b in matches.items()})

        local = both(main, self._replay(twin.engine, twin.content, fed), twin.results)
        matched = {call: {a: frame[a] for a in twin.results if a in frame} for call, frame in main.items()}
        evidence = Evidence(self.model, both(main, expected.frames, twin.results), local, matched)
        return evidence, both(got.ends, expected.ends, twin.outputs)

    def _outputs(
        self, ends: Both, evidence: Evidence, operators: Sequence[OperatorResult], failures: list[str]
    ) -> Iterator[OutputResult]:
        worst = max((row.verdict for row in operators), key=lambda verdict: verdict.rank, default=None)
        for port in output_ports(self.model, self._signature):
            pair, conflict = ends.pair(self.model, self.number, port.index)
            error = measure(pair) if pair else None
            complaints = [conflict] if conflict else []
            if pair:
                complaints += self._limits.broken(pair, step_of(self._subgraph, port.index))
            elif not conflict and self._limits != Limits():
                raise InputError(f"the limits are on the outputs, and the dump lacks output {port}")
            differs = bool(error and error.differing)
            if error and differs and worst is Verdict.EXACT and not self._dumps:
                apart, _ = evidence.whole.pair(self.model, self.number, port.index)
                is_noise = (error.max_steps or 2) <= 1 or (error.sqnr_db or 0) >= _FUSION_LEAST_SQNR_DB
                if not is_noise and apart and not measure(apart).differing:
                    complaints.append("differs only while operators may be fused, so a fusion is wrong")
            failures += [f"output {port.name!r} {complaint}" for complaint in complaints]
            if complaints or (differs and worst is Verdict.SUSPECT):
                verdict = Verdict.SUSPECT
            else:
                verdict = Verdict.ROUNDING if differs else Verdict.EXACT if error else Verdict.UNCHECKED
            yield OutputResult(port.name, port.index, port.tensor.type_name, verdict, error)


def _with_plan(row: OperatorResult, trace: Trace) -> OperatorResult:
    step = trace.plan.get((row.subgraph, row.index))
    if step is None:
        return row
    return replace(row, engine=step["engine"], layers=tuple(step["layers"]), arithmetic=step["arithmetic"])
