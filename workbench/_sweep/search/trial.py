"""Runs cases on an open device, and judges their outputs."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from ..._capture.compile_cache import CompileCache
from ..._core.errors import BadOutputs, DeviceCrashed, DeviceLost, NothingOnDevice, Unavailable, WorkbenchError
from ..._core.precision import FLOAT16, Precision
from ..._core.values import Values, is_float, joined
from ..._devices.base import Outputs
from ..._devices.session import Session
from ..._judge.checks import Mismatch, TensorCheck
from ..._judge.judge import Judge
from ..._logs.dumps.live import match_arrays
from ..._logs.log import DeviceInfo
from ..._model import op_traits
from ..._model.layers import Layer
from ..cases.parts import layers_alone
from ..cases.specimen import OUT_OF_RANGE, Specimen
from .second_look import dispute, small_flaw

Outcome: TypeAlias = Literal[
    "right", "not supported", "not checked", "open", "disputed", "imprecise", "wrong", "crash", "hang"
]
# The outcomes that make a finding, the worst first.
FAILURES: tuple[Outcome, ...] = ("crash", "hang", "wrong", "imprecise", "disputed", "open")
ON_CPU = "It ran on the CPU."
FLOAT16_MAX = 65504


@dataclass(frozen=True, eq=False)
class CaseTrial:
    """One case and its outcome. `remark` is the device's error, or says why the case is open or not checked."""

    specimen: Specimen
    outcome: Outcome
    remark: str = ""
    mismatch: Mismatch | None = None
    ratio: float = math.nan
    outputs: Values = field(default_factory=dict)


@dataclass
class Tester:
    """Runs each case once, as shipped. `origin` describes the device, once it has run a case."""

    session: Session
    precision: Precision
    origin: DeviceInfo | None = None

    def run(self, specimen: Specimen) -> CaseTrial:
        return self._judged(specimen, self._received(specimen, self._started(specimen)))

    def run_anew(self, specimen: Specimen) -> CaseTrial:
        """Run the case in a new process, which no earlier case can have damaged."""
        self.session.close()
        return self.run(specimen)

    def run_all(self, specimens: Iterable[Specimen]) -> Iterator[CaseTrial]:
        """Yield the trial of each case. A device in a child process runs one while the next is drawn."""
        running = None
        for specimen in specimens:
            done = running and (running[0], self._received(*running))
            running = specimen, self._started(specimen)
            if done:
                yield self._judged(*done)
        if running:
            yield self._judged(running[0], self._received(*running))

    def _started(self, specimen: Specimen) -> Callable[[], Outputs]:
        try:
            self.session.begin_model()
        except DeviceLost as death:  # it died after its last answer
            self.session.note_death(death)
            self.session.begin_model()
        self.session.launched.wait()  # a device that cannot be opened ends the sweep
        return CompileCache(self.session, specimen.layers).start(specimen.cpu.graph.program, specimen.feed)

    def _received(self, specimen: Specimen, wait: Callable[[], Outputs]) -> Outputs | CaseTrial:
        """Return the device's outputs, or the trial of a case that it did not compute."""
        try:
            outputs, origin = wait()
        except (Unavailable, BadOutputs):
            raise
        except DeviceLost as error:
            return CaseTrial(specimen, "crash" if isinstance(error, DeviceCrashed) else "hang", str(error))
        except WorkbenchError as error:
            return CaseTrial(specimen, "not supported", ON_CPU if isinstance(error, NothingOnDevice) else str(error))
        self.origin = self.origin or origin
        computing = [layer for layer in specimen.layers if layer.op not in op_traits.QUANTIZERS]
        taken = [layer for layer in computing if origin.placement.get(layer.name) != "cpu"]
        return (outputs, origin) if len(taken) == len(computing) else self._of_part(specimen, taken)

    def _of_part(self, specimen: Specimen, taken: Sequence[Layer]) -> CaseTrial:
        """Run the layers that the device took of a case, without the CPU's. They can fail the case, and not pass it."""
        trial = self.run(layers_alone(specimen, taken)) if len(taken) > 1 else None
        return trial if trial and trial.outcome in FAILURES else CaseTrial(specimen, "not supported", ON_CPU)

    def _judged(self, specimen: Specimen, received: Outputs | CaseTrial) -> CaseTrial:
        if isinstance(received, CaseTrial):
            return received
        (outputs, origin), cpu = received, specimen.cpu
        try:
            if origin.profile.dumps:
                outputs = {**match_arrays(cpu, specimen.layers, outputs, specimen.feed, origin.profile).sample.tensors}
            if missing := [name for name in cpu.graph.outputs if name not in outputs]:
                return CaseTrial(specimen, "not supported", f"It did not return the output {missing[0]!r}.")
            judge = Judge(cpu, specimen.layers, strict=False, stated=None)
            checker = judge.checker(0, specimen.golden, {name: outputs[name] for name in cpu.graph.outputs}, origin)
        except WorkbenchError as error:  # the outputs do not fit the model's types
            trial = CaseTrial(specimen, "not checked" if origin.profile.dumps else "wrong", str(error), outputs=outputs)
            return self._unless_open(trial)
        checks = list(checker.checks(judge.regions.between(checker.logged), self.precision))
        worst = max(checks, key=lambda check: check.score.order)
        trial = replace(self._of_check(specimen, worst), outputs=outputs)
        if trial.outcome == "right" and (skipped := [c.note for c in checks if c.score.status == "unchecked"]):
            return CaseTrial(specimen, "not checked", skipped[0])
        if trial.outcome == "right" and (flaw := small_flaw(checker, worst, self.precision)):
            return replace(trial, outcome="imprecise", remark=flaw[0], mismatch=flaw[1])
        return trial

    def _of_check(self, specimen: Specimen, check: TensorCheck) -> CaseTrial:
        if not check.failed:
            return CaseTrial(specimen, "right")
        outcome: Outcome = "wrong" if check.score.status == "fault" else "imprecise"
        trial = self._unless_open(CaseTrial(specimen, outcome, check.by_design, check.mismatch, check.score.ratio))
        if trial.outcome == "wrong" and check.mismatch and (clause := dispute(check.mismatch)):
            return replace(trial, outcome="disputed", remark=clause)
        return trial

    def _unless_open(self, trial: CaseTrial) -> CaseTrial:
        arrays = map(joined, trial.specimen.golden.values() if self.precision is FLOAT16 else ())
        is_beyond = any(is_float(x.dtype) and abs(x).max(initial=0) > FLOAT16_MAX for x in arrays)
        reason = trial.specimen.left_open or OUT_OF_RANGE * is_beyond
        return replace(trial, outcome="open", remark=reason) if reason and trial.outcome in FAILURES else trial
