"""Checks that a device follows the protocol, for the author of a plugin."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from onnx import numpy_helper, parser

from .._core.errors import Unavailable, WorkbenchError
from .._core.metrics import measure
from .._core.values import Values
from .._golden.interpreter import Interpreter
from .._logs.dumps.live import match_arrays
from .._logs.log import DeviceInfo
from .._model.graph import Graph
from .._model.layers import find_layers
from .._model.load import load_graph
from .._model.taps import tapped_like
from .base import Device
from .registry import named
from .session import Session

# Operators that nearly every device has. The tensors' names are as awkward as exporters make them.
MODEL = """
<ir_version: 7, opset_import: ["": 13]>
check (float[1, 4, 8, 8] x, float[1, 8, 8, 8] skip) => (float[1, 8, 8, 8] y) {
    [conv] "/conv/Conv_output_0" = Conv <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x, w)
    [relu] "relu:0" = Relu ("/conv/Conv_output_0")
    [add] y = Add ("relu:0", skip)
}
"""
# Rounding to 8 bits leaves about 35 dB. An output of another input, model or tensor has less than 10.
LEAST_SQNR_DB = 20


def check_device(name: str, **options: Any) -> None:
    """Check that the device of that name follows the protocol, and raise AssertionError with all that it gets wrong.

    It runs a small model with and without taps, on several inputs, and again with other weights. It does not judge
    the device's arithmetic: `compare` does that.
    """
    __tracebackhide__ = True
    device, problems = named(name, options), list[str]()
    try:
        problems.extend(_problems(device))
    except Unavailable:
        raise
    except WorkbenchError as error:
        problems.append(str(error))
    if problems:
        raise AssertionError("\n- ".join([f"{name!r} does not follow the protocol of a device:", *problems]))


def _problems(device: Device) -> Iterator[str]:
    """Yield what is wrong. The checks stop where the later ones would only repeat a problem."""
    graph, other = _graph(0), _graph(1)
    first, second = (_values(graph, seed) for seed in (0, 1))
    with Session(device) as session:
        shipped = _shipped(session, graph, first, second)
        if wrong := list(_compare("Without taps", shipped, graph, first, graph.outputs)):
            yield from wrong
            return
        yield from _compare("On a second input", shipped, graph, second, graph.outputs)
        if not session.profile.dumps:
            tapped, names = session.launched.compile(tapped_like(graph, list(graph.producer), first)), [*graph.producer]
            yield from _compare("With each layer's output as a graph output", tapped, graph, first, names)
            yield from _compare("After another model was compiled", shipped, graph, first, graph.outputs)
    with Session(device) as session:
        when, values = "With other weights, which a cache must tell apart", _values(other, 0)
        yield from _compare(when, _shipped(session, other, values), other, values, other.outputs)


def _shipped(session: Session, graph: Graph, *samples: Values) -> Callable:
    """Compile the model as `compare` does: after calibration, and with a dump's arrays matched to its tensors."""
    if session.profile.quantizes:
        session.calibrate([{name: sample[name] for name in graph.inputs} for sample in samples])
    run = session.launched.compile(graph.program)

    def matched(feed: Values) -> tuple[Values, DeviceInfo]:
        arrays, origin = run(feed)
        return match_arrays(
            Interpreter(graph), find_layers(graph), arrays, feed, session.profile
        ).sample.tensors, origin

    return matched if session.profile.dumps else run


def _compare(when: str, run: Callable, graph: Graph, golden: Values, names: list[str]) -> Iterator[str]:
    outputs, _ = run({name: golden[name] for name in graph.inputs})
    for name in names:
        expected = np.asarray(golden[name])
        if name not in outputs:
            yield f"{when}: output {name!r} is missing."
        elif (actual := np.asarray(outputs[name])).shape != expected.shape or actual.dtype.kind != "f":
            yield f"{when}: output {name!r} is {actual.dtype} {list(actual.shape)}, not float32 {list(expected.shape)}."
        elif (error := measure(actual.astype(np.float32), expected)).left_out or error.sqnr_db < LEAST_SQNR_DB:
            yield f"{when}: output {name!r} has the wrong values."


def _graph(seed: int) -> Graph:
    model, weights = parser.parse_model(MODEL), np.random.default_rng(seed).normal(0, 0.3, (8, 4, 3, 3))
    model.graph.initializer.append(numpy_helper.from_array(weights.astype(np.float32), "w"))
    return load_graph(model)


def _values(graph: Graph, seed: int) -> Values:
    """Return random inputs, and each layer's golden output."""
    rng = np.random.default_rng(seed)
    feed = {name: rng.standard_normal((1, channels, 8, 8), np.float32) for name, channels in (("x", 4), ("skip", 8))}
    return {**feed, **Interpreter(graph).run(graph.nodes, feed, graph.producer)}
