import json
import os
import signal
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from tests.analysis.comparison.faults import aborting, save_model
from tests.runtime import models
from tests.runtime.models import apply
from tests.support.cli import run_cli
from tests.support.corpus import CORPUS, corpus_model
from tests.support.models import ModelBuilder
from tfemu.analysis.evaluation import evaluating
from tfemu.analysis.evaluation.tally import Tally
from tfemu.models import DIGITS_BATCH, DIGITS_CLASSES, DIGITS_LABELS, DIGITS_MODEL

DIGITS = np.load(DIGITS_BATCH)
TRUTH = np.loadtxt(DIGITS_CLASSES, int)
NAMES = DIGITS_LABELS.read_text().split()
SCORES = np.random.default_rng(0).uniform(-1, 1, (300, 8)).astype(np.float32)
QUICK = "--side", "numpy", "--against", "numpy", "--workers", 1


def evaluate(model, dataset, *arguments):
    return run_cli("compare", model, "--dataset", dataset, "--backends", "numpy", "--json", *arguments)


def identity(quantized):
    b = ModelBuilder()
    x = b.input([1, 8], np.float32)
    if quantized:
        return b.build(
            [apply(b, "DEQUANTIZE", [apply(b, "QUANTIZE", [x], [1, 8], np.int8, scale=0.25)], [1, 8])]
        )
    return b.build([apply(b, "NEG", [apply(b, "NEG", [x], [1, 8])], [1, 8])])


@pytest.fixture
def job(tmp_path):
    """A model that rounds its input to quarters, against one that returns it."""
    np.savez_compressed(tmp_path / "data.npz", x=SCORES, labels=SCORES.argmax(axis=1))
    twin = save_model(tmp_path, identity(False), "twin.tflite")
    return save_model(tmp_path, identity(True)), tmp_path / "data.npz", "--against", twin


def write_digits(root, folder_of):
    for number, (digit, true_class) in enumerate(zip(DIGITS, TRUTH, strict=True)):
        path = root / folder_of(true_class) / f"digit {number:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((digit[..., 0].astype(int) + 128).astype(np.uint8)).save(path)
    return root


def test_every_figure_against_numpy(job):
    data = evaluate(*job, "--workers", 1).json
    rounded, truth = np.round(SCORES * 4) / 4, SCORES.argmax(axis=1)
    errors, top5 = np.abs(rounded - SCORES).max(axis=1), np.argsort(-rounded, kind="stable")[:, :5]
    flips = np.flatnonzero(top5[:, 0] != truth)
    assert data["accuracy"] == {
        "side": {"top1": (300 - len(flips)) / 300, "top5": (top5 == truth[:, None]).any(axis=1).mean()},
        "against": {"top1": 1, "top5": 1},
    }
    assert (data["samples"], data["flips"]) == (300, len(flips))
    assert [int(row["sample"]) for row in data["flipped"]] == flips[:10].tolist()
    assert [int(row["sample"]) for row in data["worst"]] == np.argsort(-errors)[:10].tolist()
    expected = np.percentile(errors, [50, 90, 99, 100], method="inverted_cdf")
    assert list(data["error_percentiles"].values()) == pytest.approx(expected, rel=5e-3)


def test_a_broken_limit_fails_and_the_terminal_lists_it(job):
    model, dataset, *rest = job
    outcome = run_cli("compare", model, "--dataset", dataset, *rest, "--workers", 1, "--atol", 0.124)
    assert outcome.status == 1
    assert all(
        text in outcome.stdout for text in ("top-5", "answers flipped", "Worst samples", "beyond atol")
    )


def test_mnist():
    inputs = corpus_model("mnist_conv_int8"), CORPUS / "inputs/mnist_test_1000_images.npy"
    if not inputs[1].exists():
        pytest.skip("the MNIST arrays are not among the files that scripts/corpus.csv lists")
    data = evaluate(*inputs, "--classes", CORPUS / "inputs/mnist_test_1000_labels.npy", "--workers", 1).json
    assert [side["top1"] for side in data["accuracy"].values()] == [0.959, 0.959]


