from tests.support.cli import run_cli
from tfemu import models


def test_the_demo_shows_what_its_four_commands_find_on_one_screen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = run_cli("demo")
    assert (outcome.status, outcome.stderr, list(tmp_path.iterdir())) == (0, "", [])
    lines = outcome.stdout.splitlines()
    assert len(lines) <= 30
    assert [line.split()[1] for line in lines if line.startswith("tfemu ")] == [
        "run",
        "report",
        "compare",
        "fix",
    ]

    ran = run_cli("run", models.DIGITS_MODEL, "--input", models.DIGIT_PICTURE, "--json").json
    best = ran["results"][0]["items"][0]
    assert f"{best['label']} {best['score']:.3f}" in outcome.stdout
    assert [line.split()[2] for line in lines if line.startswith(("  before", "  after"))] == [
        "7/38",
        "38/38",
    ]
    assert f"{len(ran['operators'])} exact" in outcome.stdout
