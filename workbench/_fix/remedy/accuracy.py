"""Finds a remedy for a quantized or float16 model's loss of accuracy, and confirms it with a new comparison."""

import math
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, TypeAlias

from ..._accuracy.widen import computes_in_halves, widened
from ..._capture.case import Case
from ..._core import thresholds as t
from ..._core.errors import WorkbenchError, choices, ignoring_errors, listing
from ..._core.interrupts import counting_presses
from ..._core.profile import DeviceProfile
from ..._devices.base import Device
from ..._inputs.dataset import Dataset
from ..._model import op_traits
from ..._model.graph import Graph, holds_codes
from ..._model.layers import find_layers
from ..._result.comparison import Comparison
from ..._result.remedy import Remedy
from .arithmetic import arithmetic_share
from .eight_bits import has_4_bit_weights
from .faults import ROUNDS, Compare
from .goal import Goal
from .plan import Plan, Planner

# Layers are chosen with this margin, because other kernels round differently.
KERNEL_MARGIN_DB = 0.3
# A plan that fails its confirmation is followed by one that is at most this much better, however much was missing.
LARGEST_STEP_DB = 10.0

KINDS = ("split", "calibration", "per-channel", "equalization", "int16", "int8", "float")
# A change of these kinds is dropped if the device does not run it rightly.
NEEDING_SUPPORT = ("int16", "per-channel")
# Shows a progress bar, and gives the function that moves it.
Progress: TypeAlias = Callable[[], AbstractContextManager[Callable[[], None]]]

NO_BUDGET = "budget= is for a model with 4-bit weights, whose layers move to 8 bits. Leave it out here."
NO_ORIGINAL = "This remedy needs the float32 ONNX model that this one came from. Pass it to compare() as golden=."
NO_TFLITE = (
    "A remedy for accuracy writes a new model, which Workbench cannot do for a .tflite file. result.quantization shows "
    "the layers that lose most: convert the model again with other calibration data, or with those layers in float."
)


def allowed_kinds(allow: Any, profile: DeviceProfile) -> set[str]:
    """Return the kinds of change to try: the user's, or else all that the device is not known to lack."""
    if allow is None:
        return set(KINDS) - set(profile.lacks)
    kinds = list(allow) if isinstance(allow, Iterable) and not isinstance(allow, str) else [allow]
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise WorkbenchError(f"allow= has no change {unknown[0]!r}. {choices(unknown[0], KINDS)}")
    return set(kinds)


def is_narrow(graph: Graph) -> bool:
    """Tell whether the model has quantized or 16-bit layers, which a remedy can change."""
    return holds_codes(graph) or computes_in_halves(graph)


def combined(first: Remedy, moved: Remedy) -> Remedy:
    """Return the remedy for accuracy, followed by one that keeps layers of its model on the CPU."""
    return replace(
        first,
        layers=tuple(dict.fromkeys(first.layers + moved.layers)),
        model=moved.model,
        comparison=moved.comparison,
        device=moved.device,
        nodes=list(dict.fromkeys(first.nodes + moved.nodes)),
        taps=moved.taps,
        layer_share=first.layer_share + moved.layer_share,
        arithmetic_share=first.arithmetic_share + moved.arithmetic_share,
        tensors=first.tensors + moved.tensors,
        on_cpu=moved.on_cpu,
        partial=moved.partial,
    )


def for_accuracy(
    case: Case, first: Comparison, goal: Goal, allowed: Collection[str], compare: Compare, progress: Progress
) -> tuple[Remedy, Case]:
    """Return a remedy with which the model meets the goal, and the case that confirmed it, or raise.

    Stop ends the search. The remedy is then the best so far, and `partial`.
    """
    planner, allowed = Planner(case, _original(case, goal), first._verdict, goal), set(allowed)
    is_met = not goal.is_open and goal.is_met(planner.given.outcome) and shortfall_db(first, goal) is None
    aim = replace(goal, spare_db=KERNEL_MARGIN_DB if goal.sqnr_db is not None else t.USABLE_MARGIN_DB)
    for attempt in range(ROUNDS):
        plan, is_stopped = (planner.given, False) if is_met else _searched(planner, aim, allowed, progress)
        is_final = is_stopped or goal.is_open
        if not goal.is_met(plan.outcome) and not is_final:
            is_float = "float" in allowed and goal.budget == math.inf
            tried = "with all layers but one in float" if is_float else f"with {listing(sorted(allowed - {'float'}))}"
            raise WorkbenchError(
                f"{goal} cannot be reached: {tried}, {plan.outcome}. Aim lower, or run the float model."
            )
        held_out = planner.held_out.outcome(plan.graph) if plan.on_inputs and not (goal.bound or is_final) else None
        can_improve = aim.is_met(plan.outcome)
        if held_out and not goal.is_met(held_out):
            gap_db, problem = max(-held_out.score_db, 0), f"on the samples that did not calibrate, {held_out}"
        else:
            changed = replace(case, graph=plan.graph, original=plan.original)
            changed = replace(changed, reference=None, quantized=None, calibration=None)
            risky = next((kind for kind in NEEDING_SUPPORT if any(c.kind == kind for c in plan.changes)), None)
            if (result := _confirmed(changed, first, None if is_stopped else risky, compare)) is None:
                allowed.discard(str(risky))
                problem = f"the device does not run the change {risky!r}"
                continue
            if is_final or result.partial or (shortfall := shortfall_db(result, goal)) is None:
                return replace(_remedy(planner, plan, result, case), partial=is_stopped or result.partial), changed
            gap_db = shortfall * 2**attempt if goal.sqnr_db is None else shortfall
            problem = f"this remains.\n{result!r}"
        if not can_improve and not is_met:
            break
        is_met, aim = False, aim.beyond(plan.outcome, min(gap_db, LARGEST_STEP_DB) + t.WORTHWHILE_DB)
    raise WorkbenchError(f"{goal} was not reached over all samples: {problem}")


