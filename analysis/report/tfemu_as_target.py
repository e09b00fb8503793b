"""tfemu itself as a target: it accepts whatever it can lower."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tfemu.delegate.placement import Failure
from tfemu.delegate.survey import Survey
from tfemu.delegate.targets import Finding, Target
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.node import ModelNode
from tfemu.delegate.targets.target import TargetBackend
from tfemu.parsers.compiled import compiled_for
from tfemu.parsers.model import Model
from tfemu.runtime.fallback.blockers import whole_model_cause


@dataclass(frozen=True, eq=False)
class _Lowerings(TargetBackend):
    surveys: Sequence[Survey] = ()

    def refusals(self, node: ModelNode) -> tuple[Finding, ...]:
        finding = _finding(self.surveys[node.graph.index], node.index)
        return (finding,) if finding else ()


def tfemu_as_target(model: Model, surveys: Sequence[Survey]) -> Target:
    cause = whole_model_cause(model, lambda number: surveys[number].refusals)
    return Target(
        name="tfemu",
        description="tfemu's own kernels, with LiteRT for the rest",
        version="Our own kernels",
        verification="each operator was lowered as for a run; the CPU is LiteRT",
        evidence=Evidence.CONFIRMED,
        backends=(_Lowerings({}, surveys=surveys),),
        held_back=(lambda graph, _: ((node.index, cause) for node in graph.nodes)) if cause else None,
    )


def tfemu_failures(surveys: Sequence[Survey]) -> list[Failure]:
    """Return what LiteRT cannot make up for either."""
    causes = defaultdict(list)
    for number, surveyed in enumerate(surveys):
        for index in sorted([*surveyed.refusals, *surveyed.errors]):
            finding = _finding(surveyed, index)
            if finding and finding.rule in ("invalid", "flex", "compiled"):
                causes[finding, number].append(index)
    return [Failure(finding, number, tuple(indices), True) for (finding, number), indices in causes.items()]


def _finding(surveyed: Survey, index: int) -> Finding | None:
    operator = surveyed.subgraph.operators[index]

    def finding(rule: str, message: str, hint: str) -> Finding:
        return Finding(rule, message, operator.name, "an operator that tfemu can lower", hint)

    if index in surveyed.errors:
        hint = "Resize the inputs if the stored shapes are placeholders; otherwise convert the model again."
        return finding("invalid", surveyed.errors[index], hint)
    if index not in surveyed.refusals:
        return None
    if operator.custom_code.startswith("Flex"):
        message = f"{operator.name} is a Flex operator, which needs TensorFlow itself"
        return finding("flex", message, "Convert without SELECT_TF_OPS.")
    if compiled := compiled_for(operator):
        return finding("compiled", compiled, "")
    if operator.code == "CUSTOM":
        hint = "Provide it with tfemu.register_custom_operator, unless LiteRT has a kernel for it."
        return finding("custom", surveyed.refusals[index], hint)
    return finding("lowering", surveyed.refusals[index], "`tfemu ops` lists the types of each operator.")
