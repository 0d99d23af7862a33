"""The explorer of a report, in Chromium."""

import re
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import workbench
from tests.build import Net, cnn
from tests.fakes import faulty, plain
from tests.report.results import NAMES, broken, fused, hostile, line_of, on_pictures, saturating, scoped

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect

FAULTY = "/block.7/mlp/neg.3"


def test_a_click_in_the_table_the_plot_or_the_graph_selects_in_all(explore):
    ui = explore(broken())
    ui.expect_selected("conv2")
    ui.row("relu1").click()
    ui.expect_selected("relu1")
    ui.page.mouse.click(*ui.in_plot(13))
    ui.expect_selected("softmax")
    ui.box(before := broken().layers.name[12]).click()
    ui.expect_selected(before)
    ui.page.locator(".finding .graph a", has_text="sigmoid").click()
    ui.expect_selected("sigmoid")
    ui.inspector.get_by_role("button", name="conv2").click()
    ui.expect_selected("conv2")


def test_the_table_sorts_and_has_pages(explore):
    ui, layers = explore(broken()), broken().layers
    for heading, expected in (
        ("layer", sorted(layers.name)),
        ("layer", sorted(layers.name, reverse=True)),
        ("SQNR, dB", list(layers.sort_values("sqnr_db", kind="stable").name)),
        ("#", list(layers.name)),
    ):
        ui.table.get_by_role("button").get_by_text(heading, exact=True).click()
        assert ui.listed() == expected[:12]
    ui.button("Next").click()
    assert ui.listed() == list(layers.name[12:])
    ui.table.get_by_role("button", name="status").click()
    assert ui.listed()[0] == "conv2"


def test_a_search_filters_the_table_and_marks_the_graph(explore):
    ui = explore(broken())
    search = ui.root.get_by_label("Search the layers")
    for query, expected in ("RELU", ["relu1", "relu4"]), ("fault", ["conv2"]), ("conv ok nothing", []):
        search.fill(query)
        assert ui.listed() == expected
        assert ui.graph.locator(".box:not(.unmatched)").count() == len(expected)
    search.fill("relu")
    search.press("Enter")
    ui.expect_selected("relu4")
    ui.root.get_by_label("Filter by status").select_option("fault")
    expect(ui.root.get_by_text("0 of 14 layers")).to_be_visible()


def test_the_plot_names_the_layer_under_the_pointer_and_zooms(explore):
    ui = explore(scoped())
    ui.page.mouse.move(*ui.in_plot(153.9))
    expect(ui.root.get_by_role("tooltip")).to_contain_text(FAULTY)
    ui.page.mouse.move(*ui.in_plot(20))
    ui.page.mouse.down()
    ui.page.mouse.move(*ui.in_plot(40), steps=4)
    ui.page.mouse.up()
    expect(ui.plot.locator(".marker")).to_have_count(0)
    assert ui.plotted_range() == pytest.approx([20, 40], abs=0.5)
    ui.expect_selected(FAULTY)  # a drag is no click
    ui.page.mouse.click(*ui.in_plot(31))
    ui.expect_selected("/block.1/mlp/neg.1")
    ui.button("Show the whole plot").click()
    ui.page.wait_for_timeout(50)
    assert ui.plotted_range()[1] > 239


def test_the_graph_folds_by_scope_and_colours_a_group_by_its_worst_layer(explore):
    ui = explore(scoped())
    ui.graph.scroll_into_view_if_needed()
    expect(ui.box(FAULTY)).to_be_in_viewport()
    assert ui.graph.locator(".box").count() == 11 + 1 + 10  # the other blocks, `norm`, and the layers of `mlp`
    ui.button("Fold").click()
    ui.button("Show the whole graph").click()
    fills = [ui.box(f"block.{at}").locator("rect").evaluate("e => getComputedStyle(e).fill") for at in (6, 7, 8)]
    assert ui.graph.locator(".box").count() == 12 and len(set(fills)) == 3  # right, wrong, and after the fault
    assert ui.box("block.7").get_attribute("aria-label") == "block.7, 20 layers · fault"
    ui.box("block.2").click()
    assert ui.graph.locator(".box").count() == 13
    ui.root.get_by_label("Search the layers").fill("block.11/norm/neg.9")
    ui.page.keyboard.press("Enter")
    ui.expect_selected("/block.11/norm/neg.9")
    expect(ui.box("/block.11/norm/neg.9")).to_be_in_viewport()


