"""What must hold in every command: wrong files, output files, and names that try to be more than text."""

import csv
import json
import re
import zipfile
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from tests.analysis.report.models import HOSTILE
from tests.parsers.test_sniff import WRONG_FILES
from tests.runtime.models import apply
from tests.support.cli import run_cli
from tests.support.models import ModelBuilder
from tfemu.cli.main import app
from tfemu.models import DIGIT_PICTURE, DIGITS_MODEL
from tfemu.parsers.model import Signature

TAKE_A_MODEL = [
    command.name or command.callback.__name__.replace("_", "-")
    for command in app.registered_commands
    if {"model", "models"} & command.callback.__annotations__.keys()
]
NAMES = [*HOSTILE, "../../escaped", "*/ int injected; /*"]
BENCH = "bench --seconds 0 --no-startup --peers none --backends numpy"

# Each way of writing one file.
WRITERS = {
    "out.npz": "run --output",
    "tensors.npz": "run --save-tensors",
    "tensors.h": "run --save-tensors",
    "report.html": "report --output",
    "report.csv": "report --output",
    "compare.html": "compare --output",
    "compare.csv": "compare --output",
    "compare.json": "compare --output",
    "trace.json": f"{BENCH} --trace",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working folder, deep enough that an escape from it lands in the test's own."""
    inner = tmp_path / "a" / "b"
    inner.mkdir(parents=True)
    monkeypatch.chdir(inner)
    b = ModelBuilder()
    x = first = b.input([2], np.float32, name=NAMES[1])
    outputs = [x := apply(b, "NEG", [x], [2], name=name) for name in NAMES]
    signature = Signature(NAMES[2], 0, {NAMES[0]: first}, dict(zip(NAMES, outputs, strict=True)))
    Path("model.tflite").write_bytes(b.build(outputs, signatures=[signature]))
    return inner


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", TAKE_A_MODEL)
def test_each_wrong_file_gets_one_line_that_names_it(command):
    for name, content in (WRONG_FILES | {"truncated": DIGITS_MODEL.read_bytes()[:5000]}).items():
        Path("wrong.tflite").write_bytes(content)
        before = files()
        outcome = run_cli(command, "wrong.tflite")
        assert "wrong.tflite" in outcome.error
        assert name.replace("\\", "") in outcome.error
        assert (outcome.stdout, files()) == ("", before)
    assert "no such file" in run_cli(command, "absent.tflite").error
    Path("empty").mkdir()
    assert "folder" in run_cli(command, "empty").error


@pytest.mark.parametrize("command", sorted(set(TAKE_A_MODEL) - {"inspect", "report", "dump-code"}))
@pytest.mark.parametrize(("code", "hardware"), [("ethos-u", "Vela"), ("edgetpu-custom-op", "Edge TPU")])
def test_a_compiled_model_gets_one_line_that_names_its_hardware(command, code, hardware):
    b = ModelBuilder()
    Path("model.tflite").write_bytes(b.build([apply(b, code, [b.input([2], np.float32)], [2])]))
    assert hardware in run_cli(command, "model.tflite").error


@pytest.mark.parametrize(("output", "command"), WRITERS.items(), ids=WRITERS)
def test_an_output_never_replaces_the_model_or_a_target_s_file(output, command):
    Path("target.toml").write_text('extends = "xnnpack"\n')
    for source in ("model.tflite", "target.toml"):
        Path(output).unlink(missing_ok=True)
        Path(output).symlink_to(source)
        before = files()
        outcome = run_cli(*command.split(), output, "model.tflite", "--target", "target.toml")
        assert "one of the inputs" in outcome.error
        assert files() == before


@pytest.mark.parametrize(("output", "command"), WRITERS.items(), ids=WRITERS)
def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(output, command, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    Path(output).write_bytes(b"old")
    before = files()
    monkeypatch.setattr("os.fsync", disk_full)
    assert "No space left" in run_cli(*command.split(), output, "model.tflite").error
    assert files() == before


@pytest.mark.parametrize(
    "command",
    [
        "inspect",
        "run",
        "report",
        "compare --all",
        "fp16 --all",
        BENCH,
        "run --signature x",
        "run -i x=absent.npy",
    ],
)
def test_names_cannot_drive_the_terminal(command):
    outcome = run_cli(*command.split(), "model.tflite")
    lines = (outcome.stdout + outcome.stderr).split("\n")
    assert "a bug in tfemu" not in outcome.stderr
    assert all(line.isprintable() and not line.startswith("# b") for line in lines)


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.attributes = set()
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.attributes.update(name for name, _ in attributes)


def test_names_stay_text_in_a_comparison_s_files():
    outputs = [f"--output=out.{suffix}" for suffix in ("html", "csv", "json")]
    assert run_cli("compare", "model.tflite", *outputs).status == 0
    page = Path("out.html").read_text(encoding="utf-8")
    assert "onerror" in page
    assert "onerror" not in Tags(page).attributes
    cells = [
        cell for row in csv.reader(Path("out.csv").read_text(encoding="utf-8").splitlines()) for cell in row
    ]
    assert f"'{NAMES[1]}" in cells
    assert all(cell.isprintable() and not cell.startswith("=") for cell in cells)
    assert {each["name"] for each in json.loads(Path("out.json").read_bytes())["outputs"]} == set(NAMES)


@pytest.mark.parametrize("option", ["--output", "--save-tensors"])
def test_names_cannot_leave_a_folder_or_an_archive(option, tmp_path, folder):
    for destination in ("saved", "saved.npz"):
        assert run_cli("run", "model.tflite", option, destination).status == 0
    saved = list(tmp_path.rglob("*.npy"))
    assert len(saved) >= len(NAMES)
    assert {path.parent for path in saved} == {folder / "saved"}
    with zipfile.ZipFile("saved.npz") as archive:
        assert sorted(archive.namelist()) == sorted(path.name for path in saved)


def test_names_cannot_end_a_comment_in_c():
    assert run_cli("run", "model.tflite", "--save-tensors", "tensors.h").status == 0
    source = Path("tensors.h").read_text(encoding="ascii")
    assert "injected" in source
    assert "injected" not in re.sub(r"/\*.*?\*/", "", source)


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")
@pytest.mark.parametrize("command", ["run", "compare"])
@pytest.mark.parametrize("scale", [0, -1, 3e38, np.inf, np.nan])
def test_a_wild_scale_at_either_end_is_no_bug(command, scale):
    b = ModelBuilder()
    x, shape = b.input([1, 8, 8, 1], np.int8, scale), b.constant(np.int32([1, 64]))
    Path("model.tflite").write_bytes(
        b.build([apply(b, "RESHAPE", [x, shape], [1, 64], np.int8, scale=scale)])
    )
    assert run_cli(command, "model.tflite", "--backends", "numpy").status == 0
    assert "a bug" not in run_cli(command, "model.tflite", "--backends", "numpy", "-i", DIGIT_PICTURE).stderr


class Planted:
    """Unpickling it makes a file."""

    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize("command", ["run --input", "compare --input", "compare --dump", "compare --dataset"])
@pytest.mark.parametrize(("name", "save"), [("planted.npy", np.save), ("planted.npz", np.savez)])
def test_numpy_files_are_never_unpickled(command, name, save):
    save(name, np.array([Planted(), Planted()]))
    assert run_cli(*command.split(), name, "model.tflite").error
    assert not Path("unpickled").exists()
