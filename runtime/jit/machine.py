"""The CPU that code is generated for."""

import functools
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from llvmlite import binding

from tfemu.errors import InputError
from tfemu.runtime.jit.isa.avx2 import Avx2
from tfemu.runtime.jit.isa.avx512 import Avx512Vnni
from tfemu.runtime.jit.isa.avx_vnni import AvxVnni
from tfemu.runtime.jit.isa.neon import NeonDot, NeonMatrix
from tfemu.runtime.jit.isa.portable import InstructionSet

_BEST_FIRST = (Avx512Vnni(), AvxVnni(), Avx2(), NeonMatrix(), NeonDot(), InstructionSet())
_CPU_INFO = Path("/proc/cpuinfo")


@dataclass(frozen=True)
class Machine:
    isa: InstructionSet
    triple: str
    cpu: str
    features: str

    @property
    def tuned_features(self) -> str:
        return ",".join(filter(None, [self.features, *(f"+{hint}" for hint in self.isa.tuning)]))


@functools.cache
def _host_features() -> dict[str, bool]:
    features = {}
    with suppress(RuntimeError):  # LLVM cannot list them on every system.
        features = dict(binding.get_host_cpu_features())
    return features | dict.fromkeys(_arm_features(), True)


def _arm_features() -> frozenset[str]:
    """LLVM leaves these out of its list on Linux, and has no list on macOS.

    Every Arm Mac has the dot product. Only the later ones have `smmla`, so it is not used there.
    """
    triple, flags = binding.get_process_triple(), []
    if not triple.startswith(("aarch64", "arm64")):
        return frozenset()
    with suppress(OSError):
        flags = ["asimddp"] if "apple" in triple else _CPU_INFO.read_text().split()
    if "asimddp" not in flags:
        return frozenset()
    return NeonMatrix.features if "i8mm" in flags else NeonDot.features


def host_instruction_sets() -> dict[str, InstructionSet]:
    """Return those that this CPU can run, the best first."""
    return {isa.name: isa for isa in _BEST_FIRST if all(map(_host_features().get, isa.features))}


@functools.cache
def host_machine(instruction_set: str | None = None) -> Machine:
    available = host_instruction_sets()
    name = instruction_set or next(iter(available))
    if name not in available:
        raise InputError(f"this CPU runs the instruction sets {', '.join(available)}, not {name!r}")
    barred = available[name].barred
    features = (
        f"{'+' if present and not feature.startswith(barred) else '-'}{feature}"
        for feature, present in sorted(_host_features().items())
    )
    return Machine(
        available[name], binding.get_process_triple(), binding.get_host_cpu_name(), ",".join(features)
    )
