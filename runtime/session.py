"""One model, ready to run: its plans, and the state that outlives them."""

from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tfemu.delegate.graph import Spec
from tfemu.delegate.lowering.walk import describe
from tfemu.delegate.survey import survey
from tfemu.errors import ModelError, Unsupported
from tfemu.limits import within_memory
from tfemu.parsers.calls import reachable
from tfemu.parsers.constants import constant_array
from tfemu.parsers.enums import TensorType
from tfemu.parsers.model import Array, Model, Shape
from tfemu.parsers.writer import write_model
from tfemu.runtime.fallback.blockers import CONTROL_FLOW, check_blockers, must_stay, whole_model_cause
from tfemu.runtime.fallback.foreign import Foreign
from tfemu.runtime.fallback.isolation import Worker
from tfemu.runtime.fallback.stage import kernel_order
from tfemu.runtime.kernels.backend import evaluate
from tfemu.runtime.ledger import Ledger
from tfemu.runtime.memory import new_array
from tfemu.runtime.plan import Plan, entries_of
from tfemu.runtime.settings import Settings

_PLANS_KEPT = 8


class Session:
    @within_memory()
    def __init__(self, model: Model, settings: Settings | None = None) -> None:
        _require_variables_unwritten(model)
        self.model, self.settings = model, settings or Settings()
        self.resources: dict[Any, Any] = {}
        self._plans: list[OrderedDict[tuple[Shape, ...], Plan]] = [OrderedDict() for _ in model.subgraphs]
        self._rehearsed = Counter[int]()
        """The new plans of each subgraph under the call that is being rehearsed."""
        self._admitted: set[int] = set()
        self._foreign: list[Foreign] = []
        self._refused: list[dict[int, str]] = [{} for _ in model.subgraphs]
        for (number, index), reason in self.settings.refused.items():
            if not must_stay(model.subgraphs[number], model.subgraphs[number].operators[index]):
                self._refused[number][index] = reason
        self.ledger, self.worker = Ledger(model), Worker()
        variables = (t for subgraph in model.subgraphs for t in subgraph.tensors if t.is_variable)
        size = sum(tensor.size * tensor.dtype.itemsize for tensor in variables)
        self.ledger.book_memory("variables", size, "its variable tensors")
        self._variables = [
            {i: new_array(Spec(t.shape, t.dtype)) for i, t in enumerate(subgraph.tensors) if t.is_variable}
            for subgraph in model.subgraphs
        ]
        self.reset_variables()

    def plan(self, subgraph: int = 0, shapes: Sequence[Shape] | None = None) -> Plan:
        """Return the subgraph's plan for these input shapes, by default the stored ones."""
        graph, plans = self.model.subgraphs[subgraph], self._plans[subgraph]
        key = tuple(graph.tensors[i].shape for i in graph.inputs) if shapes is None else tuple(shapes)
        if key not in plans:
            input_shapes = dict(zip(graph.inputs, key, strict=True))
            settings = self.settings
            if len(plans) == _PLANS_KEPT and subgraph not in entries_of(self.model):
                settings = settings.short_lived()  # A loop whose shapes change with each iteration.
            variables = self._variables[subgraph]
            with _blaming_placeholders(self.model, subgraph, input_shapes):
                plans[key] = Plan(self.model, subgraph, settings, self, input_shapes, variables)
            if len(plans) > _PLANS_KEPT:
                plans.popitem(last=False)
        plans.move_to_end(key)
        return plans[key]

    def latest_plan(self, subgraph: int) -> Plan | None:
        return next(reversed(self._plans[subgraph].values()), None)

    def call(self, subgraph: int, inputs: Sequence[Array]) -> list[Array]:
        """Run a subgraph, and return copies of its outputs."""
        graph = self.model.subgraphs[subgraph]
        given, taken = [array.dtype for array in inputs], [graph.tensors[i].dtype for i in graph.inputs]
        if given != taken:
            raise ModelError(
                f"subgraph {subgraph} takes {list(map(str, taken))}, not {list(map(str, given))}"
            )
        plan = self.plan(subgraph, [array.shape for array in inputs])
        tensors = plan.tensors
        for index, array in zip(graph.inputs, inputs, strict=True):
            tensors[index][...] = array
        plan.run()
        self.ledger.work_done += self.ledger.work_per_run[subgraph]
        return [
            (tensors[i] if i in tensors else constant_array(graph.tensors[i])).copy() for i in graph.outputs
        ]

    def output_shapes(self, subgraph: int, shapes: Sequence[Shape]) -> list[Shape]:
        graph, outermost = self.model.subgraphs[subgraph], not self._rehearsed
        if tuple(shapes) not in self._plans[subgraph] and self._rehearsed[subgraph] >= _PLANS_KEPT:
            # Nested calls can double the shapes at each level. The rest wait for a run that needs them.
            return [graph.tensors[index].shape for index in graph.outputs]
        self._rehearsed[subgraph] += tuple(shapes) not in self._plans[subgraph]
        try:
            plan = self.plan(subgraph, shapes)
            plan.rehearse()
        finally:
            if outermost:
                self._rehearsed.clear()
        return [plan.shape(index) for index in graph.outputs]

    def reset_variables(self, subgraph: int | None = None) -> None:
        """Set variable tensors as TFLite does: int8 ones to their zero point, all others to zero."""
        for number in range(len(self._variables)) if subgraph is None else [subgraph]:
            for index, array in self._variables[number].items():
                tensor = self.model.subgraphs[number].tensors[index]
                quantization = tensor.quantization if tensor.type == TensorType.INT8 else None
                zero_point = quantization.zero_point if quantization else 0
                array[...] = b"" if array.dtype.hasobject else np.int64(zero_point).astype(array.dtype)

    def resize_variable(self, subgraph: int, index: int, shape: Shape) -> None:
        """Give a variable tensor a new shape, as a recurrent layer needs for a new batch size."""
        subgraphs = list(self.model.subgraphs)
        tensors = list(subgraphs[subgraph].tensors)
        self._variables[subgraph][index] = new_array(Spec(shape, tensors[index].dtype))
        tensors[index] = replace(tensors[index], shape=shape)
        subgraphs[subgraph] = replace(subgraphs[subgraph], tensors=tuple(tensors))
        self.model = replace(self.model, subgraphs=tuple(subgraphs))
        self._plans[subgraph].clear()

    def refused(self, subgraph: int) -> Mapping[int, str]:
        if cause := self._whole_model_cause:
            return dict.fromkeys(range(len(self.model.subgraphs[subgraph].operators)), cause)
        return self._refused[subgraph]

    def admit(self, subgraph: int, refusals: Mapping[int, str]) -> None:
        # Whatever new shapes make us refuse has a lowering, so only the lack of fallback can stop it.
        if subgraph in self._admitted and (self.settings.fallback or not refusals):
            return
        if self._whole_model_cause:
            refusals = self.refusals(subgraph)
        _, *callees = reachable(self.model, [subgraph], lambda operator: operator.code in CONTROL_FLOW)
        found = {(subgraph, index): reason for index, reason in refusals.items()}
        found |= {(n, index): reason for n in callees for index, reason in self.refusals(n).items()}
        check_blockers(self.model, found, self.settings.fallback)
        self._admitted.update([subgraph, *callees])

    def whole_model(self) -> list[Foreign] | None:
        if not self._whole_model_cause:
            return None
        if not self.settings.fallback:
            raise Unsupported(f"fallback is off, but {self._whole_model_cause}")
        if not self._foreign:
            content, preserve = write_model(self.model), self.settings.preserve_all_tensors
            order = kernel_order(self.settings.optimized_fallback)
            self._foreign = [Foreign(content, kernels, preserve) for kernels in order]
        return self._foreign

    @cached_property
    def _whole_model_cause(self) -> str | None:
        return whole_model_cause(self.model, lambda n: self.refusals(n).keys() - self._refused[n].keys())

    def refusals(self, subgraph: int) -> dict[int, str]:
        """Return what falls back in a subgraph whose input shapes are not known yet."""
        return survey(self.model, subgraph, evaluate, {}, self._refused[subgraph]).refusals


@contextmanager
def _blaming_placeholders(model: Model, subgraph: int, shapes: Mapping[int, Shape]) -> Iterator[None]:
    """The converter stores 1 for an open height or length, which is too small for most models."""
    try:
        yield
    except ModelError as error:
        for index, shape in shapes.items() if subgraph in entries_of(model) else ():
            tensor = model.subgraphs[subgraph].tensors[index]
            if shape == tensor.shape and -1 in (tensor.shape_signature or ())[1:]:
                advice = f"input {tensor.name!r} has open sizes, and {list(shape)} may be only a placeholder"
                raise type(error)(f"{error}; {advice}: give an input of the real size") from error
        raise


def _require_variables_unwritten(model: Model) -> None:
    """A variable's array never moves, which an operator's result may."""
    for number, subgraph in enumerate(model.subgraphs):
        for index, operator in enumerate(subgraph.operators):
            if written := [i for i in operator.outputs if subgraph.tensors[i].is_variable]:
                where = describe(number, index, operator)
                raise ModelError(f"{where}: its output, tensor {written[0]}, must not be a variable")
