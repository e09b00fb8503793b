"""Schedules bound to code, weights and memory, and the step that calls the driver."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from tfemu.errors import Error, RunError
from tfemu.parsers.model import Array
from tfemu.runtime.jit.compiler import NATIVE_FUNCTION, Library
from tfemu.runtime.jit.driver import FROM_THE_START, Drive
from tfemu.runtime.jit.machine import Machine
from tfemu.runtime.jit.schedule import Schedule, Within, Word, Work
from tfemu.runtime.jit.task import Complaint, Routine
from tfemu.runtime.jit.threads import run_on_team
from tfemu.runtime.memory import Memory, aligned_bytes
from tfemu.runtime.views import Allocation, Constant, View
from tfemu.runtime.weights import Packed, WeightStore


def routines_in(schedules: Iterable[Schedule]) -> list[Routine]:
    words = (word for schedule in schedules for word in schedule.words)
    routines = (word for word in words if not isinstance(word, int | Within | View | Packed))
    return list(dict.fromkeys([Drive(), *routines]))


class Linker:
    """Finds the addresses that schedules name. It keeps alive all that it has given an address of."""

    def __init__(
        self,
        schedules: Sequence[Schedule],
        machine: Machine,
        memory: Memory,
        weights: WeightStore,
        allocator: Callable[[int], Array] | None = None,
    ) -> None:
        """With an allocator, constants and packed weights are copied into its memory as well."""
        self.library, self.memory = Library(routines_in(schedules), machine), memory
        self._weights, self._allocator = weights, allocator
        self._arrays: list[Array] = []
        self._starts: dict[Allocation | Constant | Packed, int] = {}

    def address(self, word: Word, own_start: int) -> int:
        match word:
            case int():
                return word
            case Within():
                return own_start + 8 * word.word
            case View():
                return self._start(word.buffer) + word.offset
            case Packed():
                return self._start(word)
        return int(self.library.addresses[word])

    def _start(self, buffer: Allocation | Constant | Packed) -> int:
        if buffer not in self._starts:
            array = self._weights.array(buffer) if isinstance(buffer, Packed) else self.memory.whole(buffer)
            if self._allocator and not isinstance(buffer, Allocation):
                original, array = array, self._allocator(array.nbytes)
                array[:] = original.reshape(-1).view(np.uint8)
            self._arrays.append(array)
            self._starts[buffer] = array.ctypes.data
        return self._starts[buffer]


class NativeStep:
    """A linked schedule. It is one native call, unless that would outlast a tenth of a second."""

    def __init__(self, schedule: Schedule, linker: Linker) -> None:
        self._pieces, self._linker = schedule.pieces, linker
        self._words = aligned_bytes(8 * len(schedule.words)).view(np.int64)
        start = self._words.ctypes.data
        self._words[:] = [linker.address(word, start) for word in schedule.words]
        self._drive = self._driver(schedule, partial(NATIVE_FUNCTION(linker.address(Drive(), 0)), start))

    def _driver(self, schedule: Schedule, drive: Callable[..., int]) -> Callable[[int], int]:
        if schedule.threads > 1:
            return partial(run_on_team, schedule.threads, partial(drive, 0))
        return lambda row: drive(0, row, None)

    def __call__(self) -> None:
        status = self._drive(FROM_THE_START)
        while status > 0:  # Back in Python, Ctrl-C is seen.
            status = self._drive(status)
        if status:
            raise self._error(self._pieces[-status - 1])

    def _error(self, failed: Work) -> Error:
        explain, arguments = failed.task.complaint or Complaint()
        arrays = self._linker.memory.array
        try:
            cause = explain(*(arrays(each) if isinstance(each, View) else each for each in arguments))
        except Error as error:
            cause = error
        kind = type(cause) if isinstance(cause, Error) else RunError
        return kind(f"{failed.subject}: {cause}" if failed.subject else str(cause))
