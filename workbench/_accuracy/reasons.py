"""Writes the sentences that say why the shipped model is far from its original."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from .._core.errors import ignoring_errors, listing
from .._core.metrics import Metrics
from .._core.values import Values, joined, shape_of
from .._golden.interpreter import Interpreter
from .._model.layers import Layer, outputs_of
from .._quantization.loss.analysis import LayerLoss
from .layer_costs import LayerCosts, cost_shares
from .lost_activation import lost_activations
from .original import FLOAT_MODEL, ITSELF, Original
from .output_error import OutputError
from .overflow import overflow_reasons
from .tally import Tally

# The runs of the original that measure the layers' costs: at least so many, and one more for so many samples.
COST_RUNS, SAMPLES_PER_RUN = 12, 16
# A layer's cost is guessed from its own loss, as a share of its energy. This keeps the guess above zero.
LEAST_GUESS = 1e-12
# The layers that are named for their rounding have at least this share of the costs.
NAMED_SHARE, NAMED_LAYERS = 0.1, 3


def explain(
    original: Original,
    layers: Sequence[Layer],
    tally: Tally,
    golden: Values,
    floats: Values,
    losses: Mapping[str, LayerLoss],
    samples: int,
) -> tuple[list[str], dict[str, float]]:
    """Return the reasons, and each quantized tensor's share of the costs.

    `golden` and `floats` are the tensors of the shipped and of the float model, on the worst sample.
    """
    reasons, costs = list[str](), dict[str, float]()
    if original.label == ITSELF:
        return reasons, costs
    reasons += overflow_reasons(original, layers, golden, tally)
    reasons += (text for name, error in tally.model.items() for text in _of_shared_scale(original, name, error))
    if original.loss and original.label == FLOAT_MODEL:
        with ignoring_errors("The float model cannot go on from the quantized tensors, so no layer's cost is known"):
            if lost := list(dict.fromkeys(n.name for n in lost_activations(original.loss, golden, floats))):
                op = original.cpu.graph.nodes[original.cpu.graph.position[lost[0]]].op_type
                reasons.append(
                    f"The quantizer lost {op} {listing(lost, 3)}: the quantized model does not have it, and its range "
                    "does not clip the values either. Keep such nodes when you quantize, or use an asymmetric range."
                )
            names = [name for _, name, _ in original.loss.pairs]
            guesses = [_guess(losses[name].local if name in losses else Metrics()) for name in names]
            sample, runs = LayerCosts.of_quantization(original, golden, floats), COST_RUNS + samples // SAMPLES_PER_RUN
            costs = dict(zip(names, cost_shares(sample, guesses, runs).tolist(), strict=True))
    return reasons, costs


def of_rounding(
    cpu: Interpreter, layers: Sequence[Layer], feed: Values, logged: Values, local: Mapping[str, Metrics]
) -> Iterator[str]:
    """Yield a sentence that names the layers whose rounding on the device costs most. `local` has their own errors."""
    original = Original(cpu, None)
    exact = original.feed(feed)
    exact = {**exact, **original.cpu.run(cpu.graph.nodes, exact, {*outputs_of(layers), *original.reads})}
    owners = {
        name: layer
        for layer in layers
        for name in layer.outputs
        if name in logged and name not in original.states and shape_of(logged[name]) == shape_of(exact[name])
    }
    names = [name for name in owners if isinstance(exact[name], np.ndarray)]
    if not names:
        return
    sample = LayerCosts(
        original, exact, names, lambda at: joined(logged[names[at]]).astype(joined(exact[names[at]]).dtype)
    )
    shares = cost_shares(sample, [_guess(local.get(name, Metrics())) for name in names], COST_RUNS)
    worst = [at for at in np.argsort(-shares)[:NAMED_LAYERS] if shares[at] >= NAMED_SHARE]
    if worst:
        places = ", ".join(
            f"{owners[names[at]].shown_op} {owners[names[at]].name!r} ({shares[at]:.0%})" for at in worst
        )
        yield f"No layer is a fault, but rounding ruins the outputs. It costs most at {places}. Give those more bits."


def _guess(local: Metrics) -> float:
    return (share if (share := local.error_share) < 1 else 1) ** 2 + LEAST_GUESS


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
        if label and part.margin_db < 0 <= error.parts[""].margin_db and part.count * step**2 / 12 > part.allowed_error:
            yield (
                f"The parts of output {name!r} share one scale: its step of {step:.3g} suits the largest values, and "
                f"{label} has an RMS of {part.metrics.expected_rms:.3g}. Split the output, or join its parts in float."
            )
            return
