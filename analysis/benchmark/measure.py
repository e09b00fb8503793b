"""Takes every measurement that was asked for, and gathers them in the form of `tfemu bench --json`."""

import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tfemu.analysis.benchmark.latency import latency_rows, race
from tfemu.analysis.benchmark.layers import open_session, planned_memory, profile
from tfemu.analysis.benchmark.signatures import time_signatures
from tfemu.analysis.benchmark.startup import measure_soak, measure_startup
from tfemu.analysis.benchmark.workload import Backends, Engine, Inference, Workload, engine_name
from tfemu.errors import Error, MissingDependency
from tfemu.runtime.fallback.litert import Kernels, runtime
from tfemu.runtime.fallback.litert_model import Rejected

_CPU_INFO = Path("/proc/cpuinfo")


@dataclass(frozen=True)
class Choices:
    orders: Sequence[Backends]
    """Latency is measured for each, and all else for the first."""
    peers: Sequence[Kernels]
    seconds: float
    startup: bool = True
    soak: int | None = None
    batch: int | None = None


def measure(workload: Workload, choices: Choices) -> dict[str, Any]:
    backends = choices.orders[0]
    latency = _latency(workload, choices)
    signatures = time_signatures(workload, choices.orders, choices.peers, choices.seconds)
    session = open_session(workload, backends)
    return {
        "model": str(workload.path),
        "latency": latency,
        "signatures": signatures,
        **planned_memory(session),
        "layers": profile(session, choices.seconds),
        "startup": measure_startup(workload, backends) if choices.startup else None,
        "soak": measure_soak(workload, backends, choices.soak) if choices.soak else None,
        "batch": _batches(workload, choices, choices.batch) if choices.batch else None,
    }


def describe_machine(choices: Choices) -> dict[str, Any]:
    named = _CPU_INFO.exists() and re.search(r"model name\s*: (.*)", _CPU_INFO.read_text())
    versions = {"python": platform.python_version(), **{name: version(name) for name in ("tfemu", "numpy")}}
    instruction_set = None
    if any("jit" in order for order in choices.orders) and find_spec("llvmlite"):
        from tfemu.runtime.jit.machine import host_machine

        instruction_set, versions["llvmlite"] = host_machine().isa.name, version("llvmlite")
    if choices.peers:
        try:
            versions[runtime().name] = runtime().version
        except MissingDependency as error:
            raise MissingDependency(f"{error}, or do without it: --peers none") from None
    return {
        "cpu": named[1] if named else platform.machine(),
        "cores": os.cpu_count(),
        "instruction_set": instruction_set,
        "versions": versions,
    }


def _latency(workload: Workload, choices: Choices) -> list[dict[str, Any]]:
    """A peer that cannot run the model gets a row that says why."""
    started: dict[Engine, Inference] = {order: workload.start(order) for order in choices.orders}
    failures = []
    for peer in choices.peers:
        try:
            started[peer] = workload.start(peer)
        except Rejected as error:
            failures.append(_failure(peer, error))
    return latency_rows(race(started, choices.seconds), choices.peers) + failures


def _batches(workload: Workload, choices: Choices, size: int) -> list[dict[str, Any]]:
    """The first peer is timed too, and shows whether a refusal is the model's own doing."""
    engines: list[Engine] = [choices.orders[0], *choices.peers[:1]]
    rows = []
    for engine in engines:
        try:
            batch = workload.batched(size).start(engine)
            timings = race({"one": workload.start(engine), "batch": batch}, choices.seconds)
        except Error as error:
            rows.append({**_failure(engine, error), "size": size})
            continue
        ratio = timings["batch"].ratio_to(timings["one"])
        times = {name: timing.to_dict() for name, timing in timings.items()}
        rows.append({"engine": engine_name(engine), "size": size, **times, "ratio": ratio})
    return rows


def _failure(engine: Engine, error: Error) -> dict[str, Any]:
    by_peer = isinstance(engine, Kernels) and isinstance(error, Rejected)
    reason = f"LiteRT {error}" if by_peer else str(error)
    return {"engine": engine_name(engine), "failure": reason}
