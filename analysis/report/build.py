"""From a model and targets to a report."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfemu.analysis.confirmation import confirming
from tfemu.analysis.report import costs
from tfemu.analysis.report.assumptions import assumptions
from tfemu.analysis.report.fixes import rank_fixes, with_advice
from tfemu.analysis.report.layers import as_placed, wire
from tfemu.analysis.report.memory import memory_use
from tfemu.analysis.report.outline import outline
from tfemu.analysis.report.result import (
    OperatorOnTarget,
    OperatorSummary,
    Output,
    PartitionCost,
    Report,
    TargetReport,
    TargetSummary,
)
from tfemu.analysis.report.tfemu_as_target import tfemu_as_target, tfemu_failures
from tfemu.analysis.summary import numerical_warnings
from tfemu.delegate.arithmetic import ON_LITERT
from tfemu.delegate.lowering.walk import describe
from tfemu.delegate.partitioning import predecessors
from tfemu.delegate.placement import Failure, Placement, assess
from tfemu.delegate.survey import Survey
from tfemu.delegate.targets import TARGET_NAMES, Target, TargetLike, find_target
from tfemu.delegate.targets.catalog import split_targets
from tfemu.delegate.targets.compiled import target_compiled_for
from tfemu.delegate.targets.precision import arithmetic_for
from tfemu.delegate.targets.selection import Selector
from tfemu.errors import InputError
from tfemu.limits import within_memory
from tfemu.parsers.model import ABSENT, Model, Subgraph
from tfemu.parsers.modules import composite_name, module_path
from tfemu.parsers.operators import count_macs
from tfemu.parsers.reader import ModelSource, read_model
from tfemu.runtime.inference import survey_model


@within_memory()
def report(
    model: ModelSource,
    targets: TargetLike | Iterable[TargetLike] | None = None,
    *,
    force_cpu: Selector | Iterable[Selector] = (),
    max_delegated_partitions: int | None = None,
    min_nodes_per_partition: int | None = None,
    confirm: bool = False,
) -> Report:
    """Say where each operator of a model, given as a path or bytes, would run.

    targets: names, "all", or paths of TOML files. With none, the report is on tfemu's own kernels.
    force_cpu: operators to keep off the delegate, by index, range or name.
    max_delegated_partitions, min_nodes_per_partition: in place of each target's own; 0 lifts the limit.
    confirm: also ask each target's real tool, where it is installed. Otherwise nothing is executed.
    """
    named = find_targets(targets)
    parsed = read_model(model)
    if not named and (compiled := target_compiled_for(parsed)):
        named = [compiled]
    inferred, surveys = survey_model(parsed)
    facts = [_summaries(number, subgraph) for number, subgraph in enumerate(inferred.subgraphs)]
    # An iterator would be spent on the first target.
    forced = force_cpu if isinstance(force_cpu, str) or not isinstance(force_cpu, Iterable) else [*force_cpu]
    assessed = named or [tfemu_as_target(parsed, surveys)]
    placements = [
        assess(inferred, target, forced, max_delegated_partitions, min_nodes_per_partition)
        for target in assessed
    ]
    # What stops tfemu would hardly run on a device, but only a target's own rules decide its verdict.
    faults = tfemu_failures(surveys)
    failures, cautions = ([], faults) if named else (faults, [])
    return Report(
        model=Path(model).name if isinstance(model, str | os.PathLike) else "model",
        subgraph_names=_subgraph_names(parsed),
        operators=[each for subgraph in facts for each in subgraph],
        targets=[
            replace(
                _target_report(parsed, placement, surveys, facts, failures, confirm and bool(named)),
                assumptions=assumptions(placement, target),
            )
            for target, placement in zip(assessed, placements, strict=True)
        ],
        warnings=[*dict.fromkeys(each.finding.message for each in cautions), *_warnings(parsed, surveys)],
        outline=outline(inferred),
    )


def find_targets(targets: TargetLike | Iterable[TargetLike] | None) -> list[Target]:
    if isinstance(targets, str) or not isinstance(targets, Iterable):
        targets = [] if targets is None else [targets]
    specs: list[TargetLike] = []
    for target in targets:
        if isinstance(target, str) and not os.path.isfile(target):  # noqa: PTH113 (a long name is no error)
            for spec in split_targets(target) or [target]:
                specs += TARGET_NAMES if spec.lower() == "all" else [spec]
        else:
            specs.append(target)
    found: dict[str, Target] = {}
    for target in _told_apart(list(map(find_target, specs))):
        if target.name in found:
            raise InputError(f"two of the targets are named {target.name!r}")
        found[target.name] = target
    return list(found.values())


def _told_apart(targets: Sequence[Target]) -> Iterator[Target]:
    """An NPU's size is left out of its name, unless the report has it in several sizes."""
    names = [target.name for target in targets]
    for target in targets:
        if names.count(target.name) > 1 and target.family and (size := target.options.get("size")):
            target = replace(target, name=target.name.replace(target.family, f"{target.family}-{size}", 1))
        yield target


