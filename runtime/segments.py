"""Runs of our own operators, each prepared for concrete shapes when those become known."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tfemu.delegate.arithmetic import Arithmetic
from tfemu.delegate.graph import Value
from tfemu.delegate.layers.eager import Call, CallIf, CallOnce, CallWhile
from tfemu.delegate.layers.movement import DynamicConcat, DynamicSlice
from tfemu.delegate.lowering.builder import NeedsValue
from tfemu.delegate.lowering.walk import Composition, Walk, join
from tfemu.delegate.passes.pipeline import rewrite
from tfemu.delegate.work import ELEMENT, STEP
from tfemu.errors import ModelError, RunError, Unsupported
from tfemu.parsers.model import ABSENT, Array, Shape
from tfemu.runtime.fallback.blockers import must_stay
from tfemu.runtime.fallback.stage import FallbackStage
from tfemu.runtime.kernels.backend import evaluate
from tfemu.runtime.kernels.registry import find_eager_kernel
from tfemu.runtime.program import Program
from tfemu.runtime.scope import Rehearsal, Scope, Tensors
from tfemu.runtime.settings import Settings
from tfemu.runtime.splices import as_splice

_VARIANTS_KEPT = 16
# Shapes that keep changing would spend more on compiling than the code could win back.
_VARIANTS_COMPILED = 4


class CompiledSegment:
    """Operators bound as one program. It holds for certain shapes, and for the pinned contents."""

    def __init__(
        self, scope: Scope, compositions: Sequence[Composition], pinned: Tensors, settings: Settings
    ) -> None:
        self.operators = [composition.operator for composition in compositions]
        self.labels = {composition.operator: composition.labels for composition in compositions}
        inputs = _outside_inputs(compositions)
        written = {i: value for c in compositions for i, value in c.outputs.items()}
        outputs = {i: written[i] for i in scope.leaving(self.operators)}
        updates = {i: value for c in compositions for i, value in c.updates.items()}
        graph = join(compositions, [*outputs.values(), *updates.values()])
        scope.host.ledger.book_layers(scope.number, graph.nodes)
        graph = rewrite(replace(graph, inputs=tuple(inputs.values())), evaluate, settings.disabled_passes)
        # A variable that we update is copied in, so that no output can be a view of its old contents.
        given = {
            value: scope.fixed[i] for i, value in inputs.items() if i in scope.fixed and i not in updates
        }
        self.program = Program(graph, settings, given)
        scope.book_memory(self.operators[0], self.program.memory.size + self.program.scratch_bytes)
        self._shapes = [(i, value.shape) for i, value in inputs.items() if value not in given]
        self._pinned = pinned
        self._inputs = [(i, self.program.memory.arrays[inputs[i]]) for i, _ in self._shapes]
        self.outputs = dict(zip(outputs, self.program.outputs, strict=False))
        self._written = {i: value.shape for i, value in written.items()}
        self._copies = [
            (scope.fixed[i], state)
            for i, state in zip(updates, self.program.outputs[len(outputs) :], strict=True)
        ]
        # A result that is a window of an input or a variable would change when that is next written.
        for index, result in self.outputs.items():
            if any(np.may_share_memory(result, array) for array in given.values()):
                self.outputs[index] = np.empty_like(result)
                self._copies.append((self.outputs[index], result))

    @property
    def is_self_contained(self) -> bool:
        """Whether running the program is all there is to do."""
        return not (self._inputs or self._copies)

    def fits(self, tensors: Tensors) -> bool:
        for index, shape in self._shapes:
            if tensors[index].shape != shape:
                return False
        return _holds(self._pinned, tensors)

    def rehearse(self, rehearsal: Rehearsal) -> None:
        rehearsal.shapes.update(self._written)
        rehearsal.expect((i, array.shape) for i, array in self.outputs.items())

    def run(self, tensors: Tensors) -> None:
        for index, array in self._inputs:
            array[...] = tensors[index]
        self.program.run()
        tensors.update(self.outputs)
        for target, source in self._copies:
            target[...] = source


class EagerSegment:
    """One operator that works on arrays. It was lowered, and so checked, for certain shapes."""

    def __init__(self, scope: Scope, composition: Composition, pinned: Tensors) -> None:
        assert composition.eager
        self.operators, self.layer = [composition.operator], composition.eager
        self._operator = scope.subgraph.operators[composition.operator]
        self._scope, self._pinned = scope, pinned
        self._kernel = find_eager_kernel(composition.eager)
        self._inputs = [(i, composition.inputs[i].constant) for i in self._operator.inputs if i != ABSENT]
        checked = {} if isinstance(self.layer, DynamicConcat) else _outside_inputs([composition])
        self._shapes = [(i, value.shape) for i, value in checked.items()]
        self._dtypes = [composition.outputs[i].dtype for i in self._operator.outputs]
        self._booked = -1
        self._book(sum(value.spec.nbytes for value in composition.inputs.values()))

    def fits(self, tensors: Tensors) -> bool:
        return all(tensors[i].shape == shape for i, shape in self._shapes) and _holds(self._pinned, tensors)

    def rehearse(self, rehearsal: Rehearsal) -> None:
        shapes = self._called_shapes([array.shape for array in self._arguments(rehearsal.tensors)])
        rehearsal.guess(self.operators[0])
        rehearsal.expect(zip(self._operator.outputs, shapes, strict=False))

    def run(self, tensors: Tensors) -> None:
        try:
            with np.errstate(all="ignore"):
                results = self._kernel(self.layer, self._scope.host, *self._arguments(tensors))
            if (made := [result.dtype for result in results]) != self._dtypes:
                shown = [", ".join(map(str, dtypes)) or "nothing" for dtypes in (made, self._dtypes)]
                raise ModelError(f"it made {shown[0]}, but the model declares {shown[1]}")
        except (ModelError, RunError) as error:
            raise type(error)(f"{self._scope.describe(self.operators[0])}: {error}") from error
        tensors.update(zip(self._operator.outputs, results, strict=True))
        self._book(sum(result.nbytes for result in results))

    def _book(self, size: int) -> None:
        """It copies its inputs or makes its results, so it costs about the larger of the two."""
        if size > self._booked:
            self._scope.book_memory(self.operators[0], size)
            self._scope.host.ledger.book_work(self._scope.number, self.operators[0], STEP + ELEMENT * size)
            self._booked = size

    def _arguments(self, tensors: Tensors) -> list[Array]:
        return [tensors[i] if constant is None else constant for i, constant in self._inputs]

    def _called_shapes(self, shapes: list[Shape]) -> list[Shape]:
        """Prepare the subgraphs that the operator calls, and return the likely shapes of its outputs."""
        prepare = self._scope.host.output_shapes
        match self.layer:
            case CallWhile(condition, body):
                prepare(condition, shapes)
                return prepare(body, shapes)
            case CallIf(then, otherwise):
                prepare(otherwise, shapes[1:])
                return prepare(then, shapes[1:])
            case Call(subgraph) | CallOnce(subgraph):
                return prepare(subgraph, shapes)
        return []


class LateFallback(FallbackStage):
    """An operator that its lowering refused only when it saw the true shapes or contents."""

    def __init__(self, scope: Scope, operator: int, reason: str) -> None:
        if not scope.settings.fallback or must_stay(scope.subgraph, scope.subgraph.operators[operator]):
            raise Unsupported(f"{scope.describe(operator)} cannot fall back here, but {reason}")
        super().__init__(scope, [operator])
        self.reason = reason

    def fits(self, tensors: Tensors) -> bool:
        return True


Segment: TypeAlias = CompiledSegment | EagerSegment | LateFallback


class DelegatedStage:
    """One partition of our own. It is a single segment unless some shape in it depends on data."""

    def __init__(self, scope: Scope, operators: Sequence[int], arithmetic: Arithmetic) -> None:
        self.operators, self._scope, self._arithmetic = operators, scope, arithmetic
        self._variants: dict[int, deque[Segment]] = {}
        self._spliced: set[int] = set()

    @property
    def segments(self) -> list[Segment]:
        """The latest segment prepared at each position."""
        return [self._variants[position][0] for position in sorted(self._variants)]

    def adopt(self, compositions: Sequence[Composition]) -> CompiledSegment:
        """Prepare the first segment from operators that are lowered already."""
        segment = CompiledSegment(self._scope, compositions, {}, self._scope.settings)
        self._variants[0] = deque([segment], _VARIANTS_KEPT)
        return segment

    def rehearse(self, rehearsal: Rehearsal) -> None:
        position = 0
        while position < len(self.operators):
            try:
                segment = self._segment(position, rehearsal.tensors, has_data=False)
            except NeedsValue:
                rehearsal.guess(self.operators[position])
                position += 1
            else:
                segment.rehearse(rehearsal)
                position += len(segment.operators)

    def run(self, tensors: Tensors) -> None:
        position = 0
        while position < len(self.operators):
            segment = self._segment(position, tensors, has_data=True)
            segment.run(tensors)
            position += len(segment.operators)

    def _segment(self, position: int, tensors: Tensors, has_data: bool) -> Segment:
        for segment in self._variants.get(position, ()):
            if segment.fits(tensors):
                return segment
        segment = self._prepare(position, tensors, has_data)
        self._variants.setdefault(position, deque(maxlen=_VARIANTS_KEPT)).appendleft(segment)
        return segment

    def _prepare(self, position: int, tensors: Tensors, has_data: bool) -> Segment:
        """Lower operators from this position until one needs what only running them can tell."""
        scope, pinned = self._scope, dict[int, Array]()
        walk = Walk(scope.model, scope.number, scope.evaluate)
        compositions: list[Composition] = []
        while position + len(compositions) < len(self.operators):
            index = self.operators[position + len(compositions)]
            scope.declare_inputs(walk, index, tensors)
            try:
                composition = walk.lower(index, self._arithmetic)
            except Unsupported as refusal:
                if compositions:
                    break
                return LateFallback(scope, index, str(refusal))
            except NeedsValue as need:
                if compositions:
                    break
                if not has_data:
                    raise
                needed = next(
                    i for i in scope.subgraph.operators[index].inputs if walk.values.get(i) is need.value
                )
                pinned[needed] = tensors[needed].copy()
                walk.values[needed] = Value.of(pinned[needed], need.value.tensor)
                continue
            if splice := as_splice(scope.subgraph.operators[index], composition, pinned, self._spliced):
                composition, pinned = splice, {}
                if isinstance(splice.eager, DynamicSlice):
                    self._spliced.update(splice.outputs)
            if composition.eager and not compositions:
                return EagerSegment(scope, composition, pinned)
            if composition.eager:
                break
            compositions.append(composition)
            # Pinned contents may change with every run, so they must cost only this one operator.
            if pinned:
                break
        short_lived = pinned or len(self._variants.get(position, ())) >= _VARIANTS_COMPILED
        settings = scope.settings.short_lived() if short_lived else scope.settings
        return CompiledSegment(scope, compositions, pinned, settings)


def _holds(pinned: Tensors, tensors: Tensors) -> bool:
    return not pinned or all(np.array_equal(tensors[i], held) for i, held in pinned.items())


def _outside_inputs(compositions: Sequence[Composition]) -> dict[int, Value]:
    """Return the tensors that come from earlier segments, even those read only for their shapes."""
    inputs: dict[int, Value] = {}
    written: set[int] = set()
    for composition in compositions:
        for index, value in composition.inputs.items():
            if index not in written and value.constant is None:
                inputs.setdefault(index, value)
        written.update(composition.outputs)
    return inputs
