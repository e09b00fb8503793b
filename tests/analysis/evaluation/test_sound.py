import shutil

import numpy as np
import pytest
import soundfile

from tests.analysis.comparison.faults import save_model
from tests.analysis.evaluation.support import compare, rounding, run
from tests.runtime import models
from tests.runtime.models import apply
from tests.support.cli import run_cli
from tests.support.corpus import CORPUS, corpus_model
from tests.support.models import ModelBuilder

RATE = 1000


def save_sound(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, RATE, "FLOAT")


def decibels(got, expected):
    return 10 * np.log10(np.sum(expected**2) / np.sum((got - expected) ** 2))


def summing(folder, name="model.tflite"):
    """Its second input and output are a running total, which the caller must feed back."""
    b = ModelBuilder()
    frame, state = b.input([1, 2], np.float32), b.input([2], np.float32)
    total = apply(b, "ADD", [frame, state], [1, 2])
    return save_model(
        folder, b.build([apply(b, "RESHAPE", [total, b.constant(np.int32([2]))], [2]), total]), name
    )


def test_snr_against_clean_sounds_and_against_the_other_side(tmp_path):
    rng = np.random.default_rng(0)
    clean = [rng.uniform(-0.5, 0.5, length) for length in (100, 37)]
    noisy = [np.float32(each + rng.normal(0, 0.05, len(each))) for each in clean]
    for number in range(2):
        save_sound(tmp_path / f"set/clean/{number}.wav", clean[number])
        save_sound(tmp_path / f"set/noisy/{number}.wav", noisy[number])
    twin = "--against", rounding(tmp_path, [1, 16], None, name="twin.tflite")
    data = compare(
        rounding(tmp_path, [1, 16], 0.125), tmp_path / "set", *twin, "-o", tmp_path / "a.html"
    ).json
    rounded = [np.round(each * 8) / 8 for each in noisy]
    for key, pair in ("side", (rounded, clean)), ("against", (noisy, clean)), ("agreement", (rounded, noisy)):
        assert data["metrics"][key]["snr_db"] == pytest.approx(np.mean(list(map(decibels, *pair))), abs=1e-4)
    projections = [b * (a @ b) / (b @ b) for a, b in zip(noisy, clean, strict=True)]
    assert data["metrics"]["against"]["si_sdr_db"] == pytest.approx(
        np.mean(list(map(decibels, noisy, projections))), abs=1e-4
    )
    assert (tmp_path / "a.html").read_text().count("<audio") == 2
    save_sound(tmp_path / "set/clean/0.wav", clean[0][:50])
    assert (
        "0.wav: it lasts 0.05 s"
        in run(tmp_path / "model.tflite", tmp_path / "set").json["unlabelled"][0]["reason"]
    )


@pytest.mark.parametrize("kind", ["resource", "fed back"])
def test_state_lasts_through_a_clip_and_no_longer(tmp_path, kind):
    model = summing(tmp_path) if kind == "fed back" else save_model(tmp_path, models.accumulator())
    frames = np.random.default_rng(0).uniform(-0.2, 0.2, (3, 4, 2))
    for number, clip in enumerate(frames):
        save_sound(tmp_path / f"set/{number}.wav", clip)  # In stereo, a sample for each step.
    assert run(model, tmp_path / "set", "-o", tmp_path / "out.npz").status == 0
    # The accumulator starts from 10, and gives the total as it was before the step.
    totals = frames.cumsum(axis=1) + (10 - frames if kind == "resource" else 0)
    with np.load(tmp_path / "out.npz") as saved:
        assert saved["samples"].tolist() == ["0.wav", "1.wav", "2.wav"]
        np.testing.assert_allclose(saved[saved.files[0]].reshape(frames.shape), totals, atol=1e-5)
    for against in "litert", shutil.copy(model, tmp_path / "twin.tflite"):
        data = compare(model, tmp_path / "set", "--against", against, "--layers").json
        assert (data["error_percentiles"]["max"], data["ranking"], data["warnings"]) == (0, [], [])


def test_a_feature_model_in_front_and_each_way_to_pool(tmp_path):
    """The features are the first two samples of a frame, and the scores are the newer of two frames."""
    b = ModelBuilder()
    first = apply(
        b, "SLICE", [b.input([4], np.float32), b.constant(np.int32([0])), b.constant(np.int32([2]))], [2]
    )
    features = (
        "--features",
        save_model(tmp_path, b.build([first]), "front.tflite"),
        "--sample-rate",
        RATE,
        "--hop",
        2,
    )
    b = ModelBuilder()
    model = save_model(
        tmp_path,
        b.build([apply(b, "GATHER", [b.input([2, 2], np.float32), b.constant(np.int32([1]))], [1, 2])]),
    )
    save_sound(tmp_path / "set/high/a.wav", np.ravel([[9, 9], [0, 5], [8, 0], [0, 5], [0, 0]]) / 10)
    save_sound(tmp_path / "set/low/b.wav", np.ravel([[0, 0], [0, 9], [2, 0], [2, 0], [0, 0]]) / 10)
    for pool, answers in (
        ("mean", ["high (0.333)", "high (0.3)"]),
        ("max", ["low (0.8)", "high (0.9)"]),
        ("last", ["high (0.5)", "low (0.2)"]),
    ):
        data = run(model, tmp_path / "set", *features, "--labels", "low,high", "--pool", pool).json
        assert [row["answer"] for row in data["results"]] == answers
    assert data["accuracy"]["side"]["top1"] == 1
    alone = run_cli("run", model, "--input", tmp_path / "set/low/b.wav", *features, "--pool", "last")
    assert "class 0 (0.2)" in alone.stdout
    assert (
        "no number of those fills"
        in run(model, tmp_path / "set", "--features", rounding(tmp_path, [3], None, name="x.tflite")).error
    )


@pytest.mark.parametrize("in_subfolders", [False, True])
def test_micro_speech(tmp_path, in_subfolders):
    front = "--features", corpus_model("micro_speech_preprocessor_signal_ops")
    for clip in (CORPUS / "inputs").glob("*_1000ms.wav"):
        folder = tmp_path / (clip.name.partition("_")[0] if in_subfolders else "")
        folder.mkdir(exist_ok=True)
        for name in clip.name, f"{clip.stem}_again.wav":
            shutil.copy(clip, folder / name)
    data = run(corpus_model("micro_speech_int8"), tmp_path, *front, "--labels", "silence,unknown,yes,no").json
    answers = [row["answer"] for row in data["results"]]
    assert [answer.split()[0] for answer in answers[::2]] == ["no", "silence", "silence", "yes"]
    assert answers[::2] == answers[1::2]
    assert (data["classified"], data["accuracy"]["side"]["top1"]) == (8, 1)
