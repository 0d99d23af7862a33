"""Writes the sentences that say why the shipped model is far from its original."""

from collections.abc import Iterator, Mapping, Sequence

from .._core.errors import ignoring_errors, listing
from .._core.values import Values
from .._model.layers import Layer
from .._model.regions import Region
from .._quantization.loss.analysis import LayerLoss
from .layer_costs import LayerCosts, by_cost
from .lost_activation import lost_activations
from .original import FLOAT_MODEL, ITSELF, Original
from .output_error import OutputError
from .overflow import overflow_reasons
from .tally import Tally

# The runs of the float model that look for the costliest layer anywhere. Then only the costliest stretch is halved.
COST_RUNS = 12
# A layer's cost is guessed from its own loss, as a share of its energy. This keeps the guess above zero.
LEAST_GUESS = 1e-12


def explain(
    original: Original, layers: Sequence[Layer], tally: Tally, golden: Values, losses: Mapping[str, LayerLoss]
) -> tuple[list[str], Region | None]:
    """Return the reasons, and the region whose quantization costs most. `golden` is the run of the worst sample."""
    reasons, costliest = list[str](), None
    if original.label == ITSELF:
        return reasons, costliest
    reasons += overflow_reasons(original, layers, golden, tally)
    reasons += (text for name, error in tally.model.items() for text in _of_shared_scale(original, name, error))
    if original.loss and original.label == FLOAT_MODEL:
        with ignoring_errors("The float model cannot go on from the quantized tensors, so no layer's cost is known"):
            floats = original.values(golden)
            if lost := list(dict.fromkeys(n.name for n in lost_activations(original.loss, golden, floats))):
                op = original.cpu.graph.nodes[original.cpu.graph.position[lost[0]]].op_type
                reasons.append(
                    f"The quantizer lost {op} {listing(lost, 3)}: the quantized model does not have it, and its range "
                    "does not clip the values either. Keep such nodes when you quantize, or use an asymmetric range."
                )
            shares = (losses[name].local.error_share if name in losses else 0 for _, name, _ in original.loss.pairs)
            guesses = [(share if share < 1 else 1) ** 2 + LEAST_GUESS for share in shares]
            ranked = by_cost([LayerCosts(original, golden, floats)], COST_RUNS, guesses)
            costliest = next((original.loss.pairs[position][0] for position, _ in ranked), None)
    return reasons, costliest


def _of_shared_scale(original: Original, name: str, error: OutputError) -> Iterator[str]:
    """Yield a sentence if the output's quantizer alone is too coarse for one of its parts."""
    twins = original.loss.twins.values() if original.loss else ()
    assembly = original.assemblies[name]
    moved = {
        assembly.output,
        *(tensor for node in assembly.nodes if node.op_type == "Concat" for tensor in node.output),
    }
    step = max((float(twin.grid.scale.max()) for twin in twins if twin.grid and twin.name in moved), default=0.0)
    for label, part in error.parts.items():
        count = part.metrics.size - part.metrics.left_out
        if label and part.margin_db < 0 <= error.parts[""].margin_db and count * step**2 / 12 > part.allowed_error:
            rms = (part.metrics.expected_energy / count) ** 0.5
            yield (
                f"The parts of output {name!r} share one scale: its step of {step:.3g} suits the largest values, and "
                f"{label} has an RMS of {rms:.3g}. Split the output, or join its parts in float."
            )
            return