def test_the_graph_pans_and_zooms(explore):
    ui = explore(broken())
    ui.graph.scroll_into_view_if_needed()
    before, area = ui.box("conv2").bounding_box(), ui.graph.bounding_box()
    ui.page.mouse.move(area["x"] + 10, area["y"] + 100)
    ui.page.mouse.down()
    ui.page.mouse.move(area["x"] + 40, area["y"] + 100, steps=3)
    ui.page.mouse.up()
    assert ui.box("conv2").bounding_box()["x"] == pytest.approx(before["x"] + 30, abs=1)
    ui.button("Zoom into the graph").click()
    assert (zoomed := ui.box("conv2").bounding_box()["width"]) == pytest.approx(2 * before["width"], rel=0.02)
    ui.graph.hover()
    ui.page.keyboard.down("Control")
    ui.page.mouse.wheel(0, 100)
    ui.page.wait_for_timeout(200)
    assert ui.box("conv2").bounding_box()["width"] < zoomed


def test_a_healthy_layer_shows_its_shape_attributes_ranges_and_channels(explore):
    ui, golden = explore(broken()), broken()["conv1"].golden
    ui.row("conv1").click()
    for words in f"float32 {list(golden.shape)}", "pads = [1, 1, 1, 1]", f"{golden.max():.5g}", "It is right":
        expect(ui.inspector).to_contain_text(words)
    expect(ui.inspector.get_by_role("img", name="Histogram")).to_be_visible()
    ui.inspector.get_by_label("Channel").fill("3")
    expect(ui.inspector).to_contain_text(f"channel 3 of {golden.shape[1]}: [0, 3, :, :]")
    brightness = [sum(pixel) for pixel in ui.pixels("golden")]
    assert np.corrcoef(brightness, golden[0, 3].ravel())[0, 1] > 0.98 and ui.pixels("golden") == ui.pixels("device")


def test_the_one_wrong_value_shows_in_the_difference_with_all_its_digits(explore):
    ui, layer = explore(broken()), broken()["conv2"]
    ((_, channel, row, column),) = np.argwhere(layer.wrong)
    expect(ui.inspector).to_contain_text(f"channel {channel} of")
    pixels, (height, width) = ui.pixels("device - golden"), layer.wrong.shape[2:]
    assert [at for at, (red, _, blue) in enumerate(pixels) if red > blue + 40] == [row * width + column]
    image = ui.inspector.get_by_role("img", name="device", exact=True)
    size = image.bounding_box()
    image.hover(position={"x": (column + 0.5) / width * size["width"], "y": (row + 0.5) / height * size["height"]})
    expect(ui.inspector).to_contain_text(f"[{row}, {column}] = {layer.device[0, channel, row, column]:.8g}")


def test_noise_is_never_red(explore):
    model, feed = cnn()
    ui = explore(workbench.compare(model, faulty({"conv2": lambda x: np.nextafter(x, np.float32(9))}), feed))
    ui.row("conv2").click()
    expect(ui.inspector).to_contain_text("It is right")
    assert len(set(pixels := ui.pixels("device - golden"))) > 1 and all(red < blue for red, _, blue in pixels)


def test_a_quantized_layer_shows_its_scale_and_its_errors_in_steps(explore):
    images = np.random.default_rng(0).random((2, 1, 8, 8), np.float32)
    result = workbench.compare("digits", "dpu-sim", images)
    ui = explore(result)
    ui.row("add").click()
    for words in "Scale", "Zero point", "up to 1 step", "Quantization loss", "Local device error":
        expect(ui.inspector).to_contain_text(words)
    expect(ui.table.locator("[aria-selected=true]")).to_contain_text("1 step")


def test_a_fusion_says_which_run_each_figure_is_from(explore):
    ui = explore(fused())
    expect(ui.root.locator(".plot")).to_contain_text("wrong without taps")
    assert "local: fault" not in ui.root.locator(".plot").inner_text()
    ui.row("second").click()
    for words in "With taps it passes", "none (tapped run)", "Without taps", "values are from the run without taps":
        expect(ui.inspector).to_contain_text(words)
    ui.row("scores").click()
    expect(ui.inspector).to_contain_text("values are from the tapped run")


