"""Intel's NPUs, through LiteRT's compiler plug-in for OpenVINO."""

from functools import partial

from tfemu.delegate.targets import plugins
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.family import Family
from tfemu.delegate.targets.intel_npu import failures, rules
from tfemu.delegate.targets.target import Target, TargetBackend, table
from tfemu.delegate.targets.unmodelled import unmodelled

_ARITHMETIC = unmodelled("intel-npu")


def intel_npu() -> Target:
    return Target(
        name="intel-npu",
        description="Intel's NPU, through OpenVINO",
        version="LiteRT 2.4.1 with OpenVINO 2026.5",
        verification="checked against the real plug-in, but not against the NPU's compiler that follows it",
        evidence=Evidence.CHECKED,
        backends=(
            TargetBackend(
                rules.OPERATORS,
                warnings=table(*plugins.WARNINGS.items(), *rules.WRONG_RESULTS.items()),
                common_warnings=rules.DYNAMIC_SHAPES,
            ),
        ),
        compiled_operator=plugins.DISPATCH,
        owns_code=partial(plugins.is_stamped_by, "IntelOpenVINO"),
        model_rules=(*plugins.MODEL_RULES, *failures.BEFORE_PARTITIONING),
        prepare_rules=failures.IN_CONVERSION,
        inlines_composites=True,
        splits_composites=True,
        held_back=plugins.cpu_calls,
        partitioner=plugins.plugin_partitions,
        arithmetic=_ARITHMETIC,
    )


FAMILIES = (Family("intel-npu", intel_npu, arithmetics=(_ARITHMETIC,)),)
