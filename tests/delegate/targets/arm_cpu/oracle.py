"""Real LiteRT for AArch64 under qemu, and digests of its answers."""

import hashlib
import os
from pathlib import Path

import numpy as np
import pytest

from tests.delegate.arithmetic.oracle import real_outputs
from tests.delegate.targets.recordings import FOLDER
from tests.support.oracle import BACKEND_ORDERS, run_tfemu
from tfemu.delegate.targets.arm_cpu import ARM_CPU

PYTHON = Path(__file__).parents[4] / ".hosts/aarch64/python"
RECORDING = FOLDER / "arm-cpu.txt"


def on_arm(jobs):
    if not PYTHON.exists():
        pytest.skip("needs `make .hosts/aarch64/python`")
    return real_outputs("arm-cpu", jobs, PYTHON)


def emulated(content, runs, backend):
    return run_tfemu(content, *runs, backends=BACKEND_ORDERS[backend], arithmetic=ARM_CPU)


def digest(arrays):
    return hashlib.sha256(b"".join(np.ascontiguousarray(x).tobytes() for x in arrays)).hexdigest()[:12]


def recorded():
    """Return the digest of the outputs for each case that LiteRT runs, by the case's name."""
    return dict(line.split(" ", 1)[::-1] for line in RECORDING.read_text(encoding="utf-8").splitlines())


def assert_recording_is_true(answers):
    today = {name: digest(answer) for name, answer in answers.items() if answer is not None}
    if os.environ.get("TFEMU_RECORD"):
        RECORDING.write_text("".join(f"{value} {name}\n" for name, value in today.items()), encoding="utf-8")
    assert today == recorded()
