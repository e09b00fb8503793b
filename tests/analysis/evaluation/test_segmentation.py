import numpy as np
import pytest
from PIL import Image

from tests.analysis.evaluation.support import compare, looking_up, run, save_picture

COUNT, CLASSES = 5, 6
PASCAL = np.zeros((256, 3), np.uint8)
PASCAL[[1, 2, 3, 4, 255]] = (128, 0, 0), (0, 128, 0), (128, 128, 0), (0, 0, 128), (224, 224, 192)


def scene(folder, seed, form="grey"):
    """The masks have twice the model's resolution, void pixels, and never the last class."""
    rng = np.random.default_rng(seed)
    found = rng.integers(0, CLASSES - 1, (COUNT, 8, 8))
    enlarged = found.repeat(2, axis=1).repeat(2, axis=2)
    true = np.where(rng.random(enlarged.shape) < 0.4, rng.choice([0, 1, 2, 255], enlarged.shape), enlarged)
    (folder / "set/masks").mkdir(parents=True)
    stem = "_segmentation" * (form == "beside")
    for number, mask in enumerate(true):
        save_picture(folder / f"set/images/{number}{stem}.bmp", np.full((16, 16, 3), number))
        image = Image.fromarray(
            PASCAL[mask] if form == "colours" else mask.astype(np.uint16 if form == "deep" else np.uint8)
        )
        if form == "palette":
            image.putpalette(PASCAL[::-1].tobytes())
        image.save(
            folder
            / "set"
            / (f"images/{number}{stem}_mask.png" if form == "beside" else f"masks/{number}.png")
        )
    return looking_up(folder, [np.eye(CLASSES, dtype=np.float32)[found]]), enlarged, true


def reference(found, true):
    metrics = pytest.importorskip("sklearn.metrics")
    pair = true[true != 255], found[true != 255]
    return {
        "miou": metrics.jaccard_score(*pair, average="macro"),
        "pixel_accuracy": metrics.accuracy_score(*pair),
    }


@pytest.mark.parametrize(("seed", "form"), list(enumerate(["grey", "palette", "colours", "deep", "beside"])))
def test_miou_equals_the_reference(tmp_path, seed, form):
    model, found, true = scene(tmp_path, seed, form)
    data = run(model, tmp_path / "set", "-o", tmp_path / "a.html").json
    assert (data["samples"], data["metrics"]["side"]) == (
        COUNT,
        pytest.approx(reference(found, true), abs=1e-12),
    )
    assert (tmp_path / "a.html").read_text().count("data:image/jpeg") == 2 * COUNT


def test_masks_in_a_batch(tmp_path):
    model, found, true = scene(tmp_path, 0)
    images = np.arange(COUNT, dtype=np.int32).reshape(-1, 1, 1, 1) * np.ones((8, 8, 3), np.int32)
    np.savez(tmp_path / "set.npz", images=images, masks=true)
    assert run(model, tmp_path / "set.npz").json["metrics"]["side"] == pytest.approx(reference(found, true))
    np.save(tmp_path / "few.npy", true[1:])
    assert (
        "few.npy: it has 4 masks for 5"
        in run(model, tmp_path / "set.npz", "--truth", tmp_path / "few.npy").error
    )


def test_a_foreground_mask_is_black_and_white(tmp_path):
    scores, true = np.random.default_rng(0).random((2, 1, 8, 8), np.float32)
    save_picture(tmp_path / "images/0.png", np.zeros((8, 8, 3)))
    save_picture(tmp_path / "truth/0.png", (true[0] > 0.5) * 255)
    data = run(
        looking_up(tmp_path, [scores[..., None]]), tmp_path / "images", "--truth", tmp_path / "truth"
    ).json
    assert data["metrics"]["side"] == pytest.approx(reference(1 * (scores >= 0.5), 1 * (true > 0.5)))


def test_without_masks_the_other_side_stands_in(tmp_path):
    ours, theirs = np.random.default_rng(0).integers(0, 4, (2, 1, 8, 8))
    save_picture(tmp_path / "set/0.png", np.zeros((8, 8, 3)))
    twin = "--against", looking_up(tmp_path, [theirs], "twin.tflite"), "--no-layers"
    data = compare(looking_up(tmp_path, [ours]), tmp_path / "set", *twin).json
    assert data["metrics"]["agreement"] == pytest.approx(reference(ours, theirs))


def test_masks_that_do_not_fit_are_named(tmp_path):
    model, found, true = scene(tmp_path, 0)
    masks = tmp_path / "set/masks"
    (masks / "0.png").unlink()
    save_picture(masks / "1.png", np.zeros((16, 40)))
    save_picture(masks / "2.png", np.full((16, 16), 9))
    save_picture(masks / "3.png", np.full((16, 16, 3), (1, 2, 3)))
    data = run(model, tmp_path / "set").json
    causes = (
        "not among the masks",
        "1.png: it is 40x16",
        "2.png: it has the class 9",
        "3.png: it has the colour",
    )
    assert all(cause in row["reason"] for cause, row in zip(causes, data["unlabelled"], strict=True))
    assert data["metrics"]["side"] == pytest.approx(reference(found[4], true[4]))
    (masks / "4.png").write_text("cut")
    assert "no sample has a usable label" in run(model, tmp_path / "set").error
