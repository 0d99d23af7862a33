"""Quantizes a float model with the scales of `encodings=`, unless the device does that by itself."""

from dataclasses import replace

from .._capture.case import Case
from .._capture.open_source import open_case
from .._core.errors import ignoring_errors
from .._devices.cpu import CpuDevice
from .._devices.simulators.devices import Simulator
from .._logs.log import Log
from .._quantization.from_scales import quantized_with
from .prepare import is_quantized_in
from .sample_runner import SampleRunner


def with_stated_scales(case: Case) -> Case:
    """Return the case of the QDQ model that its file of scales describes, or else the case as it is."""
    if not case.can_take_scales or isinstance(case.source, Log) or _quantizes_itself(case):
        return case
    graph, notes = quantized_with(case.graph, case.encodings, isinstance(case.source, CpuDevice))
    return replace(
        case,
        graph=graph,
        original=case.original or case.graph,
        quantized=None if graph.program.is_big else graph.program,
        encodings={},
        notes=(*case.notes, *notes),
    )


def _quantizes_itself(case: Case) -> bool:
    """Tell whether the device quantizes the float model. One that does not say so is tried on the first sample."""
    assert case.samples and not isinstance(case.source, Log)
    if isinstance(case.source, CpuDevice | Simulator):
        return False
    if (profile := case.source.profile) and (profile.quantizes or profile.dumps):
        return True
    case.samples.keep()
    with (
        ignoring_errors("The device does not run the float model, so it gets the quantized one"),
        open_case(replace(case, reference=None)) as opened,
    ):
        assert opened.session
        if opened.session.profile.quantizes or opened.session.profile.dumps:
            return True
        runner = SampleRunner(opened)
        first = runner.capture(next(runner.source.items()))
        return bool(is_quantized_in(runner, first, first.run.tensors, first.run.origin))
    return False
