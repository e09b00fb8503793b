"""Boxes by the metadata, YOLO heads and score calibration."""

import io
import math
import zipfile

import numpy as np
import pytest

from tests.parsers.inputs.support import described, metadata_bytes, with_metadata
from tests.support.cli import run_cli
from tests.support.corpus import CORPUS, corpus_model
from tests.support.models import ModelBuilder
from tfemu.analysis.results.recognize import Recognizer
from tfemu.parsers.inputs.labels import read_labels
from tfemu.parsers.inputs.ports import output_ports
from tfemu.parsers.reader import read_model
from tfemu.parsers.writer import write_model

WIDTH, HEIGHT = 128, 64
CELLS = [(x, y, s) for s in (8, 16, 32) for y in range(HEIGHT // s) for x in range(WIDTH // s)]
BOX = [0.25, 0.125, 0.75, 0.5]
CENTRED = np.array([0.5, 0.3125, 0.5, 0.375])
PIXELS = np.array([WIDTH, HEIGHT] * 2)


def recognizer(arrays, outputs=(), files=None):
    b = ModelBuilder()
    source = b.input([1, HEIGHT, WIDTH, 3], np.float32)
    results = [b.tensor(array.shape, np.float32) for array in arrays]
    b.op("Head", [source], results)
    content = io.BytesIO(write_model(with_metadata(b.model(results), metadata_bytes([described()], outputs))))
    if files:
        with zipfile.ZipFile(content, "a") as archive:
            for name, text in files.items():
                archive.writestr(name, text)
    model = read_model(content.getvalue())
    found = Recognizer(model, model.subgraphs[0], threshold=0.3)
    return found, found(output_ports(model), [np.float32(array) for array in arrays], None)


def rows(*arguments):
    (found,) = recognizer(*arguments)[1]
    return found.rows


def corners(row):
    return pytest.approx([row[side] for side in ("left", "top", "right", "bottom")], abs=1e-6)


def ssd(boxes, classes, scores):
    return [np.array([each]) for each in (boxes, classes, scores, len(boxes))]


@pytest.mark.parametrize("order", [[], [1, 0, 3, 2], [2, 0, 3, 1]], ids=str)
@pytest.mark.parametrize("in_pixels", [0, 1])
@pytest.mark.parametrize(("kind", "box"), [(0, BOX), (1, BOX), (2, [0.25, 0.125, 0.5, 0.375]), (3, CENTRED)])
def test_boxes_follow_the_metadata(kind, box, in_pixels, order):
    stored = np.zeros(4)
    stored[order or slice(None)] = box * PIXELS if in_pixels else box
    outputs = [
        described("location", box=(order, kind, in_pixels)),
        *map(described, ("class", "score", "count")),
    ]
    (row,) = rows(ssd([stored], [1], [0.9]), outputs)
    assert corners(row) == BOX


def head(family, in_pixels):
    """Three classes. Two cells see one object of class 2, and a third sees class 0 in the same place."""
    scale = PIXELS if in_pixels else 1
    table = np.array(
        [[(x + 0.5) * s / WIDTH, (y + 0.5) * s / HEIGHT, 0.1, 0.1, 0.01, 0.1, 0.1, 0.1] for x, y, s in CELLS]
    )
    for cell, scores in (39, (0.9, 0, 0, 1)), (40, (0.8, 0, 0, 1)), (137, (0.8, 0.5, 0, 0)):
        table[cell] = *CENTRED, *scores
    if family == "offsets":
        cells, pixels = np.array(CELLS), table[:, :4] * PIXELS
        table[:, :4] = np.hstack(
            [pixels[:, :2] / cells[:, 2:] - cells[:, :2], np.log(pixels[:, 2:] / cells[:, 2:])]
        )
    else:
        table[:, :4] *= scale
    if family == "v8":
        table = np.hstack([table[:, :4], table[:, 4:5] * table[:, 5:]]).T
    if family == "finished":
        table = np.array([[*np.multiply(BOX, scale), *rest] for rest in ((0.9, 2), (0.4, 0), (0, 0))])
    return np.tile(table, (1, 3 if family == "v5" else 1, 1))


@pytest.mark.parametrize("in_pixels", [False, True])
@pytest.mark.parametrize("family", ["v5", "v6", "v8", "offsets", "finished"])
def test_yolo_heads(family, in_pixels):
    found = rows([head(family, in_pixels)])
    assert [(row["class"], round(row["score"], 5)) for row in found] == [(2, 0.9), (0, 0.4)]
    assert all(corners(row) == BOX for row in found)


def test_names_from_an_ultralytics_export_settle_the_columns():
    files = {"metadata.json": '{"task": "detect", "names": {"0": "ant", "1": "bee", "2": "cat"}}'}
    assert [row["label"] for row in rows([head("v8", False).transpose(0, 2, 1)], (), files)] == ["cat", "ant"]


def test_a_table_of_six_columns_is_not_always_boxes():
    assert recognizer([np.random.default_rng(0).normal(size=(1, 20, 6))])[1] == []


def test_the_real_yolox_sees_a_cat():
    arguments = "--input", CORPUS / "inputs/cat.bmp" if CORPUS else "", "--std", 1, "--bgr", "--json"
    (result,) = run_cli("run", corpus_model("yolox_nano_float16"), *arguments).json["results"]
    assert result["items"][0]["class"] == 15


@pytest.mark.parametrize(
    ("transform", "g"), [(0, float), (1, math.log), (2, lambda x: math.log(x / (1 - x)))]
)
def test_calibrated_classes(transform, g):
    outputs = [described(calibration=("c.csv", transform, 0.125))]
    files = {"c.csv": "0.9,2,1\n\n1,1,0,0.5\n0.5,-3,0.5,0.1\n"}
    found = rows([np.array([[0.2, 0.9, 0.4, 0.3]])], outputs, files)
    expected = [0.9 / (1 + math.exp(-2 * g(0.2) - 1)), 0.125, 0.125, 0.5 / (1 + math.exp(3 * g(0.3) - 0.5))]
    assert {row["class"]: row["score"] for row in found} == pytest.approx(dict(enumerate(expected)))
    assert found[0]["score"] == max(row["score"] for row in found)


def test_the_threshold_of_boxes_is_on_calibrated_scores():
    outputs = [
        described("location"),
        described("class"),
        described("score", calibration=("c", 0, 0)),
        described(),
    ]
    (row,) = rows(ssd([BOX, BOX], [0, 1], [0.9, 0.1]), outputs, {"c": "0.2,1,0\n1,10,-1\n"})
    assert (row["class"], row["score"]) == (1, pytest.approx(0.5))


@pytest.mark.parametrize(
    "files", [{}, {"c": "1,1,0\n"}, {"c": "1,1\n1,1,0\n"}], ids=["absent", "short", "bad"]
)
def test_an_unusable_calibration_is_a_warning(files):
    found, (classes,) = recognizer([np.array([[0.25, 0.75]])], [described(calibration=("c", 0, 0))], files)
    assert classes.rows[0]["score"] == 0.75
    assert "score calibration" in found.warnings[0]


def test_a_list_with_unused_places_fits_a_head_without_them(tmp_path):
    (tmp_path / "names.txt").write_text("???\nant\nn/a\nbee\nN/A\ncat\n")
    assert read_labels(tmp_path / "names.txt", 3).names == {0: "ant", 1: "bee", 2: "cat"}
