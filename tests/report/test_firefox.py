"""The report's explorer in Firefox, driven by Mozilla's Marionette."""

import shutil

import pytest

from tests.report.results import scoped

marionette = pytest.importorskip("marionette_driver.marionette", reason="needs marionette-driver")
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
ARROW_DOWN = "\ue015"
COLOURS = """const canvas = document.querySelector(".pictures canvas");
return new Set(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data).size;"""


@pytest.fixture
def firefox(tmp_path):
    client = marionette.Marionette(bin=FIREFOX, port=0, headless=True, gecko_log=str(tmp_path / "log"))
    try:
        client.start_session()
        client.timeout.implicit = 30
        client.set_window_rect(width=1280, height=1400)
        yield client
    finally:
        client.cleanup()


@pytest.mark.skipif(not FIREFOX, reason="needs firefox")
def test_the_graph_the_table_the_plot_and_the_keyboard_select(firefox, tmp_path):
    def find(selector):
        return firefox.find_element("css selector", selector)

    def wait_for_selected(name):
        find(f".inspector h3 [title='{name}']"), find(f"[role=treeitem][aria-selected=true][aria-label^='{name},']")
        assert find("[aria-label=Layers] [aria-selected=true] bdi").text == name

    firefox.navigate(scoped().to_html(tmp_path / "report.html").as_uri())
    wait_for_selected("/block.7/mlp/neg.3")
    find(".pictures canvas")
    assert firefox.execute_script(COLOURS) > 10
    find("[role=treeitem][aria-label^='/block.7/mlp/neg.4,'] rect + text").click()
    wait_for_selected("/block.7/mlp/neg.4")
    find("bdi[title='/block.7/mlp/neg.1']").click()
    find("[aria-label=Layers] [aria-selected=true]").send_keys(ARROW_DOWN)
    wait_for_selected("/block.7/mlp/neg.2")
    find(".u-over").click()  # in its middle
    assert find("[role=slider][aria-valuetext$='neg.9'], [role=slider][aria-valuetext='/block.6/norm/neg.0']")
