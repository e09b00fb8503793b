"""The last tflite-runtime package, 2.14."""

from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.family import Family
from tfemu.delegate.targets.target import Target, TargetBackend
from tfemu.delegate.targets.tflite_runtime.arithmetic import TFLITE_RUNTIME
from tfemu.delegate.targets.tflite_runtime.rules import OPERATORS


def tflite_runtime() -> Target:
    return Target(
        name="tflite-runtime",
        description="The reference kernels of the last tflite-runtime package",
        version="tflite-runtime 2.14.0",
        verification="operators and versions checked against the real package; types are not checked",
        evidence=Evidence.CHECKED,
        backends=(TargetBackend(OPERATORS),),
        arithmetic=TFLITE_RUNTIME,
    )


FAMILIES = (Family("tflite-runtime", tflite_runtime, arithmetics=(TFLITE_RUNTIME,)),)
