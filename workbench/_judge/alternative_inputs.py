"""A device may log a tensor and never read it: a fused kernel computes it again, or keeps a finer copy."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from .._core.attention_masks import measure_unmasked
from .._core.errors import WorkbenchError
from .._core.precision import FLOAT32
from .._core.thresholds import RECOMPUTED_LAYERS, WORSE
from .._core.values import Values, is_float, joined, shape_of
from .._golden.interpreter import Cpu
from .._model import ops
from .._model.regions import Region, Regions
from .replay import Trial


@dataclass
class Unread:
    """Tells, for a layer that is off its floor, what it may have had in place of its logged inputs."""

    cpu: Cpu
    logged: Values
    sources: dict[str, Region] = field(default_factory=dict)  # what computes each tensor that was checked
    suspects: set[str] = field(default_factory=set)  # those off their floor

    def retrials(self, trial: Trial, trial_of: Callable[[Region], Trial], strict: bool) -> Iterator[Trial]:
        """The region together with those that compute such inputs."""
        region = trial.region
        with suppress(WorkbenchError):
            if suspects := self.suspects.intersection(region.inputs):  # they may be wrong in the tap or dump alone
                yield trial_of(self._merged(region, suspects))
        if trial.precision is FLOAT32 or strict:
            return
        with suppress(WorkbenchError):
            if region.is_elementwise and (chain := self._chain(region, lambda n: self.sources[n].is_elementwise)):
                yield trial_of(self._merged(region, chain))  # a fused Gelu starts again from its own input
        with suppress(WorkbenchError):
            overflowed = self._chain(region, lambda name: _has_overflowed(joined(self.logged[name])))
            if unrounded := (trial_of(self._merged(region, overflowed)) if overflowed else trial).unrounded():
                yield unrounded

    def is_within_a_step(self, trial: Trial, name: str) -> bool:
        """Whether a float output is no further off than one step in each of the device's own codes would put it."""
        made = (n for n in trial.inputs if n in self.sources and any(map(ops.quantizes, self.sources[n].nodes)))
        codes = {n: x for n in made if (x := joined(trial.inputs[n])).dtype.kind in "iu" and x.itemsize <= 2}
        actual, expected = joined(self.logged[name]), joined(trial.expected[name])
        computes = any(node.op_type not in ops.EXACT | ops.QUANTIZERS for node in trial.region.nodes)
        if not (codes and computes and is_float(expected.dtype)) or actual.shape != expected.shape:
            return False
        error, rng = measure_unmasked(actual, expected), np.random.default_rng(0)
        for steps in ([1], [-1], [-1, 1]):
            moved = {n: _shifted(x, rng.choice(steps, x.shape)) for n, x in codes.items()}
            with suppress(WorkbenchError):
                other = self.cpu.run(trial.region.nodes, {**trial.inputs, **moved}, [name])[name]
                if shape_of(other) == expected.shape and not error.nonfinite_mismatch:
                    reach = measure_unmasked(joined(other), expected)
                    if error.error_energy <= reach.error_energy and error.max_abs <= WORSE * reach.max_abs:
                        return True
        return False

    def _chain(self, region: Region, follows: Callable[[str], bool]) -> set[str]:
        """The nearest logged tensors above the region that are of one kind."""
        chain, pending = set[str](), list(region.inputs)
        while pending and len(chain) < RECOMPUTED_LAYERS:
            if (name := pending.pop(0)) in self.sources and follows(name):
                chain.add(name)
                pending += self.sources[name].inputs
        return chain

    def _merged(self, region: Region, unread: set[str]) -> Region:
        layers = {layer for name in unread for layer in self.sources[name].layers} | set(region.layers)
        ordered = sorted(layers, key=lambda layer: self.cpu.graph.position[layer.core[-1].name])
        return Regions(self.cpu.graph, ordered).above(region.outputs, self.logged.keys() - unread)


def _has_overflowed(x: np.ndarray) -> bool:
    return x.dtype == np.float16 and bool(np.isinf(x).any())


def _shifted(codes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    limits = np.iinfo(codes.dtype)
    return np.asarray(np.clip(codes + steps, limits.min, limits.max), codes.dtype)
