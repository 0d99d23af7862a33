"""Results that the tests of views share, and a reader of pages."""

import re
from functools import cache
from html.parser import HTMLParser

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


@cache
def fused():
    """Right with taps. Without them, `second` has the wrong sign."""
    net = Net()
    x = net.Relu("second", net.dense("first", net.input("x", net.normal(2, 16)), 16, 16))
    model, feed = net.done(net.dense("scores", x, 16, 10))

    def device(model, feed):
        is_tapped = "first" in [output.name for output in model.graph.output]
        return (plain if is_tapped else faulty({"second": np.negative}))(model, feed)

    return workbench.compare(model, device, feed)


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


def without_hints(shown):
    """What a notebook shows, without the hints at `remedy` and `export`, which only a live result has."""
    return re.sub(r'<span class="quiet hint">In Python.*?</span>\n', "", shown._repr_html_(), flags=re.S)
