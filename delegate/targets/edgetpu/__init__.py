"""Coral's Edge TPU, as its closed compiler maps a model to it."""

from collections.abc import Iterator, Sequence
from functools import partial

from tfemu.delegate.targets.arm_cpu import ARM_CPU
from tfemu.delegate.targets.edgetpu import readable, rules
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.family import Family, flag
from tfemu.delegate.targets.node import ModelGraph
from tfemu.delegate.targets.target import Target, TargetBackend, tflite_partitions
from tfemu.delegate.targets.unmodelled import unmodelled

_ARITHMETIC = unmodelled("edgetpu")


def edgetpu(multiple_subgraphs: bool = False) -> Target:
    return Target(
        name="edgetpu",
        description="Coral's Edge TPU",
        version="Edge TPU Compiler 16.0",
        verification="read from Coral's table, and compared with published compiled models",
        evidence=Evidence.DOCUMENTS,
        backends=(
            TargetBackend(
                rules.OPERATORS,
                common=rules.COMMON,
                warnings=rules.UNPUBLISHED_LIMITS,
                common_warnings=rules.COMMON_LIMITS,
            ),
        ),
        compiled_operator="edgetpu-custom-op",
        model_rules=readable.REJECTED_FILES,
        held_back=partial(_not_mapped, multiple_subgraphs),
        arithmetic=_ARITHMETIC,
        cpu_arithmetic=ARM_CPU,
    )


def _not_mapped(maps_all: bool, graph: ModelGraph, taken: Sequence[bool]) -> Iterator[tuple[int, str]]:
    """The compiler keeps the first partition, where a delegate with a limit would keep the largest."""
    if graph.index > 0:
        yield from ((node.index, "Coral documents only the main subgraph as mapped") for node in graph.nodes)
    elif not maps_all:
        why = "the compiler maps only the first partition, unless it gets -a (multiple-subgraphs=true)"
        for later in [part for part in tflite_partitions(graph, taken) if part.kind][1:]:
            yield from ((index, why) for index in later.operators)


FAMILIES = (Family("edgetpu", edgetpu, {"multiple-subgraphs": flag}, arithmetics=(_ARITHMETIC,)),)
