import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.graphs import Sketch, after, constant, labels, stage
from tfemu.delegate.layers.elementwise import Binary, BinaryOp, Clamp, Requantize
from tfemu.delegate.layers.movement import ChannelShuffle, Concat, Pad, Reshape, Slice, Tile, Transpose

TO_NCHW, TO_NHWC = Transpose((0, 3, 1, 2)), Transpose((0, 2, 3, 1))
ADD, MUL, RELU = Binary(BinaryOp.ADD), Binary(BinaryOp.MUL), Clamp(0, np.inf)
IMAGE = (2, 3, 5, 4)


def cancelled(graph):
    return after("cancel_transposes", graph)


def test_transposes_cancel_through_elementwise_layers_with_broadcast_operands():
    s = Sketch()
    x = s.add(ADD, s.add(TO_NCHW, s.input(IMAGE)), s.random((4, 1, 5)))
    x = s.add(MUL, s.add(MUL, x, s.input((4, 1, 1))), constant(2))
    assert labels(cancelled(s.graph(s.add(TO_NHWC, x)))) == ["Add", "Reshape", "Mul", "Mul"]


def test_they_cancel_through_a_function_between_reshapes():
    s = Sketch()
    x = s.chain(s.input((2, 1, 5, 4)), TO_NCHW, Reshape((2, 4, 5)))
    y = s.add(MUL, x, s.add(RELU, s.add(ADD, x, constant(2))))
    assert labels(cancelled(s.graph(s.chain(y, Reshape((2, 4, 1, 5)), TO_NHWC)))) == ["Add", "Clamp", "Mul"]


def test_they_cancel_through_movement_layers():
    s = Sketch()
    a, b = (s.add(TO_NCHW, s.input(IMAGE)) for _ in "ab")
    x = s.add(Pad(((0, 0), (0, 0), (1, 2), (0, 3))), s.add(Concat(1), a, b), constant(7))
    cut = Slice((range(2), range(1, 7), range(5, 0, -2), range(8)))
    y = s.chain(x, cut, ChannelShuffle(2, 1), Tile((1, 1, 2, 1)), TO_NHWC)
    assert labels(cancelled(s.graph(y))) == ["Concat", "Pad", "Slice", "ChannelShuffle", "Tile"]


def test_a_residual_block_loses_all_its_transposes():
    s = Sketch()
    x = s.chain(s.convolve(s.input(IMAGE, np.int8)), TO_NCHW, Clamp(0, 127))
    branch = s.add(TO_NCHW, s.convolve(s.add(TO_NHWC, x)))
    y = s.convolve(s.add(TO_NHWC, s.add(ADD, x, branch)))
    assert labels(cancelled(s.graph(y))) == ["Convolution", "Clamp", "Convolution", "Add", "Convolution"]


def test_an_output_in_the_middle_gets_its_own_transpose():
    s = Sketch()
    x = s.chain(s.input(IMAGE), TO_NCHW, RELU)
    assert labels(cancelled(s.graph(x, s.add(TO_NHWC, x)))) == ["Clamp", "Transpose"]


def test_they_cancel_through_reshapes_and_a_join():
    s = Sketch()
    heads = [s.chain(s.input((1, n, n, 4)), TO_NCHW, Reshape((1, 4, n * n))) for n in (2, 3)]
    y = s.chain(s.add(Concat(2), *heads), Transpose((0, 2, 1)))
    transposes = [node for node in cancelled(s.graph(y)).nodes if isinstance(node.layer, Transpose)]
    for node in transposes:
        assert [size for size in node.output.shape if size > 1] == list(node.inputs[0].shape[1:])


def test_a_pair_alone_leaves_a_copy_of_the_input():
    s = Sketch()
    assert labels(cancelled(s.graph(s.chain(s.input(IMAGE), TO_NCHW, TO_NHWC)))) == ["Reshape"]


def test_a_scale_for_each_channel_holds_them_apart():
    s = Sketch()
    graph = s.graph(
        s.chain(s.input(IMAGE, np.int8), TO_NCHW, Requantize(0, stage([0.5, 1, 2, 3, 4])), TO_NHWC)
    )
    assert cancelled(graph) is graph


def test_a_transpose_never_moves_onto_more_elements():
    s = Sketch()
    graph = s.graph(s.chain(s.input(IMAGE), TO_NCHW, Tile((1, 2, 2, 2))))
    assert cancelled(graph) is graph


SHAPES = [(2, 3, 4, 1), (6, 1, 2, 2), (1, 2, 2, 6), (4, 3, 2, 1), (2, 2, 2, 3)]


@given(
    st.lists(
        st.one_of(
            st.permutations(range(4)).map(tuple).map(Transpose),
            st.sampled_from([*map(Reshape, SHAPES), RELU]),
        ),
        min_size=3,
        max_size=7,
    )
)
def test_any_chain_keeps_its_result_and_gains_no_transpose(layers):
    s = Sketch()
    graph = s.graph(s.chain(s.input(SHAPES[0]), *layers))
    assert labels(cancelled(graph)).count("Transpose") <= labels(graph).count("Transpose")
