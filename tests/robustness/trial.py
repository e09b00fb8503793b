"""Takes a damaged model everywhere that a user would, and tells what broke the promise of a clear error."""

import random
import re
import tempfile
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

import tfemu
from tests.robustness import values
from tests.robustness.capped import Hang, run_capped, time_cap
from tests.robustness.edits import edit_model
from tests.robustness.originals import draw_original
from tests.runtime.jit.fences import Fences
from tests.support.cli import run_cli
from tests.support.oracle import BACKEND_ORDERS
from tfemu.analysis.report.formats import RENDERERS
from tfemu.delegate.targets import TARGET_NAMES
from tfemu.parsers.inputs.random import random_array
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model
from tfemu.runtime.fallback.isolation import Crash

# With limits this low, any cost that they fail to bound runs into the caps.
LOW_LIMITS = {
    "TFEMU_MAX_TENSOR_BYTES": str(8 << 20),
    "TFEMU_MAX_ARENA_BYTES": str(64 << 20),
    "TFEMU_MAX_WORK": str(2 * 10**9),
    "TFEMU_MAX_LOOP_ITERATIONS": "2000",
    "TFEMU_MAX_FALLBACK_SECONDS": "10",
}
STEP_SECONDS = 5
_COMMANDS = ["inspect", "report", "run --backends numpy", "run --backends numpy --json"]
_NAMES_A_PLACE = re.compile(r"operator|tensor|subgraph|signature|input|the model", re.IGNORECASE)


@dataclass
class Tally:
    outcomes: Counter = field(default_factory=Counter)
    findings: list = field(default_factory=list)

    def __add__(self, other):
        return Tally(self.outcomes + other.outcomes, self.findings + other.findings)


def damaged_model(seed):
    """Return a description, the bytes, and the inputs of the sound original."""
    rng = random.Random(seed)
    name, content, inputs = draw_original(rng)
    model, edits = read_model(content), []
    for _ in range(rng.choice([1, 1, 1, 2, 2, 3])):
        model, edit = edit_model(rng, model)
        edits.append(edit)
    return f"{name} with {', '.join(edits)}", write_model(model), inputs


def report_on(model, rng):
    tfemu.report(model).to_dict()
    report = tfemu.report(model, targets=TARGET_NAMES)
    RENDERERS[rng.choice([name for name in RENDERERS if name not in ("overlay", "header")])](report)


def invoke(model, rng, inputs, fenced=False, **choices):
    """Run twice: on inputs that suit the original, and then with extreme values among them."""
    interpreter, main = tfemu.Interpreter(model_content=model, **choices), model.subgraphs[0]
    fences = Fences(at_end=rng.random() < 0.7)
    if fenced:
        interpreter._session.settings = replace(interpreter._session.settings, allocator=fences)
    interpreter.allocate_tensors()
    fed = {index: _input(main.tensors[index], inputs[n : n + 1]) for n, index in enumerate(main.inputs)}
    for _ in range(2):
        for index, array in fed.items():
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        for detail in interpreter.get_output_details():
            interpreter.get_tensor(detail["index"])
        fed = {i: values.changed_array(rng, a) if rng.random() < 0.6 else a for i, a in fed.items()}
    interpreter.execution_plan()
    fences.check()


def _input(tensor, originals):
    for array in originals:
        if array.dtype == tensor.dtype and array.size:
            return np.resize(array, tensor.shape)
    return random_array(tensor, np.random.default_rng(0))


def use_model(content, rng, inputs=()):
    """Return what came of each step, and a line for each that ended in anything but a clear error."""
    tally = Tally()
    model = attempt(tally, "read", read_model, content)
    if model is None:
        return tally
    attempt(tally, "report", report_on, model, rng)
    for name, backends in BACKEND_ORDERS.items():
        choices = {"backends": backends, "num_threads": rng.choice([1, 1, 1, 3])}
        attempt(tally, name, invoke, model, rng, inputs, fenced=rng.random() < 0.5, **choices)
    if rng.random() < 0.3:
        attempt(tally, "target", invoke, model, rng, inputs, target=rng.choice(TARGET_NAMES))
    elif rng.random() < 0.2 and (count := len(model.subgraphs[0].operators)):
        attempt(tally, "LiteRT", invoke, model, rng, inputs, force_cpu=range(count), backends=["numpy"])
    elif rng.random() < 0.3:
        attempt(tally, "command", run_command, rng.choice(_COMMANDS), content)
    return tally


def run_command(command, content):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        path.write_bytes(content)
        outcome = run_cli(*command.split(), path)
    if outcome.status not in (0, 1):
        assert "a bug" not in outcome.stderr, outcome.stderr
        raise tfemu.Error(outcome.stderr)


def attempt(tally, step, function, *arguments, **keywords):
    try:
        with time_cap(STEP_SECONDS), warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", UserWarning)
            result = function(*arguments, **keywords)
    except (Exception, Hang) as error:
        # A fault in the file's structure may lie in no operator or tensor.
        clear = isinstance(error, tfemu.Error) if step == "read" else is_clear(error)
        tally.outcomes[step, "error" if clear else "fault"] += 1
        if not clear:
            tally.findings.append(f"{step}: {_summary(error)}")
        return None
    tally.outcomes[step, "result"] += 1
    return result


def is_clear(error):
    """Running out of memory under the low limits shows an allocation that they miss."""
    named = _NAMES_A_PLACE.search(str(error))
    return isinstance(error, tfemu.Error) and bool(named) and not isinstance(_root(error), MemoryError)


def _root(error):
    return _root(error.__cause__) if error.__cause__ else error


def _summary(error):
    frames = [f for f in traceback.extract_tb(_root(error).__traceback__) if "tfemu" in f.filename]
    places = " < ".join(f"{'/'.join(Path(f.filename).parts[-2:])}:{f.lineno}" for f in frames[:-4:-1])
    return f"{type(error).__name__} at {places}: {str(error)[:200]}"


def _try_seeds(seeds):
    total = Tally()
    for seed in seeds:
        description, content, inputs = damaged_model(seed)
        tally = use_model(content, random.Random(seed), inputs)
        total += Tally(tally.outcomes, [f"seed {seed} ({description}), {each}" for each in tally.findings])
    return total


def try_seeds(seeds):
    """Try the damaged models in one child. If it dies, halve them until the one at fault is alone."""
    try:
        return run_capped(_try_seeds, seeds, environment=LOW_LIMITS, seconds=60 + 2 * len(seeds))
    except Crash as crash:
        if len(seeds) == 1:
            return Tally(findings=[f"seed {seeds[0]} ({damaged_model(seeds[0])[0]}): {crash}"])
    middle = len(seeds) // 2
    return try_seeds(seeds[:middle]) + try_seeds(seeds[middle:])
