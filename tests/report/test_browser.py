"""The report as a page in Chromium: on a phone, without JavaScript, and on paper."""

import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import workbench
from tests.fakes import faulty
from tests.report.results import NAMES, broken, healthy, hostile, line_of, on_pictures, ruined, saturating, scoped

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect
from tests.report.explorer import PHONE, Explorer, opened  # noqa: E402

# The elements that hide a part of their content behind a scroll bar.
SCROLLING = """[...document.querySelectorAll("body *")].filter((e) => /auto|scroll/.test(getComputedStyle(e).overflow)
  && (e.scrollWidth > e.clientWidth + 1 || e.scrollHeight > e.clientHeight + 1)).map((e) => e.innerText.slice(0, 60))"""
# The numbers whose characters are on more than one line.
BROKEN_NUMBERS = r"""() => {
  const [texts, found] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), []];
  while (texts.nextNode()) {
    for (const match of texts.currentNode.data.matchAll(/(?<![\w.])-?\d[\d.]*(e[-+]?\d+)?(?!\w)/g)) {
      const range = new Range();
      range.setStart(texts.currentNode, match.index);
      range.setEnd(texts.currentNode, match.index + match[0].length);
      if (new Set([...range.getClientRects()].filter((r) => r.width).map((r) => r.top)).size > 1) found.push(match[0]);
    }
  }
  return found;
}"""


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_the_verdict_comes_first_and_nothing_sticks_out_or_scrolls_away(browser, tmp_path, width, scheme):
    report = on_pictures(tmp_path).to_html(tmp_path / "report.html")
    with opened(browser, report, viewport={"width": width, "height": 700}, color_scheme=scheme) as page:
        assert page.inner_text("body").startswith("FAULT net on device is wrong at 'softmax'.")
        assert page.get_by_text("What to do").bounding_box()["y"] < 700
        assert page.evaluate("document.documentElement.scrollWidth") <= width and page.evaluate(SCROLLING) == []
        assert page.evaluate("document.images.length > 4 && [...document.images].every(image => image.naturalWidth)")
        badge = Explorer(page).table.get_by_text("fault").bounding_box()
        assert badge["x"] + badge["width"] <= width


def test_no_table_scrolls_sideways_in_a_narrow_window(explore):
    for ui in explore(ruined()), explore(healthy(), saturating()):
        for width in 820, 900, 1000, 1100, 1280:
            ui.page.set_viewport_size({"width": width, "height": 700})
            assert ui.page.evaluate(SCROLLING) == [], width


def test_a_tap_on_a_phone_selects_a_layer(browser, tmp_path):
    with opened(browser, broken().to_html(tmp_path / "report.html"), **PHONE) as page:
        ui = Explorer(page)
        page.touchscreen.tap(*ui.in_plot(3))
        ui.expect_selected("sigmoid")
        ui.box("conv2").tap()
        ui.expect_selected("conv2")


@pytest.mark.parametrize("result", [saturating, ruined])
def test_no_number_breaks_across_lines_on_a_phone(explore, result):
    ui = explore(result(), **PHONE)
    for name in result().layers.name[2:4]:
        ui.row(name).tap()
        expect(ui.inspector.get_by_role("table", name="Ranges")).to_be_visible()
        for width in 330, 345, 375, 360:
            ui.page.set_viewport_size({"width": width, "height": 700})
            assert ui.page.evaluate(BROKEN_NUMBERS) == []
        assert ui.page.evaluate(SCROLLING) == []


def test_a_swipe_on_the_graph_scrolls_the_page_and_two_fingers_move_the_graph(explore):
    ui = explore(broken(), **PHONE)
    session, drawing = ui.page.context.new_cdp_session(ui.page), ui.graph.locator("g").first

    def swipe(*fingers):
        ui.graph.evaluate("graph => graph.scrollIntoView({block: 'center'})")
        before = ui.page.evaluate("scrollY")
        for kind, y in ("touchStart", 420), *(("touchMove", y) for y in range(400, 280, -20)):
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y} for x in fingers]})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        return before

    place = drawing.get_attribute("transform")
    swipe(40, 120)
    expect(drawing).not_to_have_attribute("transform", place)
    place = drawing.get_attribute("transform")
    ui.page.wait_for_function("before => scrollY > before + 50", arg=swipe(40))
    assert drawing.get_attribute("transform") == place


