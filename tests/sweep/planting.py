"""Devices that compute the golden values, except where a fault is planted."""

from dataclasses import dataclass

import numpy as np
from onnx import helper

from workbench._golden.interpreter import Interpreter
from workbench._golden.precise import PreciseInterpreter
from workbench._model.load import load_graph


@dataclass
class Call:
    """One node as a kernel sees it. `x` has its inputs, with None for one that is left out."""

    op: str
    attributes: dict
    x: list
    is_constant: list
    y: np.ndarray

    def get(self, name, default=None):
        value = self.attributes.get(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def has(self, position):
        return position < len(self.x) and self.x[position] is not None


def shifted(y):
    """Spoil all values."""
    return ~y if y.dtype == bool else (y + np.maximum(abs(y) // 8, 1)).astype(y.dtype)


def last_value(y):
    """Spoil the last value of each row."""
    y = np.array(y)
    place = (..., -1) if y.ndim else ...
    y[place] = shifted(y[place])
    return y


def scaled(y):
    """Make the values 5% too large."""
    return (y * 1.05).astype(y.dtype) if y.dtype.kind == "f" else shifted(y)


@dataclass
class Planted:
    """A function device. Each fault is an operator, a test of its `Call`, and a function that spoils its output."""

    faults: list

    def __call__(self, model, feed):
        cpu = Interpreter(graph := load_graph(model))

        def run(node, arguments):
            is_inexact = node.op_type == "Sigmoid" and arguments[node.input[0]].dtype == np.float32  # in its tail
            results = (PreciseInterpreter(cpu) if is_inexact else cpu).run_node(node, arguments)
            for op, applies, spoil in self.faults:
                if op == node.op_type:
                    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
                    operands, constant = map(arguments.get, node.input), [n in graph.constants for n in node.input]
                    if applies(Call(op, attributes, list(operands), constant, y := results[node.output[0]])):
                        results[node.output[0]] = np.asarray(spoil(y))
            return results

        return cpu.run(graph.nodes, feed, graph.outputs, run)


def planted(op, applies=lambda call: True, spoil=shifted):
    return Planted([(op, applies, spoil)])


def is_grouped_and_dilated(call):
    return call.get("group", 1) > 1 and max(call.get("dilations", [1])) > 1


healthy = Planted([])
