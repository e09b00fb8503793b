"""Helper threads. They run native code without the GIL, and sleep when no work comes."""

import ctypes
import functools
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from tfemu.runtime.jit.compiler import NATIVE_FUNCTION, Library
from tfemu.runtime.jit.driver import Alarm, Board, Help
from tfemu.runtime.jit.machine import host_machine
from tfemu.runtime.memory import aligned_bytes


@functools.cache
def _library() -> Library:
    return Library([Help()], host_machine())


def _board_functions() -> list[int]:
    """Return the addresses for the board's YIELD, ACQUIRE and RELEASE."""
    if sys.platform == "win32":
        give_way = ctypes.windll.kernel32.SwitchToThread
    else:
        give_way = ctypes.CDLL(None).sched_yield
    functions = give_way, ctypes.pythonapi.PyThread_acquire_lock, ctypes.pythonapi.PyThread_release_lock
    return [ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions]


def _new_held_lock() -> int:
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 0)
    return int(lock)


class Team:
    """Helpers for one caller at a time. They never return to Python, so they cannot wait for the GIL."""

    def __init__(self, threads: int) -> None:
        self._library = _library()
        self._board = aligned_bytes(8 * (Board.SIZE + (threads - 1) * Alarm.SIZE)).view(np.int64)
        self._board[Board.YIELD : Board.RELEASE + 1] = _board_functions()
        self._board[Board.SIZE + Alarm.LOCK :: Alarm.SIZE] = [_new_held_lock() for _ in range(1, threads)]
        self.board_address = self._board.ctypes.data
        try:
            for number in range(1, threads):
                threading.Thread(target=self._serve, args=[number], name="tfemu-helper", daemon=True).start()
        except RuntimeError as error:
            # If the system refuses a thread, the others do its share. But Ctrl-C inside `start` can
            # come out as an error about its lock, and must not be lost.
            if isinstance(error.__context__, KeyboardInterrupt):
                raise error.__context__ from None

    def _serve(self, number: int) -> None:
        """This frame keeps the team, and so the helper's board and code, for the life of the process."""
        NATIVE_FUNCTION(self._library.addresses[Help()])(None, number, 0, self.board_address)


_IDLE_TEAMS: defaultdict[int, list[Team]] = defaultdict(list)
if hasattr(os, "register_at_fork"):
    # A forked child has none of its parent's threads.
    os.register_at_fork(after_in_child=_IDLE_TEAMS.clear)


def run_on_team(threads: int, drive: Callable[[int, int], int], row: int) -> int:
    """Return `drive(row, the address of a team's board)`. Teams are shared by all interpreters."""
    try:
        team = _IDLE_TEAMS[threads].pop()
    except IndexError:
        team = Team(threads)
    try:
        return drive(row, team.board_address)
    finally:
        _IDLE_TEAMS[threads].append(team)