def test_a_tapped_pixel_shows_its_value_in_every_picture(explore):
    ui, layer = explore(broken(), **PHONE), broken()["conv2"]
    ((_, channel, row, column),) = np.argwhere(layer.wrong)
    ui.page.touchscreen.tap(*ui.in_picture("device", row, column))
    for name, array in ("device", layer.device), ("golden", layer.golden):
        expect(ui.figure(name)).to_contain_text(f"[{row}, {column}] = {array[0, channel, row, column]:.8g}")


def test_a_very_long_name_leaves_the_advice_on_the_screen(browser, tmp_path):
    model, feed = line_of(["first", name := "a long; name/" * 400 + "end"])
    with opened(
        browser, workbench.compare(model, faulty({name: np.abs}), feed).to_html(tmp_path / "r.html"), **PHONE
    ) as page:
        assert page.get_by_text("What to do").bounding_box()["y"] < 700 and "name/end'" in page.inner_text("h1")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_sections_are_headings(browser, tmp_path):
    with opened(browser, broken().to_html(tmp_path / "report.html")) as page:
        titles = page.get_by_role("heading", level=2).all_inner_texts()
        assert {"fault at 'conv2'", "Explorer", "Top classes", "What ran where"} <= set(titles)
        assert "Layers" not in titles and page.get_by_role("heading", level=1).count() == 1


def test_without_javascript_the_verdict_the_findings_and_every_layer_read_well(browser, tmp_path):
    with opened(browser, scoped().to_html(tmp_path / "report.html"), java_script_enabled=False) as page:
        assert scoped().findings[0].evidence in page.inner_text("body")
        assert page.locator("#layers tbody tr:visible").count() == 240
        page.locator(".graph a.marked").click()
        assert "it is wrong" in page.locator("tr:target").inner_text()


def test_the_fixed_table_shows_if_the_explorer_cannot_start(browser, tmp_path):
    page = browser.new_page()
    page.add_init_script("delete window.DecompressionStream")
    page.goto(broken().to_html(tmp_path / "report.html").as_uri())
    page.locator("#layer-2").wait_for()
    assert not page.locator(".explorer").count()


def test_names_stay_text_without_javascript(browser, tmp_path):
    with opened(browser, hostile().to_html(tmp_path / "report.html"), java_script_enabled=False) as page:
        assert all(name in page.inner_text("#layers") for name in NAMES[:4]) and page.locator("script").count() == 2


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler-utils")
def test_paper_has_every_layer_column_and_finding(browser, tmp_path):
    names = [f"/encoder/layer.{at // 20}/attention/Neg_{at}x" for at in range(200)]
    model, feed = line_of(names)
    result = workbench.compare(model, faulty({name: lambda x: x * 2 + 1 for name in names[5::16]}), feed)
    with opened(browser, result.to_html(tmp_path / "report.html")) as page:
        page.pdf(path=tmp_path / "report.pdf", format="A4")
    printed = subprocess.check_output(["pdftotext", "-raw", tmp_path / "report.pdf", "-"], text=True)
    pages, text = printed.split("\f"), "".join(printed.split())
    assert all(name in text for name in names) and "Explorer" not in text
    assert text.count("Whattodo") == len(result.findings) == 13
    assert all("SQNR" in page and "cosine" in page for page in pages if page.count(" ok ") > 10)
    subprocess.run(["pdftoppm", "-r", "40", "-l", "1", "-singlefile", "-png", "report.pdf", "first"], cwd=tmp_path)
    red, green, _ = np.asarray(Image.open(tmp_path / "first.png").convert("RGB"))[:40].reshape(-1, 3).T.astype(int)
    assert np.count_nonzero(red - green > 120) > 100  # the badge keeps its colour
