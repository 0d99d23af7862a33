"""Writes the summary's sentences on quantization loss."""

from collections.abc import Collection, Iterator, Sequence

from ..._report.schema import QuantizationRow

# Every CNN has some channels too weak for its scales: up to an eighth of a layer's in ResNet-50. A collapse is reported
# beyond this share, in a model's output, and where a Concat puts unlike tensors under one scale.
COLLAPSED_SHARE, COLLAPSED_SHARE_IN_CONCAT = 0.5, 0.1

CALLED_OUT = 3
# A class that no sample shows has a probability that rounds to zero, and rightly so.
PROBABILITIES = ("Softmax", "Sigmoid", "SOFTMAX", "LOGISTIC")


def remarks(losses: Sequence[QuantizationRow], outputs: Collection[str]) -> Iterator[str]:
    """Yield sentences on the layer that costs most at the outputs, and on layers whose channels have collapsed."""
    if worst := max((loss for loss in losses if loss.cost > 0), key=lambda loss: loss.cost, default=None):
        yield f"Quantization costs most at {worst.name!r}: {worst.cost:.0%} of the loss."
    ruined = [loss for loss in losses if _is_ruined(loss, outputs)]
    for loss in sorted(ruined, key=lambda loss: loss.tensor not in outputs)[:CALLED_OUT]:
        yield (
            f"Collapsed channels: in {loss.op} {loss.name!r}, {loss.collapsed_channels} of {loss.channels} channels "
            "lose all their values, to zero or a constant, because they share one scale with much larger ones. "
            "Give them a tensor of their own, or keep the layer in float."
        )


def _is_ruined(loss: QuantizationRow, outputs: Collection[str]) -> bool:
    if loss.op.endswith(PROBABILITIES):
        return loss.collapsed_channels == loss.channels > 0
    share = (
        0 if loss.tensor in outputs else COLLAPSED_SHARE_IN_CONCAT if "concat" in loss.op.lower() else COLLAPSED_SHARE
    )
    return loss.collapsed_channels > share * loss.channels
