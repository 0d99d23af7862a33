"""Says what changed in a job since the baseline. A fault that was not looked for again is not fixed."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .._core.errors import listing
from .._report import text
from .._report.schema import FindingData, ResultData
from .._result.comparison import Comparison
from .._sweep.changes import changes as cell_changes
from .._sweep.result import Sweep
from .._sweep.schema import SweepData
from .jobs import Failure, Outcome

KINDS = BROKEN, NOT_CHECKED, NEW, ACCEPTED, FIXED = "broken", "not checked", "new", "accepted", "fixed"
OF_CELLS = {"broken": BROKEN, "no longer checked": NOT_CHECKED, "partly fixed": FIXED, "fixed": FIXED}
SEEN_UNTAPPED = ("fusion", "state")
# A layer's resolution differs between two runs of one check by less than this factor.
SAME_RESOLUTION = 2


class JobChange(NamedTuple):
    """One of `KINDS`, with a sentence."""

    kind: str
    sentence: str


def changes(old: Outcome | None, new: Outcome) -> list[JobChange]:
    """Return the changes from the baseline's outcome of a job, the worst first."""
    if isinstance(new, Failure):
        return [] if isinstance(old, Failure) else [JobChange(NOT_CHECKED, "The job has no result.")]
    if isinstance(old, Comparison) and isinstance(new, Comparison):
        is_stale = old._verdict.created == new._verdict.created != ""
        found = [*_of_findings(old._verdict, new._verdict), *_of_coverage(old._verdict, new._verdict)]
        found += _of_accuracy(old._verdict, new._verdict)
    elif isinstance(old, Sweep) and isinstance(new, Sweep):
        is_stale, found = old._data.created == new._data.created, [*_of_sweep(old._data, new._data)]
    else:
        return [JobChange(NEW, "The baseline has no such result.")]
    if is_stale:
        return [JobChange(NOT_CHECKED, "This is the baseline's own result, so the job has not run again.")]
    return sorted(found, key=lambda change: KINDS.index(change.kind))


def _of_findings(old: ResultData, new: ResultData) -> Iterator[JobChange]:
    before, after = ([finding for finding in one.findings if finding.severity != "imprecise"] for one in (old, new))
    for finding in after:
        if finding.fails and not any(other.fails and _overlap(finding, other) for other in before):
            yield JobChange(BROKEN, f"There is a new {_described(finding)}.")
    for finding in before:
        if same := [other for other in after if _overlap(finding, other)]:
            if finding.fails and not any(other.fails for other in same):
                yield JobChange(ACCEPTED, f"The {_described(finding)} is still there, and accept= now names it.")
        elif reason := next(_reasons_against_a_fix(finding, old, new), ""):
            yield JobChange(NOT_CHECKED, f"The {_described(finding)} does not show, but {reason}.")
        else:
            other_model = " The model's file has changed too." * (old.model_hash != new.model_hash)
            yield JobChange(FIXED, f"The {_described(finding)} is gone.{other_model}")


def _overlap(one: FindingData, other: FindingData) -> bool:
    return one.side == other.side and not set(one.layers).isdisjoint(other.layers)


def _described(finding: FindingData) -> str:
    return f"fault {text.place(finding)} (cause: {finding.cause})"


def _reasons_against_a_fix(finding: FindingData, old: ResultData, new: ResultData) -> Iterator[str]:
    """Yield why the new run would not have shown the finding."""
    needed = "export" if finding.side == "model" else "untapped run" if finding.cause in SEEN_UNTAPPED else ""
    if needed and needed not in _ran(new) and (needed in _ran(old) or not old.checks):
        yield f"this run had no {needed} check"
    unjudged = {row.sample for row in new.sample_rows if row.status == "unchecked"}
    if finding.sample >= new.samples or finding.sample in unjudged:
        yield f"{old.sample_noun} {finding.sample} was not judged"
    labels = [[row.label for row in one.sample_rows if row.sample == finding.sample] for one in (old, new)]
    if old.inputs != new.inputs or old.inputs_hash not in ("", new.inputs_hash) or labels[0] not in ([], labels[1]):
        yield "the inputs are other ones"
    if finding.cause == "flaky":
        yield "it came on only some runs"
    if finding.side == "model":
        return
    unchecked = _checked(old).keys() - _checked(new).keys()
    if lost := [name for name in finding.layers if name in unchecked]:
        yield f"{listing(lost, 3)} was not checked on the device"
    if new.ok and new.doubts:
        yield "this run is inconclusive"
    error = 0 if finding.sqnr_db is None else 10 ** (-finding.sqnr_db / 20)
    earlier = {row.name: row.resolution for row in old.rows}
    for row in (row for row in new.rows if row.name in finding.layers):
        if row.resolution > error and not row.resolution <= SAME_RESOLUTION * earlier.get(row.name, 0):
            yield "this run would let an error of that size pass"


def _of_coverage(old: ResultData, new: ResultData) -> Iterator[JobChange]:
    if new.partial and not old.partial:
        yield JobChange(NOT_CHECKED, new.partial)
    checked, names = _checked(new), {row.name for row in new.rows}
    if lost := [name for name in _checked(old) if name in names and name not in checked]:
        yield JobChange(NOT_CHECKED, f"No longer checked on the device: {listing(lost, 3)}.")
    for name in "untapped run", "export":
        if name in _ran(old) and name not in _ran(new):
            yield JobChange(NOT_CHECKED, f"The {name} check no longer runs.")
    if new.ok and new.doubts and old.ok and not old.doubts:
        yield JobChange(NOT_CHECKED, new.doubts[0])


def _of_accuracy(old: ResultData, new: ResultData) -> Iterator[JobChange]:
    if new.usable is False and old.usable is not False:
        yield JobChange(BROKEN, "The model is no longer usable.")
    elif new.usable is None and old.usable is not None:
        yield JobChange(NOT_CHECKED, "It is no longer known whether the model is usable.")
    elif new.usable and old.usable is False:
        tests = [(one.original, [(r.name, r.at_least, r.at_most) for r in one.bounded]) for one in (old, new)]
        if tests[0] == tests[1] and new.samples >= old.samples:
            yield JobChange(FIXED, "The model is usable now.")
        else:
            yield JobChange(NOT_CHECKED, "The model counts as usable, with another original, bound or fewer samples.")


def _ran(verdict: ResultData) -> set[str]:
    return {check.name for check in verdict.checks if check.ran}


def _checked(verdict: ResultData) -> dict[str, None]:
    """Return the names of the layers that were checked, in order, without those that the device left to the CPU."""
    return dict.fromkeys(row.name for row in verdict.rows if row.status != "unchecked" and row.placement != "cpu")


def _of_sweep(old: SweepData, new: SweepData) -> Iterator[JobChange]:
    cells = defaultdict[str, list[str]](list)
    for row in cell_changes(old, new):
        cells[row.change].append(f"{row.subject} in {row.dtype}")
    for change in (change for change in cells if change in OF_CELLS):
        yield JobChange(OF_CELLS[change], f"{change.capitalize()}: {listing(cells[change], 6)}.")
