"""Which of a model's operators go to LiteRT, and whether it can take them."""

from collections.abc import Collection, Mapping
from functools import cached_property

from tfemu.delegate.graph import Site
from tfemu.delegate.lowering.walk import describe
from tfemu.delegate.survey import survey
from tfemu.errors import Unsupported
from tfemu.parsers.calls import reachable
from tfemu.parsers.model import Model
from tfemu.parsers.writer import write_model
from tfemu.runtime.fallback.blockers import CONTROL_FLOW, check_blockers, must_stay, whole_model_cause
from tfemu.runtime.fallback.isolation import Worker
from tfemu.runtime.fallback.litert import Kernels
from tfemu.runtime.fallback.litert_model import LiteRTModel
from tfemu.runtime.kernels.backend import evaluate
from tfemu.runtime.ledger import Ledger
from tfemu.runtime.settings import Settings


def kernel_order(optimized: bool) -> list[Kernels]:
    """Return the kernel sets in the order in which an operator is offered to them."""
    first_two = [Kernels.REFERENCE, Kernels.OPTIMIZED]
    return [*(reversed(first_two) if optimized else first_two), Kernels.XNNPACK]


class Fallbacks:
    """What the Fallback layers of one session share."""

    def __init__(self, model: Model, settings: Settings, ledger: Ledger) -> None:
        self.model, self.settings, self.ledger = model, settings, ledger
        self.worker = Worker()
        """Where LiteRT runs the operators that we cannot vouch for."""
        self._admitted: set[int] = set()
        self._foreign: list[LiteRTModel] = []
        self._unwanted: list[dict[int, str]] = [{} for _ in model.subgraphs]
        for (number, index), reason in settings.refused.items():
            if not must_stay(model.subgraphs[number], model.subgraphs[number].operators[index]):
                self._unwanted[number][index] = reason

    def refused(self) -> dict[Site, str]:
        """Return the operators to leave to LiteRT without trying to lower them."""
        if cause := self._whole_model_cause:
            subgraphs = enumerate(self.model.subgraphs)
            return {(n, index): cause for n, graph in subgraphs for index in range(len(graph.operators))}
        return {(n, index): why for n, reasons in enumerate(self._unwanted) for index, why in reasons.items()}

    def refusals(self, subgraph: int) -> dict[int, str]:
        """Return what falls back in a subgraph whose input shapes are not known yet."""
        return survey(self.model, subgraph, evaluate, {}, self._unwanted[subgraph]).refusals

    def admit(self, subgraph: int, refusals: Mapping[int, str], inlined: Collection[int]) -> None:
        """Raise an error that names all that stops this subgraph, or those that it calls, from running."""
        # Whatever new shapes make us refuse has a lowering, so only the lack of fallback can stop it.
        if subgraph in self._admitted and (self.settings.fallback or not refusals):
            return
        if self._whole_model_cause:
            refusals = self.refusals(subgraph)
        _, *callees = reachable(self.model, [subgraph], lambda operator: operator.code in CONTROL_FLOW)
        callees = [number for number in callees if number not in inlined]
        found = {(subgraph, index): reason for index, reason in refusals.items()}
        found |= {(n, index): reason for n in callees for index, reason in self.refusals(n).items()}
        check_blockers(self.model, found, self.settings.fallback)
        self._admitted.update([subgraph, *callees])

    def admit_late(self, site: Site, reason: str) -> None:
        subgraph = self.model.subgraphs[site[0]]
        operator = subgraph.operators[site[1]]
        if not self.settings.fallback or must_stay(subgraph, operator):
            raise Unsupported(f"{describe(*site, operator)} cannot fall back here, but {reason}")

    def whole_model(self) -> list[LiteRTModel] | None:
        """Return the model on each of LiteRT's kernel sets, if no part of it can be ours."""
        if not self._whole_model_cause:
            return None
        if not self.settings.fallback:
            raise Unsupported(f"fallback is off, but {self._whole_model_cause}")
        if not self._foreign:
            content, preserve = write_model(self.model), self.settings.preserve_all_tensors
            order = kernel_order(self.settings.optimized_fallback)
            self._foreign = [LiteRTModel(content, kernels, preserve) for kernels in order]
        return self._foreign

    @cached_property
    def _whole_model_cause(self) -> str | None:
        return whole_model_cause(self.model, lambda n: self.refusals(n).keys() - self._unwanted[n].keys())
