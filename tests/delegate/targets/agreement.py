"""The models on which every target is held to its real tool, and where some tools run."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.delegate.targets import probes_arithmetic, probes_movement
from tests.delegate.targets.probe import Probe
from tests.delegate.targets.probes_random import at_random
from tests.support.corpus import corpus_models
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model

SYSTEM_PYTHON = "/usr/bin/python3"
RUNTIME_PYTHON = os.environ.get("TFEMU_TFLITE_RUNTIME_PYTHON", sys.executable)
_OTHER_PYTHONS = {
    "tflite-runtime": (RUNTIME_PYTHON, "tflite_runtime"),
    "armnn@20.08": (SYSTEM_PYTHON, "pyarmnn"),
}


def all_probes():
    rng = np.random.default_rng(0)
    families = (*probes_arithmetic.FAMILIES, *probes_movement.FAMILIES, at_random)
    return list({each.label: each for family in families for each in family(rng)}.values())


def corpus(most_bytes=None):
    paths = [parameter.values[0] for parameter in corpus_models()]
    small = [path for path in paths if most_bytes is None or path.stat().st_size <= most_bytes]
    return [Probe(path.stem, read_model(path)) for path in small]


def contents(cases):
    return [bytes(case.model.source or write_model(case.model)) for case in cases]


def python_with(tool):
    """Return the Python that has the tool, or skip the test."""
    if tool not in _OTHER_PYTHONS:
        return sys.executable
    python, module = _OTHER_PYTHONS[tool]
    found = shutil.which(python)
    if not found or subprocess.run([found, "-c", f"import {module}"], capture_output=True).returncode:
        pytest.skip(f"no Python with {module} was found")
    return python
