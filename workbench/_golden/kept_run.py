"""Passes a graph's golden run from one stage of a comparison to the next, which would compute it again."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from .._core.values import Value, Values, same_bits
from .._model.graph import Graph

_runs: WeakKeyDictionary[Graph, Values] = WeakKeyDictionary()


def keep_run(graph: Graph, golden: Values) -> None:
    """Keep the inputs and the tensors of a run until `take_run`, unless an earlier run is still kept."""
    if not graph.unknown:  # the tensors after such a node are the device's
        _runs.setdefault(graph, golden)


def take_run(graph: Graph, feed: Values, names: Iterable[str]) -> dict[str, Value] | None:
    """Return these tensors if the kept run has them all, for the same inputs. The run is kept no longer."""
    golden, names = _runs.pop(graph, {}), list(names)
    if not golden or not golden.keys() >= {*names, *feed}:
        return None
    return {name: golden[name] for name in names} if all(same_bits(golden[n], feed[n]) for n in feed) else None
