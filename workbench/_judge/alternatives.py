"""Other results that are right for a layer, besides its replay on the logged inputs.

A device may log a tensor and never read it: a fused kernel computes it again, or keeps a more precise copy.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._core.errors import ignoring_errors
from .._core.precision import FLOAT32
from .._core.thresholds import LEEWAY, RECOMPUTED_LAYERS
from .._core.values import Values, is_float, joined
from .._golden.double_rounding import nearest_right_codes
from .._golden.interpreter import Interpreter
from .._golden.open_readings import other_results
from .._golden.ort_kernels import in_one_session
from .._model import op_traits
from .._model.regions import Region, Regions
from .noise_floor import NoiseFloor
from .replay import Replay, is_codes, shifted


@dataclass
class Alternatives:
    """Replays a layer that is off its floor in the other ways that a correct device may have computed it."""

    cpu: Interpreter
    golden: Values
    logged: Values
    sources: dict[str, Region] = field(default_factory=dict)  # the region that computes each tensor that was checked
    mismatched: set[str] = field(default_factory=set)  # the tensors that are off their floor

    def floors(self, floor: NoiseFloor, floor_of: Callable[[Region], NoiseFloor], strict: bool) -> Iterator[NoiseFloor]:
        """Yield the region's floor around each other result. With `strict`, only ONNX Runtime's own results count."""
        region, program = floor.replay.region, self.cpu.graph.program
        with ignoring_errors("A layer cannot be replayed with the layers before it"):
            if mismatched := self.mismatched.intersection(region.inputs):  # they may be wrong in the tap or dump alone
                yield floor_of(self._merged(region, mismatched))
            if strict:
                yield floor.with_expected(floor.replay.run(self._unpacked.run_node) if program.is_big else self._whole)
                return
            if program.format.rounds_twice:
                yield from map(
                    floor.with_expected, nearest_right_codes(self.cpu, region, floor.replay.inputs, self.logged)
                )
            yield from map(floor.with_expected, other_results(self.cpu, region, floor.replay.inputs))
            is_narrow = floor.precision is not FLOAT32
            if unread := self._unread(region, region.is_elementwise):
                yield (floor := floor_of(self._merged(region, unread)))
            yield from filter(None, [floor.precise(), floor.with_expected(self.golden) if is_narrow else None])

    def is_within_a_step(self, replay: Replay, name: str) -> bool:
        """Tell whether an error of one step in each quantized input explains as large an error in a float output."""
        made = (n for n in replay.inputs if n in self.sources and any(map(op_traits.quantizes, self.sources[n].nodes)))
        codes = {n: joined(replay.inputs[n]) for n in made if is_codes(replay.dtypes[n])}
        computes = any(node.op_type not in op_traits.EXACT | op_traits.QUANTIZERS for node in replay.region.nodes)
        energy, rng = replay.error(name, self.logged[name]), np.random.default_rng(0)
        peak = self.cpu.measure(name, self.logged[name], replay.expected[name]).max_abs
        for steps in ([1], [-1], [-1, 1]) if codes and computes and is_float(replay.dtypes[name]) else ():
            inputs = {**replay.inputs, **{n: shifted(x, rng.choice(steps, x.shape)) for n, x in codes.items()}}
            with ignoring_errors("A layer cannot be replayed with its inputs one step off"):
                reach = self.cpu.measure(name, replace(replay, inputs=inputs).run()[name], replay.expected[name])
                if energy <= reach.error_energy and peak <= LEEWAY * reach.max_abs:
                    return True
        return False

    @cached_property
    def _unpacked(self) -> Interpreter:
        """An interpreter that packs no weights, as ONNX Runtime is run on a big model. That gives other bits."""
        return Interpreter(self.cpu.graph)

    @cached_property
    def _whole(self) -> Values:
        """The tensors of a float16 model in a single ONNX Runtime session, which gives other bits."""
        half = any(joined(value).dtype == np.float16 for value in self.golden.values())
        return in_one_session(self.cpu.graph, {name: self.golden[name] for name in self.logged}) if half else {}

    def _unread(self, region: Region, is_fusable: bool) -> set[str]:
        """Return the nearest logged tensors before the region that a device may have kept in a wider type.

        Those are the ones that overflowed float16, and a fused kernel's own: a Gelu starts again from its input.
        """
        chain, pending = set[str](), list(region.inputs)
        while pending and len(chain) < RECOMPUTED_LAYERS:
            source, x = self.sources.get(name := pending.pop(0)), joined(self.logged[name])
            if source and ((is_fusable and source.is_elementwise) or (x.dtype == np.float16 and np.isinf(x).any())):
                chain.add(name)
                pending += source.inputs
        return chain

    def _merged(self, region: Region, unread: set[str]) -> Region:
        layers = {layer for name in unread for layer in self.sources[name].layers} | set(region.layers)
        ordered = sorted(layers, key=lambda layer: self.cpu.graph.position[layer.core[-1].name])
        return Regions(self.cpu.graph, ordered).above(region.outputs, self.logged.keys() - unread)
