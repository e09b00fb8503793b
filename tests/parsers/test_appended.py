import zipfile

import pytest

from tests.parsers.samples import dense_model, with_zip
from tests.support.corpus import corpus_model
from tfemu.errors import LimitError, ModelError
from tfemu.parsers.appended import appended_files
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model

CONTENT = write_model(dense_model())


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_files_are_read_and_folders_skipped(compression):
    files = {"labels.txt": b"cat\ndog\n", "more/empty": b""}
    assert appended_files(read_model(with_zip(CONTENT, files | {"more/": b""}, compression))) == files


def test_a_model_without_a_zip_has_no_files():
    assert appended_files(read_model(CONTENT)) == {}
    assert appended_files(dense_model()) == {}


def test_labels_of_a_real_model():
    (labels,) = appended_files(read_model(corpus_model("mobilenet_v2_1.0_224_quant"))).values()
    assert b"macaw" in labels


def test_the_unpacked_size_is_limited(monkeypatch):
    monkeypatch.setenv("TFEMU_MAX_ZIP_BYTES", "9999")
    with pytest.raises(LimitError, match="10,000 bytes of appended files"):
        appended_files(read_model(with_zip(CONTENT, {"a": bytes(5000), "b": bytes(5000)})))


def test_a_method_that_cannot_be_bounded_is_refused():
    with pytest.raises(ModelError, match="compression method 12"):
        appended_files(read_model(with_zip(CONTENT, {"a": b"a"}, zipfile.ZIP_BZIP2)))


def test_a_damaged_zip_is_named():
    content = with_zip(CONTENT, {"a": b"parrot"}, zipfile.ZIP_STORED).replace(b"parrot", b"carrot")
    with pytest.raises(ModelError, match="zip appended to the model is damaged"):
        appended_files(read_model(content))


def test_writing_a_model_keeps_its_files():
    files = {"labels.txt": b"cat\ndog\n"}
    model = read_model(with_zip(CONTENT, files, zipfile.ZIP_DEFLATED))
    assert appended_files(read_model(write_model(model))) == files
