"""The report as a page in Chromium: on a phone, without JavaScript, and on paper."""

import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import workbench
from tests.fakes import faulty
from tests.report.results import NAMES, broken, hostile, line_of, on_pictures, scoped

pytest.importorskip("playwright.sync_api", reason="needs playwright")
from tests.report.explorer import Explorer, opened

PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True}
# The elements that hide a part of their content behind a scroll bar.
SCROLLING = """[...document.querySelectorAll("body *")].filter((e) => /auto|scroll/.test(getComputedStyle(e).overflow)
  && (e.scrollWidth > e.clientWidth + 1 || e.scrollHeight > e.clientHeight + 1)).map((e) => e.innerText.slice(0, 60))"""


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


def test_a_tap_on_a_phone_selects_a_layer(browser, tmp_path):
    with opened(browser, broken().to_html(tmp_path / "report.html"), **PHONE) as page:
        ui = Explorer(page)
        page.touchscreen.tap(*ui.in_plot(3))
        ui.expect_selected("sigmoid")
        ui.box("conv2").tap()
        ui.expect_selected("conv2")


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
