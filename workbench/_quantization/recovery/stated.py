"""Takes scales and zero points from the tool's own file, once the logged values agree with them."""

from collections.abc import Mapping

import numpy as np

from ..._core import thresholds as t
from ..._core.values import Values, subsample
from ..._logs.dumps.entry import DumpArray
from ..._logs.dumps.match.by_name import SUFFIXED, Names
from ..._logs.dumps.match.similarity import distance
from ..._logs.encodings import Encoding
from ..._model.graph import Graph
from ..._model.layers import find_layers
from .activations import Activation, with_encoding
from .detect import pair

OTHER_FILE = "The tool's file of scales does not fit the logged values, so it was not used."


def use_encodings(
    graph: Graph, stated: Mapping[str, Encoding], activations: dict[str, Activation], logged: Values, golden: Values
) -> tuple[dict[str, Encoding], list[str]]:
    """Put the scales of the tool's file into `activations`, and return those of the weights, with notes."""
    names, found = Names(graph, find_layers(graph)), dict[str, Activation | None]()
    for key, encoding in stated.items():
        match = names.name_match(DumpArray(key, key))
        for name in match.tensors[:1] if match and match.by != SUFFIXED else ():
            if name in activations and (activations[name].is_quantized or np.size(logged[name]) < t.MIN_GRID_LEVELS):
                found[name] = with_encoding(activations[name], encoding, np.asarray(logged[name]))

    def agrees(name: str, activation: Activation | None) -> bool:
        ours, theirs = (subsample(x) for x in pair(logged, golden, name))
        return activation is not None and bool(distance(activation.real(ours), theirs) <= t.CLOSE_DISTANCE)

    if 2 * sum(agrees(name, activation) for name, activation in found.items()) < len(found) or (stated and not found):
        return {}, [OTHER_FILE]
    activations |= {name: activation for name, activation in found.items() if activation}
    notes = [f"The scales of {sum(map(bool, found.values()))} tensors are those of the tool's file."] if found else []
    return {name: encoding for name, encoding in stated.items() if name in graph.constants}, notes
