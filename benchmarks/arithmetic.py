"""Times each target's arithmetic against the default, on jit: `python benchmarks/arithmetic.py MODEL...`.

"own" has tfemu compute every operator with the target's arithmetic, which is the cost of the emulation.
"placed" follows the target's placement too, and "LiteRT" is the share of that spent in the fallback.
A time is the least CPU time of this thread in any run, with the sides taking turns.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from tfemu.delegate.targets import find_target
from tfemu.delegate.targets.precision import arithmetic_for
from tfemu.errors import Unsupported
from tfemu.parsers.inputs.random import random_inputs
from tfemu.parsers.model import Model
from tfemu.parsers.reader import read_model
from tfemu.runtime.fallback.stage import LinkedFallback
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings
from tfemu.runtime.targeting import settings_for

TARGETS = "xnnpack,tflite-micro,tflite-runtime,ethos-u55"
Run = Callable[[], object]


def prepared(model: Model, settings: Settings) -> tuple[Run, Run]:
    """Return a whole run, and one of only what falls back."""
    session = Session(model, settings)
    session.call(0, random_inputs(model, 0, None))
    linked = session.latest(0)
    assert linked
    stages = [stage for stage in linked.stages if isinstance(stage, LinkedFallback)]
    return partial(linked.run, session), lambda: [stage.run(session, linked.tensors) for stage in stages]


def least_times(runs: Sequence[Run], seconds: float) -> list[float]:
    least, end = [float("inf")] * len(runs), time.thread_time() + seconds
    while time.thread_time() < end:
        # The second of two runs in a row finds its own weights in the cache.
        for position in sorted(2 * [*range(len(runs))]):
            start = time.thread_time()
            runs[position]()
            least[position] = min(least[position], time.thread_time() - start)
    return least


def measure(model: Model, default: Run, target: str, seconds: float) -> tuple[float, str]:
    """Return the ratio for the arithmetic alone, and the row's text."""
    runs = [default, prepared(model, Settings(arithmetic=arithmetic_for(find_target(target))))[0]]
    with suppress(Unsupported):
        runs += prepared(model, settings_for(model, target))
    base, own, *placed = least_times(runs, seconds)
    text = f"{base * 1e3:9.3f} ms  own {own / base:5.2f}"
    if placed:
        text += f"  placed {placed[0] / base:6.2f}  LiteRT {placed[1] / placed[0]:4.0%}"
    return own / base, text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--targets", default=TARGETS)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each model and target")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    ratios: dict[str, list[float]] = {target: [] for target in arguments.targets.split(",")}
    for path in arguments.models:
        model = read_model(path)
        default, _ = prepared(model, Settings())
        for target, found in ratios.items():
            ratio, text = measure(model, default, target, arguments.seconds)
            found.append(ratio)
            print(f"{path.stem:40} {target:15} {text}", flush=True)
    for target, found in ratios.items():
        print(f"{target}: own {geometric_mean(found):.2f} as a geometric mean, {max(found):.2f} at worst")


if __name__ == "__main__":
    main()
