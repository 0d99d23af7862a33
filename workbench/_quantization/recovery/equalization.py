"""Finds the gains that a tool's cross-layer equalization gave to the channels of tensors.

Gains count only if the layers that read the tensor undo them. Otherwise they are a wrong scale, and a fault.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._core import thresholds as t
from ..._core.errors import WorkbenchError, log_ignored
from ..._core.values import Value, Values, subsample
from ..._golden.interpreter import Interpreter
from ..._logs.dumps.match.similarity import distance
from ..._model.graph import Graph
from ..._model.layers import find_layers
from ..._model.regions import Region, Regions
from ..._model.subgraph import rebuilt
from ..equalize import ChannelGroup, channel_groups, rescale
from .activations import Activation


@dataclass(frozen=True)
class Equalized:
    """A group's `gains`, by channel. They leave the share `misfit` of the first logged tensor unexplained."""

    group: ChannelGroup
    gains: np.ndarray
    misfit: float


def find_equalized(
    cpu: Interpreter, samples: Sequence[Values], golden: Values, activations: Mapping[str, Activation]
) -> list[Equalized]:
    """Return the equalized groups of a model whose norms are folded."""
    known = {name: found for name, found in activations.items() if found.form != "raw" or found.settled}

    def is_far(name: str) -> bool:
        logged, right = (subsample(np.asarray(x[name])) for x in (samples[0], golden))
        return bool(distance(known[name].real(logged), right) > t.VERY_CLOSE_DISTANCE)

    groups = [group for group in channel_groups(cpu.graph) if _keeps_channels(group, golden)]
    if not any(is_far(name) for group in groups for name in group.tensors if name in known):
        return []
    try:
        return _GainFitter(cpu, samples, known, groups).confirmed()
    except WorkbenchError as error:
        log_ignored(error, "A unit cannot be replayed on the log's tensors, so no equalization is looked for")
        return []


def with_gains(graph: Graph, found: Sequence[Equalized]) -> Graph:
    """Return the float model as the tool equalized it. Its outputs are the same."""
    products = [node for own in found for node in (*own.group.writers, *own.group.readers)]
    weights = {name: graph.initializers[name].copy() for node in products for name in node.input[1:] if name}
    for own in found:
        rescale(own.group.writers, own.group.readers, own.gains, weights)
    return rebuilt(graph, graph.nodes, {**graph.initializers, **weights})


def gained(values: Values, found: Sequence[Equalized]) -> dict[str, Value]:
    """Return the tensors of the float model as those of the equalized one."""
    pairs = ((name, own.gains) for own in found for name in own.group.tensors if name in values)
    return {**values, **{name: _times(np.asarray(values[name]), gains) for name, gains in pairs}}


def with_doubts(activations: Mapping[str, Activation], found: Sequence[Equalized]) -> dict[str, Activation]:
    """Return the tensors that products read, with the doubt that fitted gains leave. A faulty writer leaves much."""
    read = ((node.input[0], own.misfit) for own in found for node in own.group.readers)
    return {
        name: replace(activations[name], doubt=misfit if misfit > t.VERY_CLOSE_DISTANCE else t.MAX_SCALE_DOUBT)
        for name, misfit in read
        if name in activations
    }