def _summaries(number: int, subgraph: Subgraph) -> list[OperatorSummary]:
    def output(index: int) -> Output:
        tensor = subgraph.tensors[index]
        return Output(tensor.name, tensor.type_name, tensor.shape)

    return [
        OperatorSummary(
            number,
            index,
            operator.name,
            count_macs(subgraph, operator),
            tuple(output(tensor) for tensor in operator.outputs if tensor != ABSENT),
            tuple(sorted(after)),
            module_path(subgraph, operator),
            composite_name(operator),
        )
        for index, (operator, after) in enumerate(
            zip(subgraph.operators, predecessors(subgraph), strict=True)
        )
    ]


def _target_report(
    model: Model,
    placement: Placement,
    surveys: Sequence[Survey],
    facts: Sequence[Sequence[OperatorSummary]],
    failures: Sequence[Failure],
    confirm: bool,
) -> TargetReport:
    confirmation = confirming.confirm(model, placement) if confirm else None
    macs = [[each.macs for each in subgraph] for subgraph in facts]
    pairs = list(zip(surveys, placement.subgraphs, strict=True))
    lowered = as_placed(model, surveys, placement)
    arithmetics = {
        name: arithmetic_for(placement.target, None, name)
        for name in {each.backend for each in placement.operators}
    }
    verdicts, steps, partitions = [], [], list[PartitionCost]()
    for number, (surveyed, placed) in enumerate(pairs):
        wiring = wire(model, number, lowered[number], placed)
        steps.append(wiring.steps)
        partitions += costs.partition_costs(number, surveyed, placed, macs[number], len(partitions))
        for index, operator in enumerate(placed.operators):
            refusal = None if operator.partition is None else surveyed.refusals.get(index)
            used = (
                placement.target.cpu_arithmetic
                if operator.partition is None
                else arithmetics[operator.backend]
            )
            if used is None or index in surveyed.refusals:
                used = ON_LITERT
            evidence = placement.target.evidence_on(operator.backend)
            if confirmation:
                evidence = confirmation.grade_operator((number, index), evidence)
            verdicts.append(
                OperatorOnTarget(
                    facts[number][index],
                    operator,
                    tuple(wiring.layers[index]),
                    refusal,
                    used.for_operator(surveyed.subgraph, index).to_dict(),
                    evidence,
                )
            )
    return TargetReport(
        target=TargetSummary.of(placement.target),
        verdicts=verdicts,
        steps=steps,
        partitions=costs.with_bodies(partitions, placement, macs),
        boundary_bytes=sum(costs.boundary_bytes(*pair) for pair in pairs),
        peak_activation_bytes=max(costs.peak_activation_bytes(*pair) for pair in pairs),
        failures=[*placement.failures, *failures],
        confirmation=confirmation,
        fixes=with_advice(rank_fixes(placement, macs), model, placement.target),
        memory=memory_use(model, placement, surveys),
    )


def _subgraph_names(model: Model) -> list[str]:
    keys = {signature.subgraph: signature.key for signature in model.signatures}
    return [
        subgraph.name or keys.get(number) or (f"subgraph_{number}" if number else "main")
        for number, subgraph in enumerate(model.subgraphs)
    ]


def _warnings(model: Model, surveys: Sequence[Survey]) -> list[str]:
    return numerical_warnings(model) + [
        f"{describe(number, index, surveyed.subgraph.operators[index])}: {warning}"
        for number, surveyed in enumerate(surveys)
        for index, warning in surveyed.shape_warnings().items()
    ]
