"""Chooses the changes that bring a quantized or float16 model to a goal: those that stay on the NPU, and then float."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from ..._accuracy.lost_activation import lost_activations
from ..._core import thresholds as t
from ..._core.errors import WorkbenchError, ignoring_errors, listing
from ..._core.values import Values
from ..._golden.interpreter import Interpreter
from ..._inputs.dataset import Dataset, InputSample
from ..._model.graph import Graph
from ..._quantization.recipe import Recipe
from .float_search import FloatSearch
from .goal import Goal, Outcome, Trial, interpreter_for
from .pairing import Pairing
from .requantize import INT16, Change, ModelQuantizer, changes_for, recipe_of
from .split import joins

# This many of the worst samples choose among the changes. A metric sees more: it moves in jumps.
SEARCHED_SAMPLES, METRIC_SAMPLES = 8, 256
# One sample in this many is held out: it does not calibrate, and confirms the remedy.
HELD_OUT_EVERY = 4

RECALIBRATE = Change("calibration", "Calibrate on samples like the inputs.", lambda recipe: recipe)


@dataclass(frozen=True)
class Plan:
    """A model, its float original, and the `changes` and the `floats` that made it, with its outcome on the CPU.

    Each of `floats` has the float model's nodes of one layer, the main one first. `on_inputs` is true if some of the
    user's inputs calibrated the model. `recipe` is set if it was quantized here.
    """

    graph: Graph
    original: Graph
    outcome: Outcome
    changes: tuple[Change, ...] = ()
    floats: tuple[tuple[str, ...], ...] = ()
    on_inputs: bool = False
    recipe: Recipe | None = None


class Samples:
    """The user's samples, of which some are `held_out` from any calibration that a remedy does."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self.first = dataset, list(islice(dataset.items(), METRIC_SAMPLES))
        self.held_out = [item for item in self.first if self._is_held_out(item)]

    def __iter__(self) -> Iterator[Values]:
        """Yield the feeds that may calibrate."""
        return (item.feed for item in self._dataset.items() if not self._is_held_out(item))

    def _is_held_out(self, item: InputSample) -> bool:
        every = min(HELD_OUT_EVERY, len(self.first))
        return every > 1 and item.index % every == every - 1


