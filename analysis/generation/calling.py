"""Calls of a model's signatures that share one set of weights, and copy a cache as seldom as they can."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from tfemu.analysis.comparison.engines import Emulator, Engine, LiteRT
from tfemu.parsers.content import stored_content
from tfemu.parsers.model import Array, Model
from tfemu.runtime.fallback.litert_model import FallbackJob, LiteRTModel
from tfemu.runtime.session import Session

Caller = Callable[[int, Sequence[Array]], list[Array]]
"""Takes a subgraph and its inputs. The outputs hold only until that subgraph's next call."""


def open_signatures(engine: Engine, model: Model) -> Caller:
    if isinstance(engine, Emulator):
        return partial(call_in_place, Session(model, replace(engine.settings, overwrite_inputs=True)))
    litert = LiteRTModel(bytes(stored_content(model)), engine.kernels) if isinstance(engine, LiteRT) else None
    opened = cache(lambda number: engine.open(model, number, model.subgraphs[number]))

    def call(number: int, inputs: Sequence[Array]) -> list[Array]:
        subgraph = model.subgraphs[number]
        feeds = dict(zip(subgraph.inputs, inputs, strict=True))
        if litert:
            return litert.run(FallbackJob(number, feeds, subgraph.outputs))
        shown = opened(number)(feeds, subgraph.outputs)
        return [shown[index] for index in subgraph.outputs]

    return call


def call_in_place(session: Session, number: int, inputs: Sequence[Array]) -> list[Array]:
    subgraph = session.model.subgraphs[number]
    linked = session.link(number, [array.shape for array in inputs])
    for index, array in zip(subgraph.inputs, inputs, strict=True):
        linked.tensors[index][...] = array  # NumPy skips the copy of an array onto itself.
    linked.run(session)
    return [linked.tensors[index] for index in subgraph.outputs]
