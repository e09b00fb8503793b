"""XNNPACK, LiteRT's default CPU delegate."""

from tfemu.delegate.targets import hazards
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.family import Family, precision_name
from tfemu.delegate.targets.target import Target, TargetBackend
from tfemu.delegate.targets.xnnpack.arithmetic import XNNPACK
from tfemu.delegate.targets.xnnpack.rules import FAILS_AFTER_ACCEPTING, OPERATORS, held_back
from tfemu.parsers.shapes import with_stored_shapes


def xnnpack(precision: str = "fp32") -> Target:
    warnings = hazards.half_precision("infinity") if precision == "fp16" else {}
    return Target(
        name="xnnpack",
        description="LiteRT's default CPU delegate",
        version="LiteRT 2.4.1",
        verification="checked against the real delegate",
        evidence=Evidence.CHECKED,
        backends=(TargetBackend(OPERATORS, warnings=warnings),),
        # It allows dynamic tensors, so TFLite calls it before any kernel has worked out a shape.
        sees=with_stored_shapes,
        held_back=held_back,
        prepare_rules=FAILS_AFTER_ACCEPTING,
        arithmetic=XNNPACK,
        precision=precision,
    )


FAMILIES = (Family("xnnpack", xnnpack, {"precision": precision_name}, arithmetics=(XNNPACK,)),)
