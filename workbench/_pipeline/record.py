"""Logs a live device's layer outputs, without judging them."""

from dataclasses import replace

from .._capture.request import Request
from .._core.memory_budget import MemoryBudget
from .._logs.log import Log, Sample
from .._model.layers import Selection, find_layers, outputs_of, select
from .progress import progress


def record_log(request: Request, selection: Selection) -> Log:
    """Run each sample with taps on the selected layers, and return the tensors in execution order."""
    graph, layers = request.graph, find_layers(request.graph)
    chosen, order = select(layers, selection), dict.fromkeys([*graph.inputs, *outputs_of(layers), *graph.outputs])
    samples = list[Sample]()
    with (
        progress("Recording", request.sample_count) as advance,
        request.target.open_source(graph, layers, chosen, request.samples, MemoryBudget()) as source,
    ):
        for sample, origin in source.record():  # noqa: B007
            samples.append(
                Sample(sample.inputs, {name: sample.tensors[name] for name in order if name in sample.tensors})
            )
            advance()
    return Log(samples, replace(origin, notes=(*origin.notes, *source.notes)))
