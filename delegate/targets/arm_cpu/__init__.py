"""LiteRT's optimised kernels on AArch64, which run what a phone's delegate refuses."""

from tfemu.delegate.targets.arm_cpu.arithmetic import ARM_CPU

__all__ = ["ARM_CPU"]
