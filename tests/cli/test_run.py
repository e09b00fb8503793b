import shutil

import numpy as np
import pytest
from PIL import Image

from tests.support.cli import run_cli
from tests.support.corpus import CORPUS, corpus_model
from tests.support.models import ModelBuilder
from tfemu.models import DIGIT_PICTURE, DIGITS_BATCH, DIGITS_CLASSES, DIGITS_LABELS, DIGITS_MODEL
from tfemu.parsers.model import Signature

TRUE_CLASSES = np.loadtxt(DIGITS_CLASSES, int).tolist()
QUICK = ("--backends", "numpy")


@pytest.fixture
def subtraction(tmp_path, monkeypatch):
    """A model in the working folder whose main signature subtracts and whose other negates."""
    main, other = ModelBuilder(), ModelBuilder()
    a, b = (main.input([1], np.float32, shape_signature=[-1], name=name) for name in "ab")
    main.op("SUB", [a, b], [difference := main.tensor([1], np.float32)])
    other.op("NEG", [x := other.input([2], np.float32)], [negated := other.tensor([2], np.float32)])
    signatures = [
        Signature("subtract", 0, {"a": a, "b": b}, {"difference": difference}),
        Signature("negate", 1, {"x": x}, {"negated": negated}),
    ]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.tflite").write_bytes(
        main.build([difference], other.subgraph([negated]), signatures=signatures)
    )
    (tmp_path / "a.csv").write_text("5,nan")
    np.save("b=1.npy", [1.0, 2.0])
    return "model.tflite"


def test_the_demo_picture_is_classified():
    text = run_cli("run", DIGITS_MODEL, "--input", DIGIT_PICTURE).stdout
    best = text.partition("Top classes")[2].splitlines()[2].split()
    assert best[:2] == [str(TRUE_CLASSES[0]), DIGITS_LABELS.read_text().split()[TRUE_CLASSES[0]]]
    assert "16x16 PNG picture" in text
    assert "CONV_2D" in text.partition("Engines")[2]


def test_a_batch_is_run_sample_by_sample_and_saved(tmp_path):
    files = [tmp_path / name for name in ("a.npy", "a.csv", "a.bin", "a.npz", "folder")]
    outputs = [f"--output={file}" for file in files]
    result = run_cli("run", DIGITS_MODEL, "-i", DIGITS_BATCH, *QUICK, "--json", *outputs).json
    assert [found["items"][0]["class"] for found in result["results"]] == TRUE_CLASSES
    scores = np.load(files[0])
    assert (scores.dtype, scores.argmax(axis=1).tolist()) == (np.int8, TRUE_CLASSES)
    assert result["outputs"][0]["values"] == ((scores.ravel() + 128.0) / 256).tolist()
    np.testing.assert_array_equal(np.loadtxt(files[1], delimiter=","), scores)
    assert files[2].read_bytes() == scores.tobytes()
    with np.load(files[3]) as archive:
        np.testing.assert_array_equal(archive["scores"], scores)
    np.testing.assert_array_equal(np.load(files[4] / "scores.npy"), scores)


def test_random_inputs_follow_the_seed(subtraction):
    first, again, other = (run_cli("run", subtraction, "--seed", seed, "--json").json for seed in (1, 1, 2))
    assert first["outputs"] == again["outputs"] != other["outputs"]
    assert "several signatures" in first["warnings"][0]


@pytest.mark.parametrize("inputs", [["a.csv", "b=1.npy"], ["b=b=1.npy", "a=a.csv"]])
def test_inputs_by_order_or_name_resize_a_free_axis(subtraction, inputs):
    (output,) = run_cli("run", subtraction, "--json", *(f"--input={each}" for each in inputs)).json["outputs"]
    assert (output["name"], output["values"]) == ("difference", [4, "nan"])


def test_another_signature(subtraction):
    result = run_cli("run", subtraction, "--signature", "negate", "-i", "b=1.npy", "--json").json
    assert [(output["name"], output["values"]) for output in result["outputs"]] == [("negated", [-1, -2])]
    assert [step["op"] for step in result["operators"]] == ["NEG"]


def test_fallback_is_visible(subtraction):
    text = run_cli("run", subtraction, "--target", "ethos-u55").stdout
    assert "SUB" in text.partition("Left to the target's CPU")[2]
    text = run_cli("run", subtraction, "--target", "ethos-u55:cpu=host").stdout
    assert "SUB" in text.partition("Fell back to LiteRT")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--input", "missing.png"], "cannot read missing.png"),
        (["--input", "small.npy"], "its shape is [3]"),
        (["--input", "imgae=digit.png"], "did you mean 'image'"),
        (["--input", "digit.png", "--output", "digit.png"], "one of the inputs"),
        (["--input", "digit.png", "--mean", "high"], "--mean takes numbers"),
        (["--output", "drawn.png"], "no --input is a picture"),
        (["--output", "scores.xlsx"], "no known format"),
        (["--labels", "three.txt", *QUICK], "it names 3 classes, and the output has 10"),
        (["--signature", "serving"], "did you mean 'serving_default'"),
        (["--target", "xnpack"], "xnnpack"),
        (["--backends", "cuda"], "cuda"),
    ],
)
def test_mistakes_get_one_line(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    shutil.copy(DIGIT_PICTURE, tmp_path)
    np.save("small.npy", [1, 2, 3])
    (tmp_path / "three.txt").write_text("a\nb\nc")
    assert message in run_cli("run", DIGITS_MODEL, *arguments).error


def found_in(model, file, *arguments):
    path = corpus_model(model)
    (result,) = run_cli("run", path, "--input", CORPUS / "inputs" / file, "--json", *arguments).json[
        "results"
    ]
    return result["items"]


def test_mobilenet_sees_a_macaw():
    assert found_in("tf2_mobilenet_v2_1.0_224_ptq", "parrot.jpg")[0]["label"] == "macaw"


def test_movenet_finds_coral_s_published_keypoints():
    points = found_in("movenet_single_pose_lightning_ptq", "squat.bmp", *QUICK)
    reference = CORPUS / "inputs" / "movenet_single_pose_lightning_ptq_reference.csv"
    published = np.loadtxt(reference, delimiter=",", skiprows=1, usecols=(4, 5))
    np.testing.assert_allclose([(point["x"], point["y"]) for point in points], published, atol=0.05, rtol=0)


def test_ssd_draws_a_box_round_each_dog(tmp_path):
    boxes = found_in("ssd_mobilenet_v1_coco_uint8_postprocess", "pets.jpg", *QUICK, "-o", tmp_path / "a.png")
    assert [box["label"] for box in boxes] == ["dog", "dog"]
    drawn, original = (
        np.asarray(Image.open(path)) for path in (tmp_path / "a.png", CORPUS / "inputs/pets.jpg")
    )
    changed = (drawn != original).any(axis=-1)
    height, width = changed.shape
    for box, (x, y) in zip(boxes, [(0.36, 0.35), (0.82, 0.6)], strict=True):
        assert box["left"] < x < box["right"]
        assert box["top"] < y < box["bottom"]
        row = changed[round(y * height)]
        assert row[int(box["left"] * (width - 1))]
        assert not row[round(x * width)]


def test_a_json_file_holds_what_is_printed(tmp_path):
    outcome = run_cli("run", DIGITS_MODEL, "--resize", "CROP", "--json", "--output", tmp_path / "result.json")
    assert (tmp_path / "result.json").read_text() == outcome.stdout
