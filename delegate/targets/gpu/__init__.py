"""LiteRT's GPU accelerator, on WebGPU."""

from tfemu.delegate.targets import hazards
from tfemu.delegate.targets.arm_cpu import ARM_CPU
from tfemu.delegate.targets.checks import rank
from tfemu.delegate.targets.dynamic import static_outputs
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.family import Family, precision_name
from tfemu.delegate.targets.gpu import faults
from tfemu.delegate.targets.gpu.arithmetic import GPU
from tfemu.delegate.targets.gpu.layout import RUN_TIME
from tfemu.delegate.targets.gpu.rules import OPERATORS, PREPARES_ON_CPU, held_back, no_variables
from tfemu.delegate.targets.rule import at_most
from tfemu.delegate.targets.target import Target, TargetBackend, table


def gpu(precision: str = "fp16") -> Target:
    half_precision = hazards.half_precision("65504").items() if precision == "fp16" else ()
    blockers = (
        static_outputs.causing("compilation fails"),
        no_variables.causing("the model does not load"),
    )
    return Target(
        name="gpu",
        description="LiteRT's GPU accelerator",
        version="LiteRT 2.4.1",
        verification="checked against the real WebGPU accelerator, on a software Vulkan driver",
        evidence=Evidence.CHECKED,
        backends=(
            TargetBackend(
                OPERATORS,
                common=(rank(at_most(4), RUN_TIME),),
                warnings=table(*faults.WRONG_RESULTS.items(), *half_precision),
                common_warnings=(
                    faults.sparse_weights.causing("the weights that reach the GPU are garbage"),
                ),
            ),
        ),
        subgraph_rules=blockers,
        model_rules=(*blockers, *(each.causing("the model does not load") for each in PREPARES_ON_CPU)),
        prepare_rules=faults.failures(precision),
        inlines_composites=True,
        held_back=held_back,
        max_delegated_partitions=1,
        arithmetic=GPU,
        cpu_arithmetic=ARM_CPU,
        precision=precision,
    )


FAMILIES = (Family("gpu", gpu, {"precision": precision_name}, arithmetics=(GPU,)),)
