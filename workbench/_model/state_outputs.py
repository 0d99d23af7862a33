"""Finds the outputs that a model reads again at its next step, such as a decoder's keys and values."""

import re
from collections.abc import Collection

from . import op_traits
from .graph import Graph

# These operators give a new state from an old one. The number is the first output that is a state.
UPDATES = {"Concat": 0, "TensorScatter": 0, "ScatterND": 0, "ScatterElements": 0} | dict.fromkeys(
    ("Attention", "MultiHeadAttention", "GroupQueryAttention", *op_traits.RECURRENT), 1
)
COPIES = op_traits.RESHAPES | op_traits.QUANTIZERS | {"Cast", "Transpose", "Slice", "Split", "Gather"}


def present_of(past: str, outputs: Collection[str]) -> str:
    """Return the output that becomes this input by the usual names, or ""."""
    names = (re.sub(start, "present", past) for start in ("^past_key_values", "^past"))
    return next((name for name in names if name in outputs and name != past), "")


def state_outputs(graph: Graph, fed_back: Collection[str] = ()) -> frozenset[str]:
    """Return the outputs that are state and no answer. If all are fed back, all are answers too.

    An output is state if it has a cache's usual name, was seen to be `fed_back`, or updates an input other than the
    first. The first is the data itself, which a model may well join to its answer.
    """
    states = set(list(graph.inputs)[1:])
    found = {name for name in graph.outputs if re.match(r"present(?![a-z])", name) or _updates(graph, name, states)}
    found |= set(fed_back)
    return frozenset(() if found.issuperset(graph.outputs) else found)


def _updates(graph: Graph, output: str, states: Collection[str]) -> bool:
    name = _before_copies(graph, output)
    node = graph.producer.get(name)
    if node is None or list(node.output).index(name) < UPDATES.get(node.op_type, len(node.output)):
        return False
    olds = node.input[:1] if UPDATES[node.op_type] == 0 else node.input[3:]
    return any(_before_copies(graph, old) in states for old in olds)


def _before_copies(graph: Graph, name: str) -> str:
    while (node := graph.producer.get(name)) and node.op_type in COPIES:
        name = node.input[0]
    return name
