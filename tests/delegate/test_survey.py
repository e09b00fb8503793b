import numpy as np
import pytest

from tests.support.graphs import labels
from tests.support.models import ModelBuilder
from tfemu.delegate.lowering.walk import join
from tfemu.delegate.survey import survey
from tfemu.errors import ModelError
from tfemu.parsers.options import PackOptions
from tfemu.runtime.kernels.backend import evaluate


def tile(b, x, multiples, stored=()):
    """Add a TILE. Its multiples are a tensor's index, or a list."""
    multiples = b.constant(np.int32(multiples)) if isinstance(multiples, list) else multiples
    b.op("TILE", [x, multiples], [y := b.tensor(stored, np.float32)])
    return y


def test_a_composition_has_its_operators_inputs_and_outputs():
    b = ModelBuilder()
    parts = [b.input([2, 3], np.float32) for _ in range(2)]
    b.op("PACK", parts, [y := b.tensor([], np.float32)], PackOptions(2, 1))
    found = survey(b.model([y]), 0, evaluate)
    pack = found.compositions[0]
    assert pack.labels == labels(join([pack], [pack.outputs[y]])) == ["Reshape", "Reshape", "Concat"]
    assert (list(pack.inputs), pack.outputs[y].shape) == (parts, (2, 2, 3))
    assert all(node.origins == {0} for node in pack.nodes)


def test_a_composition_is_refused_whole():
    b = ModelBuilder()
    operands = [b.input([2], np.int32) for _ in range(2)]
    # The wrong type of its output shows only once all its layers are made.
    b.op("FLOOR_DIV", operands, [x := b.tensor([2], np.float32)])
    y = tile(b, x, [2])
    found = survey(b.model([y]), 0, evaluate)
    assert list(found.refusals) == [0]
    rest = join(found.compositions.values(), [found.values[y]])
    assert (labels(rest), rest.inputs) == (["Tile"], (found.values[x],))


def test_shape_arithmetic_folds_for_the_given_input_shape():
    b = ModelBuilder()
    x = b.input([1, 1], np.float32)
    b.op("SHAPE", [x], [shape := b.tensor([2], np.int32)])
    y = tile(b, x, shape)
    found = survey(b.model([y]), 0, evaluate, {x: (2, 3)})
    assert found.compositions[0].is_folded
    assert found.is_certain(1)
    assert found.values[y].shape == (4, 9)


def test_a_stored_shape_that_differs_warns_only_where_it_starts():
    b = ModelBuilder()
    y = tile(b, tile(b, b.input([2, 3], np.float32), [2, 2], stored=[6, 4]), [1, 1], stored=[6, 4])
    assert survey(b.model([y]), 0, evaluate).shape_warnings() == {
        0: "tensor 2 has the shape [4, 6], but the file stores [6, 4]"
    }


def test_what_follows_a_refusal_is_lowered_on_a_guess():
    b = ModelBuilder()
    b.op("Mystery", [b.input([2], np.float32)], [x := b.tensor([2], np.float32)])
    found = survey(b.model([tile(b, x, [2])]), 0, evaluate)
    assert "no lowering" in found.refusals[0]
    assert 1 in found.compositions
    assert not found.is_certain(1)


def test_an_operator_can_be_refused_from_outside():
    b = ModelBuilder()
    found = survey(b.model([tile(b, b.input([2], np.float32), [2])]), 0, evaluate, refused={0: "no tiles"})
    assert (found.refusals, found.compositions) == ({0: "no tiles"}, {})


def test_an_operator_that_needs_data_waits_and_a_wrong_guess_after_it_is_no_error():
    b = ModelBuilder()
    x = tile(b, b.input([2, 3], np.float32), b.input([2], np.int32))
    found = survey(b.model([tile(b, x, [2, 2])]), 0, evaluate)
    assert (found.refusals, found.compositions) == ({}, {})
    assert x in found.guessed


def test_an_invalid_operator_with_certain_shapes_is_named():
    b = ModelBuilder()
    with pytest.raises(ModelError, match=r"operator 0 \(TILE\): it has 1 multiples"):
        survey(b.model([tile(b, b.input([2, 3], np.float32), [2])]), 0, evaluate)
