"""The operators and versions that tflite-runtime 2.14 registers, against the real package."""

import pytest

from tests.delegate.targets.agreement import all_probes, contents, python_with
from tests.delegate.targets.oracle import ask
from tests.delegate.targets.probe import at_version
from tests.delegate.targets.recordings import assert_recording_is_true, differing, recorded
from tfemu.analysis.confirmation.answer import Answer


def version_probes():
    """Return a probe of each operator at each version, whether or not that exists."""
    firsts = {each.label.split()[0]: each for each in reversed(all_probes())}
    return [at_version(each, version) for each in firsts.values() for version in range(1, 12)]


def test_every_version_as_recorded():
    cases = version_probes()
    kept = recorded("tflite-runtime", cases)
    assert sum(answer.count_on_cpu for answer in kept) > 900
    assert differing("tflite-runtime", cases, kept) == []


@pytest.mark.slow
def test_the_recording():
    cases = version_probes()
    registered = ask("tflite-runtime", contents(cases), python=python_with("tflite-runtime"))
    assert_recording_is_true(
        "tflite-runtime", cases, [Answer(count_on_cpu=int(not each.value)) for each in registered]
    )
