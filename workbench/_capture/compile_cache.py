"""Runs the programs of one graph on an open device."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from .._core.errors import DeviceLost, NothingOnDevice
from .._core.values import Values, shape_of
from .._devices.base import Outputs, Run
from .._devices.cpu_fallback import Stages
from .._devices.session import Session
from .._model import op_traits
from .._model.layers import Layer
from .._model.program import Program
from .._model.taps import with_static_shapes

WAY_OUT = "Check that it supports the model's operators and types: many NPUs take only quantized models."
REFUSED_WAY_OUT = "Use operators that it has. A simulator quantizes a float model to a form that it takes."


@dataclass(frozen=True)
class _CachedProgram:
    program: Program
    shapes: Hashable
    run: Run


class CompileCache:
    """The programs that are compiled on an open device, one for each label.

    A program is compiled again only when the device needs other static shapes.
    """

    def __init__(self, session: Session, layers: Sequence[Layer]) -> None:
        self._session, self._device, self._layers = session, session.device, layers
        self._kept: Mapping[str, str] = {}
        self._compiled: dict[str, _CachedProgram] = {}

    def release(self, program: Program) -> bool:
        """Free the program unless it is costly to compile again, and tell whether it was freed."""
        return self._device.compiles_cheaply and self._compiled.pop(program.label, None) is not None

    def keep_on_cpu(self, reasons: Mapping[Layer, str]) -> None:
        """From now on, run these layers on the CPU, and the parts between them on the device."""
        self._kept = {layer.name: reason for layer, reason in reasons.items()}
        self._compiled.clear()

    def wait_until_open(self) -> None:
        self._session.launched.wait()

    def run(self, program: Program, feed: Values) -> Outputs:
        """Run the program, and return its outputs and the device's information, with the placement by layer."""
        return self._outputs(program, lambda: self._compiled_for(program, feed)(feed))

    def start(self, program: Program, feed: Values) -> Callable[[], Outputs]:
        """Begin a run, and return a function that gives what `run` does. Call that before any other run."""
        launched = self._session.launched
        wait = launched.start(lambda feed: self._compiled_for(program, feed)(feed), feed)
        return partial(self._outputs, program, wait)

    def _outputs(self, program: Program, wait: Callable[[], Outputs]) -> Outputs:
        try:
            outputs, origin = wait()
        except DeviceLost as death:
            self._compiled.clear()
            self._session.note_death(death)
            raise
        placement = {layer.name: origin.placement.get(layer.name, "unknown") for layer in self._layers}
        computing = [layer for layer in self._layers if layer.op not in op_traits.QUANTIZERS] or self._layers
        if {placement[layer.name] for layer in computing} == {"cpu"}:
            reason = origin.reasons.get(computing[0].name)
            raise NothingOnDevice(
                f"{self._device.name!r} took no layer of the model {program.label} and handed all of it back to the "
                "CPU, so a comparison would prove nothing. "
                + "".join(f"{note} " for note in origin.notes)
                + (f"Of {computing[0].name!r}: {reason} {REFUSED_WAY_OUT}" if reason else WAY_OUT)
            )
        return outputs, replace(
            origin, placement=placement, profile=self._session.profile, has_host=self._device.has_host
        )

    def _compiled_for(self, program: Program, feed: Values) -> Run:
        shapes = tuple(map(shape_of, feed.values())) if self._device.static_shapes else None
        if not self._holds(program, shapes):
            self._compiled.pop(program.label, None)  # frees the old program before the new one is built
            fixed = program if shapes is None else with_static_shapes(program, feed)
            compile = self._session.launched.compile
            run = Stages(self._device, self._kept, compile, fixed).run if self._kept else compile(fixed)
            self._compiled[program.label] = _CachedProgram(program, shapes, run)
        return self._compiled[program.label].run

    def _holds(self, program: Program, shapes: Hashable) -> bool:
        last = self._compiled.get(program.label)
        return last is not None and last.program is program and last.shapes == shapes
