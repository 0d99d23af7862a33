"""Results that the tests of views share, and a reader of pages."""

import re
from functools import cache
from html.parser import HTMLParser

import numpy as np

import workbench
from tests.build import Net, cnn
from tests.fakes import faulty, one_element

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


def without_hints(shown):
    """What a notebook shows, without the hints at `remedy` and `export`, which only a live result has."""
    return re.sub(r'<span class="quiet hint">In Python.*?</span>\n', "", shown._repr_html_(), flags=re.S)
