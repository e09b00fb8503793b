"""How TFLite Micro is built: with which kernels, and for which core."""

from dataclasses import dataclass
from enum import Enum, auto


class Extension(Enum):
    """The instructions by which CMSIS-NN chooses among its implementations."""

    NONE = auto()
    DSP = auto()
    HELIUM = auto()


KERNELS = ("reference", "cmsis-nn")
HOST = "host"
CORES = {
    **dict.fromkeys(("cortex-m0", "cortex-m0plus", "cortex-m3", "cortex-m23"), Extension.NONE),
    **dict.fromkeys(("cortex-m4", "cortex-m7", "cortex-m33", "cortex-m35p"), Extension.DSP),
    **dict.fromkeys(("cortex-m52", "cortex-m55", "cortex-m85"), Extension.HELIUM),
    HOST: Extension.NONE,
}


@dataclass(frozen=True)
class Firmware:
    kernels: str = "reference"
    core: str = "cortex-m4"

    @property
    def has_cmsis_nn(self) -> bool:
        return self.kernels == "cmsis-nn"

    @property
    def extension(self) -> Extension:
        return CORES[self.core]

    @property
    def pointer_bytes(self) -> int:
        return self.by_width(4, 8)

    def by_width(self, on_board: int, on_host: int) -> int:
        """Choose between a structure's sizes with 32-bit and with 64-bit pointers."""
        return on_host if self.core == HOST else on_board

    def __str__(self) -> str:
        if self.core == HOST:
            return f"{self.kernels} kernels on a 64-bit host"
        return f"CMSIS-NN on {self.core}" if self.has_cmsis_nn else "reference kernels on a 32-bit board"
