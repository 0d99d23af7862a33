"""Opens a device or a log as the source that fits it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from .._core.errors import WorkbenchError
from .._devices.base import Device
from .._devices.session import Session
from .._logs.log import Log
from .._model.graph import is_quantized
from .arguments import NEEDLESS_CALIBRATION, calibration_samples
from .case import Case
from .dump_source import DumpSource
from .live_source import LiveSource
from .log_source import LogSource
from .sources import Source


@dataclass(frozen=True)
class OpenCase:
    """A case with its open sources, and the sessions of those that are devices."""

    case: Case
    source: Source
    session: Session | None
    reference: Source | None
    reference_session: Session | None


@contextmanager
def open_case(
    case: Case, session: Session | None = None, reference_session: Session | None = None
) -> Iterator[OpenCase]:
    """Open the case's device and its reference. A session that is given is used for that device, and stays open."""
    with ExitStack() as stack:

        def opened(device: Device | Log | None, given: Session | None) -> Session | None:
            if not isinstance(device, Device):
                return None
            (found := given or stack.enter_context(Session(device))).begin_model()
            return found

        session, reference_session = opened(case.source, session), opened(case.reference, reference_session)
        quantizing = [found for found in (session, reference_session) if found and found.profile.quantizes]
        if quantizing and not is_quantized(case.graph):
            case = replace(case, calibration=(samples := calibration_samples(case)))
            for found in quantizing:
                found.calibrate(samples)
        elif case.calibration and case.quantized is None:
            raise WorkbenchError(NEEDLESS_CALIBRATION)
        reference = None if case.reference is None else source_of(case, case.reference, reference_session)
        yield OpenCase(case, source_of(case, case.source, session), session, reference, reference_session)


def source_of(case: Case, device: Device | Log, session: Session | None) -> Source:
    """Return the source that gives the tensors of the case's model. A device needs its session."""
    if isinstance(device, Log):
        return LogSource(case, device)
    assert session
    return (DumpSource if session.profile.dumps else LiveSource)(case, session)
