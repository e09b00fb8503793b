"""How far the targets agree with the real tools. Tests and scripts/target_agreement.py share this."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from tests.delegate.targets import probes_arithmetic, probes_movement
from tests.delegate.targets.oracle import ask
from tests.delegate.targets.probe import Probe, at_version
from tests.delegate.targets.probes_random import at_random
from tests.support.corpus import corpus_models
from tfemu.delegate.placement import assess
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model


@dataclass
class Tally:
    compared: int = 0
    left_on_cpu: int = 0
    """By either side."""
    disagreements: list = field(default_factory=list)
    partitions_differ: list = field(default_factory=list)
    tool_failed: list = field(default_factory=list)
    outcomes_differ: list = field(default_factory=list)
    """Models that the tool fails on although we say that they run, or the reverse."""

    def add_outcome(self, label, we_say_it_runs, tool_succeeded):
        if not tool_succeeded:
            self.tool_failed.append(label)
        if we_say_it_runs != tool_succeeded:
            self.outcomes_differ.append(f"{label}: the tool {'succeeds' if tool_succeeded else 'fails'}")
        return tool_succeeded

    def add(self, label, we_delegate, tool_delegates):
        self.compared += 1
        self.left_on_cpu += not (we_delegate and tool_delegates)
        if we_delegate != tool_delegates:
            self.disagreements.append(f"{label}: only {'we take' if we_delegate else 'the tool takes'} it")

    @property
    def agreement(self):
        return 1 - len(self.disagreements) / max(self.left_on_cpu, 1)


def all_probes():
    rng = np.random.default_rng(0)
    families = (*probes_arithmetic.FAMILIES, *probes_movement.FAMILIES, at_random)
    return list({each.label: each for family in families for each in family(rng)}.values())


@cache
def probes():
    """Return the probes that are real models: LiteRT runs them without a delegate."""
    return _runnable(all_probes())


def random_probes(seed):
    return _runnable(list(at_random(np.random.default_rng(seed))))


def version_probes(versions=range(2, 15)):
    """Return a probe of each operator at other versions, whether or not they exist."""
    firsts = {each.label.split()[0]: each for each in reversed(probes())}
    return [at_version(each, version) for each in firsts.values() for version in versions]


def _runnable(candidates):
    answers = ask("litert", contents(candidates))
    return [each for each, answer in zip(candidates, answers, strict=True) if answer.value]


def corpus(most_bytes=None):
    paths = [parameter.values[0] for parameter in corpus_models()]
    small = [path for path in paths if most_bytes is None or path.stat().st_size <= most_bytes]
    return [Probe(path.stem, read_model(path)) for path in small]


def contents(cases):
    return [bytes(case.model.source or write_model(case.model)) for case in cases]


def label(case, operator):
    return (
        f"{case.label} {operator.subgraph}:{operator.index} {operator.name}"
        if case.model.source
        else case.label
    )


def xnnpack_tally(cases):
    tally = Tally()
    for case, answer in zip(cases, ask("xnnpack", contents(cases)), strict=True):
        placement = assess(case.model, "xnnpack")
        if not tally.add_outcome(case.label, placement.runs, answer.value is not None):
            continue
        for subgraph, groups in zip(placement.subgraphs, answer.value, strict=False):
            taken = {index for group in groups for index in group}
            for operator in subgraph.operators:
                tally.add(label(case, operator), operator.partition is not None, operator.index in taken)
            if [list(part.operators) for part in subgraph.partitions if part.kind] != groups:
                tally.partitions_differ.append(case.label)
    return tally


def whole_model_tally(target, tool, cases, **how):
    """For targets that take all of a model or none of it. Each case counts once."""
    tally = Tally()
    for case, answer in zip(cases, ask(tool, contents(cases), **how), strict=True):
        placement = assess(case.model, target)
        taken = not any(operator.failed for operator in placement.operators)
        tally.add(case.label, taken and placement.runs, bool(answer.value))
    return tally


def _missing_in(python, module):
    """`python` is another interpreter, for a tool that cannot share ours."""
    found = shutil.which(python)
    if found and subprocess.run([found, "-c", f"import {module}"], capture_output=True).returncode == 0:
        return None
    return f"no Python with {module} was found"


@dataclass(frozen=True)
class Check:
    tally: Callable
    missing: Callable = lambda: None
    """Returns why the real tool cannot be asked here, or None."""
    probes: Callable = probes


SYSTEM_PYTHON = "/usr/bin/python3"
RUNTIME_PYTHON = os.environ.get("TFEMU_TFLITE_RUNTIME_PYTHON", sys.executable)

CHECKS = {
    "xnnpack": Check(xnnpack_tally),
    "tflite-runtime": Check(
        partial(whole_model_tally, "tflite-runtime", "tflite-runtime", python=RUNTIME_PYTHON),
        partial(_missing_in, RUNTIME_PYTHON, "tflite_runtime"),
        lambda: version_probes(range(1, 12)),
    ),
    "armnn@20.08": Check(
        partial(whole_model_tally, "armnn@20.08", "armnn", python=SYSTEM_PYTHON),
        partial(_missing_in, SYSTEM_PYTHON, "pyarmnn"),
    ),
}
