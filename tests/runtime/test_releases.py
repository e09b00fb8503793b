"""What tfemu says of the installed LiteRT is so, whichever release that is."""

import numpy as np
import pytest

from tests.operators.cases import Case, In, Out, ints
from tests.support.oracle import run_litert, run_tfemu
from tfemu.parsers.options import ReducerOptions
from tfemu.parsers.reader import read_model
from tfemu.runtime.fallback import releases


def summing(*codes):
    output = Out(codes[0], 3.7, 5) if codes else Out()
    return Case("SUM", [In((3, 37), *codes), ints([-1])], output, ReducerOptions()).build(runs=1)


def test_a_difference_is_named_exactly_where_there_is_one():
    content, runs = summing(np.int8, 0.1, -20)
    is_equal = np.array_equal(run_litert(content, *runs), run_tfemu(content, *runs))
    assert is_equal == (releases.differences_from_oracle(read_model(content)) == [])


@pytest.mark.parametrize(
    ("release", "codes", "count"), [("2.3", (np.int8, 0.1), 1), ("2.3", (), 0), ("2.4", (np.int8, 0.1), 0)]
)
def test_only_older_releases_and_quantised_sums_get_a_note(release, codes, count, monkeypatch):
    monkeypatch.setattr(releases, "installed_release", lambda: release)
    assert len(releases.differences_from_oracle(read_model(summing(*codes)[0]))) == count
