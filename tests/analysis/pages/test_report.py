import pickle
from dataclasses import replace
from functools import cache

import pytest

import tfemu
from tests.analysis.pages.models import best_position, chain, loop, transformer
from tests.analysis.report.models import HOSTILE, alternating, hostile, three_blocks
from tests.support.corpus import corpus_model
from tfemu.analysis.confirmation.answer import Answer, Disagreement, Kind
from tfemu.analysis.confirmation.confirming import Confirmation
from tfemu.analysis.report.html import to_html
from tfemu.analysis.report.result import LogEntry
from tfemu.analysis.text import printable

ROWS = "#operators tr.operator"
NUMBERS = f"{ROWS} .id"
LIMITED = "xnnpack:max-delegated-partitions=1"
CTRL = 2


def page_of(model, targets="xnnpack", **choices):
    """The report goes through a pickle, as it does between processes."""
    return to_html(pickle.loads(pickle.dumps(tfemu.report(model, targets, **choices))))


@cache
def two_targets():
    return page_of(three_blocks(), f"xnnpack,{LIMITED}")


@cache
def long_chain():
    return page_of(chain())


def node(number):
    return f".node[data-operator='{number}']"


def row(number):
    return f"{ROWS}[data-operator='{number}']"


def selection(page):
    """Return the operator that the graph, the table and the details each show as selected."""
    marked = page.each(".chosen[data-operator]", "e.dataset.operator")
    return marked + page.each("#details h2", "e.textContent.split(' ')[0].slice(1)")


def is_within(page, inner, outer="#graph"):
    a, b = page.box(inner), page.box(outer)
    return (
        b["left"] <= a["left"] < a["right"] <= b["right"]
        and b["top"] <= a["top"] < a["bottom"] <= b["bottom"]
    )


def is_in_window(page, selector):
    box = page.box(selector)
    return 0 <= box["top"] < page.evaluate("innerHeight")


def test_the_switch_recolours_the_graph_and_the_filters_follow(show):
    page = show(two_targets())

    def fills():
        found = page.each(".node rect", "getComputedStyle(e).fill")
        return [found.index(fill) for fill in found]

    assert fills() == [0, 1, 2, 2, 1, 5]
    page.click("#targets tbody tr:nth-child(2)")
    assert fills() == [0, 1, 2, 2, 1, 0]
    assert page.each(".advice", "e.hidden") == [True, False]
    places = page.each(f"{ROWS} .place:not(.other)")
    assert places == ["CPU: stranded", "CPU: refused", "P0", "P0", "CPU: refused", "CPU: stranded"]

    page.type("#search", "fully_connected MAX_delegated")
    assert page.each(NUMBERS) == ["0", "5"]
    assert len(page.each(".node.faded")) == 4
    page.type("#search", " ")
    shown = {
        "cpu": "0145",
        "refused": "14",
        "stranded": "05",
        "delegated": "23",
        "disputed": "05",
        "warned": "",
    }
    for choice, numbers in shown.items():
        page.choose("#show", choice)
        assert page.each(NUMBERS) == list(numbers)


def test_an_operator_shows_its_operands_and_is_found_by_name_or_number(show):
    page = show(page_of(best_position(), "ethos-u55"))
    for text, numbers in (("QUANTIZE", [0, 2, 4, 6, 8, 10]), ("8", [8]), ("#1", [1]), ("heat", [10])):
        page.type("#search", text)
        assert page.each(NUMBERS) == list(map(str, numbers))
    page.type("#search", "11")
    page.press("Enter")
    assert page.each("#details .reason") == ["the axis must be the last, not 1"]
    scores, axis = page.each("#details .inputs li")
    for fact in ("int8[1, 8, 2]", "from #10 QUANTIZE", "scale 0.25, zero point -3", "heat"):
        assert fact in scores
    assert axis.startswith("int32[] constant 1")
    assert axis.endswith("axis")
    assert page.each("#details .outputs b") == ["int32[1, 2]"]
    assert page.each("#details .options") == ["output_type INT32"]
    page.click("#details .inputs button")
    page.click("[data-go=row]")
    assert selection(page) == ["10"] * 3, "the way to the row lifts the filter that hides it"


def test_the_address_holds_the_view(show):
    page = show(two_targets())

    def view():
        target = page.each("#targets :checked", "e.parentElement.textContent.trim()")
        return target, page.each("#search, #show", "e.value"), page.each(NUMBERS), selection(page)

    views = [view()]
    for act in (
        lambda: page.click("#targets tbody tr:nth-child(2) input"),
        lambda: page.choose("#show", "cpu"),
        lambda: [page.type("#search", text) for text in ("ful", "fully &")],
        lambda: [page.click(node(5)), views.append(view()), page.type("#search", "fully")],
    ):
        act()
        views.append(view())
    assert views[-1] == ([LIMITED], ["fully", "cpu"], ["0", "5"], ["5"] * 3)

    page.load("Page.reload")
    assert view() == views[-1]
    for earlier in reversed(views[:-1]):
        page.back()
        assert view() == earlier


