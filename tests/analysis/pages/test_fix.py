from dataclasses import replace

import tfemu
from tests.analysis.fixing.models import detector, shuffling, stored
from tests.analysis.report.models import HOSTILE, hostile
from tests.support.cli import run_cli
from tfemu.analysis.fixing.html import to_html
from tfemu.analysis.fixing.proof import Proof


def test_the_command_saves_a_page_of_its_changes(show, tmp_path):
    (model := tmp_path / "in.tflite").write_bytes(stored(shuffling()))
    arguments = "fix", model, "-t", "gpu", "--dry-run", "--page"
    assert "ends in .html" in run_cli(*arguments, tmp_path / "a.pdf").error
    data = run_cli(*arguments, tmp_path / "a.html", "--json").json
    assert data["files"] == [str(tmp_path / "a.html")]

    page = show((tmp_path / "a.html").read_text(encoding="utf-8"))
    assert "The outputs are identical" in page.each("#summary.passed")[0]
    counts = [
        f"{data[when]['delegated_operators']}/{data[when]['operators']}" for when in ("before", "after")
    ]
    assert [cell.split()[0] for cell in page.each("#placement td:nth-child(3)")] == counts
    assert page.each("#changes .kind") == [change["class"] for change in data["changes"]] != []


def test_new_code_can_be_read_in_a_narrow_window_and_in_print(show):
    result = tfemu.fix(stored(detector()), "ethos-u55", allow=["interface"])
    page = show(to_html(result, result.code()), width=360)
    assert page.each("pre") == [result.code().rstrip("\n")]
    assert page.cut_off("li, pre, #summary p") == []
    assert not page.scrolls_sideways
    page.as_printed()
    assert page.cut_off("li, pre, td") == []


def test_a_failed_check_leads_and_names_stay_text(show):
    result = replace(tfemu.fix(hostile(), "xnnpack"), proof=Proof(failure=HOSTILE[0]))
    page = show(to_html(result, None))
    assert page.each("#summary.failed strong") == [
        f"The fixed model failed its check, and was not written: {HOSTILE[0]}."
    ]
    assert HOSTILE[0] in page.each("#remaining")[0]
    assert page.each("img") == []
