"""Timing several engines in alternating rounds, so that a change in the machine's pace falls on all alike."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tfemu.analysis.benchmark.workload import Engine, Inference, engine_name
from tfemu.runtime.fallback.litert import Kernels

Key = TypeVar("Key")

ROUNDS = 7
# Long enough for the previous engine's spinning workers to fall asleep.
_PAUSE_SECONDS = 0.02
_PERCENTILES = {"min_ms": 0, "p50_ms": 50, "p90_ms": 90, "p99_ms": 99, "max_ms": 100}


@dataclass
class Timing:
    rounds: list[list[float]] = field(default_factory=list)
    """The seconds that each call took."""
    cpu_seconds: float = 0
    """Over all calls and all threads."""

    def ratio_to(self, other: "Timing") -> float:
        """Compare round with round, and return the median. Below 1, this one is the faster."""
        pairs = zip(self.rounds, other.rounds, strict=True)
        return statistics.median(
            statistics.median(ours) / statistics.median(theirs) for ours, theirs in pairs
        )

    def to_dict(self) -> dict[str, Any]:
        calls = np.concatenate(self.rounds) * 1e3
        percentiles = {name: float(np.percentile(calls, rank)) for name, rank in _PERCENTILES.items()}
        return {"runs": calls.size, **percentiles, "cpu_ms": 1e3 * self.cpu_seconds / calls.size}


def race(inferences: Mapping[Key, Inference], seconds: float) -> dict[Key, Timing]:
    """Give each about this much time in all, and at least one call in every round."""
    timings = {key: Timing() for key in inferences}
    for _ in range(ROUNDS):
        for key, inference in inferences.items():
            time.sleep(_PAUSE_SECONDS)
            cpu_start = time.process_time()
            timings[key].rounds.append(_time_calls(inference, seconds / ROUNDS))
            timings[key].cpu_seconds += time.process_time() - cpu_start
    return timings


def latency_rows(timings: Mapping[Engine, Timing], peers: Sequence[Kernels]) -> list[dict[str, Any]]:
    """Return each engine's figures, and tfemu's ratios to the peers that ran."""
    timed, rows = [peer for peer in peers if peer in timings], []
    for engine, timing in timings.items():
        ratios = {peer.label: timing.ratio_to(timings[peer]) for peer in timed if engine not in timed}
        rows.append({"engine": engine_name(engine), **timing.to_dict(), "ratios": ratios})
    return rows


def _time_calls(inference: Inference, seconds: float) -> list[float]:
    times = []
    deadline = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        inference()
        end = time.perf_counter()
        times.append(end - start)
        if end >= deadline:
            return times
