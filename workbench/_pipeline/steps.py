"""Adds to a verdict what only steps have: the step at which each fault starts, and the first token that differs."""

from dataclasses import replace

from .._accuracy.tokens import first_difference
from .._report.schema import ResultData


def with_steps(verdict: ResultData) -> ResultData:
    """Return the verdict of a run whose samples are steps."""
    findings = (
        replace(found, evidence=f"{found.evidence} It starts at step {found.sample}.")
        if found.fails and found.side != "model"
        else found
        for found in verdict.findings
    )
    is_sound = not verdict.ruined_on_cpu and not any(found.side == "model" for found in verdict.findings)
    tokens = first_difference(verdict.sample_rows, verdict.original, is_sound)
    return replace(verdict, findings=tuple(findings), has_steps=True, tokens=tokens)