class _GainFitter:
    """Replays the units of the float model in order, on logged tensors whose gains are taken out."""

    def __init__(
        self, cpu: Interpreter, samples: Sequence[Values], known: Mapping[str, Activation], groups: list[ChannelGroup]
    ) -> None:
        self._cpu, self._samples, self._known = cpu, samples, known
        self._group_of = {name: group for group in groups for name in group.tensors}
        regions = Regions(cpu.graph, find_layers(cpu.graph)).between(known)
        self._regions = [region for region in regions if known.keys() >= set(region.inputs)]
        self._found: dict[ChannelGroup, Equalized] = {}

    def confirmed(self) -> list[Equalized]:
        """Keep the gains that no reader contradicts, if some reader clearly undoes its gains."""
        seen, is_shown = set[ChannelGroup](), False
        for region in self._regions:
            name = region.outputs[0]
            own, read = self._group_of.get(name), {self._group_of.get(source) for source in region.inputs}
            for group in [group for group in self._found if group in read and group is not own]:
                undone, kept = (self._misfit(region, without) for without in (None, group))
                is_shown |= undone * t.SCHEME_GAIN < kept
                is_right = kept <= t.VERY_CLOSE_DISTANCE  # a reader that is off in both ways says less
                if kept * (t.EQUALIZATION_GAIN if is_right else t.SCHEME_GAIN) < undone:
                    del self._found[group]
            if own and own not in seen:
                seen.add(own)
                self._fit(region, own)
        return list(self._found.values()) if is_shown else []

    def _fit(self, region: Region, group: ChannelGroup) -> None:
        """Note the group's gains, unless they explain nothing, or are one factor for all channels."""
        gains = _gains(self._pairs(region, self._samples))
        logged, expected = next(self._pairs(region, self._samples[:1]))
        misfit, plain = (_share(logged, x) for x in (_times(expected, gains), expected))
        is_better = misfit * t.EQUALIZATION_GAIN < plain or misfit > t.VERY_CLOSE_DISTANCE  # or the unit is faulty
        if is_better and gains.std() > t.LEAST_FACTOR * gains.mean():
            self._found[group] = Equalized(group, gains, misfit)

    def _misfit(self, region: Region, without: ChannelGroup | None) -> float:
        """Return the share of a reader's output that its replay leaves, beside any gains of its own."""
        logged, expected = pair = next(self._pairs(region, self._samples[:1], without))
        is_free = region.outputs[0] in self._group_of
        return _share(logged, _times(expected, _gains(iter([pair]))) if is_free else expected)

    def _pairs(
        self, region: Region, samples: Sequence[Values], without: ChannelGroup | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the logged output and its replay, for each sample. The gains of the group `without` stay in."""
        name, found = region.outputs[0], [own for group, own in self._found.items() if group is not without]
        undoing = [replace(own, gains=1 / own.gains) for own in found]
        for sample in self._cpu.budget.trimming(samples):
            real = {n: self._known[n].real(np.asarray(sample[n])) for n in (*region.inputs, name)}
            logged = real.pop(name)
            yield logged, np.asarray(self._cpu.run(region.nodes, gained(real, undoing), [name])[name])


def _gains(pairs: Iterator[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return each channel's gain: the ratio of the sizes, over the values that no Relu or range has cut off."""
    sums = np.zeros((2, 1))
    for logged, expected in pairs:
        ours, theirs = (np.moveaxis(x, 1, 0).reshape(x.shape[1], -1) for x in (logged, expected))
        is_inner = (ours > ours.min()) & (ours < ours.max())
        is_inner |= ~is_inner.any(1, keepdims=True)
        sums = sums + [np.einsum("ij,ij,ij->i", x, x, is_inner, dtype=np.float64) for x in (ours, theirs)]
    with np.errstate(all="ignore"):
        gains = np.sqrt(sums[0] / sums[1])
    return np.where((gains > 0) & (gains < np.inf), gains, 1).astype(np.float32)


def _share(logged: np.ndarray, expected: np.ndarray) -> float:
    clipped = expected.clip(logged.min(), logged.max())
    return float(np.linalg.norm(logged - clipped) / (np.linalg.norm(logged) or 1))


def _times(x: np.ndarray, gains: np.ndarray) -> np.ndarray:
    return x * gains.reshape(-1, *[1] * (x.ndim - 2))


def _keeps_channels(group: ChannelGroup, golden: Values) -> bool:
    shapes = {np.shape(golden[name])[1:2] for name in group.tensors if name in golden}
    return len(shapes) == 1 and shapes != {()}
