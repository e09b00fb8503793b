"""`tfemu.compare`: runs both sides, replays one on the other's tensors, and judges every operator."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tfemu.analysis.comparison.caveats import with_caveats
from tfemu.analysis.comparison.dumps import Dump
from tfemu.analysis.comparison.engines import DEFAULT_BACKENDS, Emulation, Emulator, LiteRT
from tfemu.analysis.comparison.examination import Examination, Progress
from tfemu.analysis.comparison.exposing import has_state
from tfemu.analysis.comparison.frames import Frames, Steps
from tfemu.analysis.comparison.output_limits import Limits
from tfemu.analysis.comparison.result import Comparison
from tfemu.analysis.comparison.sides import Choices, SideLike
from tfemu.analysis.comparison.stale import overwritten
from tfemu.delegate.arithmetic import REFERENCE
from tfemu.delegate.targets import TargetLike
from tfemu.delegate.targets.selection import Selector
from tfemu.errors import InputError, RunError, Unsupported
from tfemu.parsers.inputs import Preprocessing, Sample, Sources, prepare_samples
from tfemu.parsers.inputs.ports import entry_subgraph, input_ports, output_ports
from tfemu.parsers.model import Model
from tfemu.parsers.reader import ModelSource, read_model
from tfemu.runtime.fallback.releases import differences_from_oracle
from tfemu.runtime.settings import Settings

MOST_SAMPLES = 32
_RUNS_WITH_STATE = 3
_HOW_TO_PRESERVE = "dump it again with all tensors preserved"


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


class Comparer:
    def __init__(self, model: Model, choices: Choices, limits: Limits, keeps_tensors: bool = False) -> None:
        self.model, self._limits, self._signature = model, limits, choices.signature
        self.number = entry_subgraph(model, choices.signature)
        self.side, (self.against, *self._substitutes) = choices.sides(model)
        self._subgraph, self._keeps_tensors = model.subgraphs[self.number], keeps_tensors
        self._dumps = [each for each in (self.side, self.against) if isinstance(each, Dump)]
        self._has_dumped_inputs = False
        self.frames: Frames = {}
        """With `keeps_tensors`, those on which the last comparison measured local errors."""
        self._notes = [note for dump in self._dumps for note in dump.notes]
        if choices.signature is None and len(model.signatures) > 1:
            self._notes.append("the model has several signatures, and only the first ran; see --signature")

    def samples(self, sources: Sources, choices: Preprocessing | None = None, seed: int = 0) -> list[Sample]:
        """Return the inputs of each run."""
        if self._dumps:
            return [self._dumped_sample(sources, choices)]
        samples = prepare_samples(self.model, sources, choices, seed=seed, signature=self._signature)
        if len(samples) > MOST_SAMPLES:
            self._notes.append(f"the first {MOST_SAMPLES} samples ran; --dataset takes all {len(samples):,}")
        if len(samples) == 1 and has_state(self.model):
            self._notes.append(f"the model has state, so the input ran {_RUNS_WITH_STATE} times")
            return samples * _RUNS_WITH_STATE
        return samples[:MOST_SAMPLES]

    def compare(self, samples: Sequence[Sample], progress: Progress = lambda done, total: None) -> Comparison:
        self._limits.check_outputs(self._subgraph)
        steps = [sample.arrays for sample in samples]
        result = self._examine(steps, progress)
        if result.suspects and (stale := self._drop_stale_tensors(steps)):
            result = replace(self._examine(steps, progress), stale=stale)
        for side in self.side, self.against:
            if isinstance(side, Emulator) and side.settings.arithmetic != REFERENCE:
                self._notes.append(f"the arithmetic of {side.name}: {side.settings.arithmetic.verification}")
        if isinstance(self.side, LiteRT) or isinstance(self.against, LiteRT):
            self._notes += differences_from_oracle(self.model)
        result = replace(result, inputs=samples[0].notes, notes=(*self._notes, *result.notes))
        return with_caveats(result, self.model, self.number, self.side, self.against)

    def _examine(self, steps: Steps, progress: Progress) -> Comparison:
        """Some operators have no reference kernel, and so the default moves on to other engines."""
        refusal, ports = None, output_ports(self.model, self._signature)
        for against in self.against, *self._substitutes:
            examination = Examination(self.model, self.number, self.side, against, steps, self._keeps_tensors)
            try:
                result = examination.result(ports, self._limits, progress)
            except (RunError, Unsupported) as error:
                if not examination.is_refused:
                    raise
                refusal = refusal or error
                continue
            self.against, self.frames = against, examination.frames
            self._notes += [f"this is against {against.name}, because {refusal}"] if refusal else []
            return result
        assert refusal
        raise refusal

    def _drop_stale_tensors(self, steps: Steps) -> str:
        """If a dump's memory was reused, keep only its outputs, and say why."""
        subgraph, reasons = self._subgraph, []
        inputs = dict(zip(subgraph.inputs, steps[0], strict=True))

        def fresh(dump: Dump) -> Dump:
            found = overwritten(self.model, self.number, dump, inputs)
            if found is None:
                return dump
            reasons.append(
                f"{dump.name} is stale: tensor {found.earlier} holds the bytes of tensor {found.later}, "
                "so it was read after its memory had been reused"
            )
            if found.earlier in inputs and self._has_dumped_inputs:
                raise InputError(f"{reasons[-1]}; that is an input, so give it with --input")
            if dump.entries.keys().isdisjoint(subgraph.outputs):
                raise InputError(f"{reasons[-1]}; {_HOW_TO_PRESERVE}")
            return dump.only(subgraph.outputs)

        self.side = fresh(self.side) if isinstance(self.side, Dump) else self.side
        self.against = fresh(self.against) if isinstance(self.against, Dump) else self.against
        return f"{reasons[0]}. Only its outputs are judged; {_HOW_TO_PRESERVE}" if reasons else ""

    def _dumped_sample(self, sources: Sources, choices: Preprocessing | None) -> Sample:
        dump, ports = self._dumps[0], input_ports(self.model, self._signature)
        if sources is not None:
            sample, *others = prepare_samples(self.model, sources, choices, signature=self._signature)
            if others:
                raise InputError(f"a dump is of one run, and the input is a batch of {len(others) + 1:,}")
            return sample
        if missing := [str(port) for port in ports if port.index not in dump.entries]:
            raise InputError(f"{dump.name} lacks input {', '.join(missing)}; add it, or give it with --input")
        arrays, self._has_dumped_inputs = dump.only(self._subgraph.inputs).tensors(self._subgraph, {}), True
        for port in ports:
            shape, declared = arrays[port.index].shape, port.declared_shape
            if any(wanted not in (size, -1) for size, wanted in zip(shape, declared, strict=True)):
                raise InputError(f"{dump.name} has shape {list(shape)} for input {port}")
        notes = tuple(f"{port.name}: from {dump.name}" for port in ports)
        return Sample(tuple(arrays[port.index] for port in ports), notes)
