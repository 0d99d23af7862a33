"""Other inputs that a layer may have had on the device, in place of the logged ones.

A device may log a tensor and never read it: a fused kernel computes it again, or keeps a more precise copy.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from .._core.attention_masks import measure_unmasked
from .._core.errors import ignoring_errors
from .._core.precision import FLOAT32
from .._core.thresholds import ONE_STEP_PEAK_RATIO, RECOMPUTED_LAYERS
from .._core.values import Values, is_float, joined, shape_of
from .._golden.double_rounding import nearest_right_codes
from .._golden.interpreter import Interpreter
from .._model import op_traits
from .._model.regions import Region, Regions
from .noise_floor import NoiseFloor
from .replay import Replay


@dataclass
class AlternativeInputs:
    """Replays a layer that is off its floor with the other inputs that it may have had."""

    cpu: Interpreter
    logged: Values
    sources: dict[str, Region] = field(default_factory=dict)  # the region that computes each tensor that was checked
    mismatched: set[str] = field(default_factory=set)  # the tensors that are off their floor

    def floors(self, floor: NoiseFloor, floor_of: Callable[[Region], NoiseFloor], strict: bool) -> Iterator[NoiseFloor]:
        """Yield the region's floor merged with earlier layers that it may not have read, and then its precise one."""
        region = floor.replay.region
        with ignoring_errors("A layer cannot be replayed with the wrong layers before it"):
            if mismatched := self.mismatched.intersection(region.inputs):  # they may be wrong in the tap or dump alone
                yield floor_of(self._merged(region, mismatched))
        if strict:
            return
        if self.cpu.graph.program.tflite:
            yield floor.with_expected(nearest_right_codes(self.cpu, region, floor.replay.inputs, self.logged))
        with ignoring_errors("A layer cannot be replayed with the elementwise layers before it"):
            is_fusable = region.is_elementwise and floor.precision is not FLOAT32
            if is_fusable and (chain := self._chain(region, lambda name: self.sources[name].is_elementwise)):
                yield floor_of(self._merged(region, chain))  # a fused Gelu starts again from its own input
        with ignoring_errors("A layer cannot be replayed in wider types"):
            overflowed = self._chain(region, lambda name: _has_overflowed(joined(self.logged[name])))
            if precise := (floor_of(self._merged(region, overflowed)) if overflowed else floor).precise():
                yield precise

    def is_within_a_step(self, replay: Replay, name: str) -> bool:
        """Tell whether an error of one step in each quantized input explains as large an error in a float output."""
        made = (n for n in replay.inputs if n in self.sources and any(map(op_traits.quantizes, self.sources[n].nodes)))
        codes = {n: x for n in made if (x := joined(replay.inputs[n])).dtype.kind in "iu" and x.itemsize <= 2}
        actual, expected = joined(self.logged[name]), joined(replay.expected[name])
        computes = any(node.op_type not in op_traits.EXACT | op_traits.QUANTIZERS for node in replay.region.nodes)
        if not (codes and computes and is_float(expected.dtype)) or actual.shape != expected.shape:
            return False
        error, rng = measure_unmasked(actual, expected), np.random.default_rng(0)
        for steps in ([1], [-1], [-1, 1]):
            moved = {n: _shifted(x, rng.choice(steps, x.shape)) for n, x in codes.items()}
            with ignoring_errors("A layer cannot be replayed with its inputs one step off"):
                other = self.cpu.run(replay.region.nodes, {**replay.inputs, **moved}, [name])[name]
                if shape_of(other) == expected.shape and not error.nonfinite_mismatch:
                    reach = measure_unmasked(joined(other), expected)
                    smaller = error.error_energy <= reach.error_energy
                    if smaller and error.max_abs <= ONE_STEP_PEAK_RATIO * reach.max_abs:
                        return True
        return False

    def _chain(self, region: Region, follows: Callable[[str], bool]) -> set[str]:
        """Return the nearest logged tensors before the region, going back only through those that `follows` accepts."""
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
