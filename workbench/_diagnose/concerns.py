"""Findings that come from reading a dump, or from recovering its quantization."""

from collections.abc import Sequence

from .._core.status import RANK
from .._logs.log import Concern
from .._model.layers import Layer
from .._report.schema import FindingData


def with_concerns(
    found: Sequence[FindingData], concerns: Sequence[Concern], layers: Sequence[Layer]
) -> list[FindingData]:
    """Add a finding for each concern, unless its layers have one that is as severe. The worst stay first."""
    outputs = {node.name: layer.outputs[0] for layer in layers for node in layer.nodes}
    kept = list(found)
    for concern in concerns:
        if concern.severity == "doubt":
            continue
        covered = {name for other in kept if RANK[other.severity] >= RANK[concern.severity] for name in other.layers}
        left = tuple(name for name in concern.layers if name not in covered)
        if left == concern.layers or (left and concern.severity == "imprecise"):
            tensor = outputs.get(left[-1], "")
            kept.append(FindingData(left, concern.severity, concern.cause, concern.text, tensor=tensor))
    return sorted(kept, key=lambda finding: -RANK[finding.severity])
