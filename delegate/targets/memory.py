"""How much memory and time a model takes on a target."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

from tfemu.parsers.model import Model

LIVE_TENSORS = "live tensors"
_PEAK_BUFFERS_KEPT = 20


@dataclass(frozen=True)
class OperatorUse:
    subgraph: int
    index: int
    bytes: int
    """What is in use while it runs."""
    cycles: int | None = None


@dataclass(frozen=True)
class PeakBuffer:
    name: str
    bytes: int
    subgraph: int
    tensor: int | None
    """None for a kernel's scratch memory."""


@dataclass(frozen=True)
class MemoryUse:
    """A figure is None where the target has no such thing, or where it is not known."""

    method: str
    """Where the figures come from: `planner`, `vela` or `live tensors`."""
    configuration: str = ""
    arena_bytes: int | None = None
    """A size of tensor arena with which the model loads."""
    planned_bytes: int | None = None
    """The arena's head: tensors and scratch memory."""
    persistent_bytes: int | None = None
    """The arena's tail: the interpreter's and the kernels' own data, and variables."""
    resource_variables: int | None = None
    model_bytes: int | None = None
    """The file that the device stores."""
    flash_bytes: int | None = None
    """Vela counts the constants and leaves out its own commands, so that this may be less than the file."""
    sram_bytes: int | None = None
    dram_bytes: int | None = None
    cycles: int | None = None
    seconds: float | None = None
    operators: tuple[OperatorUse, ...] = ()
    """In the order in which they run."""
    peak_buffers: tuple[PeakBuffer, ...] = ()
    """What is in use at the first of the peak's operators, largest first."""
    notes: tuple[str, ...] = ()

    @property
    def peak_bytes(self) -> int | None:
        return max((each.bytes for each in self.operators), default=None)

    @property
    def peak_operators(self) -> list[OperatorUse]:
        peak = self.peak_bytes
        return [each for each in self.operators if each.bytes == peak]

    def to_dict(self) -> dict[str, Any]:
        figures = {key: value for key, value in vars(self).items() if not isinstance(value, tuple)}
        peak = {
            "bytes": self.peak_bytes,
            "operators": [{"subgraph": each.subgraph, "index": each.index} for each in self.peak_operators],
            "tensors": [asdict(each) for each in self.peak_buffers[:_PEAK_BUFFERS_KEPT]],
        }
        operators = [dict(vars(each)) for each in self.operators]
        return figures | {"peak": peak, "operators": operators, "notes": list(self.notes)}


MemoryModel: TypeAlias = Callable[[Model], MemoryUse]
"""It is given the model as its file stores it."""
