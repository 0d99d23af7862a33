"""Checks single layers of one sample when they are asked for. Checking all layers of a deep model takes seconds."""

from collections.abc import Sequence

from .._core.precision import Precision
from .._core.thresholds import CONTEXT_REGIONS
from .._model.layers import Layer
from .._model.regions import Region
from .checks import TensorCheck
from .per_layer import LayerChecker


class ChecksOnDemand:
    """The checks of one sample's `regions`, which are in execution order."""

    def __init__(self, checker: LayerChecker, regions: Sequence[Region], precision: Precision) -> None:
        self._checker, self._regions, self._precision = checker, regions, precision
        self._source = {name: at for at, region in enumerate(regions) for name in region.outputs}
        self._checked = set[int]()

    def of(self, layer: Layer) -> dict[str, TensorCheck]:
        """Return the checks of the regions that hold the layer, by tensor."""
        wanted = [at for at, region in enumerate(self._regions) if layer in region.layers]
        due = sorted({*wanted, *(self._before(wanted) - self._checked)})
        checks = list(self._checker.checks([self._regions[at] for at in due], self._precision))
        self._checked.update(due)
        return {check.name: check for check in checks if layer in check.region.layers}

    def _before(self, wanted: Sequence[int]) -> set[int]:
        """Return the nearest regions that the wanted ones depend on."""
        found, pending = set[int](), list(wanted)
        while pending and len(found) < CONTEXT_REGIONS * len(wanted):
            sources = {self._source[name] for name in self._regions[pending.pop(0)].inputs if name in self._source}
            pending += sorted(sources - found)
            found |= sources
        return found
