"""The search: fewer operators, then the bodies that they call, then smaller inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfemu.analysis.comparison.comparing import Comparer
from tfemu.analysis.comparison.dumps import Dump
from tfemu.analysis.comparison.engines import PLAIN
from tfemu.analysis.comparison.exposing import decoded_weights
from tfemu.analysis.comparison.frames import Call, Frames, input_frames, merged
from tfemu.analysis.comparison.output_limits import Limits
from tfemu.analysis.comparison.sides import Choices
from tfemu.analysis.comparison.tracing import record
from tfemu.analysis.comparison.twins import Twin
from tfemu.analysis.reduction.candidates import Candidate, cut_out, with_smaller_inputs
from tfemu.analysis.reduction.judges import ByCommand, ByComparison
from tfemu.analysis.reduction.scrambling import kept_values, scrambled
from tfemu.errors import InputError, RunError
from tfemu.parsers.inputs import Preprocessing, Sample, Sources, prepare_inputs
from tfemu.parsers.inputs.ports import entry_subgraph
from tfemu.parsers.model import Model

_SCRAMBLES_TRIED = 8
_CALLS_TRIED = 8

Judge = Callable[[Candidate], str]


@dataclass(frozen=True)
class Reduction:
    original: Model
    candidate: Candidate
    failure: str
    checks: int
    has_dump: bool
    kept: list[str] | None
    """The values that are still the original's, if the others were replaced."""

    def to_dict(self) -> dict[str, Any]:
        candidate = self.candidate
        operators = self.original.subgraphs[candidate.subgraph].operators
        return {
            "schema": 1,
            "failure": self.failure,
            "checks": self.checks,
            "original_operators": sum(len(subgraph.operators) for subgraph in self.original.subgraphs),
            "operators": [
                {"subgraph": candidate.subgraph, "index": index, "op": operators[index].name}
                for index in candidate.operators
            ],
            "inputs": [{"type": array.dtype.name, "shape": list(array.shape)} for array in candidate.inputs],
            "kept_values": self.kept,
        }


@dataclass(frozen=True)
class Fault:
    judge: Judge
    frames: Frames
    """The tensors from which candidates take their inputs. The first frame is the main subgraph's."""
    lead: tuple[int, ...] = ()
    """The operators of that subgraph to try first."""
    has_dump: bool = False


def fault_by_comparison(
    model: Model, choices: Choices, limits: Limits, sources: Sources, preprocessing: Preprocessing, seed: int
) -> Fault:
    comparer = Comparer(model, choices, limits, keeps_tensors=True)
    sides = comparer.side, comparer.against
    dumps = [side for side in sides if isinstance(side, Dump)]
    if isinstance(comparer.against, Twin) or len(dumps) > 1:
        raise InputError("reduce cannot cut a second model or a second dump; one side must be an engine")
    samples = comparer.samples(sources, preprocessing, seed)
    if len({id(sample) for sample in samples}) > 1:
        raise InputError("reduce takes one sample, and the input is a batch")
    comparison = comparer.compare(samples)
    if comparison.passed:
        raise RunError(f"there is nothing to reduce. {comparison.summary}")
    first = comparison.first_suspect
    if isinstance(comparer.side, Dump):
        choices = replace(choices, side=comparer.side)
    if isinstance(comparer.against, Dump):
        choices = replace(choices, against=comparer.against)
    # A side that crashed has left no tensors.
    frames = comparer.frames or _recorded(model, comparer.number, samples[0])
    lead = (first.covers or (first.index,)) if first and first.subgraph == comparer.number else ()
    return Fault(ByComparison(choices, limits, first.op if first else None), frames, lead, bool(dumps))


def fault_by_command(
    model: Model,
    command: str,
    signature: str | None,
    sources: Sources,
    preprocessing: Preprocessing,
    seed: int,
) -> Fault:
    sample = prepare_inputs(model, sources, preprocessing, seed=seed, signature=signature)
    judge = ByCommand(command)
    return Fault(judge, _recorded(model, entry_subgraph(model, signature), sample))


def _recorded(model: Model, number: int, sample: Sample) -> Frames:
    inputs = input_frames(number, model.subgraphs[number].inputs, [sample.arrays])
    return merged(inputs, record(PLAIN, model, inputs))


def reduce(model: Model, fault: Fault, scramble: bool, advance: Callable[[], None]) -> Reduction:
    if scramble and fault.has_dump:
        raise InputError(
            "a dump belongs to the original weights; to replace them, judge by --check or --side"
        )
    search = _Search(model, fault, advance)
    search.start()
    while not fault.has_dump and any(map(search.accepts, with_smaller_inputs(search.best))):
        pass
    if scramble and not any(search.accepts(scrambled(search.best, seed)) for seed in range(_SCRAMBLES_TRIED)):
        raise RunError(
            f"the failure goes away with other weights ({_SCRAMBLES_TRIED} tries); nothing is saved"
        )
    kept = kept_values(search.best) if scramble else None
    return Reduction(model, search.best, search.failure, search.checks, fault.has_dump, kept)


class _Search:
    best: Candidate
    failure: str

    def __init__(self, model: Model, fault: Fault, advance: Callable[[], None]) -> None:
        self._model, self._fault, self._advance = model, fault, advance
        self._passed: set[tuple[Call, tuple[int, ...]]] = set()
        self.checks = 0

    def accepts(self, candidate: Candidate | None) -> bool:
        """Judge a candidate, and keep it if it fails."""
        if candidate is None:
            return False
        self.checks += 1
        self._advance()
        if failure := self._fault.judge(candidate):
            self.best, self.failure = candidate, failure
        return bool(failure)

    def start(self) -> None:
        call = next(iter(self._fault.frames))
        for operators in filter(None, (self._fault.lead, self._operators(call))):
            if self._fails(call, operators):
                return self._shrink(call, operators)
        raise RunError("there is nothing to reduce: the whole model does not fail the check")

    def _operators(self, call: Call) -> list[int]:
        """Those that only unpack weights come and go with the operators that read them."""
        subgraph = self._model.subgraphs[call.subgraph]
        weights = decoded_weights(subgraph) - set(subgraph.outputs)
        return [i for i, operator in enumerate(subgraph.operators) if weights.isdisjoint(operator.outputs)]

    def _fails(self, call: Call, operators: Sequence[int]) -> bool:
        key = call, tuple(operators)
        if key not in self._passed:
            if self.accepts(cut_out(self._model, call.subgraph, self._fault.frames[call], set(operators))):
                return True
            self._passed.add(key)
        return False

    def _shrink(self, call: Call, operators: Sequence[int]) -> None:
        """Drop ever shorter runs of operators, until no single one can go. Then look inside a lone loop."""
        length = len(operators)
        while len(operators) > 1:
            before, length = len(operators), (min(length, len(operators)) + 1) // 2
            for start in reversed(range(0, len(operators), length)):
                rest = [*operators[:start], *operators[start + length :]]
                if rest and self._fails(call, rest):
                    operators = rest
            if length == 1 and len(operators) == before:
                return
        inner = [each for each in self._fault.frames if each.path[:-1] == (*call.path, operators[0])]
        if body := next(
            (each for each in inner[:_CALLS_TRIED] if self._fails(each, self._operators(each))), None
        ):
            self._shrink(body, self._operators(body))
