"""Results in a real JupyterLab, run from Chromium."""

import io
import re

import numpy as np
import pytest
from nbformat.v4 import new_code_cell, new_output
from PIL import Image

import workbench
from tests.build import cnn
from tests.report.lab import Notebook, serving, write
from tests.report.results import NAMES, broken, hostile, ruined, saturating

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect
from tests.report.explorer import Explorer  # noqa: E402

SETUP = """import os, time
import matplotlib.pyplot as plt
from tests.report.results import *

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.05)

def waiting(model, feed):
    if not feed["x"].any():
        wait_for("go")
    return plain(model, feed)

model, feed = line_of(["y"])
two = [feed, {"x": 0 * feed["x"]}]"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder) as found:
        yield found


@pytest.fixture(scope="module")
def running(browser, server, folder):
    write(folder / "run.ipynb", [new_code_cell("")])
    opened = Notebook(browser, *server, "run.ipynb")
    opened.run(SETUP)
    yield opened
    assert all(request.startswith((server[0], "data:", "blob:")) for request in opened.requests)


@pytest.fixture
def notebook(running):
    running.clear()
    return running


def test_the_news_prompt_is_off(notebook):
    assert not notebook.page.get_by_text("official Jupyter news").count()
    assert not any("/api/news" in request or "/api/update" in request for request in notebook.requests)


def test_the_explorer_shows_any_layer_and_sample_and_tells_python_its_selection(notebook, folder):
    (folder / "photos").mkdir()
    output = notebook.run("from pathlib import Path\nresult = on_pictures(Path('photos'))\nresult")
    ui = Explorer(output)
    ui.expect_selected("softmax")
    assert output.inner_text().startswith("FAULT net on device is wrong at 'softmax'.")
    expect(output.get_by_text("Error along the model")).to_be_hidden()
    ui.samples.get_by_text("photo03.png").click()
    ui.button("Previous").click()
    ui.row("conv2").click()
    expect(ui.inspector).to_contain_text("on sample 3.")
    ui.inspector.get_by_label("Channel").fill("5")
    expect(ui.inspector).to_contain_text("channel 5 of")
    ui.row("conv2").click()
    notebook.page.keyboard.press("ArrowDown")  # JupyterLab leaves the key to the table
    ui.expect_selected("sigmoid")
    code = "explorer = result.explore()\nlayer = result[explorer.layer, explorer.sample]\n"
    printed = notebook.run(code + "print(layer.name, layer.sample, f'{layer.device.max():.5g}')").inner_text().split()
    assert printed[:2] == ["sigmoid", "3"]
    expect(ui.inspector.get_by_role("table", name="Ranges")).to_contain_text(printed[2])
    notebook.run("explorer.layer = 'relu1'")
    ui.expect_selected("relu1")


def test_a_picked_sample_shows_its_own_verdict_or_says_that_it_has_changed(notebook):
    ui = Explorer(notebook.run("given = saturating_inputs()\nresult = workbench.compare(*given)\nresult.explore()"))
    heading, largest = ui.inspector.locator("h3"), f"up to {saturating().layers.local_max_abs[2]:.3g}"
    expect(ui.inspector).to_contain_text(largest)
    ui.sample(1).click()
    expect(heading).to_have_text("ok conv2 Conv · on sample 1")
    expect(ui.inspector).to_contain_text("It fails its check on sample 7.")
    assert not re.search(f"it is wrong|saturation|{largest}", ui.inspector.inner_text())
    ui.row("pool").click()
    ui.sample(3).click()
    expect(heading).to_have_text("ok pool MaxPool · on sample 3")
    ui.inspector.get_by_role("button", name="conv2").click()
    expect(heading).to_have_text("fault conv2 Conv · on sample 3")
    expect(ui.inspector).to_contain_text(f"up to {saturating()['conv2', 3]._row.local_max_abs:.3g}")
    assert "clamped" not in ui.inspector.inner_text()  # the evidence has the figures of sample 7
    notebook.run("given[2][5]['x'] += 1")
    ui.sample(5).click()
    expect(ui.inspector).to_contain_text("Sample 5 has other values now")
    assert not ui.inspector.locator("canvas").count()
    notebook.run("result.explore().sample, result.explore().layer = None, 3")
    ui.expect_selected("sigmoid")


def test_plain_keys_stay_in_the_explorer_and_ctrl_s_saves(notebook, folder):
    ui, keys = Explorer(notebook.run("broken().explore()  # to be saved")), notebook.page.keyboard
    cells = "jupyterapp.shell.currentWidget.content.widgets.map(cell => cell.model.type)"
    before, slider = notebook.page.evaluate(cells), ui.inspector.get_by_label("Channel")
    for part in ui.row("relu1"), ui.plot, ui.button("Zoom into the graph"), ui.figure("golden"), slider:
        part.click()
        keys.press("m")
        keys.press("x")
    slider.fill("5")
    for key, channel in ("ArrowRight", 6), ("ArrowLeft", 5), ("ArrowLeft", 4), ("ArrowDown", 3):
        keys.press(key)
        expect(ui.inspector).to_contain_text(f"channel {channel} of")
    ui.row("conv2").click()
    ui.plot.press("ArrowLeft")
    ui.expect_selected("relu1")
    with notebook.page.expect_response(lambda reply: reply.request.method == "PUT" and "run.ipynb" in reply.url):
        keys.press("Control+s")
    assert notebook.page.evaluate(cells) == before and "# to be saved" in (folder / "run.ipynb").read_text()


def test_two_results_show_both_verdicts_one_sample_and_one_channel(notebook):
    ui = Explorer(notebook.run("both = healthy().explore(beside=saturating())\nboth"))
    expect(ui.root.get_by_label("Both results")).to_contain_text(re.compile(r"OK.*FAULT.*conv2 \(ok → fault\)"))
    expect(ui.root.locator(".tensor > p:first-child")).to_contain_text(["on sample 7.", "on sample 7."])
    ui.inspector.get_by_label("Channel").fill("9")
    expect(ui.root.locator(".tensor output")).to_contain_text(["channel 9 of", "channel 9 of"])


def test_python_has_the_selection_after_a_swap(notebook):
    ui = Explorer(notebook.run("both = fused().explore(beside=broken())\nboth"))
    ui.row("scores").click()
    expect(ui.figure("device")).to_be_visible()
    ui.button("Swap").click()
    ui.expect_selected("conv2")
    expect(ui.figure("device")).to_be_visible()  # the kernel has answered, so it has had the selection too
    expect(notebook.run("print(both.layer)\nboth.layer = 'scores'")).to_have_text("conv2")
    ui.expect_selected("scores")


def test_a_sign_off_opens_a_sample_that_got_worse_and_a_costly_layer(notebook):
    output = notebook.run("ruined()")
    ui = Explorer(output)
    expect(output.get_by_role("row").filter(has_text="misses")).to_contain_text("accuracy")
    ui.grid("Got worse").locator("tbody tr").nth(1).click()
    ui.grid("Costs").get_by_text("fc", exact=True).click()
    expect(ui.inspector.locator("h3")).to_have_text(f"ok fc Gemm · on sample {ruined().regressions['sample'][1]}")
    expect(ui.figure("device")).to_be_visible()


def test_names_stay_text_in_both_themes(notebook):
    output = notebook.run("hostile().explore(beside=hostile())\nhostile()")
    ui, ink = Explorer(output), "element => getComputedStyle(element).color"
    ui.expect_selected("$x_1$")
    assert output.inner_text().startswith("FAULT <script>alert(\"x\")</script>{{7*7}} on run is wrong at '$x_1$'.")
    assert ui.listed() == list(NAMES) and not output.locator("mjx-container").count()
    figure = notebook.run("hostile().plot()").locator("img")
    light = ui.table.evaluate(ink)
    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    notebook.page.locator("body[data-jp-theme-light=false]").wait_for(state="attached")
    notebook.page.locator("#jupyterlab-splash").wait_for(state="detached")
    assert ui.table.evaluate(ink) != light
    for shown in figure, ui.root:
        assert np.median(Image.open(io.BytesIO(shown.screenshot())).convert("L")) < 60


@pytest.mark.parametrize(
    "code",
    [
        "broken().plot()",
        "broken()['conv2'].plot(); plt.show()",
        "_, ax = plt.subplots()\nbroken().plot(ax)",
        "_, ax = plt.subplots()\nbroken().plot(ax);",
    ],
)
def test_a_plot_shows_once(notebook, code):
    output = notebook.run(code)
    notebook.run("pass")
    assert output.locator("img").count() == 1


@pytest.mark.parametrize("arguments", ["'nowhere.onnx', 'cpu'", "'digits', 'cpu', np.zeros(3)", "'digits', 'tpu9'"])
def test_a_users_mistake_shows_as_its_message_alone(notebook, arguments):
    output = notebook.run(f"workbench.compare({arguments})")
    expect(output).to_contain_text("WorkbenchError: ")
    assert len(output.inner_text().strip().splitlines()) == 1


def test_stop_shows_on_the_bar_keeps_the_partial_result_and_ends_a_loop(notebook, folder):
    slow = """import workbench._pipeline.checks as pipeline