def _original(case: Case, goal: Goal) -> Graph:
    """Return the float model that a remedy takes its layers from, or raise if no remedy can be made."""
    graph = case.graph
    if graph.program.format.has_twin:
        raise WorkbenchError(NO_TFLITE)
    if goal.budget < math.inf and not has_4_bit_weights(graph):
        raise WorkbenchError(NO_BUDGET)
    if goal.budget < math.inf and goal.budget < (size := graph.program.complete().ByteSize()):
        raise WorkbenchError(f"budget= is the size of the whole model, which has {size:,} bytes already.")
    if case.original is None and not computes_in_halves(graph):
        raise WorkbenchError(NO_ORIGINAL)
    return case.original or widened(graph)


def _searched(planner: Planner, aim: Goal, allowed: Collection[str], progress: Progress) -> tuple[Plan, bool]:
    """Return a plan, and whether Stop ended the search for it."""
    with counting_presses(), progress() as advance:
        try:
            return planner.plan(aim, allowed, advance), False
        except KeyboardInterrupt:
            return planner.best_so_far(), True


def _confirmed(case: Case, first: Comparison, risky: str | None, compare: Compare) -> Comparison | None:
    """Compare on the device. Return None if it refuses a `risky` change, gets it wrong, or leaves it to the CPU.

    The first sample mostly shows that, so of a large data set it goes alone first.
    """

    def on_cpu(result: Comparison) -> int:
        table = result.layers
        return int((table.op.isin(op_traits.COMPUTE_BOUND) & (table.placement == "cpu")).sum())

    def unless_worse(result: Comparison) -> Comparison | None:
        return None if (first.ok and not result.ok) or on_cpu(result) > on_cpu(first) else result

    if not risky:
        return compare(case)
    with ignoring_errors(f"The device cannot run the change {risky!r}, so it is left out"):
        if case.judges_worst_only and case.samples:
            one = Dataset(case.graph, [next(iter(case.samples))], None)
            alone = replace(case, samples=one, original=None, metric=None, labels=None, bound=None)
            if unless_worse(compare(alone)) is None:
                return None
        return unless_worse(compare(case))
    return None


def shortfall_db(result: Comparison, goal: Goal, taps: Collection[str] = ()) -> float | None:
    """Return None if the comparison meets the goal, and else about how much is missing.

    The faults of a device are not the model's, so on a faulty one only the model's own SQNR counts. Nor do
    `taps` count, which are outputs only to block a fusion.
    """
    if goal.sqnr_db is not None and (missing := goal.sqnr_db - _output_sqnr_db(result, result.ok, taps)) > 0:
        return missing
    return t.WORTHWHILE_DB if result._verdict.ruined_on_cpu or (result.ok and falls_short(result)) else None


def falls_short(result: Comparison) -> bool:
    """Tell whether the model is unusable, or changes so many answers that more samples may well show that."""
    is_changed = any(row.usable is None and row.top1 < 1 - t.MOST_CHANGED for row in result._verdict.accuracy)
    return result.usable is False or (result.usable is None and is_changed and not result._verdict.bounded)


def _output_sqnr_db(result: Comparison, shipped: bool = False, taps: Collection[str] = ()) -> float:
    """Return the SQNR of the weakest output that holds numbers, on the CPU and, if asked, as shipped."""
    table = result.accuracy[result.accuracy.weakest_part_db.notna() & ~result.accuracy.output.isin(taps)]
    figures = [table.quantization_sqnr_db.min(), table.sqnr_db.min()]
    is_on_few = result._verdict.judged_samples > 0  # the stages are then measured only on the worst samples
    return float(min(figures[is_on_few:]) if shipped else figures[0])


def _remedy(planner: Planner, plan: Plan, result: Comparison, case: Case) -> Remedy:
    assert isinstance(case.source, Device)
    cpu, graph = planner.pairing.loss.original, planner.given.original
    nodes = [name for names in plan.floats for name in names]
    lost = planner.lost() if plan.recipe else []
    changes = [f"Keep {listing(lost)}, which the quantizer lost."] * bool(lost) + [c.text for c in plan.changes]
    inner = {name for node in graph.nodes if node.name in nodes for name in node.output if name}
    fused = {name for names in plan.floats for other in names[1:] for name in graph.reads.get(other, ())}
    unnamed = (case.original or case.graph).unnamed
    is_other = (plan.recipe and plan.recipe.equalized) or not unnamed.isdisjoint(nodes)
    unseen = len(result.samples) if case.calibration is not case.samples else 0
    unseen -= planner.bits.samples if planner.bits else 0
    return Remedy(
        layers=tuple(names[0] for names in plan.floats),
        model=plan.graph.program.complete(),
        comparison=result,
        device=case.source,
        nodes=nodes,
        sqnr_db=_output_sqnr_db(result, result._verdict.judged_samples > 0),
        changes=tuple(changes),
        float_model=plan.original.program.complete() if is_other else None,
        held_out=len(planner.samples.held_out) if plan.on_inputs else unseen,
        layer_share=len(nodes) / len(find_layers(graph)),
        arithmetic_share=arithmetic_share(cpu, planner.pairing.floats, nodes),
        tensors=tuple(name for name in graph.producer if name in inner - fused),
        in_8_bits=tuple(name for name in plan.in_8_bits if name not in nodes),
        is_float16=computes_in_halves(case.graph),
        _graph=graph,
        _unnamed=unnamed,
    )
