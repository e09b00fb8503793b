"""Arm NN: its classic TFLite delegate, and the parser that came before it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tfemu.delegate.targets.arm_cpu import ARM_CPU
from tfemu.delegate.targets.armnn.arithmetic import ARMNN, ARMNN_23_08, compute_library_arithmetic
from tfemu.delegate.targets.armnn.compute_library import compute_library_layers
from tfemu.delegate.targets.armnn.cpu_ref import cpu_ref_layers
from tfemu.delegate.targets.armnn.failures import failures
from tfemu.delegate.targets.armnn.hazards import hazards
from tfemu.delegate.targets.armnn.network import Networks
from tfemu.delegate.targets.armnn.parser import armnn_parser
from tfemu.delegate.targets.armnn.parser_arithmetic import ARMNN_20_08
from tfemu.delegate.targets.armnn.visitors import behind_delegate
from tfemu.delegate.targets.dynamic import static_outputs
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.family import Family, flag
from tfemu.delegate.targets.hazards import half_precision
from tfemu.delegate.targets.target import Target, TargetBackend, table
from tfemu.errors import InputError
from tfemu.parsers.names import match

VERSIONS = ("24.11", "23.08", "20.08")
BACKENDS = ("CpuRef", "CpuAcc", "GpuAcc")

_DYNAMIC_TENSORS = static_outputs.causing("TFLite refuses to apply the delegate")


def _backend(name: str, version: str, is_halved: bool) -> TargetBackend:
    is_reference = name == "CpuRef"
    layers = cpu_ref_layers(version) if is_reference else compute_library_layers(name, version)
    rounded = half_precision("infinity") if is_halved else {}
    return replace(
        behind_delegate(name, layers, version),
        warnings=table(*hazards(name, version).items(), *rounded.items()),
        arithmetic=None if is_reference else compute_library_arithmetic(name, version),
        evidence=Evidence.CHECKED if version == "23.08" and name != "GpuAcc" else Evidence.SOURCE,
    )


def _verification(version: str, backends: Sequence[str]) -> str:
    if version != "23.08":
        return "never run; the behaviour of 23.08, with the later changes that were found in the source"
    if "GpuAcc" in backends:
        return "GpuAcc was read from source and never run; the rest was checked against Debian's build"
    return "checked against Debian's build"


def armnn(
    version: str = VERSIONS[0],
    backends: Sequence[str] = ("CpuRef",),
    reduce_fp32_to_fp16: bool = False,
    disable_tflite_runtime_fallback: bool = False,
    infer_output_shape: bool = False,
) -> Target:
    precision = "fp16" if reduce_fp32_to_fp16 else "fp32"
    if version == "20.08":
        if tuple(backends) != ("CpuRef",):
            raise InputError(f"armnn@20.08 has rules for CpuRef only, not for {'+'.join(backends)}")
        if infer_output_shape:
            raise InputError("armnn@20.08 has no rules for infer-output-shape; use 23.08 or 24.11")
        return replace(armnn_parser(), precision=precision)
    chosen = tuple(_backend(name, version, reduce_fp32_to_fp16) for name in backends)
    is_checked = all(backend.evidence is Evidence.CHECKED for backend in chosen)
    return Target(
        name="armnn",
        description="Arm NN's classic TFLite delegate",
        version=f"Arm NN {version}",
        verification=_verification(version, backends),
        evidence=Evidence.CHECKED if is_checked else Evidence.SOURCE,
        backends=chosen,
        subgraph_rules=(_DYNAMIC_TENSORS,),
        model_rules=(_DYNAMIC_TENSORS,),
        prepare_rules=failures(Networks(chosen), version, infer_output_shape),
        fallback=not disable_tflite_runtime_fallback,
        arithmetic=ARMNN_23_08 if version == "23.08" else ARMNN,
        cpu_arithmetic=ARM_CPU,
        precision=precision,
    )


def _backend_names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(match(name, BACKENDS, "backend") for name in re.split("[+,]", text)))


_OPTIONS = {
    "backends": _backend_names,
    "reduce-fp32-to-fp16": flag,
    "disable-tflite-runtime-fallback": flag,
    "infer-output-shape": flag,
}

FAMILIES = (
    Family(
        "armnn",
        armnn,
        _OPTIONS,
        VERSIONS,
        arithmetics=(ARMNN, ARMNN_23_08, ARMNN_20_08),
        listed_values=BACKENDS,
    ),
)
