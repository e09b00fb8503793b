"""Where a run's time goes, layer by layer, and the memory that its programs hold."""

import time
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tfemu.analysis.benchmark.workload import Backends, Workload
from tfemu.delegate.graph import Node, Site
from tfemu.delegate.work import work_of
from tfemu.parsers.operators import count_macs
from tfemu.parsers.reader import read_model
from tfemu.parsers.shapes import with_shapes
from tfemu.runtime.backend import Step
from tfemu.runtime.fallback.stage import LinkedFallback
from tfemu.runtime.jit.fusion import Fused
from tfemu.runtime.linking import LinkedModule
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings
from tfemu.runtime.stages import LinkedEager, LinkedGraph, LinkedStage
from tfemu.runtime.targeting import settings_for

_FEWEST_PASSES, _MOST_PASSES = 3, 200


class _Layer(NamedTuple):
    label: str
    engine: str
    operators: Collection[int]
    step: Step
    node: Node | None = None


def open_session(workload: Workload, backends: Backends) -> Session:
    """Return a session that has run once, so that even what depends on data is prepared."""
    model = read_model(workload.path)
    settings = Settings(backends, workload.threads, workload.fallback == "auto")
    session = Session(model, settings_for(model, workload.target, base=settings))
    session.call(0, workload.inputs)
    return session


def planned_memory(session: Session) -> dict[str, int]:
    modules = filter(None, map(session.latest, range(len(session.model.subgraphs))))
    programs = [part.program for linked in modules for part in linked.stages if isinstance(part, LinkedGraph)]
    return {
        "arena_bytes": sum(program.memory.arena.nbytes for program in programs),
        "scratch_bytes": sum(program.scratch_bytes for program in programs),
    }


def profile(session: Session, seconds: float) -> list[dict[str, Any]]:
    """Return a row for each layer of the main subgraph, in the order of execution."""
    linked = session.latest(0)
    assert linked, "the session has not run"
    layers = [layer for part in linked.stages for layer in _layers(session, linked, part)]
    operators = session.model.subgraphs[0].operators
    medians, rows = _median_seconds([layer.step for layer in layers], seconds), []
    for layer, median, macs in zip(layers, medians, _macs(session, linked, layers), strict=True):
        rows.append(
            {
                "layer": layer.label,
                "operators": [{"index": i, "op": operators[i].name} for i in sorted(layer.operators)],
                "engine": layer.engine,
                "output": str(layer.node.outputs[0].spec) if layer.node and layer.node.outputs else None,
                "ms": 1e3 * median,
                "macs": macs,
                "gmacs_per_s": macs / median / 1e9 if macs else None,
            }
        )
    return rows


def _macs(session: Session, linked: LinkedModule, layers: Sequence[_Layer]) -> list[int]:
    """An operator's multiply-accumulates count for the heaviest of its layers."""
    main, *others = session.model.subgraphs
    subgraphs = [with_shapes(main, {i: linked.shape(i) for i in range(len(main.tensors))}), *others]
    heaviest: dict[tuple[int, Site], int] = {}
    for position in sorted(range(len(layers)), key=lambda position: _work(layers[position].node)):
        layer = layers[position]
        for index in layer.operators:
            heaviest[index, (0, index)] = position
        for site in layer.node.inlined if layer.node else ():
            heaviest[min(layer.operators), site] = position
    macs = [0] * len(layers)
    for (_, (number, index)), position in heaviest.items():
        macs[position] += count_macs(subgraphs[number], subgraphs[number].operators[index])
    return macs


def _work(node: Node | None) -> int:
    if node and isinstance(node.layer, Fused):
        return sum(map(work_of, node.layer.nodes))
    return work_of(node) if node else 0


def _layers(session: Session, linked: LinkedModule, part: LinkedStage) -> Iterator[_Layer]:
    """Each stage can run again by itself, since the module keeps whatever passes between stages."""
    match part:
        case LinkedGraph():
            part.compile_now(session)
            part.run(session, linked.tensors)
            for node, step in part.program.separate_steps():
                yield _Layer(node.layer.label, part.program.backend_of[node].name, node.operators, step, node)
        case LinkedEager(stage=stage):
            yield _Layer(
                stage.layer.label, "numpy", stage.operators, partial(part.run, session, linked.tensors)
            )
        case LinkedFallback():
            for piece in part.pieces:
                yield _Layer("Fallback", "litert", piece.operators, partial(piece.run, linked.tensors))


def _median_seconds(steps: Sequence[Step], seconds: float) -> list[float]:
    """Steps run in order, and not each over and over, so that they find the caches as in a real run."""
    passes: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(passes) < _FEWEST_PASSES or (len(passes) < _MOST_PASSES and time.perf_counter() < deadline):
        marks = [time.perf_counter()]
        for step in steps:
            step()
            marks.append(time.perf_counter())
        passes.append(marks)
    return [float(median) for median in np.median(np.diff(passes), axis=0)]
