"""Qualcomm's Hexagon NPU, through LiteRT's compiler plug-in.

Qualcomm's closed validator may refuse any operator that the plug-in builds. Its licence forbids probing it,
so these rules come from the plug-in's open source alone, and are an upper bound.
"""

from functools import partial

from tfemu.delegate.targets import plugins
from tfemu.delegate.targets.arm_cpu import ARM_CPU
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.family import Family
from tfemu.delegate.targets.qualcomm import rules
from tfemu.delegate.targets.target import Target, TargetBackend
from tfemu.delegate.targets.unmodelled import unmodelled

_ARITHMETIC = unmodelled("qualcomm", "what is placed on the NPU is an upper bound")


def qualcomm() -> Target:
    return Target(
        name="qualcomm",
        description="Qualcomm's Hexagon NPU, at best",
        version="LiteRT's source of August 2026",
        verification="an upper bound from the plug-in's source, as Qualcomm's validator may refuse more",
        evidence=Evidence.UPPER_BOUND,
        backends=(
            TargetBackend(
                rules.OPERATORS,
                warnings=plugins.WARNINGS,
                common_warnings=rules.WARNINGS,
            ),
        ),
        compiled_operator=plugins.DISPATCH,
        owns_code=partial(plugins.is_stamped_by, "Qualcomm"),
        model_rules=(*plugins.MODEL_RULES, *rules.UNREADABLE_TENSORS),
        inlines_composites=True,
        splits_composites=True,
        held_back=plugins.cpu_calls,
        partitioner=plugins.plugin_partitions,
        arithmetic=_ARITHMETIC,
        cpu_arithmetic=ARM_CPU,
    )


FAMILIES = (Family("qualcomm", qualcomm, arithmetics=(_ARITHMETIC,)),)
