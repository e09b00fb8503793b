import gzip
import io
import os
import tarfile

import numpy as np
import pytest

from tests.parsers.samples import dense_model, with_zip
from tests.support.models import ModelBuilder
from tfemu.errors import ModelError
from tfemu.parsers.compiled import compiled_for
from tfemu.parsers.reader import read_model


def tar():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.tflite"))
    return file.getvalue()


WRONG_FILES = {
    "empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "HTML": b"\n\n<!DOCTYPE html>\n<html>",
    "ONNX": b"\x08\x07\x12\x07pytorch\x1a\x032.1",
    "SavedModel": b"\x08\x01\x12\xd1\x9a\x04\x0a\x10",
    "Keras HDF5": b"\x89HDF\r\n\x1a\n\0\0",
    "Keras model": with_zip(b"", {"metadata.json": b"{}", "model.weights.h5": b""}),
    "PyTorch": with_zip(b"", {"archive/data.pkl": b""}),
    "C source with no array": b"#include <stdint.h>\nconst uint8_t table[] = {1, 2, 3};",
    "zip archive with no model": b"\0\0" + with_zip(b"", {"detector.tflite": b""}),
    "gzip": gzip.compress(b"model"),
    "tar archive": tar(),
    "not b'TFL3'": b"just some words",
}


@pytest.mark.parametrize("name", WRONG_FILES)
def test_a_wrong_file_is_named(name, tmp_path_factory):
    path = tmp_path_factory.mktemp("wrong") / "model.tflite"
    path.write_bytes(WRONG_FILES[name])
    with pytest.raises(ModelError, match=rf"model\.tflite: .*{name}"):
        read_model(path)
    with pytest.raises(ModelError, match=name):
        read_model(WRONG_FILES[name])


def test_paths_that_are_no_files(tmp_path):
    with pytest.raises(ModelError, match="no such file"):
        read_model(tmp_path / "absent")
    with pytest.raises(ModelError, match="is a folder"):
        read_model(tmp_path)
    with pytest.raises(ModelError, match="is a device"):
        read_model(os.devnull)
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(ModelError, match="SavedModel"):
        read_model(tmp_path)


@pytest.mark.parametrize(("code", "hardware"), [("ethos-u", "Vela"), ("edgetpu-custom-op", "Edge TPU")])
def test_a_compiled_model_reads_and_says_what_it_is(code, hardware):
    b = ModelBuilder()
    x, scratch, y = b.input([1], np.int8), b.tensor([64], np.uint8), b.tensor([1], np.int8)
    b.op(code, [scratch, x], [y])
    sentence = compiled_for(read_model(b.build([y])).subgraphs[0].operators[0])
    assert hardware in sentence
    assert "before compilation" in sentence
    assert compiled_for(dense_model().subgraphs[0].operators[0]) is None
