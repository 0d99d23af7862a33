"""Results that the tests of views share, and a reader of pages."""

import re
from functools import cache
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
from PIL import Image

import workbench
from tests.build import Net, cnn
from tests.fakes import faulty, one_element, plain

NAMES = ('<script>alert("x")</script>{{7*7}}', "$x_1$", "=SUM(A1)", "../../x", '"><img src=x> $\\frac{$ \x1b[2J\n层')


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def line_of(names):
    net = Net()
    x = net.input("x", net.normal(2, 6))
    for name in names:
        x = net.Neg(name, x)
    return net.done(x)


@cache
def hostile():
    """Wrong at "$x_1$"."""
    model, feed = line_of(NAMES)
    model.graph.name = NAMES[0]
    return workbench.compare(model, faulty({NAMES[1]: np.abs}), feed)


@cache
def broken():
    """One element of conv2 is wrong, in both samples."""
    model, feed = cnn()
    return workbench.compare(model, faulty({"conv2": one_element}), [feed, {"x": -feed["x"]}])


def fusing_inputs():
    """Right with taps. Without them, `second` has the wrong sign."""
    net = Net()
    x = net.Relu("second", net.dense("first", net.input("x", net.normal(2, 16)), 16, 16))
    model, feed = net.done(net.dense("scores", x, 16, 10))

    def device(model, feed):
        is_tapped = "first" in [output.name for output in model.graph.output]
        return (plain if is_tapped else faulty({"second": np.negative}))(model, feed)

    return model, device, feed


@cache
def fused():
    return workbench.compare(*fusing_inputs())


@cache
def scoped():
    """240 layers in 12 blocks of 2 parts. It is wrong at "/block.7/mlp/neg.3"."""
    names = [f"/block.{block}/{part}/neg.{at}" for block in range(12) for part in ("norm", "mlp") for at in range(10)]
    model, feed = line_of(names)
    return workbench.compare(model, faulty({"/block.7/mlp/neg.3": np.abs}), feed)


def on_pictures(folder, count=30, wrong=27):
    """A classifier on a folder of pictures. Its Softmax is reversed on one of them, the only bright one."""
    model, _ = cnn()
    rng = np.random.default_rng(0)
    for index in range(count):
        pixels = rng.integers(0, 100, (16, 16, 3), np.uint8) + np.uint8(150 * (index == wrong))
        Image.fromarray(pixels).save(folder / f"photo{index:02}.png")

    def device(model, feed):
        is_bright = "x" in feed and feed["x"].mean() > 0.5
        return (faulty({"softmax": lambda x: x[:, ::-1]}) if is_bright else plain)(model, feed)

    return workbench.compare(model, device, folder)


def saturating_inputs():
    """A device whose conv2 has a limit, and eight samples. Sample 3 is just above the limit, and 7 far above."""
    model, feed = cnn()
    top = np.abs(plain(workbench.tap(model), feed)["conv2"]).max()
    feeds = [{"x": feed["x"] * np.float32(factor)} for factor in (0.5, 0.6, 0.7, 1.1, 0.8, 0.4, 0.3, 5)]
    return model, faulty({"conv2": lambda x: x.clip(-top, top)}), feeds


@cache
def saturating():
    return workbench.compare(*saturating_inputs())


@cache
def healthy():
    """The model and the samples of `saturating`, on a right device."""
    model, _, feeds = saturating_inputs()
    return workbench.compare(model, "cpu", feeds)


@cache
def ruined():
    """A sign-off of the digits, with labels. The calibration data are far too dark, so the model is not usable."""
    digits = np.load(Path(__file__).parents[2] / "data" / "digits.npz")["image"][:, None]
    rng = np.random.default_rng(0)
    images = [x + rng.random(x.shape, np.float32) / 10 for x in digits for _ in range(4)]
    labels = [next(iter(workbench.record("digits", plain, x, layers=[]).values())).argmax() for x in digits]
    options = {"labels": np.repeat(labels, 4), "at_least": {"accuracy": 0.99}}
    return workbench.evaluate("digits", "vsi-sim", images, calibration=list(digits / 12), **options)


def without_hints(shown):
    """What a notebook shows, without the hints at `remedy` and `export`, which only a live result has."""
    return re.sub(r'<span class="quiet hint">In Python.*?</span>\n', "", shown._repr_html_(), flags=re.S)
