"""What all sources share that run the model on an open device."""

from abc import abstractmethod
from collections.abc import Iterator

from .._core.values import Values
from .._devices.session import Session
from .._inputs.dataset import InputSample
from .._logs.read import cast_to_model_types
from .._model.layers import outputs_of, select
from .case import Case
from .compile_cache import CompileCache
from .sources import Ability, DeviceRun, Source
from .variables import FED, carrying

OWN_COMPILER = "The device's tool rewrites and quantizes each model anew"


class DeviceSource(Source):
    """Runs the case's samples on an open device. With `steps=`, each is made from the device's last outputs."""

    def __init__(self, case: Case, session: Session) -> None:
        self._case, self._graph, self.cache = case, case.graph, CompileCache(session, case.layers)
        self._chosen, self.notes = select(case.layers, case.selection), list[str]()
        self.taps = frozenset(outputs_of(self._chosen))
        has_own_compiler = session.profile.dumps or session.profile.quantizes
        self.lacks = {Ability.OTHER_PROGRAMS: OWN_COMPILER} if has_own_compiler else {}
        self._last_outputs: Values = {}
        self._last_tensors: Values = {}

    def items(self) -> Iterator[InputSample]:
        assert self._case.samples
        return carrying(
            self._case, self._case.samples.following(lambda _: self._last_outputs), lambda _: self._last_tensors
        )

    def run_sample(self, item: InputSample, golden: Values | None) -> DeviceRun:
        run = self._run_sample(item, golden)
        if self._graph.program.format.variables:
            self._last_tensors = run.tensors
            self._note(*[FED] * (not run.origin.keeps_variables))
        if self._case.has_steps:
            outputs = run.outputs(self._graph)
            self._last_outputs = cast_to_model_types(self._graph, outputs, golden) if golden else outputs
        return run

    @abstractmethod
    def _run_sample(self, item: InputSample, golden: Values | None) -> DeviceRun: ...

    def _note(self, *texts: str) -> None:
        self.notes += [text for text in texts if text not in self.notes]
