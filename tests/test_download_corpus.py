"""The downloader, against a server on this machine. No test contacts the real sources."""

import hashlib
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from scripts.download_corpus import MANIFEST, main, read_manifest
from tests.support.corpus import CORPUS, needs_corpus

CONTENT = b"a model"


@pytest.fixture
def download(tmp_path, monkeypatch):
    """Return a function that downloads the named files, of which the server has `good` and `changed`."""
    (tmp_path / "good").write_bytes(CONTENT)
    (tmp_path / "changed").write_bytes(b"something else")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def run(*names):
            digest, address = hashlib.sha256(CONTENT).hexdigest(), f"http://127.0.0.1:{server.server_port}"
            rows = [f"models/{name},MIT,{digest},{address}/{name}" for name in names]
            (tmp_path / "list.csv").write_text("\n".join(["name,licence,sha256,url", *rows]))
            return main([str(tmp_path / "corpus"), "--manifest", str(tmp_path / "list.csv")])

        yield run
        server.shutdown()


def test_a_failure_costs_only_its_own_file(download, tmp_path, capsys):
    assert download("gone", "changed", "good") == 1
    assert {path.name: path.read_bytes() for path in tmp_path.glob("corpus/*/*")} == {"good": CONTENT}
    output = capsys.readouterr()
    assert re.search("error: models/gone, .* 404", output.err)
    assert re.search("error: models/changed, .* its SHA-256 is", output.err)
    assert "1 of 3 files" in output.out


def test_a_damaged_file_is_fetched_again_and_a_sound_one_is_not(download, tmp_path):
    assert download("good") == 0
    (tmp_path / "corpus/models/good").write_bytes(CONTENT[:3])
    assert download("good") == 0
    (tmp_path / "good").unlink()
    assert download("good") == 0
    assert (tmp_path / "corpus/models/good").read_bytes() == CONTENT


def test_every_source_is_pinned_and_has_a_licence():
    entries = read_manifest(MANIFEST)
    assert len({entry.name for entry in entries}) == len(entries) > 0
    for entry in entries:
        assert re.fullmatch(r"(models|inputs|goldens)/[\w.]+", entry.name)
        assert re.fullmatch(r"https://github\.com/[^/]+/[^/]+/raw/[0-9a-f]{40}/\S+", entry.url)
        assert entry.licence


@needs_corpus
def test_the_checksums_are_those_of_the_files_that_the_tests_use():
    for entry in read_manifest(MANIFEST):
        assert hashlib.sha256((CORPUS / entry.name).read_bytes()).hexdigest() == entry.sha256, entry.name
