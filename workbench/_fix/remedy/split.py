"""Finds the nodes that join an output's small parts with its large ones, so that all get one scale."""

from collections.abc import Iterator

from ..._accuracy.original import Original
from ..._accuracy.parts import label_of
from ..._core.thresholds import USABLE_MARGIN_DB
from .goal import Outcome


def joins(original: Original, outcome: Outcome) -> Iterator[tuple[str, str]]:
    """Yield each output and the name of each node that gives it both parts that are ruined and parts that are not."""
    for output, error in outcome.errors.items():
        assembly = original.assemblies[output]
        parts = {name: error.parts[label_of(name)] for name in assembly.sources if label_of(name) in error.parts}
        largest = max(parts.values(), key=lambda part: part.metrics.expected_energy, default=None)
        holds = {name: {part is not largest and part.margin_db < USABLE_MARGIN_DB} for name, part in parts.items()}
        for node in assembly.nodes:
            kinds = set[bool]().union(*(holds.get(name, ()) for name in node.input))
            holds |= dict.fromkeys(node.output, kinds)
            if len(kinds) == 2:
                yield output, node.name
