"""How the accelerator's log and outputs become an answer."""

import pytest

from tests.delegate.targets.gpu.expressions import const, f32, op, pattern
from tests.support.cli import run_cli
from tfemu.analysis.confirmation import gpu
from tfemu.analysis.confirmation.answer import Answer
from tfemu.analysis.confirmation.child import Attempt
from tfemu.analysis.confirmation.values import how_wrong, seeded_inputs
from tfemu.parsers.writer import write_model

MODEL = pattern(op("NEG", op("ZEROS_LIKE", op("NEG", f32(4))))).model
RIGHT = seeded_inputs(MODEL)
LOADED = "The model is loaded.\n"
SPLIT = "1 operations will run on the GPU, and the remaining 2 operations will run on the CPU.\n"
FINE, FAILS = Attempt(RIGHT, None, LOADED), Attempt(None, "Failed to modify graph", "")


class Replay:
    """Gives the CPU's outputs, then the GPU's attempt, then the same attempt on the CPU."""

    def __init__(self, *attempts):
        self._attempts = iter(attempts)

    def attempt(self, *_):
        return next(self._attempts)


@pytest.mark.parametrize(
    ("attempts", "answer"),
    [
        ([FINE], Answer(computed=True, count_on_cpu=0)),
        ([Attempt(RIGHT, None, SPLIT + LOADED)], Answer(computed=True, count_on_cpu=2)),
        (
            [Attempt([RIGHT[0] * 0], None, LOADED)],
            Answer(wrong="output 0 is off by 1 of its peak", computed=True, count_on_cpu=0),
        ),
        (
            [Attempt(RIGHT, None, f"E0000 a.cc:1] Validation error: bad WGSL\n{LOADED}")],
            Answer(failure="a shader does not compile: bad WGSL"),
        ),
        (
            [Attempt(None, "Failed", "Failed to create DelegateKernelLiteRt: Shape mismatch; more\n"), FINE],
            Answer(failure="Shape mismatch"),
        ),
        ([FAILS, FINE], Answer(failure="Failed to modify graph")),
        ([FAILS, FAILS], None),
        ([Attempt(None, "Unsupported type", SPLIT + LOADED), FAILS], Answer(count_on_cpu=2)),
    ],
)
def test_answers(attempts, answer):
    assert gpu.ask_with(MODEL, "fp32", RIGHT, how_wrong, Replay(FINE, *attempts)) == answer


def test_the_report_asks_the_gpu_or_says_why_it_cannot(tmp_path):
    path = tmp_path / "wrong.tflite"
    path.write_bytes(write_model(pattern(op("ADD", f32(3, 4), const(f32(3, 4)))).model))
    (report,) = run_cli("report", path, "--target", "gpu", "--confirm", "--json").json["targets"]
    confirmation = report["confirmation"]
    assert confirmation["why_not"] == gpu.missing()
    assert bool(confirmation["wrong_values"]) == (gpu.missing() is None)
    assert confirmation["disagreements"] == []
