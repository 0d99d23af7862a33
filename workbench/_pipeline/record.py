"""Logs a live device's layer outputs, without judging them."""

from dataclasses import replace

from .._capture.case import Case
from .._capture.open_source import open_case
from .._core.errors import WorkbenchError
from .._core.interrupts import counting_presses
from .._inputs.dataset import naming
from .._logs.log import Log, Sample
from .._model.layers import outputs_of
from .progress import progress
from .stopped import Stop, finished, why_partial


def record_log(case: Case) -> Log:
    """Run each sample with taps, and return the tensors in execution order. A stop keeps the samples before it."""
    if isinstance(case.source, Log):
        raise WorkbenchError("record() needs a live device, and this is a log. Open it with read_log().")
    order = dict.fromkeys([*case.graph.inputs, *outputs_of(case.layers), *case.graph.outputs])
    samples = list[Sample]()
    stop: Stop = None
    with counting_presses(), progress("Recording", case.sample_count) as advance, open_case(case) as opened:
        try:
            for item in opened.source.items():
                with naming(item):
                    run = opened.source.run_sample(item, None)
                tensors = {name: run.tensors[name] for name in order if name in run.tensors}
                samples.append(Sample({**item.feed, **run.inputs}, tensors))
                advance()
        except (WorkbenchError, KeyboardInterrupt) as error:
            if not samples:
                raise
            stop = error
        assumed = case.samples.notes if case.samples else ()
        notes = tuple(dict.fromkeys([*case.notes, *assumed, *run.origin.notes, *opened.source.notes]))
        origin = replace(run.origin, notes=notes, partial=why_partial(len(samples), stop))
    return finished(Log(samples, origin), len(samples), stop)
