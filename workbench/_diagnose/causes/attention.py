"""Causes inside fused attention: the pairing of heads, the masks, the scale of the scores, and the rotation."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeAlias

import numpy as np
from onnx import NodeProto

from ..._core.errors import log_ignored
from ..._core.thresholds import NOISY_PROOF_RESIDUE
from .attention_steps import SPELLINGS, AttentionSteps, added, spelled_out
from .fault_injector import Candidate, FaultInjector
from .rotary import joined_heads

# The fit of the scores' scale measures a slope with a step of this share of it.
SCALE_FIT_SHARE = 0.05
# With more scores than this, one replay takes too long, and too much memory.
MAX_SCORES = 1 << 25

Variants: TypeAlias = Iterator[tuple[str, AttentionSteps]]
Replay: TypeAlias = Callable[[AttentionSteps], np.ndarray | None]


def attention(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which one step of an attention operator is wrong."""
    for node, right, replay in _operators(injector):
        where = injector.location_text(node)
        for words, other in chain(_of_heads(right), _of_visible_keys(right), _of_mask(right), _of_scores(right)):
            yield words + where, replay(other)
        scaled = partial(_with_scale, replay, right)
        for scale in injector.fit(scaled, right.scale, right.scale * SCALE_FIT_SHARE):
            yield f"the scores are scaled by {scale:.4g}, not {right.scale:.4g}{where}", scaled(scale)


