from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import ModelT

from tests.parsers.samples import branching_model, dense_model, exotic_model, litert, litert_outputs, plain
from tests.support.corpus import corpus_model, corpus_models
from tests.support.models import ModelBuilder
from tfemu.parsers import writer
from tfemu.parsers.model import BlockQuantization
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model


def address(view):
    return np.frombuffer(view, np.uint8).ctypes.data


@pytest.fixture(params=["inline", "trailing"])
def weights_place(request, monkeypatch):
    if request.param == "trailing":
        monkeypatch.setattr(writer, "_INLINE_BYTES", 0)


@pytest.mark.usefixtures("weights_place")
@pytest.mark.parametrize("make", [dense_model, branching_model, exotic_model])
def test_everything_is_kept_and_buffers_are_aligned(make):
    model = read_model(write_model(make()))
    assert plain(model) == plain(make())
    for tensor in model.subgraphs[0].tensors:
        assert not tensor.data or (address(tensor.data) - address(model.source)) % 16 == 0


@pytest.mark.usefixtures("weights_place")
def test_litert_runs_a_signature():
    run = litert(write_model(dense_model())).get_signature_runner("main")
    assert run(x=np.int8([[4, 4, 4, 3]]))["y"].tolist() == [[6, 10]]


@pytest.mark.parametrize("form", [{"block_shape": (1, 2)}, {"axes": (0, 1)}])
def test_other_forms_of_block_quantisation_are_kept(form):
    b = ModelBuilder()
    scales, codes = b.constant(np.float32([1])), b.constant(np.int8([[1, 2]]))
    blocks = BlockQuantization(scales, -1, 0, **form)
    b.tensors[codes] = replace(b.tensors[codes], block_quantization=blocks)
    assert read_model(b.build([codes])).subgraphs[0].tensors[codes].block_quantization == blocks


def test_a_shared_buffer_is_written_once():
    b = ModelBuilder()
    first = b.constant(np.ones(1000, np.int8))
    content = b.build([first, b.add_tensor(b.tensors[first])])
    assert len(write_model(read_model(content))) == len(content) < 2000


@pytest.mark.parametrize("path", corpus_models())
def test_real_models_round_trip(path):
    model = read_model(path)
    assert plain(read_model(write_model(model))) == plain(model)


@pytest.mark.parametrize(
    "name",
    [
        "mlperf_tiny_kws_int8",
        "keras_lstm_mnist_ptq",
        "dtln_stage2_float",
        "keyword_scrambled_svdf_int8",
        "group_norm_composite_external_buffers",
    ],
)
def test_litert_runs_a_rewritten_model_identically(name):
    content = corpus_model(name).read_bytes()
    random = np.random.default_rng(0)
    details = litert(content).get_input_details()
    inputs = [random.uniform(0, 100, detail["shape"]).astype(detail["dtype"]) for detail in details]
    rewritten = write_model(read_model(content))
    np.testing.assert_equal(litert_outputs(rewritten, inputs), litert_outputs(content, inputs))


def test_an_empty_constant_stays_a_constant_for_litert():
    builder = ModelBuilder()
    x, y = builder.input([1], np.float32), builder.tensor([], np.float32)
    shape = builder.constant(np.zeros(0, np.int32))
    builder.op("RESHAPE", [x, shape], [y])
    written = ModelT.InitFromPackedBuf(builder.build([y]))
    assert written.buffers[written.subgraphs[0].tensors[shape].buffer].data is not None
