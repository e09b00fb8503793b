"""The native loops that run a schedule, on one thread or on several.

A schedule is int64 words: a `Header`, and then a `Row` for each call, which names the row to go on with.
A row may hand a stretch of tasks to a team, as a `Shared` header and a `Piece` for each piece of each task.
Whoever claims a piece runs it, so a thread that is late or absent delays nobody. Each prefers the same
share of every task, which keeps its data in its own cache.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum

from llvmlite import ir

from tfemu.runtime.jit.code import NO_ARGUMENTS, SIGNATURE, Code
from tfemu.runtime.jit.pointer import Ptr
from tfemu.runtime.jit.vector import INT32, INT64, POINTER, UINT8, Index, Vec, llvm_type

_LINE = 8
"""Words in a cache line. Words that different threads write lie in different lines."""


LONGEST_CALL = 400_000_000
"""Cycles. Python sees Ctrl-C only between native calls, so none should last much over a tenth of a second."""
FROM_THE_START = 0


class Header(IntEnum):
    FIRST_ROW = 0
    ROWS = 1
    SCRATCH = 2
    SIZE = _LINE


class Row(IntEnum):
    """It starts as a `Piece` does."""

    NEXT = 4
    OTHERWISE = 5
    """The row for a status other than 0. If that means failure, -1 less its first piece's number."""
    CYCLES = 6
    IS_SHARED = 7
    SIZE = _LINE


class Shared(IntEnum):
    PIECES = 0
    THREADS = 1
    SCRATCH = 2
    SCRATCH_BYTES = 3
    FAILED = 4
    """One more than the number of a piece that failed."""
    DONE = _LINE
    SIZE = 2 * _LINE


class Piece(IntEnum):
    FUNCTION = 0
    ARGUMENTS = 1
    BEGIN = 2
    END = 3
    SIBLINGS = 4
    """How many pieces its task has."""
    CLAIMED = _LINE
    SIZE = 2 * _LINE


class Board(IntEnum):
    """Where a team's leader posts work."""

    SCHEDULE = 0
    RUN = 1
    """Counts the runs that were posted."""
    YIELD = 2
    """The system's function that gives way to another thread."""
    ACQUIRE = 3
    RELEASE = 4
    """Python's own functions for its locks, which need no GIL."""
    BUSY = _LINE
    """How many helpers may be reading the schedule."""
    SIZE = 2 * _LINE


class Alarm(IntEnum):
    """Where a helper sleeps. One for each follows the board."""

    LOCK = 0
    IS_SET = 1
    """Whoever clears this releases the lock, once."""
    SIZE = _LINE


_ACQUIRE = ir.FunctionType(ir.VoidType(), [POINTER, llvm_type(INT32)])
_RELEASE = ir.FunctionType(ir.VoidType(), [POINTER])

_SPINS_BEFORE_YIELDING = 2_000
# About a third of a millisecond, which bridges the gap between one invoke and the next.
_SPINS_BEFORE_SLEEPING = 12_000


@dataclass(frozen=True)
class Drive:
    """Takes a schedule as its arguments, and a team's board as its scratch if any row is shared.

    It returns 0 when done, -1 less the number of a piece that failed, or a positive number after
    `LONGEST_CALL`. Given that number as `end`, it goes on from where it paused.
    """

    def emit(self, code: Code) -> None:
        schedule = code.arguments
        first, rows = ((schedule + field).load() for field in (Header.FIRST_ROW, Header.ROWS))
        scratch = (schedule + Header.SCRATCH).load_pointer(UINT8)
        number = code.variable(first.where(code.end.equals(FROM_THE_START), code.end - 1))
        spent = code.variable(0)
        with code.forever() as finish_if:
            finish_if(number.get() >= rows)
            row = schedule + Header.SIZE + number.get() * Row.SIZE
            cycles = spent.get() + (row + Row.CYCLES).load()
            with code.when(cycles > LONGEST_CALL), code.when(spent.get() > 0):
                code.finish(number.get() + 1)
            spent.set(cycles)
            status = _call(code, row, code.scratch.where((row + Row.IS_SHARED).load().differs(0), scratch))
            number.set((row + Row.NEXT).load())
            with code.when(status.differs(0)):
                number.set((row + Row.OTHERWISE).load())
                with code.when(number.get() < 0):
                    code.finish(number.get() + 1 - status)


@dataclass(frozen=True)
class Lead:
    """Takes a `Shared` header as its arguments, and a board as its scratch. Returns the header's FAILED."""

    def emit(self, code: Code) -> None:
        schedule, board = code.arguments, code.scratch.view(INT64)
        count = (schedule + Shared.PIECES).load()
        for field in (Shared.FAILED, Shared.DONE):
            (schedule + field).store(code.index(0))
        for number in code.loop(count):
            (_piece(schedule, number) + Piece.CLAIMED).store(code.index(0))
        (board + Board.SCHEDULE).exchange(schedule.address())
        (board + Board.RUN).increase(1)
        for helper in code.between(1, (schedule + Shared.THREADS).load()):
            _wake(code, board, _alarm(board, helper))
        _work(code, schedule, board, code.index(0))
        with _waiting(code, board) as leave_if:
            leave_if((schedule + Shared.DONE).load_shared() >= count)
        # The schedule may be reset or freed next, so no helper may be left reading it.
        (board + Board.SCHEDULE).exchange(code.index(0))
        with _waiting(code, board) as leave_if:
            leave_if((board + Board.BUSY).load_shared().equals(0))
        with code.when((failed := (schedule + Shared.FAILED).load()).differs(0)):
            code.finish(failed)