build, results = pipeline.build_result, []
pipeline.build_result = lambda *given: wait_for("explained") or build(*given)
try:
    for _ in range(3):
        results.append(workbench.compare(model, waiting, two))
finally:
    pipeline.build_result = build"""
    output = notebook.start(slow)
    output.get_by_text("1/2 samples").wait_for()
    notebook.command("notebook:interrupt-kernel")
    output.get_by_text("Stop again skips that").wait_for()
    notebook.command("notebook:interrupt-kernel")
    output.get_by_text(re.compile(r"^Stopping \|")).wait_for()
    (folder / "explained").touch()
    notebook.finish()
    expect(output).to_contain_text("The result is partial.")
    expect(output).to_contain_text("the next comparison was not started")
    assert "Stopping" not in output.inner_text()
    after = notebook.run("print(len(results), results[0].partial, workbench.compare(model, plain, feed).partial)")
    expect(after).to_have_text("1 True False")


def test_findings_and_devices_show_whole(notebook):
    expect(notebook.run("broken().findings").locator(".finding")).to_contain_text("What to do")
    output = notebook.run("table = workbench.devices()\nprint(table.set_index('name').reason['cuda'])\ntable")
    advice = output.locator("pre").first.inner_text().strip()
    assert len(advice) > 50 and " ".join(advice.split()) in " ".join(output.locator("table").inner_text().split())


def test_an_untrusted_notebook_tells_a_fault_from_a_pass(browser, server, folder):
    model, feed = cnn()
    shown = broken(), workbench.compare(model, "cpu", feed), broken()["conv2"], hostile()
    outputs = [[new_output("display_data", {"text/html": one._repr_html_(), "text/plain": repr(one)})] for one in shown]
    write(folder / "untrusted.ipynb", [new_code_cell("result", outputs=output) for output in outputs])
    cells = Notebook(browser, *server, "untrusted.ipynb").page.locator(".jp-Cell-outputArea")
    expect(cells.nth(2)).to_contain_text("Read by")
    assert not cells.locator("style, svg text, .workbench script").count()
    colour = "e => getComputedStyle(e).backgroundColor.match(/\\d+/g).map(Number)"
    (red, green, _), (ok_red, ok_green, _) = (cells.nth(at).locator(".badge").first.evaluate(colour) for at in (0, 1))
    assert red > 2 * green and ok_green > 2 * ok_red
    assert "What to do" in cells.first.inner_text() and "· ok" not in cells.first.inner_text()
    cells.first.get_by_role("heading", name="Layers").or_(cells.first.get_by_text("Layers", exact=True)).click()
    expect(cells.first.get_by_role("row").filter(has_text="softmax").first).to_be_visible()


def test_the_first_tutorial_links_to_the_manual(browser, server):
    page = Notebook(browser, *server, "notebooks/1-first-comparison.ipynb").page
    page.locator(".jp-MarkdownOutput").get_by_role("link", name="explorer").click()
    page.locator(".jp-MarkdownViewer h1").wait_for()


def test_stop_and_a_restart_end_the_wait_for_the_kernel(notebook, folder):
    """It comes last, because the kernel loses its variables."""
    (folder / "go").touch()
    ui = Explorer(notebook.run("workbench.compare(model, waiting, [*two, two[1]]).explore()"))
    (folder / "go").unlink()
    ui.sample(2).click()
    expect(ui.inspector).to_contain_text("The kernel is at work")
    notebook.command("notebook:interrupt-kernel")
    expect(ui.inspector).to_contain_text("It was stopped.")
    (folder / "go").touch()
    ui.button("Try again").click()
    expect(ui.inspector).to_contain_text("tapped run, on sample 2.")
    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel().then(() => {})")
    ui.sample(1).click()
    expect(ui.inspector).to_contain_text("If it was restarted, run the cells again.")
