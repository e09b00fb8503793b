import csv
import json

import pytest

from tests.analysis.comparison.faults import (
    GUILTY,
    aborting,
    changed,
    device_tensors,
    network,
    save_dump,
    save_model,
    wrong_bias,
)
from tests.support.cli import run_cli

HOSTILE = '=1+1"</title></svg><script>alert(1)</script><img src=x onerror=alert(2)>\x1b[31m{{7*7}}'


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("formats"), network()
    dump = save_dump(folder, device_tensors(model, wrong_bias(model, GUILTY, 5)))
    for index in range(len(model.subgraphs[0].tensors)):
        model = changed(model, index, name=HOSTILE)
    outputs = [word for suffix in ("html", "csv", "json") for word in ("-o", folder / f"result.{suffix}")]
    return folder, run_cli("compare", save_model(folder, model), "--dump", dump, *outputs)


def test_the_terminal_names_the_suspect_and_its_worst_element(saved):
    _, outcome = saved
    assert outcome.status == 1
    assert f"The first suspect is operator {GUILTY} (CONV_2D): it is up to" in outcome.stdout
    assert "The worst element is [0, " in outcome.stdout
    assert "\x1b" not in outcome.stdout


def test_csv_and_json_agree(saved):
    folder, _ = saved
    rows = list(csv.DictReader((folder / "result.csv").read_text().splitlines()))
    data = json.loads((folder / "result.json").read_text())
    assert [(row["verdict"], int(row["local_max_steps"])) for row in rows] == [
        (row["verdict"], row["local"]["max_steps"]) for row in data["operators"]
    ]
    assert rows[0]["name"].startswith("'=1+1")
    assert (data["operators"][0]["name"], data["first_suspect"]["index"]) == (HOSTILE, GUILTY)


def test_the_page_is_saved_beside_them(saved):
    page = (saved[0] / "result.html").read_text(encoding="utf-8")
    assert f"The first suspect is operator {GUILTY} (CONV_2D)" in page
    assert "<script>alert" not in page


def test_a_crash_has_a_page_too(tmp_path):
    content, logits = aborting()
    logits.tofile(tmp_path / "x.bin")
    arguments = "--side", "litert", "-i", tmp_path / "x.bin", "-o", tmp_path / "a.html"
    assert run_cli("compare", save_model(tmp_path, content), *arguments).status == 1
    assert "crashed with signal" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--side", "micro", "--dump", "d.npz"], "both name the side"),
        (["--scheduler", "x"], "--scheduler needs --dataset"),
        (["--dataset", "d", "-i", "x.npy"], "not both"),
        (["-o", "result.pdf"], "can be saved as .html, .csv, .json"),
        (["-i", "x.csv", "-o", "x.csv"], "one of the inputs"),
        (["--max-steps", "-1"], "max_steps must be"),
    ],
)
def test_bad_arguments(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "x.csv").write_text("1")
    assert message in run_cli("compare", save_model(tmp_path, network()), *arguments).error
