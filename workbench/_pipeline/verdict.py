"""Completes the verdict with what was compared, and with the arguments that were not used."""

from dataclasses import replace

from .._capture.case import MAX_PROBES, Case
from .._core.errors import ignoring_errors
from .._core.notes import Detail
from .._report.schema import ResultData
from .investigation import Investigation
from .provenance import described, now, versions
from .steps import with_steps
from .stopped import why_partial

UNUSED_ENCODINGS = "encodings= was not used: it is for a float ONNX model, with no log or with a quantized one."


def final_verdict(found: Investigation, model_hash: str) -> ResultData:
    """Return the verdict of a finished investigation."""
    case, verdict = found.case, found.verdict
    assert verdict
    assumed = (note for samples in (case.calibration, case.samples) if samples for note in samples.notes)
    unused = [UNUSED_ENCODINGS] * bool(case.encodings)
    if case.max_probes != MAX_PROBES and not found.runner.can_probe:
        unused.append("max_probes= was not used: only a device that can compile other programs takes probes.")
    skipped = (check.reason for check in found.checks if check.reason)
    notes = tuple(dict.fromkeys([*case.notes, *assumed, *unused, *verdict.notes, *skipped]))
    of_log = found.stats.origin.partial
    return replace(
        with_steps(verdict) if case.has_steps else verdict,
        notes=tuple(map(str, notes)),
        details=tuple(str(note) for note in notes if isinstance(note, Detail)),
        checks=found.checks,
        partial=why_partial(verdict.samples, found.judged.stop) or f"The log is partial. {of_log}" * bool(of_log),
        model_hash=model_hash,
        inputs=described(found.feeds[0]),
        inputs_hash=found.judged.hashes[0],
        versions=versions(),
        created=now(),
        pictures=found.judged.pictures,
        words=_words(case, verdict),
    )


def _words(case: Case, verdict: ResultData) -> dict[str, str]:
    """Return the text of each token that is an answer of a sample that got worse, if the model has a tokenizer."""
    tokens = {token for row in verdict.regressions for token in (row.original, row.shipped) if token is not None}
    if case.samples and any(row.kind == "tokens" for row in verdict.accuracy):
        with ignoring_errors("The tokens have no text, so their numbers are shown"):
            return {str(token): case.samples.vocabulary.word(token) for token in sorted(tokens)}
    return {}
