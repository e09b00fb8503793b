"""Where LiteRT's optimised kernels for AArch64 leave its reference kernels."""

from tfemu.delegate.arithmetic import Arithmetic

ARM_CPU = Arithmetic("arm-cpu", "not checked", lambda arithmetic, operation: None)
