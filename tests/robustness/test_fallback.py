"""What gets past a trial run must still not end this process."""

import os
import platform
from contextlib import suppress

import numpy as np
import pytest

import tfemu
from tests.robustness.capped import run_capped
from tests.runtime.models import apply
from tests.support.models import ModelBuilder
from tfemu.errors import RunError
from tfemu.runtime.fallback.isolation import Worker
from tfemu.runtime.fallback.litert_model import LiteRTModel


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 traps on this division")
def test_data_that_crashes_litert_in_a_later_run_is_an_error_and_the_next_run_works():
    b = ModelBuilder()
    x, divisor = b.input([1], np.int32), b.constant(np.int32([-1]))
    y = apply(b, "DIV", [x, divisor], [1], np.int32)
    content = b.build([apply(b, "FLOOR_MOD", [x, divisor], [1], np.int32), y])
    interpreter = tfemu.Interpreter(model_content=content, backends=["numpy"], force_cpu="FLOOR_MOD")
    interpreter.allocate_tensors()
    interpreter.invoke()
    interpreter.set_tensor(x, np.int32([-(2**31)]))
    with pytest.raises(RunError, match=r"\(FLOOR_MOD\): LiteRT crashed with signal"):
        interpreter.invoke()
    interpreter.set_tensor(x, np.int32([7]))
    interpreter.invoke()
    assert interpreter.get_tensor(y) == -7


def runs_in_this_process():
    """LiteRT writes float32 into this int8 output, and so past its end."""
    b, jobs = ModelBuilder(), []
    y = apply(b, "CUMSUM", [b.input([100], np.float32), b.constant(np.int32(0))], [100], np.int8)
    LiteRTModel._allocate = lambda _, job: jobs.append(job)
    interpreter = tfemu.Interpreter(model_content=b.build([y]), backends=["numpy"])
    with suppress(RunError):
        interpreter.allocate_tensors()
        interpreter.invoke()
    return len(jobs)


def test_an_operator_that_no_lowering_has_checked_never_runs_in_this_process():
    assert run_capped(runs_in_this_process) == 0


def test_a_worker_keeps_its_child_and_ends_it_when_dropped():
    worker = Worker()
    child = worker.call(os.getpid)
    assert worker.call(os.getpid) == child != os.getpid()
    del worker
    with pytest.raises(ProcessLookupError):
        os.getpgid(child)
