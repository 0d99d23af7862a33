"""Finds a result's layer by its name, its output's name or its position."""

from numbers import Integral

from .._core.errors import WorkbenchError, choices
from . import text
from .schema import ResultData


def keys(verdict: ResultData) -> dict[str, tuple[int, str]]:
    """Return each name that `result[name]` accepts, with the layer's position and the tensor to show.

    If a layer and a tensor have the same name, the layer is used.
    """
    found = {row.name: (index, row.output) for index, row in enumerate(verdict.rows)}
    by_tensor = {row.output: (index, row.output) for index, row in enumerate(verdict.rows)}
    others = dict(by_tensor)
    for finding in verdict.findings:
        if main := next((found[name] for name in finding.layers if name in found), None):
            shown = by_tensor.get(finding.tensor, (main[0], finding.tensor or main[1]))
            others = dict.fromkeys(filter(None, (*finding.layers, finding.tensor)), shown) | others
    return found | {name: place for name, place in others.items() if name not in found}


def locate(verdict: ResultData, key: object) -> tuple[int, str]:
    """Return the layer's position and the tensor to show, for a name or a position, or raise if there is none."""
    count = len(verdict.rows)
    if isinstance(key, Integral):
        if not -count <= int(key) < count:
            raise WorkbenchError(f"There is no layer at position {key}: the model has {text.count(count, 'layer')}.")
        return int(key) % count, verdict.rows[int(key)].output
    known = keys(verdict)
    if not isinstance(key, str) or key not in known:
        raise WorkbenchError(f"No layer or layer's output is named {key!r}. {choices(key, known)}")
    return known[key]