def test_samples_show_worst_first_with_their_names_and_pictures(explore, tmp_path):
    (tmp_path / "photos").mkdir()
    ui = explore(on_pictures(tmp_path / "photos"))
    first = ui.samples.locator("tbody tr").first
    expect(first).to_contain_text("photo27.png")
    assert first.locator("img").evaluate("image => image.naturalWidth") == cnn()[1]["x"].shape[-1]
    ui.root.get_by_label("Search the samples").fill("photo29")
    expect(ui.samples.locator("tbody tr")).to_have_count(1)
    ui.samples.get_by_text("photo29.png").click()
    expect(ui.inspector.locator("h3")).to_have_text("softmax Softmax · on sample 29 · photo29.png")


def test_the_keyboard_alone_sorts_selects_and_folds(explore):
    ui = explore(scoped())
    keys, stops = ui.page.keyboard, []
    while not stops or stops[-1] != "About this run":
        keys.press("Tab")
        stops.append(ui.page.evaluate("(e => e.ariaLabel ?? e.textContent.trim())(document.activeElement)"))
        assert len(stops) < 50, "a table's rows are one stop"
    assert {"Search the layers", "Error plot", "Graph", "status", "Next"} <= set(stops)
    (heading := ui.table.get_by_role("button", name="status")).focus()
    keys.press("Enter")
    expect(heading).to_be_focused()
    assert ui.listed()[0] == FAULTY
    while not ui.page.evaluate("document.activeElement.matches('tr')"):
        keys.press("Tab")
    for key, name in ("ArrowDown", "/block.0/norm/neg.0"), ("PageDown", "/block.0/mlp/neg.2"), ("Home", FAULTY):
        keys.press(key)
        ui.expect_selected(name)
    ui.plot.press("ArrowRight")
    ui.graph.press("ArrowDown")
    ui.expect_selected("/block.7/mlp/neg.5")
    keys.press("ArrowLeft")
    expect(ui.graph.locator("[aria-selected=true]")).to_have_attribute("aria-label", "mlp, 10 layers · fault")
    keys.press("ArrowRight")
    ui.expect_selected("/block.7/mlp/neg.5")


def test_a_click_on_the_selected_layers_dot_brings_the_graph_back_to_it(explore):
    ui = explore(scoped())
    ui.button("Fold").click()
    ui.page.mouse.click(*ui.in_plot(153))
    expect(ui.box(FAULTY)).to_have_attribute("aria-selected", "true")
    ui.graph.scroll_into_view_if_needed()
    area = ui.graph.bounding_box()
    ui.page.mouse.move(area["x"] + 10, area["y"] + 100)
    ui.page.mouse.down()
    ui.page.mouse.move(area["x"] + 700, area["y"] + 100, steps=2)
    ui.page.mouse.up()
    expect(ui.box(FAULTY)).not_to_be_in_viewport()
    ui.page.mouse.click(*ui.in_plot(153))
    expect(ui.box(FAULTY)).to_be_in_viewport()


def test_back_and_a_reload_keep_the_selection(explore):
    ui = explore(saturating())
    ui.row("relu1").click()
    ui.sample(3).click()
    ui.page.reload()
    ui.expect_selected("relu1")
    expect(ui.inspector.locator("h3")).to_contain_text("on sample 3")
    ui.page.locator(".finding .graph a", has_text="sigmoid").click()
    ui.expect_selected("sigmoid")
    for name, scope in ("relu1", "on sample 3"), ("relu1", "over all 8 samples"), ("conv2", "over all 8 samples"):
        ui.page.go_back()
        expect(ui.inspector.locator("h3")).to_contain_text(scope)
        ui.expect_selected(name)


def test_enter_on_a_link_leaves_the_focus_at_the_layer(explore):
    ui = explore(broken())
    ui.inspector.get_by_role("button", name="relu1").press("Enter")
    ui.expect_selected("relu1")
    expect(ui.root.locator(".inspectors")).to_be_focused()
    ui.page.locator(".finding .graph a.marked").press("Enter")
    ui.expect_selected("conv2")
    expect(ui.root.locator(".inspectors")).to_be_focused()
    expect(ui.inspector).to_be_in_viewport()


def test_the_first_click_on_a_heading_lists_the_worst_first(explore):
    ui = explore(saturating())
    for grid, heading, is_low_bad in (
        (ui.table, "SQNR, dB", True),
        (ui.table, "max error", False),
        (ui.table, "resolution", False),
        (ui.samples, "SQNR, dB", True),
        (ui.samples, "cosine", True),
        (ui.samples, "kl", False),
    ):
        grid.get_by_role("button").get_by_text(heading, exact=True).click()
        cells = [float(cell.replace("∞", "inf").strip("%")) for cell in ui.column(grid, heading)]
        assert cells == sorted(cells, reverse=not is_low_bad) and len(set(cells)) > 1


