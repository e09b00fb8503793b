"""TFLite's Core ML delegate, for Apple's Neural Engine."""

from tfemu.delegate.targets.arm_cpu import ARM_CPU
from tfemu.delegate.targets.coreml import faults, rules
from tfemu.delegate.targets.dynamic import static_outputs
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.family import Family, precision_name
from tfemu.delegate.targets.gpu.rules import held_back
from tfemu.delegate.targets.target import Target, TargetBackend
from tfemu.delegate.targets.unmodelled import unmodelled
from tfemu.parsers.names import match

COREML = unmodelled("coreml", "Core ML chooses the processor itself")


def coreml(coreml_version: str = "3", precision: str = "fp16") -> Target:
    dynamic = static_outputs.causing("the delegate cannot be applied")
    return Target(
        name="coreml",
        description=f"TFLite's Core ML delegate, with Core ML {coreml_version}",
        version="LiteRT of June 2026",
        verification="read from source, and never run; Core ML itself may refuse more",
        evidence=Evidence.SOURCE,
        backends=(
            TargetBackend(rules.operators(reshapes=coreml_version == "2"), warnings=faults.WRONG_RESULTS),
        ),
        subgraph_rules=(dynamic,),
        model_rules=(dynamic,),
        prepare_rules=faults.FAILURES,
        held_back=held_back,
        min_nodes_per_partition=2,
        arithmetic=COREML,
        cpu_arithmetic=ARM_CPU,
        precision=precision,
    )


_OPTIONS = {"coreml-version": lambda text: match(text, ("2", "3"), "version"), "precision": precision_name}
FAMILIES = (Family("coreml", coreml, _OPTIONS, arithmetics=(COREML,)),)
