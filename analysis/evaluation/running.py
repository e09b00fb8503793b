"""Running samples on an engine. State lasts through a sample's steps, and no longer."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache

from tfemu.analysis.comparison.engines import Engine, Run
from tfemu.analysis.comparison.exposing import without_padding
from tfemu.analysis.comparison.frames import Steps
from tfemu.analysis.comparison.tracing import guarded
from tfemu.analysis.comparison.twins import Twin
from tfemu.analysis.generation.feedback import Feedback
from tfemu.errors import RunError
from tfemu.parsers.inputs.ports import entry_subgraph, input_ports, output_ports
from tfemu.parsers.model import Array
from tfemu.parsers.reader import read_model
from tfemu.runtime.fallback.isolation import Crash

Outputs = list[list[Array]]
"""For each step, the outputs in the model's order."""

_MODELS_KEPT = 3  # Two sides and a feature model.
_thread = threading.local()
model_of = lru_cache(maxsize=_MODELS_KEPT)(read_model)


def run_side(
    side: Engine | Twin, content: bytes, signature: str | None, fed: Feedback | None, samples: Sequence[Steps]
) -> list[Outputs | str]:
    """Return each sample's outputs, or why it has none. A twin stores them in its own types."""
    model = model_of(content)
    number = entry_subgraph(model, signature)
    if not isinstance(side, Twin):
        return _run(side, content, number, fed, samples)
    subgraph, theirs = model.subgraphs[number], model_of(side.content).subgraphs[side.number]
    order = [theirs.outputs.index(side.outputs[index]) for index in subgraph.outputs]
    if fed:
        sources = {
            theirs.inputs.index(side.inputs[subgraph.inputs[a]]): order[b] for a, b in fed.sources.items()
        }
        twin = model_of(side.content)
        fed = Feedback(input_ports(twin, signature), output_ports(twin, signature), sources)
    converted = [[side.inputs_for(subgraph, inputs) for inputs in steps] for steps in samples]
    return [
        result if isinstance(result, str) else [[outputs[at] for at in order] for outputs in result]
        for result in _run(side.engine, side.content, side.number, fed, converted)
    ]


def _run(
    engine: Engine, content: bytes, number: int, fed: Feedback | None, samples: Sequence[Steps]
) -> list[Outputs | str]:
    try:
        return list(guarded(run_apart, engine, content, number, fed, samples))
    except RunError as error:
        if len(samples) == 1:
            return [f"{engine.name} {error}" if isinstance(error, Crash) else str(error)]
    return [result for steps in samples for result in _run(engine, content, number, fed, [steps])]


def run_apart(
    engine: Engine, content: bytes, number: int, fed: Feedback | None, samples: Sequence[Steps]
) -> list[Outputs]:
    """Run samples that have nothing to do with each other."""
    subgraph, restart = model_of(content).subgraphs[number], _opened(engine, content, number)
    results: list[Outputs] = []
    for steps in samples:
        run, outputs = restart(), Outputs()
        for arrays in steps:
            inputs = fed.fed(arrays, outputs[-1]) if fed and outputs else arrays
            shown = run(dict(zip(subgraph.inputs, inputs, strict=True)), subgraph.outputs)
            cleared = without_padding(subgraph, shown)
            outputs.append([cleared[index] for index in subgraph.outputs])
        results.append(outputs)
    return results


def _opened(engine: Engine, content: bytes, number: int) -> Callable[[], Run]:
    """Each thread keeps its last few models open."""
    opened: list[tuple[object, Callable[[], Run]]] = vars(_thread).setdefault("opened", [])
    key = engine, content, number
    restart = next((each for held, each in opened if held == key), None)
    if restart is None:
        restart = engine.open_restartable(model_of(content), number)
        opened[:] = [*opened[1 - _MODELS_KEPT :], (key, restart)]
    return restart
