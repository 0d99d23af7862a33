"""Describes the outcome of one job: as a row of the table, and in a sentence."""

from collections import Counter
from typing import Any

from .._report import text
from .._report.schema import ResultData
from .._result.comparison import Comparison
from .._sweep import views
from .._sweep.result import Sweep
from .._sweep.schema import SweepData
from .jobs import Outcome


def row_of(outcome: Outcome) -> dict[str, Any]:
    """Return the columns that apply to the outcome."""
    if isinstance(outcome, Comparison):
        own = _of_comparison(outcome._verdict)
    else:
        own = _of_sweep(outcome._data) if isinstance(outcome, Sweep) else {"error": outcome.message}
    return {"verdict": verdict_of(outcome), **own}


def verdict_of(outcome: Outcome) -> str:
    """Return the outcome in one word."""
    if isinstance(outcome, Comparison):
        return text.word(outcome._verdict)
    return views.word(outcome._data) if isinstance(outcome, Sweep) else outcome.word


def has_fault(outcome: Outcome) -> bool:
    """Tell whether the job has a finding that fails."""
    if isinstance(outcome, Comparison):
        return not outcome.ok
    return isinstance(outcome, Sweep) and outcome._data.fails


def is_unfinished(outcome: Outcome) -> bool:
    """Tell whether the job has no whole result. A sweep in which the device ran no case has none."""
    if isinstance(outcome, Comparison):
        return outcome.partial
    return not isinstance(outcome, Sweep) or outcome._data.is_unfinished


def banner_of(outcome: Outcome) -> tuple[str, str]:
    """Return the status whose colour the outcome has, and its sentence."""
    if isinstance(outcome, Comparison):
        return text.tone(outcome._verdict), text.headline(outcome._verdict)
    if isinstance(outcome, Sweep):
        return "fault" if outcome._data.fails else "ok" if outcome.ok else "imprecise", views.headline(outcome._data)
    return "fault", outcome.message


def _of_comparison(verdict: ResultData) -> dict[str, Any]:
    import pandas as pd

    worst = verdict.findings[0] if verdict.findings else None
    status = Counter(row.status for row in verdict.rows)
    samples = pd.DataFrame(map(vars, verdict.sample_rows), columns=["cosine", "sqnr_db", "top1"])
    accuracy = pd.DataFrame(map(vars, verdict.accuracy), columns=["sqnr_db", "top1"])
    return {
        "layer": worst.layers[0] if worst else "",
        "cause": worst.cause if worst else "",
        **{name: status[name] for name in ("fault", "imprecise", "unchecked")},
        "on_cpu": sum(row.placement == "cpu" for row in verdict.rows),
        "cosine": samples.cosine.min(),
        "sqnr_db": samples.sqnr_db.min(),
        "top1": samples.top1.mean(),
        "samples": verdict.samples,
        "precision": verdict.computed_in,
        **{key: getattr(verdict, key) for key in ("simulator", "model", "runtime")},
        "usable": verdict.usable,
        "original_sqnr_db": accuracy.sqnr_db.min(),
        "original_top1": accuracy.top1.min(),
        "created": verdict.created,
    }


def _of_sweep(data: SweepData) -> dict[str, Any]:
    worst, severities = next(iter(data.findings), None), Counter(finding.severity for finding in data.findings)
    return {
        "layer": views.title(worst) if worst else "",
        "cause": worst.cause if worst else "",
        **{name: severities[name] for name in ("fault", "imprecise")},
        **{key: getattr(data, key) for key in ("precision", "simulator", "runtime", "created")},
        "model": data.like,
    }
