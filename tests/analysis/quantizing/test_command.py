"""`tfemu quantize` with the real quantizer, held to real LiteRT."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from ai_edge_litert.interpreter import Interpreter

from tests.analysis.quantizing import models
from tests.support.cli import run_cli
from tfemu.parsers.appended import append_files, appended_files
from tfemu.parsers.inputs.values import real_values, store_real
from tfemu.parsers.reader import read_model

quantizer = pytest.importorskip("ai_edge_quantizer.quantizer")


@pytest.fixture
def quantize(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(content, flags, count=16):
        Path("float.tflite").write_bytes(content)
        shape = read_model(content).subgraphs[0].tensors[0].shape
        np.save("data.npy", np.float32(np.random.default_rng(1).uniform(-1, 1, (count, *shape))))
        return run_cli("quantize", "float.tflite", "--dataset", "data.npy", "-o", "q.tflite", *flags.split())

    return run


def on_litert(path, x):
    subgraph = read_model(path).subgraphs[0]
    stored = store_real(x, subgraph.tensors[subgraph.inputs[0]])[0]
    interpreter = Interpreter(path)
    interpreter.allocate_tensors()
    interpreter.set_tensor(subgraph.inputs[0], stored)
    interpreter.invoke()
    output = interpreter.get_tensor(subgraph.outputs[0])
    return real_values(output, subgraph.tensors[subgraph.outputs[0]]).ravel()


def lowest_cosine(result):
    samples = np.load("data.npy")[list(map(int, result["judging_samples"]))]
    pairs = ((on_litert("float.tflite", x), on_litert("q.tflite", x)) for x in samples)
    return min(a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs)


def kept(result):
    return {each["index"]: each["precision"] for each in result["kept"]}


@pytest.mark.parametrize("scheme", ["static-int8", "dynamic-int8", "int4"])
def test_a_model_that_quantises_well_takes_one_trial(quantize, scheme):
    content = append_files(models.plain(), {"labels.txt": b"a\nb\n"})
    outcome = quantize(content, f"--scheme {scheme} --min-cosine 0.9 --json")
    result = outcome.json
    assert (outcome.status, len(result["trials"]), result["kept"]) == (0, 1, [])
    expected = {"static-int8": "int8", "dynamic-int8": "int8-weights", "int4": "int4-weights"}[scheme]
    assert result["chosen"]["macs"] == {expected: 1}
    assert lowest_cosine(result) >= 0.9
    assert not set(result["judging_samples"]) & set(result["calibration_samples"])
    assert appended_files(read_model("q.tflite")) == {"labels.txt": b"a\nb\n"}


@pytest.mark.parametrize(
    ("content", "kind", "needed"),
    [
        (models.outlier_channel(), "outlier-channels", {1, 2}),
        (models.masked(-1e9), "mask", {1, 2}),
        (models.unlike_parts(), "shared-scale", {2, 3}),
        (models.loud_row(), "small-divisor", {3, 4}),
    ],
    ids=["outlier", "mask", "join", "normalisation"],
)
def test_a_ruin_is_named_and_won_back(quantize, content, kind, needed):
    result = quantize(content, "--min-cosine 0.98 --json").json
    assert (result["plain"]["met"], result["passed"]) == (False, True)
    assert kind in [ruin["kind"] for ruin in result["ruins"]]
    assert needed <= kept(result).keys()
    assert result["chosen"]["macs"] == {"int8": 1}
    assert lowest_cosine(result) >= result["chosen"]["accuracy"]["cosine"] - 1e-4


@pytest.mark.parametrize("loud", [1, 4])
def test_int4_spends_its_bytes_on_the_layer_that_matters(quantize, loud):
    result = quantize(models.branches(loud), "--scheme int4 --min-cosine 0.9995 --json").json
    assert (result["passed"], kept(result)) == (True, {loud: "int8-weights"})


def test_the_saved_recipe_gives_the_saved_model(quantize):
    result = quantize(models.outlier_channel(), "--min-cosine 0.98 --json").json
    tool = quantizer.Quantizer("float.tflite", json.loads(Path("q.recipe.json").read_text()))
    samples = np.load("data.npy")[list(map(int, result["calibration_samples"]))]
    ranges = tool.calibrate({"serving_default": [{"x": x} for x in samples]}, num_threads=1)
    assert bytes(tool.quantize(ranges).quantized_model) == Path("q.tflite").read_bytes()
    assert Path("q.html").read_text().count("<title>Trial ") == 2 * len(result["trials"])


def test_on_an_npu_int16_keeps_the_partition_whole(quantize):
    result = quantize(models.outlier_channel(), "--min-cosine 0.98 --target ethos-u55 --json").json
    assert (result["passed"], kept(result)) == (True, {1: "int16", 2: "int16"})
    assert result["chosen"]["placement"]["partitions"] == 1
    assert result["chosen"]["measured_on"] == ["tfemu as ethos-u55"]
    assert 2 in [trial["placement"]["partitions"] for trial in result["trials"] if trial["met"]]


def test_a_goal_out_of_reach_gives_the_nearest_model_and_status_1(quantize):
    outcome = quantize(models.outlier_channel(), "--min-cosine 1")
    assert outcome.status == 1
    assert "The goal is not met. The nearest model has" in outcome.stdout
    assert "Trial 2: " in outcome.stderr
    assert lowest_cosine({"judging_samples": range(4)}) > 0.99


def test_a_ruin_that_the_goal_does_not_see_gets_a_warning(quantize):
    outcome = quantize(models.unlike_parts(sliced=False), "--min-cosine 0.9")
    assert outcome.status == 0
    assert "Operator 2 (CONCATENATION) is still ruined" in outcome.stdout


def test_float16_weights_are_quantised_as_weights(quantize):
    result = quantize(models.half_weights(), "--min-cosine 0.99 --json").json
    assert (result["chosen"]["macs"], lowest_cosine(result) > 0.99) == ({"int8": 1}, True)
    assert [each.name for each in read_model("q.tflite").subgraphs[0].operators] == ["FULLY_CONNECTED"]


@pytest.mark.parametrize("truth", ["--truth classes.npy", "--task classification"])
def test_a_largest_drop_in_top1(quantize, truth):
    quantize(models.outlier_channel(), "--min-cosine 0", count=40)
    samples = np.load("data.npy")
    classes = np.array([on_litert("float.tflite", x).argmax() for x in samples])
    np.save("classes.npy", classes)
    result = quantize(models.outlier_channel(), f"--max-drop 0.15 {truth} --json", count=40).json
    assert (result["metric"], result["float"]["metric"], result["passed"]) == ("top1", 1, True)
    assert result["plain"]["accuracy"]["drop"] > 0.15
    judging = list(map(int, result["judging_samples"]))
    assert np.mean([on_litert("q.tflite", samples[at]).argmax() == classes[at] for at in judging]) >= 0.85


def test_a_stream_of_sound_is_calibrated_with_its_state(quantize):
    Path("clips").mkdir()
    for seed in range(4):
        soundfile.write(f"clips/{seed}.wav", np.random.default_rng(seed).uniform(0, 0.5, 256), 16000)
    result = quantize(
        models.running_sum(), "--dataset clips --sample-rate 16000 --min-cosine 0.99 --json"
    ).json
    assert (result["passed"], len(result["trials"])) == (True, 1)
    subgraph = read_model("q.tflite").subgraphs[0]
    assert subgraph.tensors[subgraph.inputs[1]].quantization.scale * 255 > 0.5


def test_float_io(quantize):
    result = quantize(models.plain(), "--min-cosine 0.9 --float-io --json").json
    assert {kind for side in result["interface"].values() for kind in side.values()} == {"float32"}


def test_what_cannot_be_quantised_is_refused(quantize):
    assert "1 usable sample" in quantize(models.plain(), "--min-cosine 0.9", count=1).error
    assert quantize(models.plain(), "--min-cosine 0.9").status == 0
    assert "already quantised" in quantize(Path("q.tflite").read_bytes(), "--min-cosine 0.9").error