def rotary_inside(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which an attention operator's own rotation follows another convention."""
    for node, right, replay in _operators(injector):
        where = injector.location_text(node)
        for words, other in right.key_rotation.variants(right.key.shape[3]) if right.key_rotation else ():
            yield f"the rotation {words}{where}", replay(replace(right, query_rotation=other, key_rotation=other))
            yield f"the rotation of the keys {words}{where}", replay(replace(right, key_rotation=other))
            yield f"the rotation of the queries {words}{where}", replay(replace(right, query_rotation=other))


def _of_heads(a: AttentionSteps) -> Variants:
    own, shared = np.arange(a.query.shape[1]), a.key.shape[1]
    orders = (own % shared, 0 * own, own.clip(max=shared - 1), (own // shared).clip(max=shared - 1), a.key_heads[::-1])
    for heads in (heads for heads in orders if not np.array_equal(heads, a.key_heads)):
        words = f"heads {heads.tolist()}, not {a.key_heads.tolist()}"
        yield (
            f"the query heads are paired with the key and value {words}",
            replace(a, key_heads=heads, value_heads=heads),
        )
        yield f"the query heads are paired with the key {words}", replace(a, key_heads=heads)
        yield f"the query heads are paired with the value {words}", replace(a, value_heads=heads)
    for split in (_heads_as_tokens, _tokens_as_heads):
        words = "are read with the axes of heads and tokens in the other order"
        yield f"the operands {words}", replace(a, query=split(a.query), key=split(a.key), value=split(a.value))
        yield f"the keys and values {words}", replace(a, key=split(a.key), value=split(a.value))
    if a.key.shape == a.value.shape:
        yield "the keys and the values are swapped", replace(a, key=a.value, value=a.key)


def _of_visible_keys(a: AttentionSteps) -> Variants:
    first, last = np.zeros(1, int), np.array([a.keys - a.query.shape[2]])
    if a.diagonal is None:
        yield from (("a causal mask is added", replace(a, diagonal=diagonal)) for diagonal in (first, last))
    else:
        yield "the causal mask is left out", replace(a, diagonal=None)
        yield "the causal mask starts at the first key, as if there were no earlier ones", replace(a, diagonal=first)
        yield "the causal mask ends at the last key, and should start at the first", replace(a, diagonal=last)
        yield "the causal mask lets each token see the next one", replace(a, diagonal=a.diagonal + 1)
        yield "the causal mask hides each token from itself", replace(a, diagonal=a.diagonal - 1)
    if a.window:
        yield "the sliding window is ignored", replace(a, window=0)
        for window in (a.window + 1, a.window - 1):
            yield f"the sliding window holds {window} keys, not {a.window}", replace(a, window=window)
    if a.lengths is not None:
        yield "the lengths of the sequences are ignored", replace(a, lengths=None)
        yield "the first sequence's length is used for all", replace(a, lengths=a.lengths[:1])
        for shift in (1, -1):
            yield f"the lengths of the sequences are off by {shift}", replace(a, lengths=a.lengths + shift)
    if a.cache and a.past.any():
        new = np.arange(a.keys) >= a.past.reshape(-1, 1, 1, 1)
        yield "the cached keys are ignored", replace(a, mask=added(new) + (0 if a.mask is None else added(a.mask)))
        yield "the cache holds zeros", replace(a, cache=(0 * a.cache[0], 0 * a.cache[1]))
        yield "the first item's cache is used for all", replace(a, cache=(_first(a.cache[0]), _first(a.cache[1])))


def _of_mask(a: AttentionSteps) -> Variants:
    if (mask := a.mask) is None:
        return
    yield "the mask is ignored", replace(a, mask=None)
    if mask.dtype == bool:
        yield "the mask is inverted", replace(a, mask=~mask)
        yield "the boolean mask is added to the scores as 0 and 1", replace(a, mask=mask.astype(np.float32))
        lengths = mask[:, 0, -1].sum(-1)
        yield "the mask is taken for padding at the end", replace(a, mask=None, lengths=lengths)
    else:
        yield "the mask is scaled with the scores", replace(a, mask=mask * a.scale)
        yield "the mask is added twice", replace(a, mask=2 * mask)
        yield from (("the mask is read as boolean", replace(a, mask=kept)) for kept in (mask != 0, mask == 0))
    for axis, noun in enumerate(("item of the batch", "head", "query")):
        yield f"the mask of the first {noun} is used for all", replace(a, mask=mask.take([0], axis))
    batch, heads = a.query.shape[:2]
    item, head = np.indices((batch, heads))
    planes = mask.reshape(-1, *mask.shape[2:])
    for words, index in {
        "head": head,
        "item of the batch": item,
        "item and head together": item * heads + head,
    }.items():
        yield (
            f"the mask is broadcast wrongly: it is chosen by the {words}",
            replace(a, mask=planes[index % len(planes)]),
        )
    if mask.shape[2] == mask.shape[3] or mask.shape[2] == 1:
        yield "the mask is transposed", replace(a, mask=mask.swapaxes(2, 3))


def _of_scores(a: AttentionSteps) -> Variants:
    _, heads, _, size = a.query.shape
    for scale in dict.fromkeys((1, size**-0.5, 1 / size, (heads * size) ** -0.5, a.scale**2, abs(a.scale) ** 0.5)):
        yield f"the scores are scaled by {scale:.4g}, not {a.scale:.4g}", replace(a, scale=scale)
    if a.softcap:
        yield "the softcap is ignored", replace(a, softcap=0)
        words = f"the softcap comes {'before' if a.caps_mask else 'after'} the mask"
        yield words, replace(a, caps_mask=not a.caps_mask)
    if a.sink is not None:
        yield "the softmax lacks its sink", replace(a, sink=None)
    yield "the softmax runs over the queries, and not the keys", replace(a, softmax_axis=2, sink=None)


def _first(x: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x[:1], x.shape)


def _operators(injector: FaultInjector) -> Iterator[tuple[NodeProto, AttentionSteps, Replay]]:
    """Yield each operator whose steps give the CPU's result, with those, and the function that replays others."""
    for node in injector.nodes(*SPELLINGS):
        if steps := _checked_steps(injector, node):
            yield node, steps, partial(_replayed, injector, node)


def _checked_steps(injector: FaultInjector, node: NodeProto) -> AttentionSteps | None:
    result = injector.output(node).astype(np.float32)
    try:
        steps = spelled_out(injector, node)
        if steps.query[..., 0].size * steps.keys > MAX_SCORES:
            return None
        forms = steps, replace(steps, caps_mask=True)  # ONNX Runtime has had both orders
        errors = [np.mean((_output(form, result.ndim) - result) ** 2) for form in forms]
    except (ValueError, IndexError, TypeError, ZeroDivisionError) as error:
        log_ignored(error, "This form of attention cannot be spelled out, so it is not searched")
        return None
    return forms[np.argmin(errors)] if min(errors) <= NOISY_PROOF_RESIDUE * result.var() else None


def _replayed(injector: FaultInjector, node: NodeProto, steps: AttentionSteps) -> np.ndarray | None:
    try:
        return injector.with_tensor(node.output[0], _output(steps, injector.output(node).ndim))
    except ValueError as error:
        log_ignored(error, "The changed steps do not fit the shapes, so that cause is skipped")
        return None


def _output(steps: AttentionSteps, rank: int) -> np.ndarray:
    return steps.output() if rank == 4 else joined_heads(steps.output())


def _with_scale(replay: Replay, steps: AttentionSteps, scale: np.ndarray) -> np.ndarray | None:
    return replay(replace(steps, scale=float(scale)))


def _heads_as_tokens(x: np.ndarray) -> np.ndarray:
    return joined_heads(x).reshape(x.shape)


def _tokens_as_heads(x: np.ndarray) -> np.ndarray:
    return x.reshape(x.swapaxes(1, 2).shape).swapaxes(1, 2)
