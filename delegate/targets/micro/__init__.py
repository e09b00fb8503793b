"""TensorFlow Lite for Microcontrollers."""

from tfemu.delegate.targets import checks
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.family import Family
from tfemu.delegate.targets.micro.arithmetic import MICRO
from tfemu.delegate.targets.micro.rules import OPERATORS
from tfemu.delegate.targets.operands import INPUT
from tfemu.delegate.targets.rule import none_of
from tfemu.delegate.targets.target import Target, TargetBackend


def tflite_micro() -> Target:
    no_strings = checks.tensor_rule(
        INPUT, "element type", lambda x: x.type_name, none_of("string"), "Tokenise in the application."
    )
    return Target(
        name="tflite-micro",
        description="TensorFlow Lite for Microcontrollers, with its reference kernels",
        version="tflite-micro 0.dev20261023",
        verification="checked against the real package",
        evidence=Evidence.CHECKED,
        backends=(TargetBackend(OPERATORS, (no_strings,)),),
        fallback=False,
        arithmetic=MICRO,
    )


FAMILIES = (Family("tflite-micro", tflite_micro, arithmetics=(MICRO,)),)
