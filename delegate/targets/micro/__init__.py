"""TensorFlow Lite for Microcontrollers."""

from dataclasses import replace

from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.family import Family, flag
from tfemu.delegate.targets.micro import cmsis_nn, hazards, rules
from tfemu.delegate.targets.micro.arithmetic import CMSIS_NN, CMSIS_NN_SINGLE_ROUNDING, MICRO
from tfemu.delegate.targets.micro.firmware import CORES, KERNELS, Firmware
from tfemu.delegate.targets.micro.memory import MicroMemory
from tfemu.delegate.targets.target import Target, TargetBackend
from tfemu.errors import InputError
from tfemu.parsers.names import match


def tflite_micro(
    kernels: str = Firmware.kernels, core: str = Firmware.core, single_rounding: bool = False
) -> Target:
    firmware = Firmware(kernels, core)
    backend = TargetBackend(rules.OPERATORS, rules.COMMON, hazards.WARNINGS, common_warnings=hazards.COMMON)
    target = Target(
        name="tflite-micro",
        description="TensorFlow Lite for Microcontrollers, with its reference kernels",
        version="tflite-micro 0.dev20261023",
        verification="checked against the real package",
        evidence=Evidence.CHECKED,
        backends=(backend,),
        model_rules=rules.MODEL_RULES,
        fallback=False,
        arithmetic=MICRO,
        memory=MicroMemory(firmware),
    )
    if not firmware.has_cmsis_nn:
        if single_rounding:
            raise InputError("tflite-micro option single-rounding needs kernels=cmsis-nn")
        return target
    return replace(
        target,
        description="TensorFlow Lite for Microcontrollers, with Arm's CMSIS-NN kernels",
        verification="CMSIS-NN's kernels are read from source; the others are checked against the package",
        evidence=Evidence.SOURCE,
        backends=(replace(backend, operators=cmsis_nn.OPERATORS, warnings=cmsis_nn.WARNINGS),),
        arithmetic=CMSIS_NN_SINGLE_ROUNDING if single_rounding else CMSIS_NN,
    )


def _core(text: str) -> str:
    """`m4` and `Cortex-M0+` will do."""
    name = text.lower().replace("+", "plus")
    return match(f"cortex-{name}" if f"cortex-{name}" in CORES else name, CORES, "core")


_OPTIONS = {
    "kernels": lambda text: match(text, KERNELS, "kernel set"),
    "core": _core,
    "single-rounding": flag,
}

FAMILIES = (Family("tflite-micro", tflite_micro, _OPTIONS, arithmetics=(MICRO, CMSIS_NN)),)
