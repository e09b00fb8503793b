"""Teams of threads. Whatever could crash or hang runs in a child process."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from llvmlite import binding

from tests.runtime.jit.machines import sharing_everything
from tests.support.ctrl_c import interrupt
from tests.support.graphs import Sketch, run_program
from tests.support.oracle import assert_same, run_tfemu
from tests.support.random_graphs import RandomModel
from tfemu.delegate.graph import Graph, Spec
from tfemu.delegate.layers.convolution import BatchMatMul
from tfemu.delegate.layers.elementwise import Binary, BinaryOp
from tfemu.delegate.quantization import Bounds
from tfemu.errors import RunError
from tfemu.runtime.jit import threads
from tfemu.runtime.jit.linking import Linker, NativeStep
from tfemu.runtime.jit.machine import host_machine
from tfemu.runtime.jit.schedule import Work, make_schedule
from tfemu.runtime.jit.task import Complaint, Task
from tfemu.runtime.jit.vector import INT64, UINT8
from tfemu.runtime.memory import Memory, lay_out
from tfemu.runtime.program import Program
from tfemu.runtime.settings import Settings
from tfemu.runtime.views import View
from tfemu.runtime.weights import WeightStore


def network(count, channels=16, backend="jit"):
    """Return a program that is large enough for threads to share."""
    sketch = Sketch()
    x = sketch.input((1, 40, 40, 16), np.int8)
    graph = sketch.graph(sketch.convolve(sketch.convolve(x, 3, channels), 1, 24))
    return Program(graph, Settings((backend,), count))


def check_network(count, channels=16, runs=1):
    program, reference = network(count, channels), network(1, channels, "numpy")
    for seed in range(runs):
        assert_same(run_program(program, seed), run_program(reference, seed))


@dataclass(frozen=True)
class Meeting:
    """Each item counts itself in and waits for a second word to be set, so no thread can run two of them."""

    def emit(self, code):
        words = code.argument(0, INT64)
        words.increase(1)
        with code.forever() as leave_if:
            leave_if((words + 1).load_shared().differs(0))
        code.fail_if(code.begin.equals((words + 2).load()))


def meet(count, failing=-1):
    """Run a task that ends only if `count` threads are inside it while a Python thread runs."""
    view, scratch = View.new(Spec((3,), INT64)), View.new(Spec((count, 64), UINT8))
    task = Task(Meeting(), [view], count, 1e6, complaint=Complaint(str, ("it failed",)))
    schedule = make_schedule([Work.of(task)], scratch)
    memory = Memory(lay_out(Graph((), (), ()), {}, {}), {})
    words = memory.array(view)
    words[2] = failing

    def dismiss():
        while words[0] < count:
            time.sleep(0.001)
        words[1] = 1

    step = NativeStep(schedule, Linker([schedule], host_machine(), memory, WeightStore()))
    threading.Thread(target=dismiss).start()
    step()
    return int(words[0])


@pytest.mark.parametrize("count", [1, 2, 3, 8])
def test_every_thread_takes_part_and_none_holds_the_gil(in_child, count):
    assert in_child(meet, count) == count
    time.sleep(0.05)
    assert in_child(meet, count) == count, "after the helpers slept"


def results_by_count(dtype):
    model = RandomModel(5, dtype, steps=8)
    with sharing_everything():
        return [run_tfemu(model.content, *model.runs * 5, threads=count) for count in (1, 2, 3, 8)]


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_the_bits_are_the_same_at_any_count(in_child, dtype):
    alone, *shared = in_child(results_by_count, dtype)
    for results in shared:
        assert_same(results, alone)


def processor_time_when_idle():
    check_network(8)
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.3)
    return time.process_time() - before


def test_idle_helpers_sleep(in_child):
    assert in_child(processor_time_when_idle) < 0.03


def run_from_several_threads():
    threads._library.cache_clear()
    threads._IDLE_TEAMS.clear()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: check_network(1 + n % 3, 17 + n % 2, runs=10), range(8)))


def test_several_threads_compile_and_run_at_once(in_child):
    in_child(run_from_several_threads)


def run_without_helpers():
    threads._IDLE_TEAMS.clear()
    with patch.object(threading.Thread, "start", side_effect=RuntimeError("can't start new thread")) as start:
        check_network(3)
    threads._IDLE_TEAMS.clear()
    return start.call_count


def test_the_leader_does_all_if_no_thread_can_start(in_child):
    assert in_child(run_without_helpers) == 1


@pytest.mark.parametrize("failing", [0, 1, 2])
def test_a_fault_on_any_thread_is_an_error_and_the_team_goes_on(in_child, failing):
    with pytest.raises(RunError, match="it failed"):
        in_child(meet, 3, failing)
    assert in_child(meet, 3) == 3


def divide_by_zero_and_then_by_seven():
    sketch = Sketch()
    a, b = (sketch.input((1 << 16,), np.int32) for _ in range(2))
    program = Program(sketch.graph(sketch.add(Binary(BinaryOp.DIV), a, b)), Settings(("jit",), 3))
    dividend, divisor = program.inputs
    dividend[:], divisor[:-1] = 42, 7
    with pytest.raises(RunError, match=r"operator 0 \(Div\): division by zero"):
        program.run()
    divisor[-1] = 7
    program.run()
    return set(program.outputs[0].tolist())


def test_the_run_after_a_fault_works(in_child):
    assert in_child(divide_by_zero_and_then_by_seven) == {6}


def fork_while(activity):
    """Return the status of a child that uses a team and the compiler, forked while another thread is busy."""
    program, started, forked = network(2), threading.Event(), threading.Event()
    expected = run_program(program)

    def compile_slowly():
        with binding.ffi.lib._lock:
            started.set()
            time.sleep(0.2)

    def invoke():
        while not forked.is_set():
            program.run()
            started.set()

    busy = threading.Thread(target={"compiling": compile_slowly, "running": invoke}[activity])
    busy.start()
    started.wait()
    if not (child := os.fork()):
        signal.alarm(100)
        try:
            assert_same(run_program(program), expected)
            check_network(2, channels=11 + len(activity))
            os._exit(meet(2) - 2)
        finally:
            os._exit(1)
    forked.set()
    busy.join()
    check_network(2, channels=11)
    return os.waitpid(child, 0)[1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.skipif("UNDER_QEMU" in os.environ, reason="qemu aborts if a fork starts threads")
@pytest.mark.parametrize("activity", ["compiling", "running"])
def test_a_forked_child_compiles_and_has_helpers_of_its_own(in_child, activity):
    assert in_child(fork_while, activity) == 0


def share_done_before_ctrl_c(kind, count):
    """Start one layer of about 10**11 products, and stop it."""
    sketch = Sketch()
    if kind == "convolution":
        y = sketch.convolve(sketch.input((1, 300, 300, 64)), size=16, outputs=64)
    else:
        y = sketch.add(BatchMatMul(stage=Bounds()), sketch.input((8000, 3000)), sketch.input((3000, 3000)))
    program = Program(sketch.graph(y), Settings(("jit",), count))
    (out,) = program.outputs
    out[...] = np.nan
    interrupt(program.run, 0.01)
    return 1 - np.isnan(out).mean()


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("kind", ["convolution", "matrix product"])
def test_ctrl_c_stops_a_long_layer(in_child, kind, count):
    assert in_child(share_done_before_ctrl_c, kind, count) < 0.4


def interrupt_many_runs():
    program = network(3)
    expected = run_program(program)

    def run_for_ever():
        while True:
            program.run()

    for step in range(200):
        interrupt(run_for_ever, 1e-5 * (1 + step))
    assert_same(run_program(program), expected)
    return meet(3)


def test_ctrl_c_leaves_the_team_whole(in_child):
    assert in_child(interrupt_many_runs) == 3


@pytest.mark.parametrize(
    "ending",
    [
        "network(8).run()",
        "p = network(3); p.run(); Thread(target=lambda: [*iter(p.run, 1)], daemon=True).start()",
    ],
    ids=["with spinning helpers", "during a run"],
)
def test_the_process_exits_cleanly(ending):
    script = f"from threading import Thread; from {__name__} import network; {ending}"
    root = Path(__file__).parents[3]
    result = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, timeout=200)
    assert (result.returncode, result.stderr) == (0, b"")
