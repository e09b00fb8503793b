import csv
import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.analysis.evaluation.support import compare, looking_up, run, save_picture

IMAGES, SLOTS = 12, 10
CATEGORIES = {1: "ant", 2: "bee", 4: "<b>cat"}
FIGURES = {"map": 0, "map50": 1, "map75": 2, "map_small": 3, "map_medium": 4, "map_large": 5, "recall": 8}


class Scene:
    """Seeded objects, and a detector that finds most of them, roughly."""

    def __init__(self, folder, seed, with_crowds=True):
        rng, self.folder, self.images, self.objects = np.random.default_rng(seed), folder, [], []
        corners = rng.uniform(0.05, 0.45, (IMAGES, SLOTS, 2))
        true = np.concatenate([corners, corners + rng.uniform(0.03, 0.5, corners.shape)], axis=-1)
        ids = rng.choice(list(CATEGORIES), (IMAGES, SLOTS))
        sizes = np.tile(true[..., 2:] - corners, 2)
        self.boxes = np.float32(true + sizes * rng.uniform(-0.15, 0.15, true.shape)).clip(0, 1)
        self.classes = np.where(rng.random(ids.shape) < 0.2, 2, ids) - 1
        self.scores, self.counts = (
            np.float32(rng.uniform(0.01, 1, ids.shape)),
            rng.integers(0, SLOTS + 1, IMAGES),
        )
        for number in range(IMAGES):
            width, height = rng.integers(100, 400, 2).tolist()
            save_picture(folder / f"images/{number:02}.png", np.full((height, width, 3), number))
            self.images.append(
                {"id": 50 + number, "file_name": f"{number:02}.png", "width": width, "height": height}
            )
            for slot in range(rng.integers(0, 7)):
                box, is_crowd = (
                    self.in_pixels(true[number, slot], number),
                    with_crowds and rng.random() < 0.15,
                )
                self.objects.append(
                    {
                        "id": len(self.objects) + 1,
                        "image_id": 50 + number,
                        "category_id": int(ids[number, slot]),
                    }
                    | {
                        "bbox": box,
                        "area": box[2] * box[3] * (0.7 if with_crowds else 1),
                        "iscrowd": int(is_crowd),
                    }
                )
        self.model, self.truth = self.detector(self.boxes, "model.tflite"), folder / "instances.json"
        self.write()

    def detector(self, boxes, name):
        tables = boxes[..., [1, 0, 3, 2]], self.classes, self.scores, self.counts
        return looking_up(self.folder, list(map(np.float32, tables)), name)

    def in_pixels(self, box, number):
        scaled = np.float64(box) * ([self.images[number]["width"], self.images[number]["height"]] * 2)
        return [*scaled[:2].tolist(), *(scaled[2:] - scaled[:2]).tolist()]

    def write(self, **changes):
        categories = [{"id": key, "name": name} for key, name in CATEGORIES.items()]
        data = {"info": {}, "images": self.images, "annotations": self.objects, "categories": categories}
        self.truth.write_text(json.dumps(data | changes))

    def write_yolo(self):
        (self.folder / "labels").mkdir()
        for entry in self.objects:
            image, (x, y, w, h) = self.images[entry["image_id"] - 50], entry["bbox"]
            box = np.divide([x + w / 2, y + h / 2, w, h], [image["width"], image["height"]] * 2)
            with (self.folder / "labels" / image["file_name"]).with_suffix(".txt").open("a") as file:
                print(entry["category_id"] - 1, *box.tolist(), end="\r\n\r\n", file=file)

    def reference(self):
        truth = COCO(str(self.truth))
        results = [
            {
                "image_id": 50 + n,
                "category_id": int(self.classes[n, k]) + 1,
                "score": float(self.scores[n, k]),
            }
            | {"bbox": self.in_pixels(self.boxes[n, k], n)}
            for n in range(IMAGES)
            for k in range(self.counts[n])
        ]
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        for step in evaluation.evaluate, evaluation.accumulate, evaluation.summarize:
            step()
        return {
            name: None if evaluation.stats[at] < 0 else evaluation.stats[at] for name, at in FIGURES.items()
        }

    def run(self, *arguments):
        return run(self.model, self.folder / "images", *arguments)


