"""Finds the taps that a device accepts, when it runs the model as shipped but refuses it with all taps."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from .._core.errors import DeviceCrashed, DeviceLost, WorkbenchError, listing, log_ignored
from .._core.values import Values
from .._model.graph import Graph
from .._model.layers import Layer, outputs_of
from .compile_cache import CompileCache

# A device that refuses the taps is tried with this many sets of them. One refused tap among 500 takes about 20.
TAP_TRIALS = 32

TAPS_ARE_THE_CAUSE = "It runs the model without taps, so tap fewer layers with layers=."


def has_hung(error: WorkbenchError) -> bool:
    """Tell whether the device is lost for good. One that crashed is started again."""
    return isinstance(error, DeviceLost) and not isinstance(error, DeviceCrashed)


def check_shipped(graph: Graph, cache: CompileCache, feed: Values, refusal: WorkbenchError) -> None:
    """Run the model as shipped, and raise unless the taps are the cause of `refusal`."""
    if has_hung(refusal):
        raise with_advice(refusal, "To see whether the taps are the cause, pass layers=[].") from refusal
    cache.run(replace(graph.program), feed)  # a copy, so that the run that is judged is its program's first
    log_ignored(refusal, "The device runs the model without taps, and refused it with them")


def with_advice(error: WorkbenchError, advice: str) -> WorkbenchError:
    """Return a copy of the error with `advice` added to its first line, before the device's own output."""
    cause, _, output = str(error).partition("\n")
    return type(error)(f"{cause} {advice}\n{output}".strip())


def fewer_taps(
    graph: Graph, layers: Sequence[Layer], attempt: Callable[[list[str]], object]
) -> tuple[list[Layer], list[str]]:
    """Return the layers that can be tapped together, and notes for the summary.

    `attempt` runs the model with some taps. A refused group is split, and its parts are tried in turn. Large groups
    come first, because the number of attempts is limited.
    """
    taken = {layer for layer in layers if set(layer.outputs) <= set(graph.outputs)}
    shapes = shape_tensors(graph)
    of_shapes = [layer for layer in layers if layer not in taken and shapes.issuperset(layer.outputs)]
    of_data = [layer for layer in layers if layer not in taken and not shapes.issuperset(layer.outputs)]
    pending = deque([of_data, of_shapes] if of_data and of_shapes else halves(of_data))
    own = set(taken)
    for trial in range(TAP_TRIALS):
        if not pending or (trial == 2 and taken == own and _takes_no_tap(of_data, taken, attempt)):
            break
        group = pending.popleft()
        trying = taken.union(group)
        if _accepts(attempt, [layer for layer in layers if layer in trying]):
            taken = trying
        elif group is not of_shapes:
            pending += halves(group)
    left = [layer.name for layer in layers if layer not in taken]
    note = (
        f"The device runs the model as shipped, but not with all taps, so {listing(left, 3)} went untapped. "
        "Choose other taps with layers=."
    )
    return [layer for layer in layers if layer in taken], [note] if left else []


def _takes_no_tap(layers: Sequence[Layer], taken: set[Layer], attempt: Callable[[list[str]], object]) -> bool:
    """Tell whether the device refuses even one tap, at a few different layers. Then no more sets are tried."""
    by_operator = list({layer.op: layer for layer in layers}.values())
    few = dict.fromkeys(by_operator[:1] + by_operator[-1:] + list(layers[:1]))
    return not any(_accepts(attempt, [*taken, layer]) for layer in few)


def _accepts(attempt: Callable[[list[str]], object], layers: Sequence[Layer]) -> bool:
    """Tell whether the device runs the model with these layers tapped. Raise if it hangs."""
    try:
        attempt(outputs_of(layers))
    except WorkbenchError as error:
        if has_hung(error):
            raise with_advice(error, TAPS_ARE_THE_CAUSE) from error
        log_ignored(error, "The device refused a group of taps")
        return False
    return True


def halves(group: list[Layer]) -> list[list[Layer]]:
    """Split a group in two, by operator if it has several: a refusal tends to recur in each block of a model."""
    if len(kinds := list(dict.fromkeys(layer.op for layer in group))) > 1:
        first = kinds[: len(kinds) // 2]
        return [[layer for layer in group if (layer.op in first) == side] for side in (True, False)]
    return [group[: len(group) // 2], group[len(group) // 2 :]] if len(group) > 1 else []


def shape_tensors(graph: Graph) -> set[str]:
    """Return the tensors that depend only on shapes and constants.

    A compiler for fixed shapes expects to fold them away.
    """
    known = set(graph.constants)
    for node in graph.nodes:
        if node.op_type in ("Shape", "Size") or known.issuperset(graph.reads[node.name]):
            known.update(node.output)
    return known