@dataclass(frozen=True)
class Help:
    """Takes a board as its scratch, and its thread's number as `begin`. It never returns."""

    def emit(self, code: Code) -> None:
        board, seen, idle = code.scratch.view(INT64), code.variable(0), code.variable(0)
        alarm = _alarm(board, code.begin)
        with code.forever():
            idle.set(idle.get() + 1)
            code.isa.pause(code.builder)
            with code.when(idle.get() > _SPINS_BEFORE_SLEEPING):
                (alarm + Alarm.IS_SET).exchange(code.index(1))
                # A leader that posted just before may have found the alarm not yet set.
                with code.when((board + Board.RUN).load_shared().differs(seen.get())):
                    _wake(code, board, alarm)
                lock, blocking = (alarm + Alarm.LOCK).load_pointer(UINT8), code.constant(1, INT32)
                (board + Board.ACQUIRE).call(_ACQUIRE, lock, blocking)
                idle.set(code.index(0))
            with code.when((run := (board + Board.RUN).load_shared()).differs(seen.get())):
                (board + Board.BUSY).increase(1)
                with code.when((address := (board + Board.SCHEDULE).load_shared()).differs(0)):
                    _work(code, Ptr.at_address(address, INT64), board, code.begin)
                (board + Board.BUSY).increase(-1)
                seen.set(run)
                idle.set(code.index(0))


def _alarm(board: Ptr, helper: Index) -> Ptr:
    return board + Board.SIZE + (helper - 1) * Alarm.SIZE


def _wake(code: Code, board: Ptr, alarm: Ptr) -> None:
    is_set = alarm + Alarm.IS_SET
    with code.when(is_set.load_shared().differs(0)), code.when(is_set.exchange(code.index(0)).differs(0)):
        (board + Board.RELEASE).call(_RELEASE, (alarm + Alarm.LOCK).load_pointer(UINT8))


def _piece(schedule: Ptr, number: Index) -> Ptr:
    return schedule + Shared.SIZE + number * Piece.SIZE


def _call(code: Code, piece: Ptr, scratch: Ptr) -> Vec:
    arguments: list[Vec | Ptr] = [
        (piece + Piece.ARGUMENTS).load_pointer(UINT8),
        (piece + Piece.BEGIN).load(),
        (piece + Piece.END).load(),
    ]
    status = (piece + Piece.FUNCTION).call(SIGNATURE, *arguments, scratch)
    return Vec(code.builder, status, INT64)


def _work(code: Code, schedule: Ptr, board: Ptr, thread: Vec) -> None:
    threads, first = (schedule + Shared.THREADS).load(), code.variable(0)
    scratch = (schedule + Shared.SCRATCH).load_pointer(UINT8)
    scratch += thread * (schedule + Shared.SCRATCH_BYTES).load()
    with code.forever() as finish_if:
        finish_if(first.get() >= (schedule + Shared.PIECES).load())
        count = (_piece(schedule, first.get()) + Piece.SIBLINGS).load()
        with code.when((count > 1) | thread.equals(0)):
            # Pieces start only after all of the tasks before, so this many done means just those.
            with _waiting(code, board) as leave_if:
                leave_if((schedule + Shared.DONE).load_shared() >= first.get())
            for turn in code.loop(count):
                number = first.get() + (thread * count // threads + turn) % count
                claim = _piece(schedule, number) + Piece.CLAIMED
                with (
                    code.when(claim.load_shared().equals(0)),
                    code.when(claim.exchange(code.index(1)).equals(0)),
                ):
                    healthy = (schedule + Shared.FAILED).load_shared().equals(0)
                    with (
                        code.when(healthy),
                        code.when(_call(code, _piece(schedule, number), scratch).differs(0)),
                    ):
                        (schedule + Shared.FAILED).exchange(number + 1)
                    (schedule + Shared.DONE).increase(1)
        first.set(first.get() + count)


@contextmanager
def _waiting(code: Code, board: Ptr) -> Iterator[Callable[[Vec], None]]:
    """Spin, and after a while give way, in case the awaited thread has no core."""
    spins = code.variable(0)
    with code.forever() as leave_if:
        yield leave_if
        code.isa.pause(code.builder)
        spins.set(spins.get() + 1)
        with code.when(spins.get() > _SPINS_BEFORE_YIELDING):
            (board + Board.YIELD).call(NO_ARGUMENTS)
