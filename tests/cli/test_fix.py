import zipfile
from dataclasses import replace

import pytest

from tests.analysis.fixing.models import shuffling, stored
from tests.parsers.samples import with_zip
from tests.support.cli import run_cli
from tfemu import models
from tfemu.parsers.appended import appended_files
from tfemu.parsers.reader import read_model


@pytest.fixture
def model(tmp_path):
    described = replace(shuffling(), description="mine", metadata={"author": memoryview(b"me")})
    (tmp_path / "in.tflite").write_bytes(
        with_zip(stored(described), {"labels.txt": b"cat\ndog\n"}, zipfile.ZIP_STORED)
    )
    return tmp_path / "in.tflite"


def test_the_demo_model_goes_wholly_to_the_gpu(tmp_path):
    arguments = "-t", "gpu", "-o", tmp_path / "out.tflite", "-i", models.DIGIT_PICTURE
    outcome = run_cli("fix", models.DIGITS_MODEL, *arguments)
    assert (outcome.status, outcome.stderr) == (0, "")
    for text in (
        "TRANSPOSE (operators 8, 16, 25, 33) [exact]",
        "7/38",
        "38/38",
        "identical",
        "1 on your inputs",
    ):
        assert text in outcome.stdout
    assert run_cli("report", tmp_path / "out.tflite", "-t", "gpu", "--json").json["targets"][0]["fixes"] == []


def test_signatures_names_metadata_and_labels_survive(model):
    original, output = model.read_bytes(), model.with_name("out.tflite")
    data = run_cli("fix", model, "-t", "gpu", "-o", output, "--json").json
    assert (data["passed"], data["files"], data["code"]) == (True, [str(output)], None)
    assert (data["before"]["delegated_operators"], data["after"]["delegated_operators"]) == (1, 8)
    assert model.read_bytes() == original

    old, new = read_model(model), read_model(output)
    assert (new.description, bytes(new.metadata["author"])) == ("mine", b"me")
    assert appended_files(new) == {"labels.txt": b"cat\ndog\n"}
    for side in ("inputs", "outputs"):
        before, after = (
            {name: each.subgraphs[0].tensors[i].name for name, i in getattr(each.signatures[0], side).items()}
            for each in (old, new)
        )
        assert before == after
    names = [tensor.name for tensor in new.subgraphs[0].tensors]
    assert len(set(names)) == len(names)


def test_a_bundle_is_written_back_as_a_bundle(model):
    bundle, output = model.with_name("in.task"), model.with_name("out.task")
    with zipfile.ZipFile(bundle, "w") as archive:
        archive.writestr("TF_LITE_PREFILL_DECODE", stored(shuffling()))
        archive.writestr("TOKENIZER_MODEL", b"tokens")
    assert run_cli("fix", bundle, "-t", "gpu", "-o", output).status == 0
    with zipfile.ZipFile(output) as archive:
        assert archive.read("TOKENIZER_MODEL") == b"tokens"
    assert (
        run_cli("fix", output, "-t", "gpu", "--dry-run", "--json").json["before"]["delegated_operators"] == 8
    )


def test_a_dry_run_writes_nothing(model):
    outcome = run_cli("fix", model, "-t", "gpu", "-o", model.with_name("out.tflite"), "--dry-run")
    assert (outcome.status, list(model.parent.iterdir())) == (0, [model])
    assert "8/8" in outcome.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dry-run"], "name the delegate"),
        (["-t", "gpu"], "give --output FILE"),
        (["-t", "gpu", "-o", "in.tflite"], "it is one of the inputs"),
        (["-t", "gpu", "--dry-run", "--allow", "roundng"], "did you mean rounding?"),
        (["-t", "gpu", "--dry-run", "--signature", "other"], "no signature 'other'"),
    ],
)
def test_wrong_arguments_get_a_clear_error(model, monkeypatch, arguments, message):
    monkeypatch.chdir(model.parent)
    assert message in run_cli("fix", model, *arguments).error


def test_a_damaged_zip_of_labels_is_an_error_and_not_a_loss(model):
    model.write_bytes(model.read_bytes().replace(b"cat\ndog", b"cat\ncow"))
    assert "damaged" in run_cli("fix", model, "-t", "gpu", "--dry-run").error
