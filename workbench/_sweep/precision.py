"""Finds out what a device computes in, before its cases are judged."""

from .._capture.compile_cache import CompileCache
from .._core.errors import BadOutputs, Unavailable, WorkbenchError, log_ignored
from .._core.precision import FLOAT32, PRECISIONS, Precision
from .._devices.session import Session
from .._judge.infer_precision import infer_precision
from .._judge.judge import Judge
from .cases.specimen import Specimen


def precision_of(session: Session, samples: list[Specimen]) -> tuple[Precision, str]:
    """Return the precision to judge at, and a note if only the values tell it.

    A narrow format must show in each of the samples that the device runs. If it shows in one alone, it is a finding.
    """
    shown = []
    for specimen in samples:
        session.begin_model()
        session.launched.wait()
        try:
            outputs, origin = CompileCache(session, specimen.layers).run(specimen.cpu.graph.program, specimen.feed)
            if origin.precision:
                return PRECISIONS[origin.precision], ""
            judge = Judge(specimen.cpu, specimen.layers, strict=False, stated=None)
            checker = judge.checker(0, specimen.golden, outputs, origin)
            inferred = infer_precision(checker, judge.regions.between(checker.logged))
            shown.append(inferred.precision if inferred else FLOAT32)
        except (Unavailable, BadOutputs):
            raise
        except WorkbenchError as error:
            log_ignored(error, "The device does not run a sample, so that tells nothing of its precision")
    finest = max(shown, key=lambda precision: precision.bits, default=FLOAT32)
    note = f"The device states no precision, and its products show {finest.name}. All cases are judged at that."
    return finest, "" if finest is FLOAT32 else note
