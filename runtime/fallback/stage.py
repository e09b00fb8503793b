"""Operators that we do not take, run on LiteRT as models of their own.

LiteRT trusts its models, and a damaged one can end the process. So it never sees an operator that our
lowering finds invalid. It also aborts on some valid ones, so each piece first runs in a child process.
A piece that we cannot check, or whose data could crash it, always runs in one.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import TypeVar

from tfemu.delegate.arithmetic import REFERENCE
from tfemu.delegate.layers.eager import Fallback
from tfemu.delegate.lowering.builder import NeedsValue
from tfemu.delegate.lowering.registry import lowerings
from tfemu.delegate.lowering.walk import Walk, describe
from tfemu.delegate.module import EagerStage, Module
from tfemu.errors import LimitError, MissingDependency, ModelError, RunError, Unsupported
from tfemu.parsers.constants import constant_bytes
from tfemu.parsers.extract import Extract, extract
from tfemu.parsers.model import ABSENT, Model, Shape
from tfemu.parsers.writer import write_model
from tfemu.runtime.fallback.admission import Fallbacks, kernel_order
from tfemu.runtime.fallback.blockers import HANDLE_TYPES
from tfemu.runtime.fallback.litert import Kernels
from tfemu.runtime.fallback.litert_model import FallbackJob, LiteRTModel, Rejected
from tfemu.runtime.kernels.backend import evaluate
from tfemu.runtime.stages import LinkedStage, Tensors

Result = TypeVar("Result")

_OPERATORS_NAMED = 6


class Piece:
    """Operators on the first of some kernel sets that takes them. The maps go from our indices to its."""

    def __init__(
        self,
        fallbacks: Fallbacks,
        module: Module,
        operators: Sequence[int],
        candidates: list[LiteRTModel],
        feeds: Mapping[int, int],
        fetches: Mapping[int, int],
        is_whole_model: bool = False,
    ) -> None:
        """Pieces of the whole model share its state."""
        self.operators, self._fallbacks, self._module, self._candidates = (
            operators,
            fallbacks,
            module,
            candidates,
        )
        self._graph, self._feeds, self._fetches = fallbacks.model.subgraphs[module.subgraph], feeds, fetches
        self._site = None if is_whole_model else (module.subgraph, operators[0])
        self._validated: dict[tuple[Shape, ...], dict[int, Shape] | None] = {}

    @property
    def kernels(self) -> Kernels:
        return self._candidates[0].kernels

    def prepare(self, stand_ins: Tensors) -> bool:
        """Add stand-ins for the results, and tell whether their shapes are sure."""
        job = self._job(stand_ins)
        inferred = self._validate(job, stand_ins)
        shapes = self._first_to_take(lambda litert: self._call(litert, LiteRTModel.prepare, job))
        stand_ins.expect(zip(self._fetches, shapes, strict=True))
        if inferred:
            # LiteRT folds less than we do, and until it runs gives the stored shape for what it has not.
            stand_ins.expect((i, inferred[i]) for i in self._fetches if i in inferred)
        return inferred is not None

    def run(self, tensors: Tensors) -> None:
        job = self._job(tensors)
        self._validate(job, tensors)
        arrays = self._first_to_take(lambda litert: self._call(litert, LiteRTModel.run, job))
        results = dict(zip(self._fetches, arrays, strict=True))
        # These kernels work, so a later failure is the data's and no reason to try laxer ones.
        del self._candidates[1:]
        size = sum(result.nbytes for result in results.values())
        self._fallbacks.ledger.book_operator(self._module.subgraph, self.operators[0], size)
        for index, result in results.items():
            if self._graph.tensors[index].is_variable:
                tensors[index][...] = result.reshape(tensors[index].shape)
            else:
                tensors[index] = result

    def _call(
        self, litert: LiteRTModel, method: Callable[[LiteRTModel, FallbackJob], Result], job: FallbackJob
    ) -> Result:
        """One trial proves little about unchecked operators: a stray write may only kill a later run."""
        if self._validated[job.shapes] is not None and not self._computes_with_indices:
            litert.prove(job, invoke=method is LiteRTModel.run)
            return method(litert, job)
        return litert.call_in(self._fallbacks.worker, self._site, method, job)

    @cached_property
    def _computes_with_indices(self) -> bool:
        """Wide integers are indices, sizes and divisors, which LiteRT does not always check."""
        graph = self._graph
        read = (
            graph.tensors[i] for index in self.operators for i in graph.operators[index].inputs if i != ABSENT
        )
        return any(t.dtype.kind in "iu" and t.dtype.itemsize > 2 and not t.is_constant for t in read)

    def _job(self, tensors: Tensors) -> FallbackJob:
        feeds = {theirs: tensors[ours] for ours, theirs in self._feeds.items()}
        return FallbackJob(0 if self._site else self._module.subgraph, feeds, list(self._fetches.values()))

    def _first_to_take(self, attempt: Callable[[LiteRTModel], Result]) -> Result:
        failures = []
        for position, litert in enumerate(self._candidates):
            try:
                result = attempt(litert)
            except Rejected as failure:
                failures.append(failure)
            except (LimitError, MissingDependency) as error:
                raise type(error)(f"{self._description}: {error}") from error
            else:
                del self._candidates[:position]
                return result
        raise Rejected(f"{self._description}: LiteRT {failures[0]}") from failures[0]

    @cached_property
    def _description(self) -> str:
        number, named = self._module.subgraph, self.operators[:_OPERATORS_NAMED]
        names = ", ".join(describe(number, index, self._graph.operators[index]) for index in named)
        others = len(self.operators) - _OPERATORS_NAMED
        return f"{names} and {others} more" if others > 0 else names

    def _validate(self, job: FallbackJob, tensors: Tensors) -> dict[int, Shape] | None:
        """Raise if a lowering finds an operator invalid. Return the shapes, if all are surely static."""
        if job.shapes not in self._validated:
            self._validated[job.shapes] = self._lower_all(tensors)
        return self._validated[job.shapes]

    def _lower_all(self, tensors: Tensors) -> dict[int, Shape] | None:
        number, constants, guessed = self._module.subgraph, self._module.constants, set[int]()
        walk = Walk(self._fallbacks.model, number, evaluate)
        for index in self._feeds:
            walk.values[index] = constants.get(index) or walk.declare(index, tensors[index].shape)
        for index in self.operators:
            operator, composition = self._graph.operators[index], None
            guessing = not guessed.isdisjoint(operator.inputs)
            try:
                composition = walk.lower(index, REFERENCE)
            except (Unsupported, NeedsValue):
                pass
            except (ModelError, RunError):
                if not guessing:
                    raise
            if composition and not guessing:
                self._fallbacks.ledger.book_layers(number, composition.nodes)
            if guessing or composition is None or composition.eager:
                guessed.update(operator.outputs)
        return None if guessed else {index: value.shape for index, value in walk.values.items()}


class LinkedFallback(LinkedStage):
    """A Fallback layer, as pieces that LiteRT runs in turn."""

    stage: EagerStage

    def __init__(self, fallbacks: Fallbacks, module: Module, stage: EagerStage) -> None:
        assert isinstance(stage.layer, Fallback)
        self.stage, self._fallbacks, self._module = stage, fallbacks, module
        self.reasons = dict(zip(stage.operators, stage.layer.reasons, strict=True))
        self._graph = fallbacks.model.subgraphs[module.subgraph]
        if stage.layer.is_late:
            fallbacks.admit_late((module.subgraph, stage.operators[0]), stage.layer.reasons[0])
        if candidates := fallbacks.whole_model():
            self.pieces, self._divisible = [self._whole_subgraph(candidates)], False
        else:
            runs = groupby(stage.operators, self._kind)
            self.pieces, self._divisible = [self._piece(list(run)) for _, run in runs], True

    def prepare(self, session: object, stand_ins: Tensors) -> bool:
        return all(self._each_piece(lambda piece: piece.prepare(stand_ins)))

    def run(self, session: object, tensors: Tensors) -> None:
        self._each_piece(lambda piece: piece.run(tensors))

    def _each_piece(self, action: Callable[[Piece], Result]) -> list[Result]:
        """Halve a piece that fails, so that only the operator at fault changes kernels or takes the blame."""
        results: list[Result] = []
        while (position := len(results)) < len(self.pieces):
            operators = self.pieces[position].operators
            try:
                results.append(action(self.pieces[position]))
            except Rejected:
                if len(operators) == 1 or not self._divisible:
                    raise
                halves = operators[: len(operators) // 2], operators[len(operators) // 2 :]
                self.pieces[position : position + 1] = map(self._piece, halves)
        return results

    def _is_optimized(self, operator: int) -> bool:
        settings = self._fallbacks.settings
        return settings.optimized_fallback and not settings.is_delegated((self._module.subgraph, operator))

    def _kind(self, operator: int) -> tuple[bool, bool]:
        # An operator with a lowering starts a new piece after one without, to be checked on true shapes.
        return self._is_optimized(operator), self._graph.operators[operator].name in lowerings()

    def _piece(self, operators: Sequence[int]) -> Piece:
        model, number, graph = self._fallbacks.model, self._module.subgraph, self._graph
        later = self.stage.operators[self.stage.operators.index(operators[-1]) + 1 :]
        needed = {*self.stage.outputs, *(i for index in later for i in graph.operators[index].inputs)}
        leaving = [i for index in operators for i in graph.operators[index].outputs if i in needed]
        # LiteRT needs some output, even if nobody reads it.
        part = extract(model, number, operators, leaving or graph.operators[operators[-1]].outputs)
        if graph.operators[operators[0]].code == "CUSTOM":
            part = _with_static_weights(model, number, part)
        inner, content = part.model.subgraphs[0], write_model(part.model)
        order = kernel_order(self._is_optimized(operators[0]))
        candidates = [
            LiteRTModel(content, kernels) for kernels in (order if len(operators) == 1 else order[:1])
        ]
        feeds = {**dict(zip(part.inputs, inner.inputs, strict=True)), **part.variables}
        fetches = {**dict(zip(part.outputs, inner.outputs, strict=True)), **part.variables}
        return Piece(self._fallbacks, self._module, operators, candidates, feeds, fetches)

    def _whole_subgraph(self, candidates: list[LiteRTModel]) -> Piece:
        """Run the subgraph inside the whole model, where tensors have the same indices as ours."""
        tensors = self._graph.tensors
        variables = [i for i, tensor in enumerate(tensors) if tensor.is_variable]
        results = [i for i in self.stage.outputs if tensors[i].type not in HANDLE_TYPES]
        feeds, fetches = ({i: i for i in (*each, *variables)} for each in (self._graph.inputs, results))
        return Piece(self._fallbacks, self._module, self.stage.operators, candidates, feeds, fetches, True)


def _with_static_weights(model: Model, number: int, part: Extract) -> Extract:
    """Store float16 weights widened. XNNPACK's custom operators do not take weights as inputs."""
    walk, inner = Walk(model, number, evaluate), part.model.subgraphs[0]
    inputs, tensors = dict(zip(part.inputs, inner.inputs, strict=True)), list(inner.tensors)
    for index, operator in enumerate(walk.subgraph.operators):
        if operator.code == "DEQUANTIZE" and not inputs.keys().isdisjoint(operator.outputs):
            with suppress(Unsupported, ModelError):
                for ours, value in walk.lower(index, REFERENCE).outputs.items():
                    if value.constant is not None:
                        theirs = inputs.pop(ours)
                        data = constant_bytes(value.constant, tensors[theirs].type)
                        tensors[theirs] = replace(tensors[theirs], shape=value.shape, data=data)
    inner = replace(inner, tensors=tuple(tensors), inputs=tuple(inputs.values()))
    return replace(
        part, model=replace(part.model, subgraphs=(inner, *part.model.subgraphs[1:])), inputs=tuple(inputs)
    )
