"""Which engine runs each operator, as `Interpreter.execution_plan` reports it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tfemu.delegate.arithmetic import ON_LITERT, Arithmetic
from tfemu.delegate.graph import Node, Site
from tfemu.delegate.layers.control import ControlFlow
from tfemu.errors import Error
from tfemu.parsers.calls import called_subgraphs
from tfemu.runtime.backend import Backend
from tfemu.runtime.fallback.stage import LinkedFallback
from tfemu.runtime.linking import LinkedModule
from tfemu.runtime.program import open_backends
from tfemu.runtime.session import Session
from tfemu.runtime.stages import LinkedEager, LinkedGraph


class _Use(NamedTuple):
    engine: str
    layers: Sequence[str] = ()
    reason: str | None = None


def execution_plan(session: Session, entries: Sequence[int]) -> list[dict[str, Any]]:
    """Return a row for each operator that running these subgraphs can reach."""
    subgraphs, reached = session.model.subgraphs, list(entries)
    # An operator whose shapes only a run can tell is not linked yet. It is likely to start on numpy.
    likely = _Use("numpy" if "numpy" in session.settings.backends else "jit")
    uses: dict[Site, _Use] = {}
    for number in reached:  # The list grows as callees are found.
        if number in entries or (number, 0) not in uses:
            with suppress(Error):
                uses |= _uses_in(session, session.latest(number) or session.link(number))
        for index, operator in enumerate(subgraphs[number].operators):
            caller = uses.setdefault((number, index), likely)
            for callee in sorted(set(called_subgraphs(operator)).difference(reached)):
                reached.append(callee)
                if caller.engine == "litert":
                    uses |= {(callee, i): caller for i in range(len(subgraphs[callee].operators))}
    return [
        {
            "subgraph": number,
            "index": index,
            "op": subgraphs[number].operators[index].name,
            **use._asdict(),
            "reason": session.settings.on_cpu.get((number, index)) if use.engine != "litert" else use.reason,
            "layers": list(use.layers),
            "arithmetic": _arithmetic(session, number, index, use).to_dict(),
        }
        for (number, index), use in sorted(uses.items())
    ]


def _arithmetic(session: Session, number: int, index: int, use: _Use) -> Arithmetic:
    if use.engine == "litert":
        return ON_LITERT
    return session.settings.arithmetic_at((number, index)).for_operator(
        session.model.subgraphs[number], index
    )


def _uses_in(session: Session, linked: LinkedModule) -> dict[Site, _Use]:
    number = linked.module.subgraph
    uses = {(number, index): _Use("folded", labels) for index, labels in linked.module.folded.items()}
    for part in linked.stages:
        match part:
            case LinkedGraph():
                uses |= _in_graph(session, number, part)
            case LinkedEager():
                uses[number, part.stage.operators[0]] = _Use("numpy", [part.stage.layer.label])
            case LinkedFallback():
                for piece in part.pieces:
                    where = f"it runs on LiteRT's {piece.kernels.label} kernels"
                    for index in piece.operators:
                        uses[number, index] = _Use("litert", reason=f"{part.reasons[index]}; {where}")
    return uses


def _in_graph(session: Session, number: int, part: LinkedGraph) -> dict[Site, _Use]:
    # The rows tell what runs the stage for good, so it waits no longer for its code.
    part.compile_now(session)
    engines = defaultdict(set)
    for node, backend in _choices(part.program.graph.nodes, open_backends(session.settings)):
        for site in (*((number, index) for index in node.operators), *node.inlined):
            engines[site].add(backend.name)
    labelled = part.stage.labels.items()
    return {site: _Use("+".join(sorted(engines[site])) or "folded", labels) for site, labels in labelled}


def _choices(nodes: Iterable[Node], backends: Sequence[Backend]) -> Iterator[tuple[Node, Backend]]:
    for node in nodes:
        yield node, next(backend for backend in backends if backend.accepts(node))
        for graph in node.layer.graphs if isinstance(node.layer, ControlFlow) else ():
            yield from _choices(graph.nodes, backends)
