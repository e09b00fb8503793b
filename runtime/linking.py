"""A module with memory behind it: the tensors that a caller sets and gets, and the stages that run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from tfemu.delegate.compiler.stages import StageCompiler
from tfemu.delegate.graph import Spec
from tfemu.delegate.layers.control import OverCapacity
from tfemu.delegate.layers.eager import Fallback
from tfemu.delegate.module import DeferredStage, EagerStage, GraphStage, Module, Stage
from tfemu.errors import ModelError, RunError, Unsupported
from tfemu.parsers.model import Array, Shape
from tfemu.runtime.fallback.stage import LinkedFallback
from tfemu.runtime.interrupts import interruptible
from tfemu.runtime.memory import new_array
from tfemu.runtime.program import Blueprint
from tfemu.runtime.stages import LinkedEager, LinkedGraph, LinkedStage, Tensors, fits

if TYPE_CHECKING:
    from tfemu.runtime.session import Session

_FEWEST_KEPT, _MOST_KEPT, _BYTES_KEPT = 8, 128, 64 << 20


def count_to_keep(sizes: Sequence[int]) -> int:
    """Return how many of the latest programs to keep, given their sizes from the latest on."""
    return max(_FEWEST_KEPT, sum(total <= _BYTES_KEPT for total in accumulate(sizes[:_MOST_KEPT])))


class LinkedModule:
    """`tensors` holds what may be read: inputs, variables, outputs, and whatever passes between stages."""

    def __init__(
        self, session: "Session", module: Module, may_wait: bool, blueprint: Blueprint | None = None
    ) -> None:
        """If it `may_wait`, code is generated only once it has run a few times.

        The `blueprint` is that of its first stage, if that has been planned already.
        """
        self.module, self._may_wait, number = module, may_wait, module.subgraph
        subgraph = session.model.subgraphs[number]
        specs = {i: Spec(module.input_shapes[i], subgraph.tensors[i].dtype) for i in subgraph.inputs}
        self._own_bytes = module.constant_bytes + sum(spec.nbytes for spec in specs.values())
        subject = f"the inputs and constants of subgraph {number}"
        session.ledger.book_memory(("inputs", number), self._own_bytes, subject)
        self._fixed = session.state.variable_tensors(session.model, number)
        for i, spec in specs.items():
            if i not in self._fixed or self._fixed[i].shape != spec.shape:
                self._fixed[i] = new_array(spec, session.settings.allocator)
        self.tensors = Tensors(subgraph, module.constants)
        self.tensors.update(self._fixed)
        self.has_static_shapes = False
        """Whether preparing has shown that no shape depends on data."""
        self._expected: Mapping[int, Shape] | None = None

        self.unlink()
        starts = accumulate((len(stage.operators) for stage in module.stages), initial=0)
        self._unlinked = dict(zip(starts, module.stages, strict=False))
        if module.stages and isinstance(module.stages[0], GraphStage):
            first = self._link(session, 0, self._unlinked.pop(0), blueprint)
            assert isinstance(first, LinkedGraph)
            self.tensors.update({} if first.stage.counts else first.outputs)
            self._find_shortcut(first)

    def unlink(self) -> None:
        """Drop every stage, because what they were compiled on no longer holds."""
        self._variants: dict[int, list[LinkedStage]] = {}
        self._unlinked = dict[int, Stage]()
        self._compiler: StageCompiler | None = None
        self._shortcut: Callable[[], None] | None = None

    @property
    def size(self) -> int:
        return self._own_bytes + sum(each.size for variants in self._variants.values() for each in variants)

    @property
    def stages(self) -> Iterator[LinkedStage]:
        """The stages that ran or were prepared last, in order."""
        position = 0
        while position < len(self.module.order):
            if variants := self._variants.get(position):
                yield variants[0]
            position += len(variants[0].stage.operators) if variants else 1

    def shape(self, index: int) -> Shape:
        """Return the shape that a tensor had in the last run, or else is expected to have."""
        if index in self.tensors:
            return self.tensors[index].shape
        return (self._expected or self.module.shapes).get(index, self.tensors.subgraph.tensors[index].shape)

    def prepare(self, session: "Session") -> None:
        """Link now, as far as shapes can be foreseen, what would otherwise wait for the first run."""
        if self._expected is not None:
            return
        if self._shortcut:
            self._expected, self.has_static_shapes = self.module.shapes, True
            return
        stand_ins, position, is_sure = Tensors(self.tensors.subgraph, self.module.constants), 0, True
        stand_ins.expect((index, array.shape) for index, array in self._fixed.items())
        try:
            while position < len(self.module.order):
                found = self._stage_at(session, position, stand_ins, has_data=False)
                stage = found.stage if isinstance(found, LinkedStage) else found
                stand_ins.expect(stage.expected.items())
                is_sure &= isinstance(found, LinkedStage) and found.prepare(session, stand_ins)
                position += len(stage.operators)
        except (ModelError, RunError, Unsupported):
            # From the first guess on, a failure proves nothing.
            if is_sure:
                raise
        self._expected = {**self.module.shapes, **{index: array.shape for index, array in stand_ins.items()}}
        self.has_static_shapes = is_sure

    def run(self, session: "Session") -> None:
        if self._shortcut:
            self._shortcut()
            return
        position, end, tensors = 0, len(self.module.order), self.tensors
        while position < end:
            linked = self._stage_at(session, position, tensors, has_data=True)
            assert isinstance(linked, LinkedStage)
            try:
                linked.run(session, tensors)
            except OverCapacity:
                self._variants[position].remove(linked)
                self._compiler = None
                session.double_capacities()
                continue
            if not position:
                self._find_shortcut(linked)
            position += len(linked.stage.operators)

    def _find_shortcut(self, first: LinkedStage) -> None:
        """Most modules are one program, and on a small model each Python call on the way to it counts."""
        is_all = len(first.stage.operators) == len(self.module.order)
        if is_all and isinstance(first, LinkedGraph) and first.is_self_contained and not first.stage.pinned:
            self._shortcut = first.program.run

    def _stage_at(
        self, session: "Session", position: int, tensors: Tensors, has_data: bool
    ) -> LinkedStage | DeferredStage:
        variants = self._variants.get(position, [])
        for linked in variants:
            if fits(linked.stage, tensors) and (has_data or not linked.stage.pinned):
                if linked is not variants[0]:
                    variants.remove(linked)
                    variants.insert(0, linked)
                return linked
        with interruptible():
            stage = self._unlinked.pop(position, None)
            if stage is None or isinstance(stage, DeferredStage) or not fits(stage, tensors):
                stage = self._compile(session, position, tensors, has_data)
            return stage if isinstance(stage, DeferredStage) else self._link(session, position, stage)

    def _compile(self, session: "Session", position: int, tensors: Tensors, has_data: bool) -> Stage:
        self._compiler = self._compiler or StageCompiler(session.context, self.module)
        shapes, pinned = {index: array.shape for index, array in tensors.items()}, dict[int, Array]()
        while True:
            stage = self._compiler.compile(position, shapes, pinned)
            if not (isinstance(stage, DeferredStage) and has_data):
                return stage
            assert stage.needs is not None
            pinned = {**pinned, stage.needs: tensors[stage.needs].copy()}

    def _link(
        self, session: "Session", position: int, stage: Stage, blueprint: Blueprint | None = None
    ) -> LinkedStage:
        number, variants = self.module.subgraph, self._variants.setdefault(position, [])
        linked: LinkedStage
        if isinstance(stage, GraphStage):
            may_wait = self._may_wait or bool(variants or stage.pinned)
            linked = LinkedGraph(session, number, stage, self._fixed, may_wait, blueprint)
        elif isinstance(stage, EagerStage) and isinstance(stage.layer, Fallback):
            linked = LinkedFallback(session.fallbacks, self.module, stage)
        else:
            assert isinstance(stage, EagerStage)
            linked = LinkedEager(session, number, stage)
        variants.insert(0, linked)
        del variants[count_to_keep([each.size for each in variants]) :]
        return linked