@pytest.mark.parametrize("folder_of", [str, lambda number: NAMES[number].title()], ids=["numbers", "names"])
def test_subfolders_are_classes_and_unreadable_files_are_listed(tmp_path, folder_of):
    write_digits(tmp_path, folder_of)
    (tmp_path / folder_of(7) / "cut.png").write_bytes(next(tmp_path.rglob("*.png")).read_bytes()[:60])
    (tmp_path / folder_of(7) / "empty.jpg").touch()
    (tmp_path / folder_of(7) / "gone.png").symlink_to("nowhere")
    (tmp_path / folder_of(7) / "loop").symlink_to(tmp_path)
    (tmp_path / "README.md").write_text("digits")
    data = evaluate(DIGITS_MODEL, tmp_path, *QUICK).json
    assert (data["samples"], data["accuracy"]["side"]["top1"], data["passed"]) == (20, 1, True)
    assert [row["sample"].split("/")[1] for row in data["unreadable"]] == ["cut.png", "empty.jpg", "gone.png"]
    assert "PNG picture; pixels stored as -128 to 127" in data["preprocessing"][0]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(map(str, TRUTH)),
        "\ufeffMy digits\r\n\r\nlabel\r\n" + "\r\n".join(NAMES[each].upper() for each in TRUTH),
        ", ".join(map(str, TRUTH)),
        "file;class\n;\n"
        + "\n".join(f'"digit {n:02}.png"; {NAMES[c]}' for n, c in reversed(list(enumerate(TRUTH)))),
        "\n".join(f"{c}\tdata\\Digit {n:02}.PNG" for n, c in enumerate(TRUTH)),
        "\n".join(f"digit {n:02}.png {c}" for n, c in enumerate(TRUTH)),
        "\n".join(f"{n % 10},digit {n:02}.png,{c}" for n, c in enumerate(TRUTH)),
        ",file,fold,Label\n" + "\n".join(f"{n % 10},digit {n:02}.png,1,{c}" for n, c in enumerate(TRUTH)),
    ],
    ids=[
        "numbers",
        "title and names",
        "one line",
        "semicolons",
        "class first",
        "spaces",
        "row numbers",
        "headed",
    ],
)
def test_class_files_as_people_save_them(tmp_path, text):
    write_digits(tmp_path, lambda _: "")
    (tmp_path / "truth.csv").write_text(text)
    data = evaluate(DIGITS_MODEL, tmp_path, "--classes", tmp_path / "truth.csv", *QUICK).json
    assert (data["classified"], data["accuracy"]["side"]["top1"]) == (20, 1)


def test_batches_as_people_save_them(tmp_path):
    pixels = (DIGITS[..., 0].astype(int) + 128).astype(np.uint8)
    np.savez(tmp_path / "keras.npz", x_train=pixels[:2], y_train=TRUTH[:2], x_test=pixels, y_test=TRUTH)
    np.savez(tmp_path / "hot.npz", image=np.asfortranarray(DIGITS), y=np.eye(10)[TRUTH])
    for name in "keras.npz", "hot.npz":
        data = evaluate(DIGITS_MODEL, tmp_path / name, *QUICK).json
        assert (data["classified"], data["accuracy"]["side"]["top1"]) == (20, 1)


def test_bad_data_sets(tmp_path):
    def refusal(dataset, *arguments):
        return evaluate(DIGITS_MODEL, dataset, *QUICK, *arguments).error

    assert "holds no samples" in refusal(tmp_path)
    assert "No such file" in refusal(tmp_path / "absent.npy")
    assert "is no data set" in refusal(DIGITS_LABELS)
    assert "has 10 classes for 20 samples" in refusal(DIGITS_BATCH, "--classes", DIGITS_LABELS)
    assert "'cat' is neither a number below 10 nor" in refusal(
        write_digits(tmp_path / "pets", lambda _: "cat")
    )
    (tmp_path / "cut.npy").write_bytes(DIGITS_BATCH.read_bytes()[:-9])
    assert "ends in sample 19 of 20" in refusal(tmp_path / "cut.npy")
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    assert "pickled" in refusal(tmp_path / "objects.npy")
    np.save(tmp_path / "small.npy", DIGITS[:, :8])
    assert "no sample could be compared" in refusal(tmp_path / "small.npy")


