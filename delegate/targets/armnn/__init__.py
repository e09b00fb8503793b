"""Arm NN: its classic TFLite delegate, and the parser that came before it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tfemu.delegate.targets import hazards
from tfemu.delegate.targets.armnn.arithmetic import ARMNN, ARMNN_20_08, ARMNN_23_08, without_model
from tfemu.delegate.targets.armnn.parser import armnn_parser
from tfemu.delegate.targets.armnn.rules import (
    BACKENDS,
    CPU_ACC_WARNINGS_24_11,
    CPU_REF_23_08,
    CPU_REF_24_11,
    CPU_REF_WARNINGS,
    EVERY_OPERATOR,
    RANK_5_SLICE,
    VERSIONS,
    WARNINGS,
    WARNINGS_23_08,
    cpu_acc,
)
from tfemu.delegate.targets.dynamic import static_outputs
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.family import Family, flag
from tfemu.delegate.targets.target import RuleTable, Target, TargetBackend, table
from tfemu.errors import InputError
from tfemu.parsers.names import match


def _backend(name: str, version: str, half_precision: bool) -> TargetBackend:
    old = version == "23.08"
    operators: RuleTable = CPU_REF_23_08 if old else CPU_REF_24_11
    warnings = [*WARNINGS, *(WARNINGS_23_08 if old else ())]
    if name == "CpuAcc":
        operators = cpu_acc(operators, version)
        warnings += () if old else CPU_ACC_WARNINGS_24_11
    else:
        warnings += CPU_REF_WARNINGS
    rounded = hazards.half_precision("infinity").items() if half_precision else ()
    arithmetic = None if name == "CpuRef" else without_model(name)
    return TargetBackend(operators, EVERY_OPERATOR, table(*warnings, *rounded), name, arithmetic=arithmetic)


def armnn(
    version: str = VERSIONS[0],
    backends: Sequence[str] = ("CpuRef",),
    reduce_fp32_to_fp16: bool = False,
    disable_tflite_runtime_fallback: bool = False,
) -> Target:
    precision = "fp16" if reduce_fp32_to_fp16 else "fp32"
    if version == "20.08":
        if tuple(backends) != ("CpuRef",):
            raise InputError(f"armnn@20.08 has rules for CpuRef only, not for {'+'.join(backends)}")
        return replace(armnn_parser(), precision=precision)
    return Target(
        name="armnn",
        description="Arm NN's classic TFLite delegate",
        version=f"Arm NN {version}",
        verification="read from source, and never run",
        evidence=Evidence.SOURCE,
        backends=tuple(_backend(name, version, reduce_fp32_to_fp16) for name in backends),
        subgraph_rules=(static_outputs.causing("TFLite offers the delegate nothing"),),
        prepare_rules=(RANK_5_SLICE,),
        fallback=not disable_tflite_runtime_fallback,
        arithmetic=ARMNN_23_08 if version == "23.08" else ARMNN,
        precision=precision,
    )


def _backend_names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(match(name, BACKENDS, "backend") for name in re.split("[+,]", text)))


_OPTIONS = {"backends": _backend_names, "reduce-fp32-to-fp16": flag, "disable-tflite-runtime-fallback": flag}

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