@pytest.mark.parametrize(
    ("fragment", "numbers", "chosen"),
    [
        ("#target=xnnpack&show=refused&op=4", "14", "444"),
        ("#target=x&show=y&op=99&subgraph=7&open=%", "012345", ""),
    ],
)
def test_a_link_opens_its_view_and_what_it_gets_wrong_is_passed_over(show, fragment, numbers, chosen):
    page = show(two_targets(), fragment=fragment)
    assert (page.each(NUMBERS), selection(page)) == (list(numbers), list(chosen))


def test_reasons_can_be_read_in_narrow_windows(show):
    page = show(two_targets(), fragment="#op=1")
    for width in (1100, 800, 360):
        page.resize(width)
        assert min(page.each(f"{ROWS} .reason", "e.offsetWidth")) > width / 2
        assert page.cut_off(f"{ROWS} .reason, {ROWS} .place:not(.other), #details .reason") == []
        assert not page.scrolls_sideways
        assert is_in_window(page, "#details h2")
        assert is_within(page, "#graph > g"), "a graph that was whole stays whole"


def test_a_print_has_every_row_reason_and_fix(show):
    page = show(long_chain())
    page.as_printed()
    assert (len(page.each(ROWS, "0")), len(page.each(".advice li", "0"))) == (300, 15)
    assert page.cut_off(f"{ROWS} .reason, .advice li, .advice td, #targets td") == []
    assert min(page.each(f"{ROWS} .reason", "e.offsetWidth")) > 500


def test_dragging_over_a_reason_selects_its_text_and_a_click_does_not_scroll(show):
    page = show(long_chain())
    reason = f"{row(100)} .reason"
    page.each(reason, "e.scrollIntoView({block: 'center'})")
    scrolled, left = page.evaluate("scrollY"), 1 - page.box(reason)["width"] / 2
    page.mouse("mousePressed", reason, left, button="left", clickCount=1)
    page.mouse("mouseMoved", reason, button="left", buttons=1)
    page.mouse("mouseReleased", reason, button="left", clickCount=1)
    assert page.evaluate("String(getSelection())").startswith("Custom5 is not")
    assert selection(page) == []

    page.click(row(101))
    assert selection(page) == ["101"] * 3
    assert page.evaluate("scrollY") == scrolled
    assert is_in_window(page, "#details h2")


def test_a_large_graph_opens_with_labels_and_keeps_up_with_the_table(show):
    page = show(long_chain())
    assert is_within(page, node(0))
    assert page.box(f"{node(0)} .name")["height"] > 10

    page.click("#fit")
    assert is_within(page, "#graph > g")
    page.click(node(290))
    assert selection(page) == ["290"] * 3
    page.resize(600)
    assert is_within(page, node(290))
    page.click("[data-go=row]")
    assert is_in_window(page, row(290))
    page.click("[data-go=node]")
    assert is_in_window(page, node(290))


def test_the_keyboard_selects(show):
    page = show(two_targets())
    page.each("#graph", "e.focus()")
    page.press("ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp")
    assert selection(page) == ["1"] * 3
    page.press("Enter", "ArrowDown")
    assert selection(page) == ["2"] * 3
    page.press("Tab", "Enter")
    assert selection(page) == ["3"] * 3
    page.press("Escape")
    assert selection(page) == []


def test_the_graph_zooms_and_pans_and_the_wheel_alone_scrolls_the_page(show):
    page = show(two_targets(), height=600)
    start = page.box(node(1))
    page.mouse("mouseWheel", node(1), deltaX=0, deltaY=-200, modifiers=CTRL)
    page.settle()
    zoomed = page.box(node(1))
    assert zoomed["width"] > 1.5 * start["width"]
    assert zoomed["x"] + zoomed["width"] / 2 == pytest.approx(start["x"] + start["width"] / 2, abs=2)

    page.mouse("mousePressed", node(1), button="left", clickCount=1)
    page.mouse("mouseMoved", node(1), 40, 30, button="left", buttons=1)
    page.mouse("mouseReleased", node(1), button="left", clickCount=1)
    assert [page.box(node(1))[axis] - zoomed[axis] for axis in "xy"] == pytest.approx([40, 30], abs=1)
    assert selection(page) == [], "a drag is not a click"

    page.each("#fit", "e.click()")
    assert page.box(node(1)) == pytest.approx(start, abs=0.1)
    page.evaluate("void (window.scrolled = new Promise(done => addEventListener('scroll', () => done())))")
    page.mouse("mouseWheel", node(1), deltaX=0, deltaY=100)
    assert page.box(node(1))["width"] == pytest.approx(start["width"], abs=0.1)
    assert page.evaluate("scrolled.then(() => scrollY)") > 0