def test_a_sample_that_aborts_an_engine_is_listed_and_the_rest_go_on(tmp_path):
    content, logits = aborting()
    batch = np.random.default_rng(0).integers(-128, 128, (3, 600), np.int8)
    batch[1] = logits
    np.save(tmp_path / "x.npy", batch)
    outcome = evaluate(save_model(tmp_path, content), tmp_path / "x.npy", "--workers", 1)
    (failed,) = outcome.json["failed"]
    assert (outcome.status, outcome.json["samples"], failed["sample"]) == (1, 2, "1")
    assert "crashed with signal" in failed["reason"]


@pytest.mark.parametrize("model", [models.recurrent(), models.accumulator()], ids=["variable", "resource"])
def test_no_state_passes_between_samples(tmp_path, model):
    np.save(tmp_path / "x.npy", np.full((3, 2), 1.001, np.float32))
    sides = "--precision", "fp16", "--workers", 1
    data = evaluate(save_model(tmp_path, model), tmp_path / "x.npy", *sides).json
    assert data["samples"] == 3
    assert data["error_percentiles"]["p50"] == data["error_percentiles"]["max"] < 0.01


def interrupted(monkeypatch, *arguments):
    real = Tally.add

    def add(tally, outcome):
        if tally.done == 150:
            raise KeyboardInterrupt
        real(tally, outcome)

    with monkeypatch.context() as patch:
        patch.setattr(Tally, "add", add)
        return evaluate(*arguments)


def test_the_same_command_resumes_after_an_interrupt(job, monkeypatch):
    whole = evaluate(*job, "--workers", 1)
    assert interrupted(monkeypatch, *job, "--workers", 1).status == 130
    resumed = evaluate(*job, "--workers", 1)
    assert "resuming after 128 of 300" in resumed.stderr
    assert resumed.json == whole.json
    assert evaluate(*job, "--workers", 1).stderr == ""


def test_a_resume_file_is_for_one_job_and_one_version(job, tmp_path, monkeypatch):
    path = tmp_path / "progress.json"
    arguments = *job, "--workers", 1, "--resume", path
    interrupted(monkeypatch, *arguments)
    saved = json.loads(path.read_text())
    assert "of another job" in evaluate(*arguments, "--atol", 1).error
    for change, message in (
        ({"version": 2}, "has version 2"),
        ({"tally": {}}, "damaged"),
        ({"format": 0}, "not a resume"),
    ):
        path.write_text(json.dumps(saved | change))
        assert message in evaluate(*arguments).error
        assert json.loads(path.read_text()) == saved | change
    path.write_text(json.dumps(saved))
    np.savez(job[1], x=-SCORES, labels=SCORES.argmax(axis=1))
    assert "of another job" in evaluate(*arguments).error


def test_memory_does_not_grow_with_the_data_set(tmp_path):
    b = ModelBuilder()
    model = save_model(tmp_path, b.build([apply(b, "NEG", [b.input([1, 64, 64], np.float32)], [1, 64, 64])]))
    peaks = []
    for count in 1, 150, 600:
        np.save(tmp_path / "x.npy", np.zeros((count, 64, 64), np.float32))
        tracemalloc.start()
        assert evaluate(model, tmp_path / "x.npy", *QUICK).json["samples"] == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.25 * peaks[1]


def test_worker_processes_give_the_same_result(job):
    assert evaluate(*job, "--workers", 2).json == evaluate(*job, "--workers", 1).json


def test_dask_gives_the_same_result_though_a_worker_is_killed(job, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(evaluating, "_CHUNK_SAMPLES", (10, 10))
    expected, real, victims = evaluate(*job, "--workers", 1).json, Tally.add, []

    def add(tally, outcome):
        if tally.done == 50:
            os.kill(victims.pop(), signal.SIGKILL)
        real(tally, outcome)

    monkeypatch.setattr(Tally, "add", add)
    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        victims.append(cluster.workers[0].pid)
        assert evaluate(*job, "--scheduler", cluster.scheduler_address).json == expected
    assert victims == []
