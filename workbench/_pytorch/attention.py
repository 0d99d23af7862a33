"""Spells out the steps inside torch's fused attention, which exporters write as separate nodes."""

from collections.abc import Iterator
from typing import Any

# With more scores than this, attention stays one step: a trace holds all its values in memory.
MOST_SCORES = 1 << 22


def attention_steps(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Iterator[Any]:
    """Yield the scores, the masked scores and the weights for these arguments of `scaled_dot_product_attention`."""
    if query.is_nested or query.shape[:-1].numel() * key.shape[-2] > MOST_SCORES:
        return
    keys = key.repeat_interleave(query.shape[-3] // key.shape[-3], -3) if enable_gqa else key
    yield (scores := query @ keys.transpose(-2, -1) * (query.shape[-1] ** -0.5 if scale is None else scale))
    mask = scores.new_ones(scores.shape[-2:]).tril().bool() if is_causal else attn_mask
    if mask is not None:
        yield (scores := scores + mask if mask.is_floating_point() else scores.masked_fill(~mask, float("-inf")))
    yield scores.softmax(-1)
