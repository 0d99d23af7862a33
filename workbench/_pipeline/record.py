"""Logs a live device's layer outputs, without judging them."""

from dataclasses import replace

from .._capture.request import Request
from .._capture.targets import LiveTarget
from .._core.errors import WorkbenchError
from .._core.memory_budget import MemoryBudget
from .._inputs.random_inputs import seeded_feed
from .._logs.log import Log, Sample
from .._model.layers import Selection, find_layers, outputs_of, select
from .progress import progress


def record_log(request: Request, selection: Selection) -> Log:
    """Run each sample with taps on the selected layers, and return the tensors in execution order."""
    graph, layers = request.graph, find_layers(request.graph)
    chosen, order = select(layers, selection), dict.fromkeys(outputs_of(layers) + graph.outputs)
    if request.target.device is None:
        raise WorkbenchError("record() needs a live device, and this is a log. Open it with read_log().")
    target, samples = LiveTarget(request.target.device), list[Sample]()
    with (
        progress("Recording", request.sample_count) as advance,
        target.open_source(graph, layers, chosen, request.samples, MemoryBudget()) as source,
    ):
        for feed in request.samples or [seeded_feed(graph)]:
            tensors, origin = source.run_tapped(feed)
            samples.append(Sample(feed, {name: tensors[name] for name in order if name in tensors}))
            advance()
    return Log(samples, replace(origin, notes=(*origin.notes, *source.notes)))