@pytest.mark.parametrize("seed", range(3))
def test_map_from_coco_json_equals_the_reference(tmp_path, seed):
    scene = Scene(tmp_path, seed)
    expected = scene.reference()
    assert 0.05 < expected["map"] < expected["map50"] < 0.9
    assert scene.run("--truth", scene.truth).json["metrics"]["side"] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("dataset", ["", "images"], ids=["inside", "beside"])
def test_map_from_yolo_labels_equals_the_reference(tmp_path, dataset):
    scene = Scene(tmp_path / "set", 4, with_crowds=False)
    expected = scene.reference()
    scene.write_yolo()
    scene.truth.unlink()
    data = run(scene.model.rename(tmp_path / "model.tflite"), scene.folder / dataset).json
    assert (data["labelled"], data["metrics"]["side"]) == (IMAGES, pytest.approx(expected, abs=1e-9))


def test_categories_are_matched_by_name(tmp_path):
    scene = Scene(tmp_path, 0)
    expected = scene.reference()
    scene.write(
        categories=[{"id": 9 - key, "name": name.upper()} for key, name in CATEGORIES.items()],
        annotations=[entry | {"category_id": 9 - entry["category_id"]} for entry in scene.objects],
    )
    data = scene.run("--truth", scene.truth, "--labels", "ant,bee,fly,<b>cat").json
    assert data["metrics"]["side"] == pytest.approx(expected, abs=1e-9)
    error = scene.run("--truth", scene.truth, "--labels", "ant,bee,fly,dog").error
    assert "instances.json: the class '<B>CAT' is neither" in error


def test_without_labels_the_other_side_stands_in(tmp_path):
    scene = Scene(tmp_path, 1)
    same = compare(scene.model, tmp_path / "images", "--against", "numpy").json
    assert (same["task"], same["metrics"]["agreement"]["map"], same["lowest"]) == ("detection", 1, [])
    victim, moved = int(np.argmax(scene.counts)), scene.boxes.copy()
    moved[victim] /= 8
    sides = "--against", scene.detector(moved, "twin.tflite"), "--no-layers", "--truth", scene.truth
    saving = "-o", tmp_path / "a.html", "-o", tmp_path / "a.csv", "--labels", "ant,bee,fly,<b>cat"
    data = compare(scene.model, tmp_path / "images", *sides, *saving).json
    assert 0.3 < data["metrics"]["agreement"]["map"] < 1
    assert [(row["sample"], row["ratings"]["agreement"]) for row in data["lowest"]] == [
        (f"{victim:02}.png", 0)
    ]
    page = (tmp_path / "a.html").read_text()
    assert (page.count("data:image/jpeg"), "<b>" in page, "mAP50" in page) == (3, False, True)
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [float(row["agreement_rating"]) for row in rows] == [n != victim for n in range(IMAGES)]


def test_labels_that_do_not_fit_are_named(tmp_path):
    scene = Scene(tmp_path, 2)
    images, truth = [dict(image) for image in scene.images], ("--truth", scene.truth)
    images[0]["file_name"], images[1]["width"] = "gone.png", 5000
    scene.write(images=images)
    data = scene.run(*truth).json
    assert (data["samples"], data["labelled"]) == (IMAGES, IMAGES - 2)
    missing, resized = (row["reason"] for row in data["unlabelled"])
    assert "not among the annotations in" in missing
    assert "instances.json has it as 5000x" in resized
    assert any("such as gone.png" in note for note in data["notes"])
    for changes, cause in (
        ({"images": [image | {"file_name": "x.jpg"} for image in images]}, "none of its images"),
        ({"images": images[:1]}, "which it does not list"),
        ({"categories": [{"id": 1}]}, "lacks the key 'name'"),
        ({"annotations": [scene.objects[0] | {"bbox": [1, 2]}]}, "is not x, y, width and height"),
    ):
        scene.write(**changes)
        assert all(text in scene.run(*truth).error for text in ("instances.json", cause))
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/other.txt").touch()
    assert "labels has a sample's name: it has other.txt" in scene.run().error
    for line, cause in ("0 50 50 20 20", "has coordinates"), ("cat 0.5 0.5 1 1", "is not a class's number"):
        (tmp_path / "labels/03.txt").write_text(f"\n{line}")
        assert f"03.txt: line 2 {cause}" in scene.run().error
