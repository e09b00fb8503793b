"""Tasks and jumps laid out as the table that the native driver walks. Nothing here has an address."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from math import ceil
from typing import NamedTuple, TypeAlias

from tfemu.runtime.jit.driver import LONGEST_CALL, Header, Lead, Piece, Row, Shared
from tfemu.runtime.jit.task import Argument, Routine, Task
from tfemu.runtime.views import View

# Threads pay only if most of a stretch lies in tasks that outweigh a meeting of the threads, and those
# together outweigh posting the stretch.
_LARGE_TASK, _SMALLEST_SHARED_STRETCH = 4_000, 60_000
# Once they do, even a small task is shared: its data lies in each thread's cache already.
_SMALLEST_SHARE = 300
_CYCLES_TO_CALL = 10


class Label:
    """A place in a list of instructions."""


class Goto(NamedTuple):
    label: Label


class Branch(NamedTuple):
    """Runs a task of one item, and jumps if its status is not 0."""

    task: Task
    label: Label


class Work(NamedTuple):
    """Some of a task's items."""

    task: Task
    items: range
    subject: str
    """What a message names if it fails."""

    @classmethod
    def of(cls, task: Task, subject: str = "") -> "Work":
        return cls(task, range(task.items), subject)

    @property
    def cycles(self) -> float:
        return self.task.cycles * len(self.items) / self.task.items

    def split(self, count: int) -> list["Work"]:
        count = max(min(count, len(self.items)), 1)
        edges = (len(self.items) * n // count for n in range(count + 1))
        return [self._replace(items=self.items[begin:end]) for begin, end in pairwise(edges)]


Instruction: TypeAlias = Work | Branch | Goto | Label


class Within(NamedTuple):
    """The address of one of the schedule's own words."""

    word: int


Word: TypeAlias = int | Within | Routine | Argument


@dataclass(frozen=True)
class Schedule:
    words: Sequence[Word]
    """Laid out as `driver` describes. Linking replaces what is not a number by its address."""
    pieces: Sequence[Work]
    """By the numbers under which the driver reports a failure."""
    threads: int


class _Stretch(NamedTuple):
    """Tasks that a team runs in one go, each cut into shares."""

    shares: list[list[Work]]


def make_schedule(instructions: Sequence[Instruction], scratch: View) -> Schedule:
    """`scratch` has a row of bytes for each thread."""
    entries: list[Instruction | _Stretch] = []
    for _, group in groupby(instructions, lambda each: isinstance(each, Work)):
        run = list(group)
        work = [each for each in run if isinstance(each, Work)]
        entries += [entry for part in _stretches(work) for entry in _shared(part, scratch.shape[0])] or run
    return _Table(entries, scratch).finish()


def _stretches(work: Sequence[Work]) -> Iterator[list[Work]]:
    """Group the work so that the driver, which can pause only between two groups, never runs long."""
    stretch: list[Work] = []
    cycles = 0.0
    for part in (part for whole in work for part in whole.split(ceil(whole.cycles / LONGEST_CALL))):
        if stretch and cycles + part.cycles > LONGEST_CALL:
            yield stretch
            stretch, cycles = [], 0
        stretch.append(part)
        cycles += part.cycles
    if stretch:
        yield stretch


def _shared(work: list[Work], threads: int) -> Sequence[Work | _Stretch]:
    large = sum(part.cycles for part in work if part.cycles >= _LARGE_TASK)
    if threads == 1 or large < max(_SMALLEST_SHARED_STRETCH, sum(part.cycles for part in work) / 2):
        return work
    shares = [part.split(min(threads, int(part.cycles // _SMALLEST_SHARE))) for part in work]
    return [_Stretch(shares)] if any(len(share) > 1 for share in shares) else work


class _Table:
    def __init__(self, entries: Sequence[Instruction | _Stretch], scratch: View) -> None:
        self._entries, self._scratch = entries, scratch
        self._places = {entry: at for at, entry in enumerate(entries) if isinstance(entry, Label)}
        calls = [at for at, entry in enumerate(entries) if not isinstance(entry, Label | Goto)]
        self._rows = {at: row for row, at in enumerate([*calls, len(entries)])}
        self._words: list[Word] = [0] * (Header.SIZE + Row.SIZE * len(calls))
        self._words[: Header.SCRATCH + 1] = self._row_from(0), len(calls), scratch
        self._pieces: list[Work] = []

    def finish(self) -> Schedule:
        for at, entry in enumerate(self._entries):
            failure = -1 - len(self._pieces)
            match entry:
                case Work():
                    self._pieces.append(entry)
                    self._set_row(at, self._call(entry), failure, entry.cycles)
                case Branch(task, label):
                    target = self._row_from(self._places[label])
                    self._set_row(at, self._call(Work.of(task)), target, task.cycles)
                case _Stretch(shares):
                    cycles = sum(piece.cycles for share in shares for piece in share)
                    self._set_row(at, [Lead(), self._team_table(shares), 0, 0], failure, cycles, shared=True)
        has_team = any(isinstance(entry, _Stretch) for entry in self._entries)
        return Schedule(self._words, self._pieces, self._scratch.shape[0] if has_team else 1)

    def _row_from(self, at: int) -> int:
        """Return the first row that is reached from a place, following any gotos."""
        while at not in self._rows:
            entry = self._entries[at]
            at = self._places[entry.label] if isinstance(entry, Goto) else at + 1
        return self._rows[at]

    def _set_row(
        self, at: int, call: list[Word], otherwise: int, cycles: float, shared: bool = False
    ) -> None:
        start = Header.SIZE + Row.SIZE * self._rows[at]
        flow = [self._row_from(at + 1), otherwise, int(cycles) + _CYCLES_TO_CALL, int(shared)]
        self._words[start : start + Row.SIZE] = [*call, *flow]

    def _call(self, work: Work) -> list[Word]:
        arguments = Within(len(self._words))
        self._words += work.task.arguments
        return [work.task.routine, arguments, work.items.start, work.items.stop]

    def _team_table(self, shares: list[list[Work]]) -> Within:
        rows = [[*self._call(piece), len(share)] for share in shares for piece in share]
        self._pieces += [piece for share in shares for piece in share]
        threads, scratch_bytes = self._scratch.shape
        header: list[Word] = [len(rows), threads, self._scratch, scratch_bytes]
        self._words += [0] * (-len(self._words) % Shared.SIZE)
        start = Within(len(self._words))
        self._words += header + [0] * (Shared.SIZE - len(header))
        for row in rows:
            self._words += row + [0] * (Piece.SIZE - len(row))
        return start