class Planner:
    """Makes plans for one model. `calibration` is the data set with which a simulator quantized it, if one did."""

    def __init__(
        self, cpu: Interpreter, original: Graph, dataset: Dataset, calibration: Dataset | None, goal: Goal
    ) -> None:
        self.samples = samples = Samples(dataset)
        self.pairing = pairing = Pairing(cpu, original, samples.first[0].feed)
        self._trial = Trial(pairing.original, samples.first[: None if goal.bound else SEARCHED_SAMPLES], goal)
        self.held_out = Trial(pairing.original, samples.held_out[:SEARCHED_SAMPLES], goal)
        wide = pairing.loss.original.graph
        self.given = Plan(cpu.graph, wide, self._trial.outcome(cpu.graph))
        self._recipe = recipe_of(pairing)
        self._is_self_calibrated = calibration is dataset
        own = calibration if calibration and calibration.repeatable and calibration is not dataset else None
        self._requantizers = {False: own and ModelQuantizer(wide, own), True: ModelQuantizer(wide, samples)}
        self._built: dict[tuple[Recipe, bool], Plan | None] = {}
        self._searches: dict[Graph, tuple[Pairing, FloatSearch]] = {}

    def plan(self, goal: Goal, allowed: Collection[str]) -> Plan:
        """Return the first plan that meets the goal with the allowed kinds of change, or else the best one."""
        best = self.given
        if self._is_self_calibrated and self._recipe and len(self.samples.first) >= HELD_OUT_EVERY:
            best = self._try(best, None, True) or best  # so that some samples have not calibrated it
        if "split" in allowed and not goal.is_met(best.outcome):
            best = self._split(best, goal)
        for on_inputs, change in self._changes(allowed) if self._recipe else ():
            if goal.is_met(best.outcome):
                break
            if best is self.given and self._is_futile(change, on_inputs):
                continue
            found = self._try(best, change, on_inputs or best.on_inputs)
            if found and (goal.is_met(found.outcome) or _gain(found, best) >= t.WORTHWHILE_DB):
                best = found
        return best if goal.is_met(best.outcome) or "float" not in allowed else self._with_floats(best, goal)

    def _changes(self, allowed: Collection[str]) -> Iterator[tuple[bool, Change]]:
        """Yield each change, and whether it needs a calibration on the inputs."""
        assert self._recipe
        if "calibration" in allowed and not self._is_self_calibrated:
            yield True, RECALIBRATE
        yield from ((not self._requantizers[False], change) for change in changes_for(self._recipe, allowed))

    def _is_futile(self, change: Change, on_inputs: bool) -> bool:
        """Tell whether the change only gives activations finer steps, while even 16 bits for them gain nothing."""
        assert self._recipe
        is_finer = change.kind == "calibration" or (change.kind == "equalization" and self._recipe.by_channel)
        if not is_finer or change is RECALIBRATE or self._recipe.power_of_two:
            return False
        finest = self._try(self.given, INT16, on_inputs)
        return finest is not None and _gain(finest, self.given) < 0

    def _split(self, base: Plan, goal: Goal) -> Plan:
        """Return the plan in which the parts of each output keep their own scales, if that is better."""
        if not (found := list(dict.fromkeys(joins(self.pairing.original, base.outcome)))):
            return base
        nodes, outputs = frozenset(node for _, node in found), listing(dict.fromkeys(name for name, _ in found))
        text = f"Split output {outputs}: its parts keep their own scales, and are joined in float or by your program."
        change = Change("split", text, lambda recipe: replace(recipe, spared=recipe.spared | nodes))
        options = [base]
        if base is self.given:  # the user's own scales may do
            units = self.pairing.units_of(nodes)
            graph, floats = self.pairing.mixed(units), tuple(u.names for u in self.pairing.mixer.units if u in units)
            options.append(Plan(graph, base.original, self._trial.outcome(graph), (change,), floats))
        if self._recipe and not goal.is_met(options[-1].outcome):
            options += filter(None, [self._try(base, change, base.on_inputs or not self._requantizers[False])])
        best = base
        for option in options:
            best = option if option.outcome.margin_db > best.outcome.margin_db + t.WORTHWHILE_DB else best
        return best

    def _try(self, base: Plan, change: Change | None, on_inputs: bool) -> Plan | None:
        """Return the plan with one more change, quantized anew, or None if that cannot be done."""
        assert self._recipe
        changes = tuple(c for c in base.changes if not change or c.kind != change.kind or c is RECALIBRATE)
        changes += (change,) if change else ()
        if on_inputs and not self._is_self_calibrated and RECALIBRATE not in changes:
            changes = (RECALIBRATE, *changes)
        recipe = self._recipe
        for step in changes:
            recipe = step.apply(recipe)
        if (recipe, on_inputs) == (base.recipe, base.on_inputs) or (on_inputs and not self.samples.held_out):
            return None
        if change and change is not RECALIBRATE and change.apply(self._recipe) == self._recipe:
            return None  # the model has it already
        with ignoring_errors("The model cannot be quantized in this way, so that change is left out"):
            if (recipe, on_inputs) not in self._built:
                self._built[recipe, on_inputs] = self._quantized(recipe, on_inputs)
            return (found := self._built[recipe, on_inputs]) and replace(found, changes=changes)
        return None

    def _quantized(self, recipe: Recipe, on_inputs: bool) -> Plan | None:
        requantizer = self._requantizers[on_inputs]
        if not requantizer or not (built := requantizer.build(recipe)):
            return None
        floats = tuple((node.name,) for node in built[1].nodes if node.name in recipe.spared)
        return Plan(*built, self._trial.outcome(built[0]), (), floats, on_inputs, recipe)

    def lost(self) -> list[str]:
        """Return the names of the activations that the given model lacks, and that a model quantized here has."""
        pairing = self.pairing
        return list(dict.fromkeys(n.name for n in lost_activations(pairing.loss, pairing.golden, pairing.floats)))

    def _with_floats(self, base: Plan, goal: Goal) -> Plan:
        if base.graph not in self._searches:
            self._searches[base.graph] = self._float_search(base)
        pairing, search = self._searches[base.graph]
        kept = search.fewest(goal)
        position = pairing.loss.original.graph.position
        layers = {*(base.floats if base.recipe else ()), *(unit.names for unit in kept)}
        floats = tuple(sorted(layers, key=lambda names: position.get(names[0], 0)))
        return replace(base, graph=pairing.mixed(kept), outcome=search.outcome(kept), floats=floats)

    def _float_search(self, base: Plan) -> tuple[Pairing, FloatSearch]:
        pairing, plain, nodes = self.pairing, self.given, {name for names in base.floats for name in names}
        if base.recipe:  # it was quantized here, and has those nodes in float already
            cpu = interpreter_for(base.graph, pairing.original)
            pairing, plain, nodes = Pairing(cpu, base.original, self.samples.first[0].feed), base, set()
        start = pairing.overflowing(item.feed for item in self.samples.first) | pairing.units_of(nodes)
        if not pairing.mixer.units:
            raise WorkbenchError("No layer of the model has a float counterpart, so none can be kept in float.")
        return pairing, FloatSearch(pairing, self._trial, start, plain.outcome)


def _gain(plan: Plan, other: Plan) -> float:
    ours, theirs = plan.outcome.score_db, other.outcome.score_db
    return 0.0 if ours == theirs else ours - theirs
