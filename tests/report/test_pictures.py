"""The pictures of a layer's values, in Chromium."""

import re
from functools import cache

import numpy as np
import pytest

import workbench
from tests.build import Net
from tests.fakes import plain

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect


@cache
def odd():
    """Independent layers. `shifted` loses a large bias, `nan` has one NaN among noise, and `large` one wrong value."""
    net = Net()
    x, big = net.input("x", net.normal(1, 2, 8, 8)), net.input("big", net.normal(1, 1, 600, 600))
    codes = net.input("codes", np.arange(256, dtype=np.uint8).reshape(1, 1, 16, 16))
    net.Add("shifted", x, 100.0), net.Tanh("nan", x), net.Neg("large", big), net.Exp("noisy", x)
    net.Identity("after", net.Transpose("bytes", codes, perm=[0, 1, 3, 2]))
    model, feed = net.done("shifted", "nan", "large", "noisy", "after")
    log = {name: value.copy() for name, value in workbench.record(model, plain, feed).items()}
    log["shifted"] = feed["x"]
    log["nan"] = np.nextafter(log["nan"], np.float32(9))
    log["nan"][0, 1, 2, 3] = np.nan
    log["large"][0, 0, 300, 300] += 5
    log["noisy"][0, 0, :4] = np.nextafter(log["noisy"][0, 0, :4], np.float32(0))
    log["noisy"][0, 0, 0, :2] = np.nextafter(np.nextafter(log["noisy"][0, 0, 0, :2], np.float32(99)), np.float32(99))
    log["bytes"][0, 0, 6, 9] -= 2
    log["bytes"][0, 0, 0, 0] += 200
    log["after"] = log["bytes"]
    return workbench.compare(model, log, feed)


def reds(ui):
    return [at for at, (red, _, blue) in enumerate(ui.pixels("device - golden")) if red > blue + 40]


def test_a_picture_far_from_golden_has_its_own_colours_and_its_own_range(explore):
    ui = explore(odd())
    ui.row("shifted").click()
    ui.inspector.get_by_label("Channel").fill("1")
    device = odd()["shifted"].device[0, 1]
    expect(ui.figure("device")).to_contain_text(f"{device.min():.3g} to {device.max():.3g}, own colours")
    assert np.corrcoef([sum(pixel) for pixel in ui.pixels("device")], device.ravel())[0, 1] > 0.98


def test_one_nan_leaves_the_noise_around_it_unaccused(explore):
    ui = explore(odd())
    ui.row("nan").click()
    expect(ui.figure("device")).to_contain_text("1 NaN or Inf")
    assert reds(ui) == [] and ui.pixels("device - golden")[2 * 8 + 3] == (124, 77, 255)
    ui.inspector.get_by_label("Channel").fill("0")
    expect(ui.inspector).to_contain_text("channel 0 of")
    assert reds(ui) == []
    red, _, blue, _ = odd()["nan"].plot(kind="positions").axes[0].images[0].cmap(1.0)
    assert red < blue


def test_a_reduced_picture_says_so(explore):
    ui = explore(odd())
    ui.row("large").click()
    expect(ui.inspector).to_contain_text("Reduced from 600 × 600")  # noqa: RUF001
    assert len(reds(ui)) == 1 and "reduced" in odd()["large"].plot(kind="positions").axes[0].get_xlabel()
    ui.row("nan").click()
    expect(ui.inspector).not_to_contain_text("Reduced")


@pytest.mark.parametrize("name", ["bytes", "after"])
def test_integers_read_exactly(explore, name):
    ui = explore(odd())
    ui.row(name).click()
    for place, values in ((6, 9), (150, 148, -2)), ((15, 15), (255, 255, 0)), ((0, 0), (0, 200, 200)):
        ui.page.mouse.move(*ui.in_picture("golden", *place))
        for picture, value in zip(("golden", "device", "device - golden"), values, strict=True):
            expect(ui.figure(picture).locator(".readout")).to_have_text(f"{list(place)} = {value}")


def test_rounded_pictures_say_so_and_keep_a_difference_of_zero(explore):
    ui = explore(odd())
    ui.row("noisy").click()
    expect(ui.inspector).to_contain_text("rounded to 8 bits")
    ui.page.mouse.move(*ui.in_picture("golden", 7, 7))
    expect(ui.figure("device - golden")).to_contain_text(re.compile(r"\[7, 7\] ≈ 0 ±"))
