"""Running a schedule's AArch64 code under qemu-user: its memory and routines become a static program."""

import functools
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.runtime.jit.fences import PAGE
from tfemu.runtime.jit.compiler import compile_object, symbol
from tfemu.runtime.jit.driver import FROM_THE_START, Alarm, Board, Drive, Help
from tfemu.runtime.jit.linking import NativeStep, routines_in
from tfemu.runtime.jit.schedule import Within
from tfemu.runtime.views import View
from tfemu.runtime.weights import Packed

_ASSEMBLER, _LINKER, _EMULATOR = TOOLS = "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld", "qemu-aarch64"
INSTALLED = all(map(shutil.which, TOOLS))

_CPUS = {"portable": "cortex-a53", "neon": "cortex-a76", "i8mm": "max"}
_RUNNER = Path(__file__).with_name("runner.s")
_compiled = functools.lru_cache(256)(compile_object)


class ForeignLibrary:
    """Stands in for `Library`. Nothing is loaded, so no address means anything."""

    def __init__(self, routines, machine):
        self.machine, self.addresses = machine, dict.fromkeys(routines, 1)


class EmulatedStep(NativeStep):
    def __init__(self, fences, schedule, linker):
        super().__init__(schedule, linker)
        self._fences, self._schedule, self._machine = fences, schedule, linker.library.machine
        self._drive = self._emulate

    def _emulate(self, row):
        assert row == FROM_THE_START, "the runner cannot go on after a pause"
        routines = [Help(), *routines_in([self._schedule])]
        blocks = self._fences.blocks
        with TemporaryDirectory() as name:
            folder = Path(name)
            for number, routine in enumerate(routines):
                (folder / f"{number}.o").write_bytes(_compiled(routine, self._machine))
            for number, block in enumerate(blocks):
                block.tofile(folder / f"{number}.bin")
            (folder / "data.s").write_text("\n".join(self._data()) + "\n")
            _run(folder, _ASSEMBLER, _RUNNER, "data.s", "-o", "runner.o")
            # Nothing else is linked, so a routine that needs a library's symbol fails here.
            _run(folder, _LINKER, *folder.glob("*.o"), "-o", "runner")
            cpu = _CPUS[self._machine.isa.name]
            output = np.frombuffer(_run(folder, _EMULATOR, "-cpu", cpu, "runner"), np.uint8)
        *contents, status = np.split(output, np.cumsum([block.size for block in blocks]))
        for block, content in zip(blocks, contents, strict=True):
            block[:] = content
        return status.view(np.int64).item()

    def _data(self):
        """Yield the lines that define what runner.s refers to."""
        threads, blocks = self._schedule.threads, self._fences.blocks
        yield f".set PAGE, {PAGE}; .set THREADS, {threads}; .data; .balign 64"
        yield _words("schedule", map(self._word, self._schedule.words, self._words.tolist()))
        # With no locks to sleep on, an idle helper only gives way.
        functions = dict.fromkeys((Board.YIELD, Board.ACQUIRE, Board.RELEASE), "give_way")
        yield _words("board", [functions.get(word, 0) for word in range(Board.SIZE + threads * Alarm.SIZE)])
        yield _words("drivers", [symbol(routine, self._machine) for routine in (Drive(), Help())])
        yield _words("blocks", [*(f"block{n}, {block.size}" for n, block in enumerate(blocks)), 0])
        for number in range(len(blocks)):
            yield f'.balign PAGE; .skip PAGE; block{number}: .incbin "{number}.bin"; .skip PAGE'

    def _word(self, word, address):
        if isinstance(word, int):
            return word
        if isinstance(word, Within):
            return f"schedule + {8 * word.word}"
        if not isinstance(word, View | Packed):
            return symbol(word, self._machine)
        place = self._fences.locate(address)
        return "block{} + {}".format(*place) if place else 0


def _words(label, values):
    return f"{label}: .quad {', '.join(map(str, values))}"


def _run(folder, *command):
    result = subprocess.run(command, cwd=folder, capture_output=True, timeout=120)
    assert result.returncode == 0, f"{command[0]} ended with {result.returncode}: {result.stderr.decode()}"
    return result.stdout