def test_subgraphs_have_frames_and_a_loop_leads_to_its_body(show):
    page = show(page_of(loop()))
    titles = [
        "Subgraph 0: count · signature count",
        "Subgraph 1: more · condition of #0 WHILE",
        "Subgraph 2: step · body of #0 WHILE",
    ]
    assert page.each(".frame-title") == page.each("tr.subgraph") == titles
    for number, site in enumerate(("0", "1:0", "2:0"), 1):
        assert is_within(page, node(site), f".frame:nth-of-type({number})")
    page.click(f"{row(0)} [data-subgraph='2']")
    assert selection(page) == ["2:0"] * 3
    page.click("#details [data-operator='0']")
    assert page.each("#details .call") == ["condition: subgraph 1 (more)", "body: subgraph 2 (step)"]
    page.choose("#subgraph", "1")
    assert page.each(NUMBERS) == ["1:0"]


def test_repeated_blocks_fold_without_hiding_what_is_refused(show):
    page = show(page_of(transformer()))
    assert page.each("tr.fold") == ["▸ Block[1] to [39]: like [0], 117 operators 39 on CPU"]
    assert page.each(f"{ROWS} .module") == ["Block[0].mlp"] * 3
    assert page.each(".node .name") == ["NEG", "SIGN", "ABS", "Block[1] to [39]"]
    page.click(".node.fold")
    assert len(page.each(".node")) == len(page.each(ROWS)) == 120
    page.click("tr.fold button")
    assert len(page.each(ROWS)) == 3

    page.type("#search", "block[7] sign")
    page.click(ROWS)
    assert selection(page) == ["22"] * 3
    page.type("#search", " ")
    page.click(row(0))
    assert len(page.each(ROWS)) == 120, "a block that opened for the selection stays open"


@pytest.mark.parametrize(
    ("targets", "choices", "said"),
    [
        ("xnnpack,gpu", {}, []),
        ("xnnpack", {"force_cpu": "FULLY_CONNECTED"}, ["3 operators forced to the CPU"]),
        (
            "gpu",
            {"max_delegated_partitions": 0},
            ["max_delegated_partitions set to 0 (the target's own is 1)"],
        ),
        ("xnnpack", {"min_nodes_per_partition": 2}, ["min_nodes_per_partition set to 2"]),
        (f"xnnpack,{LIMITED}", {}, ["max_delegated_partitions set to 1"]),
    ],
)
def test_a_what_if_says_so(show, targets, choices, said):
    banners = show(page_of(three_blocks(), targets, **choices)).each(".what-if")
    assert all(words in banner for words, banner in zip(said, banners, strict=True))


def test_the_real_tool_the_log_and_memory_are_shown(show):
    report = tfemu.report(three_blocks("NEG", "ABS"), "tflite-micro")
    target = replace(
        report.targets[0],
        confirmation=Confirmation(Answer(), None, (Disagreement(Kind.PARTITIONS, "it has two", ()),)),
        log=[LogEntry(7, "<b>ABS is not supported", ((0, 4),), "it is delegated", agrees=False)],
    )
    page = show(to_html(replace(report, targets=[target])))
    advice = page.each(".advice")[0]
    for words in ("it has two", "Contradicted by the real tool", f"{target.memory.arena_bytes:,} bytes"):
        assert words in advice
    assert "<b>ABS is not supported" in page.each(".log.failure")[0]
    page.click(".log button")
    assert selection(page) == ["4"] * 3


def test_hostile_names_stay_text(show, tmp_path):
    path = tmp_path / "<img src=x>.tflite"
    path.write_bytes(hostile())
    page = show(page_of(path))
    assert page.each(f"{ROWS}:nth-child(odd) .op") == list(map(printable, HOSTILE))
    page.click(".advice [data-operator='0']")
    assert page.each("#details .name") == [f"tensor 0: {HOSTILE[1]}", f"tensor 1: {HOSTILE[0]}"]
    assert page.each("h1")[0].startswith(path.name)
    assert page.each("img") == []


@pytest.mark.slow
def test_2000_operators_fill_the_view_and_the_last_can_be_found(show):
    page = show(page_of(alternating(2000)))
    page.click("#fit")
    view, whole = page.box("#graph"), page.box("#graph > g")
    assert len(page.each(".node", "0")) == len(page.each(ROWS, "0")) == 2000
    assert all(0.7 * view[side] < whole[side] <= view[side] for side in ("width", "height"))
    page.type("#search", "custom999")
    page.click(ROWS)
    assert page.each(".node.chosen .name") == ["Custom999"]
    assert is_within(page, ".node.chosen")


@pytest.mark.slow
def test_movenet(show):
    page = show(page_of(corpus_model("movenet_single_pose_lightning_ptq"), "gpu,ethos-u55"))
    assert page.box(".node .name")["height"] > 10
    page.click("#targets tbody tr:nth-child(2)")
    page.click(row(89))
    assert page.each("#details .inputs b") == ["int8[1, 2304, 1]", "int32[]"]
    page.type("#search", "QUANTIZE")
    assert set(page.each(f"{ROWS} .op")) == {"QUANTIZE"}
    page.type("#search", "8")
    assert page.each(NUMBERS) == ["8"]
