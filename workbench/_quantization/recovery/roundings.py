"""Lists where a tool may round without the log showing it, and tells at which of those places this tool does not.

Each place has a kind, such as the weights or the tensor before a Relu. A kind is ruled out for a unit
by the other units that have it. The unit itself and those that read it cannot open a place, so a fault cannot widen
its own floor.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from onnx import NodeProto

from ..._core import thresholds as t
from ..._model import op_traits
from .activations import may_be_rounded
from .fit import QuantizationFit
from .guesses import fits_but_for_bias, has_another_bias, shows_its_scheme
from .units import MIN_SCHEME_VALUES, Unit, size_of


class Kind(NamedTuple):
    """What is rounded, and the operators or the form that tools treat alike.

    `scale` is a raw input whose scale is in doubt, and `given` an input of the model. No other unit tells about those.
    """

    what: Literal["weights", "bias", "constant", "inner", "input", "given", "scale", "output"]
    of: str = ""


WEIGHTS, GIVEN, SCALE = Kind("weights"), Kind("given"), Kind("scale")
ALWAYS_OPEN = GIVEN, SCALE


class Place(NamedTuple):
    """A tensor that may be rounded as one node reads or writes it."""

    node: str
    tensor: str
    kind: Kind


class Roundings:
    """The votes of all units on each kind. `in_parts` is as in `DeviceInfo`."""

    def __init__(self, fit: QuantizationFit, in_parts: Sequence[str]) -> None:
        self._fit, self._in_parts, self._has_grids = fit, set(in_parts), bool(fit.bits)
        ends = (node for own in fit.equalized for node in (*own.group.writers, *own.group.readers))
        self._equalized = {node.name for node in ends}
        self._places = {unit: list(self._places_of(unit)) for unit in fit.units}
        self._readers = defaultdict[str, list[Unit]](list)
        for unit in fit.units:
            for name in unit.region.inputs:
                self._readers[name].append(unit)
        kinds = {unit: {place.kind for place in places} for unit, places in self._places.items()}
        self._for = {unit: {kind for kind in kinds[unit] if self._rules_out(unit, kind)} for unit in kinds}
        self._all_for = Counter(kind for own in self._for.values() for kind in own)
        # A unit that has a kind which nothing rules out is off for that reason, and says nothing of its other kinds.
        unknown = {unit: {kind for kind in kinds[unit] if not self._all_for[kind]} for unit in kinds}
        self._against = {unit: (unknown[unit] or kinds[unit]) - self._for[unit] for unit in kinds}
        self._against |= {unit: set() for unit in kinds if self._abstains(unit)}
        self._all_against = Counter(kind for own in self._against.values() for kind in own)

    @property
    def knows_the_weights(self) -> bool:
        """Whether the rounding of the weights is reproduced in the model as a whole."""
        return _is_won(self._all_for[WEIGHTS], self._all_against[WEIGHTS])

    def open_places(self, unit: Unit) -> list[Place]:
        """Return the unit's places that are not ruled out."""
        places = [place for place in self._places[unit] if self._is_open(unit, place.kind)]
        is_off = places and not unit.is_reproduced
        return [] if is_off and has_another_bias(self._fit.cpu, self._fit.fitter, unit) else places

    def _is_open(self, unit: Unit, kind: Kind) -> bool:
        if kind in ALWAYS_OPEN or self._is_in_parts(unit) or (kind == WEIGHTS and self._is_equalized(unit)):
            return True
        affected = {unit, *(reader for name in unit.region.outputs for reader in self._readers[name])}
        pro = self._all_for[kind] - sum(kind in self._for[other] for other in affected)
        if kind == WEIGHTS:
            if self._fit.scheme.bits > 8 and self._fit.bits > 8:  # their rounding is not told from that of float32
                return True
            if unit.has_float_outputs and kind in self._for[unit]:  # they show the scheme beside any other error
                return False
            pro += t.PROVING_UNITS * bool(self._fit.fitter.declared or self._fit.fitter.from_file(unit.weights))
        return not _is_won(pro, self._all_against[kind] - sum(kind in self._against[other] for other in affected))

    def _rules_out(self, unit: Unit, kind: Kind) -> bool:
        """Tell whether the unit shows that the tool rounds at places of this kind only as the replay does."""
        least = MIN_SCHEME_VALUES if unit.best.error else t.LEAST_VALUES
        if kind in ALWAYS_OPEN or size_of(unit.best.expected) < least:
            return False
        if kind != WEIGHTS or unit.is_exact:
            return unit.is_exact
        fitter = self._fit.fitter
        is_near = unit.best.scheme in fitter.proved and (unit.best.error <= 1 or fits_but_for_bias(fitter, unit))
        return is_near or shows_its_scheme(fitter, unit)

    def _abstains(self, unit: Unit) -> bool:
        """Tell whether the unit's error is no sign of more rounding. In a few values, one that is off may be chance."""
        is_few = size_of(unit.best.expected) < MIN_SCHEME_VALUES
        return (
            self._is_in_parts(unit)
            or self._is_equalized(unit)
            or (is_few and unit.is_reproduced and unit.best.error <= 1)
        )

    def _is_equalized(self, unit: Unit) -> bool:
        """Tell whether the unit's weights hold fitted gains, which are too coarse to give their integers."""
        return not self._equalized.isdisjoint(unit.region.names)

    def _is_in_parts(self, unit: Unit) -> bool:
        """Tell whether the compiler computes the unit in steps of its own, as a sum of tiles."""
        given = (name for name in unit.region.inputs if name in self._fit.cpu.graph.inputs)
        return not self._in_parts.isdisjoint((*unit.region.outputs, *given))

    def _places_of(self, unit: Unit) -> Iterator[Place]:
        nodes, weights = unit.region.nodes, {weight.name for weight in unit.weights}
        computing = [node for node in nodes if node.op_type not in op_traits.MOVEMENT] or nodes[-1:]
        for node in computing:
            parameters = node.input[op_traits.FIRST_PARAMETER.get(node.op_type, len(node.input)) :]
            bias = node.input[2:] if node.op_type in op_traits.CONTRACTIONS else ()
            for name in dict.fromkeys(node.input):
                is_data = self._is_data(name) and name not in (*parameters, *bias)
                if kind := WEIGHTS if name in weights else self._read(unit, node, name) if is_data else None:
                    yield Place(node.name, name, kind)
                elif name in bias and name in self._fit.cpu.graph.constants and self._is_data(name):
                    yield Place(node.name, name, Kind("bias"))
            for name in filter(self._is_data, node.output):
                if kind := self._written(unit, node, name):
                    yield Place(node.name, name, kind)

    def _read(self, unit: Unit, node: NodeProto, name: str) -> Kind | None:
        graph, found = self._fit.cpu.graph, self._fit.activations.get(name)
        if name in graph.constants:
            return Kind("constant", node.op_type)
        if name not in unit.region.inputs:  # it is listed where it is computed, unless it was only moved
            source = name
            while source not in (*unit.region.inputs, *graph.constants):
                if graph.producer[source].op_type not in op_traits.MOVEMENT or not graph.producer[source].input:
                    return None
                source = graph.producer[source].input[0]
            return self._read(unit, node, source)
        if found and found.form in ("dequantized", "raw"):
            return SCALE if found.doubt else None
        return GIVEN if name in graph.inputs else Kind("input", found.form if found else "")

    def _written(self, unit: Unit, node: NodeProto, name: str) -> Kind | None:
        op = "product" if node.op_type in op_traits.CONTRACTIONS else node.op_type
        if name not in unit.region.outputs:
            return Kind("inner", " ".join([op, *sorted({r.op_type for r in self._fit.cpu.graph.consumers[name]})]))
        found = self._fit.activations.get(name)
        if found and not found.is_quantized and may_be_rounded(found, self._fit.fitter.logged(name)):
            return Kind("output", f"{op} {found.form}")
        is_plain = op == "product" and unit.weights and not unit.has_float_outputs
        return None if op in op_traits.EXACT or is_plain else Kind("output", op)

    def _is_data(self, name: str) -> bool:
        """Tell whether the tool may quantize the tensor. One that quantizes only weights does not."""
        cpu = self._fit.cpu
        value = (
            cpu.constant(name) if name in cpu.graph.constants else self._fit.golden.get(name, np.zeros(2, np.float32))
        )
        is_real = isinstance(value, np.ndarray) and value.dtype == np.float32 and value.size > 1
        return self._has_grids and bool(name) and is_real


def _is_won(pro: int, contra: int) -> bool:
    return pro > 0 and pro >= t.RULING_MAJORITY * contra
