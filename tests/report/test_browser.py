"""The report in Chromium."""

from contextlib import contextmanager

import pytest

import workbench
from tests.report.results import NAMES, broken, hostile, line_of


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return broken().to_html(tmp_path_factory.mktemp("report") / "report.html")


@contextmanager
def opened(browser, path, **options):
    """Fails on any request but that for the file, and on any message or dialog."""
    with browser.new_context(offline=True, **options) as context:
        page, requests, complaints = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        for event in "console", "pageerror", "dialog":
            page.on(event, lambda complaint: complaints.append(complaint))
        page.goto(path.as_uri())
        yield page
        assert requests == [path.as_uri()] and not complaints


def listed(page):
    return page.locator("#layers summary:visible").all_text_contents()


def test_the_table_sorts(browser, report):
    layers = broken().layers
    with opened(browser, report) as page:
        for heading, expected in (
            ("layer", sorted(layers.name)),
            ("layer", sorted(layers.name, reverse=True)),
            ("#", list(layers.name)),
            ("SQNR, dB", list(layers.round(1).sort_values("sqnr_db", ascending=False, kind="stable").name)),
        ):
            page.locator("#layers th").get_by_text(heading, exact=True).click()
            assert listed(page) == expected
        page.locator("#layers th").get_by_text("status").click()
        assert listed(page)[0] == "conv2"


def test_the_table_filters_and_searches(browser, report):
    with opened(browser, report) as page:
        page.get_by_label("Search the layers").fill("RELU")
        assert listed(page) == ["relu1", "relu4"]
        page.get_by_label("Filter by status").select_option("fault")
        assert listed(page) == [] and page.locator("#matches").inner_text() == "0 of 14 layers"
        page.get_by_label("Search the layers").fill("")
        assert listed(page) == ["conv2"]


def test_the_graph_opens_a_layer_that_was_filtered_out(browser, report):
    with opened(browser, report) as page:
        page.get_by_label("Filter by op").select_option("Conv")
        page.locator(".graph a", has_text="sigmoid").click()
        assert "It is right on the inputs" in page.locator("#layer-3").inner_text()


@pytest.mark.parametrize("scripts", [True, False])
def test_a_layer_opens_with_or_without_javascript(browser, report, scripts):
    with opened(browser, report, java_script_enabled=scripts) as page:
        assert "Read by" not in page.locator("#layer-2").inner_text()
        page.locator("#layer-2 summary").click()
        assert broken().findings[0].evidence in page.locator("#layer-2").inner_text()


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_the_verdict_comes_first_and_nothing_sticks_out(browser, report, width, scheme):
    with opened(browser, report, viewport={"width": width, "height": 700}, color_scheme=scheme) as page:
        assert page.inner_text("body").startswith("FAULT net on run is wrong at 'conv2'.")
        assert page.get_by_text("What to do").bounding_box()["y"] < 700
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("document.images.length > 4 && [...document.images].every(image => image.naturalWidth)")
        assert page.locator("#samples tbody").count() == 2


def test_a_long_table_has_pages_that_searches_and_links_reach_into(browser, tmp_path):
    model, feed = line_of([f"layer{n}" for n in range(520)])
    log = dict(workbench.record(model, "cpu", feed))
    log["layer519"] = log["layer519"] + 1
    with opened(browser, workbench.compare(model, log, feed).to_html(tmp_path / "report.html")) as page:
        assert len(listed(page)) == 500
        page.locator(".graph a.marked").click()
        assert len(listed(page)) == 20 and "it is wrong" in page.locator("#layer-519").inner_text()
        page.get_by_text("Previous").click()
        assert listed(page)[0] == "layer0"
        page.locator("#search").fill("layer511")
        assert listed(page) == ["layer511"]


def test_names_stay_text(browser, tmp_path):
    with opened(browser, hostile().to_html(tmp_path / "report.html")) as page:
        assert listed(page) == list(NAMES) and page.locator("script").count() == 1
        page.get_by_label("Search the layers").fill("=sum(")
        assert listed(page) == ["=SUM(A1)"]
