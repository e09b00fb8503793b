"""The optional folder of real models that TFEMU_CORPUS names."""

import os
from pathlib import Path

import pytest

CORPUS = Path(os.environ["TFEMU_CORPUS"]) if os.environ.get("TFEMU_CORPUS") else None

needs_corpus = pytest.mark.skipif(CORPUS is None, reason="TFEMU_CORPUS is not set")


def corpus_models(*folders):
    """Return every model under the folders (default: all) as pytest parameters."""
    roots = [CORPUS / folder for folder in folders or [""]] if CORPUS else []
    return [pytest.param(path, id=path.stem) for root in roots for path in sorted(root.rglob("*.tflite"))]


def corpus_model(name):
    """Return the path of the model with this name, or skip the test if there is no corpus."""
    if CORPUS is None:
        pytest.skip("TFEMU_CORPUS is not set")
    paths = list(CORPUS.rglob(f"{name}.tflite"))
    if not paths and not (CORPUS / "converted").is_dir():
        pytest.skip(f"{name} is not among the public models")
    (path,) = paths
    return path
