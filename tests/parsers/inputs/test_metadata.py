import numpy as np

from tests.parsers.inputs.support import described, metadata_bytes, model_taking, with_metadata
from tests.support.corpus import corpus_model
from tfemu.parsers.metadata import BoxFormat, BoxType, Metadata, TensorMetadata, read_metadata
from tfemu.parsers.reader import read_model

DATA = metadata_bytes(
    [described("image", mean=[1, 2, 3], std=[4]), described("sound", sample_rate=8000)],
    [described("scores", label_file="names.txt"), described("location", box=([1, 0, 3, 2], 3, 1))],
)


def read(data):
    return read_metadata(with_metadata(model_taking([1]), data))


def test_every_field_is_read():
    assert read(DATA) == Metadata(
        name="test",
        inputs=(TensorMetadata("image", mean=(1, 2, 3), std=(4,)), TensorMetadata("sound", sample_rate=8000)),
        outputs=(
            TensorMetadata("scores", label_file="names.txt"),
            TensorMetadata("location", box=BoxFormat((1, 0, 3, 2), BoxType.CENTER, True)),
        ),
    )


def test_a_model_need_not_have_any():
    assert read_metadata(model_taking([1])) == Metadata()


def test_damage_is_flagged():
    assert read(DATA[:40]).damaged
    assert read(metadata_bytes([described(mean=[0], std=[0])])).damaged


def test_no_damage_raises():
    generator = np.random.default_rng(0)
    outcomes = set()
    for _ in range(300):
        data = bytearray(DATA)
        data[generator.integers(len(data))] = generator.integers(256)
        outcomes.add(read(bytes(data)).damaged)
    assert outcomes == {True, False}


def test_metadata_written_by_the_real_tools():
    metadata = read_metadata(read_model(corpus_model("ssd_mobilenet_v1_coco_uint8_postprocess")))
    assert (metadata.inputs[0].mean, metadata.inputs[0].std) == ((127.5,), (127.5,))
    assert metadata.outputs[0].box == BoxFormat((1, 0, 3, 2))
    assert metadata.outputs[1].label_file == "labelmap.txt"
