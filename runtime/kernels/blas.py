"""Setting how many threads NumPy's BLAS uses, for the length of one run."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

from tfemu.runtime.backend import Step


@functools.cache
def _libraries() -> Sequence[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _ThreadCount:
    """The count belongs to the process, so the first run to start sets it and the last to end restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs = 0
        self._changed: list[tuple[Any, int]] = []

    def hold(self, threads: int) -> None:
        with self._lock:
            if not self._runs:
                counts = [(library, library.get_num_threads()) for library in _libraries()]
                self._changed = [(library, count) for library, count in counts if count != threads]
                for library, _ in self._changed:
                    library.set_num_threads(threads)
            self._runs += 1

    def release(self) -> None:
        with self._lock:
            self._runs -= 1
            if not self._runs:
                for library, count in self._changed:
                    library.set_num_threads(count)


_COUNT = _ThreadCount()


def with_blas_threads(threads: int, step: Step) -> Step:
    def run() -> None:
        _COUNT.hold(threads)
        try:
            step()
        finally:
            _COUNT.release()

    return run
