"""The view in JupyterLab, on reports built by hand."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import pygraphviz
import pytest
from playwright.sync_api import expect

from ipython_pickleviz.render import words
from ipython_pickleviz.report.codec import to_json
from ipython_pickleviz.report.model import MIME_TYPE, Crossing, Destination, Fix, ReportData, SourceLine, Unchecked
from tests.browser.lab import Notebook, showing
from tests.render.reports import (
    MARKUP,
    REMARK,
    WATCHED,
    failing,
    finding,
    healthy,
    hostile,
    inspection,
    repeating,
    stopped,
)


@pytest.fixture(scope="module")
def shared(server, lab):
    lab.bring_to_front()
    notebook = Notebook(server, lab, server.write([""])).open()
    yield notebook
    notebook.close()
    server.stop_kernel(notebook.path)


@pytest.fixture
def show(shared):
    """Shows a report, and fails the test if the page raises or asks another host for anything."""
    trouble = []

    def on_error(error):
        trouble.append(error)

    def on_request(request):
        if not request.url.startswith((shared.server.url, "blob:", "data:")):
            trouble.append(request.url)

    def run(data):
        shared.edit(0, f"exec({showing(data)!r})")
        return shared.run(0)

    shared.page.on("pageerror", on_error)
    shared.page.on("request", on_request)
    yield run
    shared.page.remove_listener("pageerror", on_error)
    shared.page.remove_listener("request", on_request)
    assert not trouble


def selected(notebook):
    return notebook.view.get_by_role("treeitem", selected=True)


def details(notebook):
    return notebook.view.get_by_role("region", name="Selected object")


def clipboard(notebook):
    return notebook.page.evaluate("navigator.clipboard.readText()")


@pytest.mark.slow
def test_culprits_are_open_and_named_in_words_and_the_rest_is_folded(show):
    notebook = show(failing())
    expect(notebook.view.get_by_role("heading", level=3)).to_have_text("Pickling fails: 2 problems")
    expect(notebook.node("['lock'] lock ✗ fails, see #2")).to_be_visible()
    expect(notebook.node(".rows list 1,000,000 items, 40.0 MB")).to_have_attribute("aria-expanded", "false")
    expect(notebook.node("Frames")).to_have_count(1)
    expect(notebook.view.locator(".link text")).to_have_text("['owner']")


@pytest.mark.slow
def test_findings_and_nodes_select_each_other(show):
    notebook = show(failing())
    notebook.view.get_by_role("button", name="A lock belongs").click()
    expect(selected(notebook)).to_contain_text("frames.config['lock']")
    expect(details(notebook)).to_contain_text("cannot pickle '_thread.lock' object")
    notebook.button("Copy path").click()
    expect(notebook.button("Copied")).to_be_visible()
    assert clipboard(notebook) == "frames.config['lock']"

    notebook.node("._file").click()
    expect(notebook.view.locator("article[aria-current=true]")).to_contain_text("An open file")
    notebook.node("dataset Frames").click()
    expect(details(notebook)).to_contain_text("In [2], line 1")


def test_a_million_rows_are_paged_and_end_in_the_way_to_look_deeper(show):
    notebook = show(failing())
    notebook.node(".rows").locator(".knob").click()
    for left in ("999,990 more", "999,980 more"):
        notebook.button("Fit").click()
        notebook.node(left).click()
    expect(notebook.node("999,970 more")).to_be_visible()
    expect(notebook.node(re.compile(r"^\[\d+\]"))).to_have_count(30)
    expect(details(notebook)).to_contain_text("%picklecheck frames.rows")

    notebook.button("Collapse").click()
    expect(notebook.node(re.compile(r"^\[\d+\]"))).to_have_count(0)
    notebook.button("Expand").click()
    expect(notebook.node("999,997 more")).to_be_visible()


def test_search_opens_the_way_to_a_folded_match(show):
    notebook = show(failing())
    box = notebook.view.get_by_role("searchbox")
    box.press_sequentially("rows[27]")
    expect(details(notebook)).to_contain_text("frames.rows[27]")
    expect(selected(notebook)).to_be_in_viewport()
    box.fill("ndarray")
    box.press("Enter")
    expect(notebook.view.get_by_role("status")).to_have_text("2 of 5")
    box.fill("unicorn")
    expect(notebook.view.get_by_role("status")).to_have_text("Not in the saved part of the graph")
    assert len(notebook.sources) == 1, "letters must not act as notebook shortcuts"


def test_the_keyboard_reaches_everything(show):
    notebook = show(failing())
    notebook.button("Export as DOT").focus()
    press = notebook.page.keyboard.press
    steps = [
        ("Tab", None),
        ("ArrowDown", "DataLoader"),
        ("ArrowRight", "dataset"),
        ("End", "4 more"),
        ("ArrowUp", ".labels"),
        ("ArrowUp", ".rows"),
        ("Enter", ".rows"),
        ("ArrowRight", "[0]"),
        ("ArrowLeft", ".rows"),
        ("ArrowLeft", ".rows"),
        ("ArrowDown", ".labels"),
    ]
    for key, name in steps:
        press(key)
        if name:
            expect(selected(notebook)).to_have_attribute("aria-label", re.compile("^" + re.escape(name)))
    press("/")
    expect(notebook.view.get_by_role("searchbox")).to_be_focused()


@pytest.mark.parametrize("role", ["tree", "searchbox"])
def test_saving_works_while_the_view_has_the_focus(show, role):
    notebook = show(failing())
    notebook.edit(0, f"# saved from the {role}")
    notebook.view.get_by_role(role).focus()
    with notebook.page.expect_response(lambda reply: reply.request.method == "PUT" and notebook.path in reply.url):
        notebook.page.keyboard.press("Control+s")
    assert f"# saved from the {role}" in (notebook.server.root / notebook.path).read_text()


def test_pan_zoom_and_fit(show):
    notebook = show(failing())
    scene, node = notebook.view.locator(".scene"), notebook.node("dataset Frames").locator(".body")
    notebook.button("Fit").click()
    frame = notebook.view.get_by_role("tree")
    frame.hover(position={"x": 10, "y": 10})
    home, before, corner = scene.get_attribute("transform"), node.bounding_box(), frame.bounding_box()
    mouse = notebook.page.mouse
    mouse.down()
    mouse.move(corner["x"] + 90, corner["y"] + 40, steps=2)
    mouse.up()
    expect(scene).not_to_have_attribute("transform", home)
    assert node.bounding_box()["x"] - before["x"] == pytest.approx(80, abs=1)

    notebook.button("Zoom in").click()
    expect(scene).to_have_attribute("transform", re.compile(r"scale\(1\.25\)"))
    frame.hover()
    notebook.page.keyboard.down("Control")
    mouse.wheel(0, 100)
    notebook.page.keyboard.up("Control")
    expect(scene).to_have_attribute("transform", re.compile(r"scale\(0\.9"))
    notebook.button("Fit").click()
    expect(scene).to_have_attribute("transform", home)


def exported(notebook, kind):
    with notebook.page.expect_download() as download:
        notebook.button(f"Export as {kind}").click()
    return download.value.path().read_text()


def test_markup_stays_text_on_the_page_and_in_both_exports(show):
    text = '<b>"\\N&amp;</b>\\'
    notebook = show(hostile(text))
    assert text in [item.text for item in ElementTree.fromstring(exported(notebook, "SVG")).iterfind(".//{*}text")]
    drawn = pygraphviz.AGraph(string=exported(notebook, "DOT")).draw(format="svg", prog="dot")
    assert [item.text for item in ElementTree.fromstring(drawn).iterfind(".//{*}text")].count(text) == 2

    notebook = show(hostile())
    notebook.node("onerror").click()
    expect(details(notebook)).to_contain_text(MARKUP)
    expect(notebook.view.locator("img")).to_have_count(0)
    assert notebook.page.evaluate("window.hacked") is None


def test_a_fix_shows_its_diff_its_reruns_and_can_be_copied(show):
    notebook = show(failing())
    expect(notebook.view.get_by_role("region", name="Repair")).to_contain_text("Cell [2]: It downloads a file.")
    notebook.button("Show fix").click()
    expect(notebook.view.locator(".fix .added")).to_have_text("+frames = Frames(rows, path)")
    notebook.button("Copy").click()
    expect(notebook.button("Copied")).to_be_visible()
    assert clipboard(notebook) == "frames = Frames(rows, path)"


def test_a_finding_names_its_best_fix_and_folds_the_rest(show):
    best = failing().findings[0].fixes[0]
    fixes = (best, replace(best, title="Another way"), Fix("Said already", "advice", note="Keep the path."))
    only = finding(fixes=fixes, advice="Keep the path.", source=SourceLine("In [2], line 2", "file = open(path)"))
    repair = replace(failing().repair, safety="safe", notes=("It was tried.", "Not compared: its cell is gone."))
    notebook = show(replace(failing(), findings=(only,), repair=repair))
    expect(notebook.view.get_by_text("file = open(path)")).to_be_visible()
    expect(notebook.view.get_by_role("region", name="Repair").get_by_text("Not compared")).to_be_visible()
    expect(notebook.view.get_by_text(re.compile("It was tried|Keep the path|TypeError"))).to_have_count(0)
    expect(notebook.view.locator(".added")).to_have_count(0)
    notebook.button("Show fix").click()
    expect(notebook.view.locator(".fix .added")).to_have_count(1)
    expect(notebook.button("Another way")).to_have_count(0)
    notebook.view.get_by_text("Details, and 1 other fix").click()
    notebook.button("Another way").click()
    expect(notebook.button("Apply")).to_have_count(2)


def test_the_inspector_shows_bytes_cost_and_destinations(show):
    notebook = show(inspection())
    notebook.view.get_by_role("button", name="frames.rows 40.0 MB 83%").click()
    expect(selected(notebook)).to_contain_text("1,000,000 items")
    workers = notebook.view.get_by_role("textbox", name="Workers")
    workers.fill("32")
    expect(notebook.view.get_by_role("row", name="spawn").first).to_contain_text("300 MB9.6 GB48")
    for nonsense in ("0", "-3", "2.5", "1e9", "many", ""):
        workers.fill(nonsense)
        expect(notebook.view.get_by_role("alert")).to_have_text("Enter a whole number from 1 to 1,024.")
        expect(notebook.view.locator("output")).to_have_count(2)
        expect(notebook.view.locator("output").first).not_to_contain_text("B")
    expect(notebook.view.get_by_role("row", name="datasets")).to_contain_text("warning")


def test_a_healthy_cell_is_a_line_that_opens(show):
    notebook = show(healthy())
    expect(notebook.view.get_by_role("tree")).to_have_count(0)
    notebook.view.get_by_text("Pickles fine").click()
    expect(notebook.node(".rows")).to_be_visible()


def lane(notebook, name):
    return notebook.view.get_by_role("list", name=name, exact=True).get_by_role("listitem")


def test_repeats_share_a_letter_and_a_colour(show):
    notebook = show(repeating())
    first, last = lane(notebook, "epoch 0, worker 0"), lane(notebook, "epoch 1, worker 1")
    expect(last).to_have_text(["A2, 3", "B6, 7", "10, 11", "+1,200 more"])
    expect(notebook.view.get_by_role("img", name="repeat A")).to_have_count(4)
    fills = "batches => batches.slice(0, 3).map(batch => getComputedStyle(batch).backgroundColor)"
    assert first.evaluate_all(fills) == last.evaluate_all(fills)
    assert len(set(first.evaluate_all(fills))) == 3


def test_a_lane_ends_where_its_worker_stopped_also_in_a_narrow_pane(show):
    notebook = show(stopped())
    notebook.view.evaluate("element => element.style.width = '320px'")
    expect(lane(notebook, "worker 0")).to_have_text(["3, 8, 1, …", "12, 0, 7, …", "+15 more", "✗ died at item 137"])
    ends = ["! waits at item 4", "✗ raised an error", "batches sent: 2", "no batch"]
    for worker, end in enumerate(ends, 1):
        expect(lane(notebook, f"worker {worker}").last).to_have_text(end)
    assert notebook.view.locator(".report").evaluate("element => element.scrollWidth - element.clientWidth") == 0
    assert "It was here:\n  train.py, line 9, in decode\n" in notebook.view.locator(".message").inner_text()


def test_a_remark_shows_once_and_without_a_click(show):
    notebook = show(replace(healthy(), watched=WATCHED, remarks=(REMARK,)))
    expect(notebook.view.get_by_text("Note: Each epoch fills")).to_be_visible()
    notebook.view.get_by_text("Watched 2 workers").click()
    expect(notebook.node(".rows")).to_be_visible()
    expect(notebook.view.get_by_text("Note: Each epoch fills")).to_have_count(1)


def test_a_report_of_an_earlier_release_still_draws(shared):
    findings = to_json(failing().findings)
    for each in findings:
        del each["lanes"]
    saved = {name: value for name, value in to_json(failing()).items() if name not in ("watched", "remarks")}
    shared.edit(0, f"display({ {MIME_TYPE: {**saved, 'findings': findings}}!r}, raw=True)")
    expect(shared.run(0).node("['lock'] lock ✗ fails, see #2")).to_be_visible()


def test_the_browser_and_python_give_the_same_verdicts(show):
    warning = finding(severity="warning")
    forked = (Crossing("DataLoader", "inherit", "fork", "warns", times=100),)
    quiet = [
        ReportData(),
        replace(healthy(), watched=WATCHED),
        replace(healthy(), comparison="same state", compared="Same state, results not compared: " + "it writes. " * 9),
        replace(healthy(), comparison="not compared", compared="Not compared: its cell is gone."),
        replace(healthy(), crossings=forked, findings=(replace(warning, elsewhere=True),) * 2),
        replace(healthy(), crossings=healthy().crossings * 2, verified=("A fix",), unchecked=(Unchecked("", "x"),)),
    ]
    for data in quiet:
        expect(show(data).view.locator(".quiet")).to_contain_text(words.quiet_text(data).replace("`", ""))
    loud = [
        replace(healthy(), findings=(warning,)),
        replace(healthy(), ok=False),
        replace(failing(), findings=(finding(), warning)),
        replace(inspection(), destinations=(Destination("spawn", "ok"), Destination("forkserver", "fails"))),
    ]
    for data in loud:
        expect(show(data).view.get_by_role("heading", level=3)).to_have_text(words.headline(data))


def test_a_narrow_pane_needs_no_sideways_scrolling_and_shows_the_first_culprit(show):
    notebook = show(replace(failing(), inspection=True, destinations=inspection().destinations))
    notebook.view.evaluate("element => element.style.width = '320px'")
    notebook.view.get_by_role("tree").scroll_into_view_if_needed()
    expect(notebook.node("._file")).to_be_in_viewport(ratio=0.95)
    assert notebook.view.locator(".report").evaluate("element => element.scrollWidth - element.clientWidth") == 0


def test_text_has_contrast_in_both_themes(show):
    notebook = show(failing())
    contrast = """(element, [ink, paper]) => {
        const light = ([selector, property]) => {
            const pen = document.createElement('canvas').getContext('2d');
            pen.fillStyle = getComputedStyle(element.shadowRoot.querySelector(selector))[property];
            pen.fillRect(0, 0, 1, 1);
            const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(c => ((c / 255 + 0.055) / 1.055) ** 2.4);
            return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
        };
        return Math.max(light(ink) / light(paper), light(paper) / light(ink));
    }"""
    pairs = [
        [[".muted", "color"], [".report", "backgroundColor"]],
        [[".caution b", "color"], [".repair", "backgroundColor"]],
        [[".is-culprit .name", "fill"], [".is-culprit .body", "fill"]],
        [[".edge.fails text", "fill"], [".frame svg", "backgroundColor"]],
    ]
    for theme, paper in (("Dark", "rgb(17, 17, 17)"), ("Light", "rgb(255, 255, 255)")):
        notebook.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(notebook.view.locator(".report")).to_have_css("background-color", paper)
        expect(notebook.page.locator("#jupyterlab-splash")).to_have_count(0)
        assert min(notebook.view.evaluate(contrast, pair) for pair in pairs) >= 4.5
