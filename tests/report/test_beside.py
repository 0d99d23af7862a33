"""Two results in one report, in Chromium."""

import numpy as np
import pytest

import workbench
from tests.build import cnn
from tests.fakes import plain
from tests.report.results import broken, fused, healthy, saturating

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect


def test_a_healthy_result_beside_a_faulty_one_leads_with_both_verdicts_and_the_changed_layers(explore):
    ui = explore(healthy(), saturating())
    top = ui.page.locator(".verdict").first
    for media in "print", "screen":
        ui.page.emulate_media(media=media)
        expect(top).to_have_text("OK net on cpu, beside FAULT net on run 1 layer changed: conv2 (ok → fault)")
        expect(ui.page.get_by_text(saturating().findings[0].evidence).first).to_be_visible()
    assert "fault" in top.get_attribute("class") and "FAULT" in ui.page.title()
    assert "FAULT: net on run" in repr(healthy().explore(beside=saturating()))
    ui.expect_selected("conv2")
    expect(ui.root).to_contain_text("The pictures are of different samples")
    assert ui.column(ui.samples, "other's status").count("fault") == 2
    for query in "fault", "saturation":
        ui.root.get_by_label("Search the layers").fill(query)
        assert ui.listed() == ["conv2"]


def test_both_sides_show_one_channel_and_a_swap_keeps_the_filter(explore):
    model, feed = cnn()
    ui = explore(workbench.compare(model, plain, feed), broken())
    channel, status = np.argwhere(broken()["conv2"].wrong)[0, 1], ui.root.get_by_label("Filter by status")
    expect(ui.root.locator(".tensor output")).to_contain_text([f"channel {channel} of"] * 2)
    ui.inspector.get_by_label("Channel").fill("2")
    expect(ui.root.locator(".tensor output")).to_contain_text(["channel 2 of"] * 2)
    status.select_option("fault")
    for shown in "fault", "ok":
        ui.button("Swap").click()
        expect(ui.inspector.locator("h3")).to_contain_text(f"{shown} conv2")
        assert status.input_value() == "fault" and ui.listed() == ["conv2"]


def test_a_faulty_layer_that_only_the_other_result_has_is_one_click_away(explore):
    ui = explore(fused(), broken())
    ui.root.get_by_label("Search the layers").fill("conv2")
    expect(ui.root).to_contain_text("Swap for 1 more that only the other result has.")
    expect(top := ui.page.locator(".verdict").first).to_contain_text("different inputs")
    top.get_by_role("link", name="conv2").click()
    ui.expect_selected("conv2")
