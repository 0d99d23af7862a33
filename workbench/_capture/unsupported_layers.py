"""Finds the layers that a device cannot compile or run, when it refuses the model as shipped."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence

from .._core.errors import NothingOnDevice, WorkbenchError
from .._core.values import Values, joined, shape_of
from .._model.layers import Layer, outputs_of
from .._model.regions import Regions
from .case import Case
from .tap_fallback import halves, has_hung, shape_tensors

# If the device refuses this many layers of different operators, each alone, and takes none, the cause is no operator.
FIRST_TRIED = 4


def unsupported_layers(case: Case, golden: Values, run_part: Callable[[Values, Values], object]) -> dict[Layer, str]:
    """Return the device's error for each layer that it refuses. There are none unless it runs some others.

    Groups of layers are run on golden inputs, and a refused group is halved, within `max_probes` compiles. One layer
    stands for all that are like it.
    """
    regions, shapes = Regions(case.graph, case.layers), shape_tensors(case.graph)
    alike: dict[Hashable, list[Layer]] = {}
    for layer in (layer for layer in case.layers if not shapes.issuperset(layer.outputs)):
        alike.setdefault(_signature(layer, golden), []).append(layer)

    def refusal(group: Sequence[Layer]) -> str:
        outputs = outputs_of(group)
        region = regions.above(outputs, golden.keys() - shapes - set(outputs))
        try:
            run_part({name: golden[name] for name in region.inputs}, {name: golden[name] for name in outputs})
        except WorkbenchError as error:
            if has_hung(error):
                raise
            return "" if isinstance(error, NothingOnDevice) else str(error).splitlines()[0]
        return ""

    distinct = [same[0] for same in alike.values()]
    by_operator = list({layer.shown_op: layer for layer in distinct}.values())
    if len(distinct) < 2 or not case.max_probes or all(refusal([layer]) for layer in by_operator[:FIRST_TRIED]):
        return {}
    found, pending = dict[Layer, str](), deque((half, "") for half in halves(distinct))
    for _ in range(case.max_probes):
        if pending and (error := refusal(group := pending.popleft()[0])):
            found |= {group[0]: error} if len(group) == 1 else {}
            pending += ((half, error) for half in halves(group))
    operators = {layer.shown_op for layer in found}
    found |= {layer: error for group, error in pending for layer in group if layer.shown_op in operators and error}
    return {layer: found[same[0]] for same in alike.values() if same[0] in found for layer in same}


def _signature(layer: Layer, golden: Values) -> Hashable:
    nodes = tuple((n.domain, n.op_type, *(a.SerializeToString() for a in n.attribute)) for n in layer.nodes)
    tensors = (golden[name] for name in (*layer.inputs, *layer.outputs))
    return nodes, tuple((joined(value).dtype, shape_of(value)) for value in tensors)
