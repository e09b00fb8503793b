"""Every kind of CPU that the tests can run code for, and running a graph on one between guard pages."""

import platform
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest

from tests.runtime.jit import qemu
from tests.runtime.jit.fences import Fences
from tests.support.graphs import Sketch
from tfemu.runtime.jit import backend, linking, schedule
from tfemu.runtime.jit.driver import Drive
from tfemu.runtime.jit.isa.avx2 import Avx2
from tfemu.runtime.jit.isa.avx512 import Avx512Vnni
from tfemu.runtime.jit.isa.neon import NeonDot, NeonMatrix
from tfemu.runtime.jit.isa.portable import InstructionSet
from tfemu.runtime.jit.machine import Machine, host_instruction_sets, host_machine
from tfemu.runtime.jit.vector import Vec, join
from tfemu.runtime.program import Program
from tfemu.runtime.settings import Settings


class SimulatedVnni(Avx512Vnni):
    """The lanes, registers and operand types of AVX-512 VNNI, in instructions that AVX2 has."""

    name = "simulated-vnni"

    def dot_bytes(self, total, activations, weights):
        """Like `vpdpbusd`, read activations as unsigned and weights as signed, whatever their types."""
        unsigned, signed = activations.view(np.uint16), weights.view(np.int16)
        total = self.dot_words(total, (unsigned & 255).view(np.int16), signed << 8 >> 8)
        return self.dot_words(total, (unsigned >> 8).view(np.int16), signed >> 8)

    def dot_words(self, total, activations, weights):
        halves = zip(total.split(8), activations.split(16), weights.split(16), strict=True)
        return join([Avx2.dot_words(self, *half) for half in halves])

    def pack(self, first, second, dtype):
        halves = zip(first.split(first.lanes // 2), second.split(first.lanes // 2), strict=True)
        return join([Avx2().pack(*half, dtype) for half in halves])

    def choose_words(self, first, second, places):
        words, builder = join([first, second]), places.builder
        chosen = (builder.extract_element(words.value, place.value) for place in (places & 63).split(1))
        return join([Vec(builder, word, places.dtype) for word in chosen])


ARM = "aarch64-unknown-linux-gnu"
_NATIVE = {name: host_machine(name) for name in host_instruction_sets()}
_EMULATED = {
    "qemu-neon": Machine(NeonDot(), ARM, "generic", "+neon,+dotprod"),
    "qemu-i8mm": Machine(NeonMatrix(), ARM, "generic", "+neon,+dotprod,+i8mm"),
    "qemu-portable": Machine(InstructionSet(), ARM, "generic", "+neon"),
}
MACHINES = _NATIVE | _EMULATED
if "avx2" in _NATIVE and "avx512vnni" not in _NATIVE:
    MACHINES["simulated-vnni"] = replace(_NATIVE["avx2"], isa=SimulatedVnni())
if platform.machine() in ("x86_64", "AMD64"):
    # Without SSE4.1, rounding calls the C library, so this shows that its symbols resolve.
    MACHINES["sse2"] = replace(_NATIVE["portable"], cpu="x86-64", features="")

# It differs from qemu-neon in one routine, which has a test of its own.
_SIMILAR = ["qemu-i8mm"]
_NEEDS_QEMU = pytest.mark.skipif(not qemu.INSTALLED, reason=f"needs {', '.join(qemu.TOOLS)}")


def on_machines(others_are_slow):
    """Return a test's parameters for each machine, the best of this host first."""
    others = list(MACHINES)[1:] if others_are_slow else _SIMILAR
    slow = {name: [pytest.mark.slow] * (name in others) for name in MACHINES}
    return [pytest.param(name, marks=slow[name] + [_NEEDS_QEMU] * (name in _EMULATED)) for name in MACHINES]


each_machine = pytest.mark.parametrize("machine", on_machines(others_are_slow=False))
best_machine_first = pytest.mark.parametrize("machine", on_machines(others_are_slow=True))


@contextmanager
def sharing_everything():
    """Have threads share out even the smallest task."""
    with patch.multiple(schedule, _SMALLEST_SHARE=1e-3, _SMALLEST_SHARED_STRETCH=0):
        yield


@contextmanager
def fenced(machine, at_end=True, threads=1):
    """Yield settings under which the named machine runs, and any access outside a buffer faults."""
    fences, emulated = Fences(at_end), machine in _EMULATED
    with ExitStack() as patches:
        patches.enter_context(sharing_everything())
        if machine not in _NATIVE:
            patches.enter_context(patch.object(backend, "host_machine", MACHINES.get))
        if emulated:
            patches.enter_context(patch.object(linking, "Library", qemu.ForeignLibrary))
            patches.enter_context(patch.object(backend, "NativeStep", partial(qemu.EmulatedStep, fences)))
        yield Settings(("jit",), threads, fallback=False, instruction_set=machine, allocator=fences)
    fences.check()


def routines_of(graph, machine):
    """Return the routines that the graph's layers need on any machine, without compiling them."""
    with (
        patch.object(backend, "host_machine", lambda _: machine),
        patch.object(backend.JitBackend, "link") as link,
    ):
        link.side_effect = lambda schedules, memory: [None] * len(schedules)
        Program(graph, Settings(("jit",)))
    return [routine for routine in linking.routines_in(link.call_args.args[0]) if routine != Drive()]


def run_layer(machine, layer, *inputs):
    sketch = Sketch()
    graph = sketch.graph(*sketch.add_multiple(layer, *(sketch.input(x.shape, x.dtype) for x in inputs)))
    with fenced(machine) as settings:
        return run_graph(graph, inputs, settings)[0]


def run_graph(graph, inputs, settings):
    program = Program(graph, settings)
    for array, values in zip(program.inputs, inputs, strict=True):
        array[...] = values
    program.run()
    return [array.copy() for array in program.outputs]
