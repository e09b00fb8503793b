"""Preparing a model must take time in proportion to its size. Calls are counted, as times are noisy."""

import cProfile
import pstats

import numpy as np
import pytest

from tests.support.models import ModelBuilder
from tfemu.runtime import arena
from tfemu.runtime.session import Session
from tfemu.runtime.settings import Settings


def _apply(b, code, x, *operands):
    b.op(code, [x, *operands], [y := b.tensor([], np.int8, 0.5)])
    return y


def chain(b, x, count):
    swap, flat, square = (b.constant(np.int32(values)) for values in ([1, 0], [64], [8, 8]))
    for _ in range(count // 6):
        turned = _apply(b, "RELU6", _apply(b, "TRANSPOSE", x, swap))
        x = _apply(b, "RESHAPE", _apply(b, "RESHAPE", _apply(b, "ADD", turned, x), flat), square)
        x = _apply(b, "RELU", x)
    return x


def merging_chain(b, x, count):
    for _ in range(count):
        x = _apply(b, "MUL", x, x)
    return x


def wide(b, x, count):
    swap = b.constant(np.int32([1, 0]))
    branches = [_apply(b, "RELU", _apply(b, "TRANSPOSE", x, swap)) for _ in range(count // 3)]
    for branch in branches:
        x = _apply(b, "ADD", x, branch)
    return x


def wide_join(b, x, count):
    return _apply(b, "CONCATENATION", *(_apply(b, "RELU", x) for _ in range(count)))


def model_of(form, count):
    b = ModelBuilder()
    return b.model([form(b, b.input([8, 8], np.int8, 0.5), count)])


def calls_to_prepare(model, preserve):
    with cProfile.Profile() as profile:
        Session(model, Settings(("numpy",), fallback=False, preserve_all_tensors=preserve)).link()
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("preserve", [False, True], ids=["outputs", "all tensors"])
@pytest.mark.parametrize("form", [chain, merging_chain, wide, wide_join])
def test_four_times_the_operators_take_about_four_times_the_work(form, preserve, monkeypatch):
    # Packing is quadratic within a batch, so even the small model must fill several.
    monkeypatch.setattr(arena, "_BATCH", 16)
    monkeypatch.setattr(arena, "_CARRIED", 4)
    calls_to_prepare(model_of(form, 6), preserve)  # Imports would count as work.
    small, large = (calls_to_prepare(model_of(form, n), preserve) for n in (90, 360))
    assert large < 4.3 * small
