"""Chooses the changes that bring a quantized or float16 model to a goal: those that stay on the NPU, and then float."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ..._accuracy.lost_activation import lost_activations
from ..._capture.case import Case
from ..._core import thresholds as t
from ..._core.errors import WorkbenchError, ignoring_errors, listing
from ..._model.graph import Graph
from ..._quantization.recipe import Recipe
from ..._report.schema import ResultData
from .bit_search import BitSearch, Weights, shortened
from .eight_bits import has_4_bit_weights, with_8_bits
from .float_search import FloatSearch
from .goal import Goal, Outcome
from .mixed_precision import PairedRegions
from .pairing import Pairing
from .requantize import INT16, Change, ModelQuantizer, changes_for, recipe_of
from .samples import HELD_OUT_EVERY, SEARCHED_SAMPLES, Samples
from .split import joins
from .trial import Trial, interpreter_for

RECALIBRATE = Change("calibration", "Calibrate on samples like the inputs.", lambda recipe: recipe)


@dataclass(frozen=True)
class Plan:
    """A model, its float original, and the `changes` and the `floats` that made it, with its outcome on the CPU.

    Each of `floats` has the float model's nodes of one layer, the main one first. `on_inputs` is true if some of the
    user's inputs calibrated the model. `recipe` is set if it was quantized here. `in_8_bits` are the layers whose
    weights had 4.
    """

    graph: Graph
    original: Graph
    outcome: Outcome
    changes: tuple[Change, ...] = ()
    floats: tuple[tuple[str, ...], ...] = ()
    on_inputs: bool = False
    recipe: Recipe | None = None
    in_8_bits: tuple[str, ...] = ()


class Planner:
    """Makes plans for the model of a case, whose verdict is `first`."""

    def __init__(self, case: Case, original: Graph, first: ResultData, goal: Goal) -> None:
        dataset = case.samples
        assert dataset
        self.samples = samples = Samples(dataset, first if goal.sqnr_db is None else None)
        costs = [(row.cost, row.weight_share) for row in first.losses if row.cost > 0]
        self._weight_share = sum(cost * share for cost, share in costs if share > 0) if costs else 1.0
        feed, is_4_bits = samples.first[0].feed, has_4_bit_weights(case.graph)
        self._feed = shortened(case.graph, feed) if is_4_bits else feed
        self.pairing = pairing = Pairing(case.cpu, original, self._feed)
        others, calibration = samples.others if goal.bound else [], case.calibration
        self._trial = Trial(pairing.original, samples.searched, others, case, first, goal)
        self._on_held_out = lambda: Trial(pairing.original, samples.held_out[:SEARCHED_SAMPLES], [], case, first, goal)
        wide = pairing.loss.original.graph
        self.given = Plan(case.graph, wide, self._trial.outcome(case.graph))
        self.best_so_far: Callable[[], Plan] = lambda: self.given
        self.bits = BitSearch(pairing, self._trial, goal.budget) if is_4_bits else None
        self._recipe = recipe_of(pairing)
        self._is_self_calibrated = calibration is dataset
        own = calibration if calibration and calibration.repeatable and calibration is not dataset else None
        self._requantizers = {False: own and ModelQuantizer(wide, own), True: ModelQuantizer(wide, samples)}
        self._built: dict[tuple[Recipe, bool], Plan | None] = {}
        self._searches: dict[Graph, tuple[Pairing, FloatSearch]] = {}

    @cached_property
    def held_out(self) -> Trial:
        return self._on_held_out()

    def plan(self, goal: Goal, allowed: Collection[str], advance: Callable[[], None]) -> Plan:
        """Return the first plan that meets the goal with the allowed kinds of change, or else the best one.

        `advance` is called for each run of a model.
        """
        best, self._trial.advance = self.given, advance
        if (bits := self.bits) and "int8" in allowed:
            self.best_so_far = lambda: self._with_8_bits(bits, bits.best_so_far(goal))
            best = self._with_8_bits(bits, bits.fewest(goal, self.samples.first, advance))
        self.best_so_far = lambda: best
        if self._is_self_calibrated and self._recipe and len(self.samples.first) >= HELD_OUT_EVERY:
            best = self._try(best, None, True) or best  # so that some samples have not calibrated it
        if "split" in allowed and not goal.is_met(best.outcome):
            best = self._split(best, goal)
        for on_inputs, change in self._changes(allowed) if self._recipe else ():
            if goal.is_met(best.outcome):
                break
            if change.kind == "per-channel" and "float" in allowed and not self._do_weights_matter(best):
                continue
            if best is self.given and self._is_futile(change, on_inputs):
                continue
            found = self._try(best, change, on_inputs or best.on_inputs)
            if found and (goal.is_met(found.outcome) or _gain(found, best) >= _least_gain(found, change)):
                best = found
        is_done = goal.is_met(best.outcome) or goal.budget < math.inf or "float" not in allowed
        return best if is_done else self._with_floats(best, goal)

    def _with_8_bits(self, bits: BitSearch, weights: Weights) -> Plan:
        if not (layers := tuple(weight.layer for weight in weights)):
            return self.given
        change = Change("int8", f"Give 8 bits to the weights of {listing(layers, 4)}.", lambda recipe: recipe)
        graph, outcome = with_8_bits(self.given.graph, weights), bits.outcome(weights)
        return replace(self.given, graph=graph, outcome=outcome, changes=(change,), in_8_bits=layers)

    def _changes(self, allowed: Collection[str]) -> Iterator[tuple[bool, Change]]:
        """Yield each change, and whether it needs a calibration on the inputs."""
        assert self._recipe
        if "calibration" in allowed and not self._is_self_calibrated:
            yield True, RECALIBRATE
        yield from ((not self._requantizers[False], change) for change in changes_for(self._recipe, allowed))

    def _do_weights_matter(self, plan: Plan) -> bool:
        """Tell whether the given model's weights cost enough of the loss that this plan still has to be worth a try."""
        left = 10 ** (-max(_gain(plan, self.given), 0) / 10)
        return self._weight_share >= left * (1 - 10 ** (-t.WORTHWHILE_DB / 10))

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
        _, search = self._searches[base.graph]
        self.best_so_far = lambda: self._mixed(base, search.best_so_far(goal))
        return self._mixed(base, search.fewest(goal))

    def _mixed(self, base: Plan, kept: frozenset[PairedRegions]) -> Plan:
        pairing, search = self._searches[base.graph]
        position = pairing.loss.original.graph.position
        layers = {*(base.floats if base.recipe else ()), *(unit.names for unit in kept)}
        floats = tuple(sorted(layers, key=lambda names: position.get(names[0], 0)))
        return replace(base, graph=pairing.mixed(kept), outcome=search.outcome(kept), floats=floats)

    def _float_search(self, base: Plan) -> tuple[Pairing, FloatSearch]:
        pairing, plain, nodes = self.pairing, self.given, {name for names in base.floats for name in names}
        if base.recipe or base.in_8_bits:  # it was quantized here, and has those nodes in float already
            cpu = interpreter_for(base.graph, pairing.original)
            pairing, plain, nodes = Pairing(cpu, base.original, self._feed), base, set()
        start = pairing.overflowing(item.feed for item in self.samples.first) | pairing.units_of(nodes)
        if not pairing.mixer.units:
            raise WorkbenchError("No layer of the model has a float counterpart, so none can be kept in float.")
        return pairing, FloatSearch(pairing, self._trial, start, plain.outcome)


def _least_gain(plan: Plan, change: Change) -> float:
    """Return the decibels that a change must gain to be kept.

    Clipping loses what no later change gives back. So it must gain much, if it leaves the model ruined.
    """
    is_clipping = change.kind == "calibration" and change is not RECALIBRATE
    return t.USABLE_MARGIN_DB if is_clipping and plan.outcome.margin_db < 0 else t.WORTHWHILE_DB


def _gain(plan: Plan, other: Plan) -> float:
    ours, theirs = plan.outcome.score_db, other.outcome.score_db
    return 0.0 if ours == theirs else ours - theirs
