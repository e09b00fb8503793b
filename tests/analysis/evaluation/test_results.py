import csv
import json

import numpy as np
import pytest

from tests.analysis.evaluation.support import QUICK, compare, looking_up, rounding, run, save_picture
from tests.analysis.test_evaluation import interrupted
from tests.support.cli import run_cli
from tfemu.analysis.evaluation.scoring import Data, Scorer
from tfemu.analysis.evaluation.signals import likeness
from tfemu.models import DIGITS_BATCH, DIGITS_CLASSES, DIGITS_MODEL
from tfemu.parsers.reader import read_model

VECTORS = np.random.default_rng(0).uniform(-1, 1, (200, 8)).astype(np.float32)
ROUNDED = np.round(VECTORS * 2) / 2


@pytest.fixture
def twins(tmp_path):
    np.save(tmp_path / "x.npy", VECTORS)
    twin = rounding(tmp_path, [1, 8], None, name="twin.tflite")
    return rounding(tmp_path, [1, 8], 0.5), tmp_path / "x.npy", "--against", twin


def test_embeddings_equal_the_reference(twins):
    distances = pytest.importorskip("sklearn.metrics.pairwise").paired_cosine_distances(ROUNDED, VECTORS)
    search = pytest.importorskip("sklearn.neighbors").NearestNeighbors(n_neighbors=1, metric="cosine")
    ours, theirs = (search.fit(each).kneighbors(return_distance=False) for each in (ROUNDED, VECTORS))
    data = compare(*twins, "--no-layers").json
    figures = data["metrics"]["agreement"]
    assert (data["task"], data["ranking"]) == ("embedding", None)
    assert [figures["cosine"], figures["lowest_cosine"]] == pytest.approx(
        [1 - distances.mean(), 1 - distances.max()]
    )
    assert figures["same_neighbour"] == pytest.approx(
        np.mean(ours == theirs), abs=0.011
    )  # Rounding makes ties.
    assert [int(row["sample"]) for row in data["lowest"]] == np.argsort(-distances)[:10].tolist()


def test_what_is_not_finite_on_one_side_is_not_alike():
    assert likeness(np.array([1, np.nan]), np.array([1, 2.0])) == (0, -150)
    assert likeness(np.array([1, np.inf]), np.array([1, -np.inf])) == (0, -150)
    assert likeness(np.array([11, np.nan, -np.inf]), np.array([10, np.nan, -np.inf])) == (1, 20)


def test_layers_are_ranked_over_every_sample(tmp_path):
    """The second rounding is the finer one, and only the late samples overflow it."""
    samples = VECTORS * np.where(np.arange(200) < 150, 1, 20)[:, None].astype(np.float32)
    np.save(tmp_path / "x.npy", samples)
    twin = rounding(tmp_path, [1, 8], None, None, name="twin.tflite")
    ranking = compare(rounding(tmp_path, [1, 8], 0.25, 1 / 64), tmp_path / "x.npy", "--against", twin).json[
        "ranking"
    ]
    coarse = np.round(samples * 4) / 4
    pairs = (coarse.clip(-2, 127 / 64), coarse), (coarse, samples)
    expected = [10 * np.log10(np.sum(b**2) / np.sum((a - b) ** 2)) for a, b in pairs]
    assert [(row["index"], row["op"]) for row in ranking] == [(6, "QUANTIZE"), (2, "QUANTIZE")]
    assert [row["local_sqnr_db"] for row in ranking] == pytest.approx(expected, abs=1e-3)


def test_a_resume_file_with_only_a_tally_goes_on(twins, tmp_path, monkeypatch):
    path = tmp_path / "progress.json"
    whole = compare(*twins).json
    interrupted(monkeypatch, *twins, "--workers", 1, "--resume", path)
    saved = json.loads(path.read_text())
    del saved["details"]
    path.write_text(json.dumps(saved))
    data = compare(*twins, "--resume", path).json
    assert all(data[key] == whole[key] for key in ("samples", "flips", "worst", "error_percentiles"))
    assert "only totals for the first 128 samples" in data["warnings"][0]
    assert compare(*twins, "--resume", path).json == data
    assert "of another job" in compare(*twins, "--resume", path, "--task", "values").error


