from functools import cache

import numpy as np

import tfemu
from tests.analysis.comparison.faults import (
    GUILTY,
    changed,
    device_tensors,
    network,
    save_dump,
    save_model,
    wrong_bias,
)
from tests.analysis.report.models import HOSTILE
from tests.runtime.models import apply
from tests.support.models import ModelBuilder
from tfemu.analysis.comparison.formats import to_html
from tfemu.parsers import options

NUMBERS = "#operators tbody td:first-child"


@cache
def overflow():
    """Operator 1 adds a mask that float16 cannot hold, as attention does. The others only round."""
    b = ModelBuilder()
    x = apply(b, "TANH", [b.input([1, 8], np.float32)], [1, 8])
    mask = b.constant(np.float32([[0, -3e38] * 4]))
    x = apply(b, "ADD", [x, mask], [1, 8], chosen=options.AddOptions())
    return tfemu.compare(b.build([apply(b, "LOGISTIC", [x], [1, 8])]), target="gpu")


def test_an_infinity_is_drawn_ranked_and_named_as_the_worst(show):
    page = show(to_html(overflow(), "mask"))
    assert overflow().to_dict()["ranking"][0]["index"] == 1
    assert page.each("#noisiest a")[0] == "operator 1 (ADD)"
    assert page.each(".worst") == ["1 ADD adds most"] * 2
    heights = page.each(".plot circle.local", "e.cy.baseVal.value")
    for before, infinite, after in (heights[:3], heights[3:]):
        assert infinite < min(before, after) - 20
    assert page.each(".plot text").count("inf or NaN") == 2


def test_the_table_sorts_by_value_and_labels_both_errors(show):
    page = show(to_html(overflow(), "mask"))
    heads = page.each("#operators th", "e.textContent.trim()")
    assert [head.split()[0] for head in heads[3:]] == ["local"] * 4 + ["accumulated"] * 4
    assert page.each("#op-0-0 details b") == ["Local:", "Accumulated:"]

    def sorted_by(head):
        page.click(f"#operators th:nth-child({heads.index(head) + 1}) button")
        return list(map(int, page.each(NUMBERS)))

    rounding = sorted((0, 2), key=lambda index: -overflow().operators[index].local.max_abs)
    assert sorted_by("local max error") == [1, *rounding]
    assert sorted_by("local max error") == [*reversed(rounding), 1]
    assert sorted_by("local SQNR") == [each.index for each in overflow().ranked_operators]
    assert sorted_by("operator") == [1, 2, 0]
    assert sorted_by("#") == [0, 1, 2]
    page.press("Enter")
    assert page.each(NUMBERS) == ["2", "1", "0"]


def test_narrow_windows_and_a_print(show):
    page = show(to_html(overflow(), "mask"))
    for width in (1280, 1100, 800):
        page.resize(width)
        assert page.cut_off("#summary p, #operators td:is(.first, .ratio), .plot") == []
    page.resize(360)
    assert not page.scrolls_sideways
    assert page.cut_off("#summary p, #operators td.suspect, #op-0-1 details p") == []
    page.as_printed()
    assert page.cut_off("#summary p, #operators td:not(.spread), #op-0-1 details p, .plot") == []
    assert not page.scrolls_sideways


def test_a_suspect_leads_to_its_row_and_names_stay_text(show, tmp_path):
    model = network()
    dump = save_dump(tmp_path, device_tensors(model, wrong_bias(model, GUILTY, 5)))
    for index in range(len(model.subgraphs[0].tensors)):
        model = changed(model, index, name=HOSTILE[0])
    page = show(to_html(tfemu.compare(save_model(tmp_path, model), side=dump), HOSTILE[0]))
    assert page.each("img") == []
    assert HOSTILE[0] in page.each("#summary")[0]
    assert len(page.each("#operators .histogram")) == 14
    assert page.each(".plot polyline", "e.points.length") == [7, 7]
    page.click(".plot circle.suspect")
    assert page.each("tr:target td.suspect") == ["suspect"]
    page.click("#differing")
    assert set(page.each("#operators tr.same", "e.offsetHeight")) == {0}
