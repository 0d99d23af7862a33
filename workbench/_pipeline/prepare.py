"""Runs the first sample and, if the device quantized a float model, recovers that model before any layer is judged."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from .._capture.case import Case
from .._capture.open_source import OpenCase, source_of
from .._capture.recovered import recovered_case
from .._capture.sources import Ability, Capture
from .._core.errors import ignoring_errors
from .._core.values import Values, is_float, joined
from .._devices.base import Device
from .._inputs.dataset import InputSample, naming
from .._judge.noise import scale_of
from .._logs.log import DeviceInfo
from .._quantization.recovery.proof import is_quantized_by_device
from .._report.schema import CheckRow
from .sample_runner import SampleRunner

# If the first sample does not show whether the device quantized, the strongest of this many further ones is asked.
FURTHER_SAMPLES = 32
RECOVERY = "recovery"
NOT_RECOVERED = "The device quantized the model itself. {}, so that quantization was not recovered."
STRICT = NOT_RECOVERED.format("strict=True asks for the bits of the model as it is")
BOTH_QUANTIZED = NOT_RECOVERED.format("The reference did too, and the two are compared as they are")
UNUSED_REFERENCE = (
    "reference= was not used: it cannot run the model as the device quantized it. The CPU took its place."
)


@dataclass(frozen=True)
class Prepared:
    """The runner of the case to judge, its first sample, and its other samples.

    `checks` tells of the recovery. `given` is the case as the user gave it, if its device can compile other programs.
    """

    runner: SampleRunner
    first: Capture
    rest: Iterator[InputSample]
    checks: tuple[CheckRow, ...]
    given: Case | None


def prepare(opened: OpenCase) -> Prepared:
    """Return what to judge: the open case itself, or that of the QDQ model which its log shows."""
    runner = SampleRunner(opened)
    case, plain = opened.case, _started(runner, opened.case if runner.can_probe else None)
    first, run = plain.first, plain.first.run
    is_quantized = case.quantized is None and is_quantized_in(runner, first, run.tensors, run.origin)
    if not (_is_quantized_later(runner, first) if is_quantized is None else is_quantized):
        return plain
    if case.strict:
        return replace(plain, checks=(CheckRow(RECOVERY, False, STRICT),))
    if reference := runner.judge.reference:
        own = reference.run(first.item, first.golden, run.tensors)
        if is_quantized_in(runner, first, own.logged, own.origin):
            return replace(plain, checks=(CheckRow(RECOVERY, False, BOTH_QUANTIZED),))
    rest = (_capture(runner, item) for item in plain.rest)
    case, source = recovered_case(case, opened.source, first, rest, runner.judge.golden)
    opened = _with_reference_on(replace(opened, case=case, source=source))
    return replace(_started(SampleRunner(opened), plain.given), checks=(CheckRow(RECOVERY, True),))


def _started(runner: SampleRunner, given: Case | None) -> Prepared:
    items = runner.source.items()
    return Prepared(runner, _capture(runner, next(items)), items, (), given)


def _capture(runner: SampleRunner, item: InputSample) -> Capture:
    with naming(item):
        return runner.capture(item)


def is_quantized_in(runner: SampleRunner, first: Capture, tensors: Values, origin: DeviceInfo) -> bool | None:
    """Tell whether these tensors of one sample show that a device quantized the float model. None leaves it open."""
    origin = replace(origin, encodings={**origin.encodings, **runner.case.encodings})
    return is_quantized_by_device(runner.judge.cpu, runner.judge.regions, tensors, first.golden, origin)


def _is_quantized_later(runner: SampleRunner, first: Capture) -> bool:
    """Ask the sample whose inputs vary most. An iterator or a stream of steps cannot give one out of turn."""
    case = runner.case
    if not case.has_steps and (case.samples is None or case.samples.repeatable):
        with ignoring_errors("A later sample cannot run, so the first one decides whether the device quantizes"):
            if item := max(islice(runner.source.items(), 1, 1 + FURTHER_SAMPLES), key=_spread, default=None):
                first.run.untapped()  # a run must have ended before the next one starts
                (later := runner.capture(item)).run.untapped()
                return bool(is_quantized_in(runner, later, later.run.tensors, later.run.origin))
    return False


def _spread(item: InputSample) -> float:
    return sum(scale_of(x - x.mean()) for x in map(joined, item.feed.values()) if x.size and is_float(x.dtype))


def _with_reference_on(opened: OpenCase) -> OpenCase:
    """Give the recovered model to the reference. One that cannot run it is left out."""
    case, reference, session = opened.case, opened.reference, opened.reference_session
    if reference is None:
        return opened
    if Ability.OTHER_PROGRAMS in reference.lacks:
        return replace(
            opened, case=replace(case, reference=None, notes=(*case.notes, UNUSED_REFERENCE)), reference=None
        )
    assert session and isinstance(case.reference, Device)
    session.begin_model()
    return replace(opened, reference=source_of(case, case.reference, session))
