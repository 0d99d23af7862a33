"""Makes the samples of a model with variables into steps, in which each starts where the one before it ended."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from .._core.errors import WorkbenchError, listing
from .._core.values import Values
from .._inputs.dataset import Dataset, InputSample, naming
from .._inputs.images import Preprocess
from .._inputs.random_inputs import SEEDED, seeded_feed
from .._logs.log import Log, Sample
from .._logs.stream import Stream
from .._model.graph import Graph
from .._model.load import with_variables_as_inputs
from .case import Case

RESET = (
    "The model has variables, and each sample started from their first values. If the samples are the steps of one "
    "stream, pass their number as steps=."
)
REPEATED = "inputs= is one sample, so each step got that one. Pass a list with one for each step, or advance=."
UNFOLLOWED = "No variable of the model changes outside its subgraphs, so each step started from their first values."
FED = (
    "This device was given the values of the model's variables at each step, so how it keeps them itself was not "
    'checked. The device "litert", and a log, do check that.'
)


def frames(graph: Graph, inputs: Any, preprocess: Preprocess | None, count: int) -> Dataset:
    """Return the inputs of `count` steps: the first ones of a data set, one sample again and again, or seeded ones."""
    if inputs is None:
        found = Dataset(graph, [seeded_feed(graph, seed=step) for step in range(count)], None)
        found.is_seeded, found.notes = True, [SEEDED]
        return found
    given = Dataset(graph, inputs, preprocess)
    feeds = list(islice(given, count))
    if 1 < len(feeds) < count:
        raise WorkbenchError(f"inputs= has {len(feeds)} samples, too few for {count} steps. Pass steps={len(feeds)}.")
    found = Dataset(graph, feeds * (count // len(feeds)), None)
    found.notes = [*given.notes, *[REPEATED] * (len(feeds) < count)]
    return found


def with_carried_variables(case: Case) -> Case:
    """Return the case in which the model's variables are inputs, if it has steps or its log was recorded with them."""
    if not case.graph.program.format.has_variables:
        return case
    own, log = case.graph, case.source if isinstance(case.source, Log) else None
    if not case.has_steps and not (log and own.program.format.are_steps(log.inputs)):
        return case if case.sample_count == 1 else replace(case, notes=(*case.notes, RESET))
    original = case.original and with_variables_as_inputs(case.original)
    ancestors = tuple(with_variables_as_inputs(one) if isinstance(one, Graph) else one for one in case.ancestors)
    case = replace(case, graph=with_variables_as_inputs(own), original=original, ancestors=ancestors, has_steps=True)
    if log is None:
        return case if case.graph.program.format.variables else replace(case, notes=(*case.notes, UNFOLLOWED))
    samples = [Sample({n: x for n, x in one.inputs.items() if n in own.inputs}, one.tensors) for one in log.samples]
    if case.samples is None and (missing := [name for name in own.inputs if name not in log.inputs]):
        raise WorkbenchError(f"The log does not hold {listing(missing)}. Pass the inputs that it was made from.")
    given = case.samples or Dataset(own, [one.inputs for one in samples], None)
    return replace(case, source=Log(samples, log.origin), samples=given)


def carrying(case: Case, items: Iterator[InputSample], logged: Callable[[int], Values]) -> Iterator[InputSample]:
    """Add the model's variables to each step's feed. `logged(step)` is asked when the step after it is wanted."""
    if not case.has_steps or not case.graph.program.format.variables:
        yield from items
        return
    stream, last = Stream(case.cpu, case.layers), None
    for item in items:
        if last:
            with naming(last):
                stream.advance(last.feed, logged(last.index))
        yield (last := replace(item, feed=item.feed | stream.state, carried=item.carried.union(stream.state)))