def test_folded_groups_make_no_loop(explore):
    """The scope `shared` is used before and after each block, as a module that is called several times is."""
    blocks = ([f"/shared/{block}a", f"/shared/{block}b", f"/{block}/a", f"/{block}/b"] for block in "pqrstuvwxy")
    model, feed = line_of([name for block in blocks for name in block])
    ui = explore(workbench.compare(model, plain, feed))
    ui.button("Fold").click()
    arrows = re.findall(r"M\S+ ([\d.]+)Q[^M]*L\S+ ([\d.]+)M", ui.graph.locator("path").get_attribute("d"))
    assert len(arrows) == 19 and all(float(start) < float(end) for start, end in arrows)


def test_a_thin_log_leads_with_the_layer_that_the_evidence_names(explore):
    model, feed = cnn()
    bias = next(x for x in model.graph.initializer if x.name == model.graph.node[5].input[2])
    device = faulty({"conv3": lambda x: x - numpy_helper.to_array(bias)[:, None, None]})
    result = workbench.compare(model, device, [feed, feed], layers=["relu1", "add"])
    ui = explore(result)
    assert "left out in Conv 'conv3'" in result.findings[0].evidence and set(result.samples.layer) == {"conv3"}
    assert "is wrong at 'conv3', 'conv2' and" in ui.page.inner_text("h1")
    ui.expect_selected("conv3")
    ui.inspector.get_by_role("button", name="add").first.click()
    expect(ui.figure("device - golden")).to_be_visible()


def test_names_stay_text(explore):
    ui = explore(hostile())
    assert ui.listed() == list(NAMES) and not ui.root.locator("img, script").count()
    for at, name in enumerate(NAMES):
        ui.table.locator("tbody tr").nth(at).click()
        ui.page.mouse.move(*ui.in_plot(at))
        assert ui.inspector.locator("h3 [title]").text_content() == name
    ui.root.get_by_label("Search the layers").fill("=sum(")
    assert ui.listed() == ["=SUM(A1)"]


@pytest.mark.parametrize(
    "file", ["v1.result", "v1-blank-outputs.result", "v1-other-input.result", "v2.result", "v3.result"]
)
def test_stored_results_open_with_every_layer(explore, file):
    result = workbench.load(Path(__file__).parents[1] / "data" / file)
    ui = explore(result)
    for name in result.layers.name[:12]:
        ui.row(name).click()
        device = result[name].device
        expect(ui.inspector).to_contain_text("holds no arrays" if device is None else f"{list(device.shape)}")


@pytest.mark.parametrize("file", ["v1-quantized.result", "v2-quantized.result"])
def test_stored_quantized_results_rank_their_layers_and_name_what_their_samples_are_against(explore, file):
    result = workbench.load(Path(__file__).parents[1] / "data" / file)
    ui = explore(result)
    assert ui.column(ui.grid("Costs"), "layer") == list(result.quantization.nsmallest(6, "local_sqnr_db").name)
    expect(ui.root).to_contain_text("outputs as shipped, against the CPU.")
    ui.sample(1).click()
    expect(ui.inspector).to_contain_text("No layer fails its check on this sample.")


def test_odd_tensors_and_odd_faults_open(explore):
    net = Net()
    x = net.input("x", net.normal(2, 3, 4, 5, 6))
    net.ReduceMax("scalar", net.Neg("five", x), keepdims=0)
    net.Slice("empty", x, [0], [0])
    net.Cast("text", "scalar", to=8)
    net.SplitToSequence("list", x)
    net.Greater("bools", net.Sqrt("nans", x), 1.0)
    net.Abs("short", x)
    net.Mul("huge", net.Cast("double", x, to=11), np.array(1e300))
    model, feed = net.done("empty", "text", "list", "bools", "short", "huge")
    result = workbench.compare(model, {**workbench.record(model, plain, feed), "short": feed["x"][:1]}, feed)
    ui = explore(result)
    for name in result.layers.name:
        ui.row(name).click()
        expect(ui.inspector.get_by_role("table", name="Ranges")).to_be_visible()