def test_run_gives_the_metric_and_saves_the_outputs(tmp_path):
    saving = [word for name in ("a.npy", "each", "a.csv", "a.html") for word in ("-o", tmp_path / name)]
    outcome = run_cli(
        "run", DIGITS_MODEL, "--dataset", DIGITS_BATCH, "--classes", DIGITS_CLASSES, *QUICK, *saving
    )
    assert "100.00%" in outcome.stdout
    run_cli("run", DIGITS_MODEL, "--input", DIGITS_BATCH, "--backends", "numpy", "-o", tmp_path / "b.npy")
    expected = np.load(tmp_path / "b.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), expected)
    each = [next(iter(np.load(path).values())) for path in sorted((tmp_path / "each").iterdir())]
    np.testing.assert_array_equal(np.concatenate(each), expected)
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [row["answer"].split()[0] for row in rows] == [row["truth"] for row in rows]
    assert len(rows) == 20


def test_no_sample_is_dropped_in_silence(tmp_path):
    model = looking_up(tmp_path, [np.eye(3, dtype=np.float32)])
    for name, number in zip(("a", "b", "c", "=d"), (0, 1, 2, 2), strict=True):
        save_picture(tmp_path / f"set/{name}.png", np.full((8, 8, 3), number))
    (tmp_path / "set/e.png").write_text("cut")
    (tmp_path / "truth.csv").write_text('a.png,ant\nb.png,"hot\tdog"\nc.png;big, red\nlost.png,ant\n')
    (tmp_path / "names.json").write_text('["ant", "hot dog", "big, red"]')
    labels = "--classes", tmp_path / "truth.csv", "--labels", tmp_path / "names.json"
    data = run(model, tmp_path / "set", *labels, "-o", tmp_path / "a.csv").json
    assert (data["classified"], data["accuracy"]["side"]["top1"]) == (3, 1)
    assert data["unlabelled"] == [
        {"sample": "=d.png", "reason": f"{tmp_path / 'truth.csv'} has no row for it"}
    ]
    assert any("truth.csv" in note and "lost.png" in note for note in data["notes"])
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert {row["sample"] for row in rows if row["problem"]} == {"'=d.png", "e.png"}
    (tmp_path / "truth.csv").write_text("x.png,ant\n")
    assert "truth.csv: no row has a sample's name" in run(model, tmp_path / "set", *labels).error
    assert "part of the data set" in run(model, tmp_path / "set", "-o", tmp_path / "set/out").error


def test_options_that_do_not_fit(twins):
    model, dataset, *_ = twins
    assert "--task detection needs" in run(model, dataset, "--task", "detection").error
    assert "need sound files" in run(model, dataset, "--hop", 10).error
    assert "--task needs --dataset" in run_cli("run", model, "--task", "values").error
    assert "of no format" in run(model, dataset, "-o", dataset.with_suffix(".png")).error


def test_the_scorer_takes_a_callers_outputs(twins, tmp_path):
    model, outputs, reference = read_model(twins[0]), ROUNDED[:, None, None], VECTORS[:, None, None]
    scorer = Scorer(model, Data(twins[1]))
    examples = list(scorer.examples())
    assert scorer.metric(examples, reference, reference)[:3] == ("cosine", 1, False)
    assert 0.9 < scorer.metric(examples, outputs, reference).value < 0.99
    np.save(tmp_path / "y.npy", VECTORS.argmax(axis=1))
    scorer = Scorer(model, Data(twins[1], truth=tmp_path / "y.npy"))
    expected = np.mean(ROUNDED.argmax(axis=1) == VECTORS.argmax(axis=1))
    assert scorer.metric(list(scorer.examples()), outputs)[:3] == ("top1", expected, True)
