"""Every rewrite is offered every operator of every pattern, and LiteRT's reference kernels judge."""

import zlib
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

from scripts import rewrites
from tests.delegate.rewrites import arithmetic, movement  # noqa: F401 (they register their patterns)
from tests.delegate.rewrites.drawing import Drawing
from tests.delegate.rewrites.patterns import PATTERNS
from tests.support.oracle import run_litert
from tfemu.analysis.fixing.emulator import ReferenceEmulator
from tfemu.analysis.fixing.patch_proof import PatchProver
from tfemu.delegate.rewrites.catalog import REWRITES
from tfemu.delegate.rewrites.core.builder import make_patch
from tfemu.delegate.rewrites.core.draft import ModelDraft
from tfemu.delegate.rewrites.core.rewrite import Declined
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model
from tfemu.runtime.inference import infer_shapes

LEAST_SEEDS, MOST_SEEDS = 4, 60


def patches_of(draft):
    for op in list(draft.ops):
        for rewrite in REWRITES:
            with suppress(Declined):
                yield make_patch(rewrite, draft, op)


def assert_close(got, expected, patch, outputs):
    for ours, theirs, wire in zip(got, expected, outputs * 2, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if patch.steps is None:
            np.testing.assert_array_equal(ours, theirs)
        elif theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())
        else:
            assert np.abs(ours.astype(int) - theirs).max() <= (patch.steps if wire.quantization else 0)


def try_pattern(name, seed):
    """Return the names of the rewrites that applied."""
    drawing = Drawing([zlib.crc32(name.encode()), seed])
    model = drawing.finish(PATTERNS[name][0](drawing))
    runs = drawing.sample(), drawing.sample(extra_batch=2)
    try:
        expected = run_litert(write_model(model), *runs)
    except RuntimeError:
        return []  # LiteRT has no kernel for this draw.
    whole, applied = ModelDraft(model, ReferenceEmulator()), []
    main = whole.drafts[0]
    for patch in patches_of(main):
        # The search drops a patch that rounds too far, but an exact one must never need that.
        if patch.steps is not None and not PatchProver().check(patch).holds:
            continue
        edit = patch.apply()
        try:
            content = write_model(whole.export().model)
            assert_close(run_litert(content, *runs), expected, patch, main.outputs)
            assert all(
                tensor.stored_shape is None
                for tensor in infer_shapes(read_model(content)).subgraphs[0].tensors
            )
            assert patch.rewrite.name in applied or seed > 0 or PatchProver().check(patch).holds
        except Exception as error:
            error.add_note(f"seed {seed}: {patch.rewrite.name} made {patch.body} of {patch.replaced}")
            raise
        main.undo(edit)
        applied.append(patch.rewrite.name)
    return applied


@pytest.mark.parametrize("name", PATTERNS)
def test_rewrites_keep_the_results_of_litert(name):
    applied, wanted = Counter(), PATTERNS[name][1]
    for seed in range(MOST_SEEDS):
        applied.update(try_pattern(name, seed))
        if seed + 1 >= LEAST_SEEDS and all(applied[each] >= 2 for each in wanted):
            return
    pytest.fail(f"too rarely applied: {[each for each in wanted if applied[each] < 2]}")


@pytest.mark.slow
@pytest.mark.parametrize("name", PATTERNS)
def test_rewrites_keep_the_results_on_many_more_seeds(name):
    assert [each for seed in range(MOST_SEEDS, MOST_SEEDS + 25) for each in try_pattern(name, seed)]


def test_every_rewrite_has_a_pattern():
    assert {each for _, names in PATTERNS.values() for each in names} == {each.name for each in REWRITES}


def test_the_page_of_rewrites_is_current():
    assert rewrites.PAGE.read_text(encoding="utf-8") == rewrites.render()
