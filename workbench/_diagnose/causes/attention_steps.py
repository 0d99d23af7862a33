"""Spells out the fused attention operators in one form, whose steps can each be changed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto

from ..._model import ops
from .fault_injector import FaultInjector
from .rotary import Rotation, split_heads


@dataclass(frozen=True)
class AttentionSteps:
    """The operands of attention, as [batch, heads, tokens, size], and how they are combined.

    The new keys go into the cache at `past`, which has a number for each item of the batch, as `lengths` and
    `diagonal` do. Query i sees the keys up to i + `diagonal`, and the last `window` of those. `key_heads` and
    `value_heads` say which head each query head reads. `mask` is added to the scores, or says which are kept.
    """

    query: np.ndarray
    key: np.ndarray
    value: np.ndarray
    cache: tuple[np.ndarray, np.ndarray] | None
    past: np.ndarray
    scale: float
    key_heads: np.ndarray
    value_heads: np.ndarray
    mask: np.ndarray | None = None
    lengths: np.ndarray | None = None
    diagonal: np.ndarray | None = None
    window: int = 0
    softcap: float = 0.0
    caps_mask: bool = False  # the softcap comes after the mask
    sink: np.ndarray | None = None  # a score for each head that takes part in the softmax, and has no value
    query_rotation: Rotation | None = None
    key_rotation: Rotation | None = None
    softmax_axis: int = -1

    def output(self) -> np.ndarray:
        """Return the result, as [batch, heads, tokens, size]."""
        query = self.query_rotation.applied(self.query) if self.query_rotation else self.query
        key, value = self.key_rotation.applied(self.key) if self.key_rotation else self.key, self.value
        if self.cache:
            key, value = self._appended(self.cache[0], key), self._appended(self.cache[1], value)
        scores = query @ key[:, self.key_heads].swapaxes(2, 3) * np.float32(self.scale)
        bias = self._bias(*scores.shape[2:])
        scores = self._capped(scores + bias) if self.caps_mask else self._capped(scores) + bias
        top = np.nan_to_num(scores.max(self.softmax_axis, keepdims=True), neginf=0)
        total = (weights := np.exp(scores - top)).sum(self.softmax_axis, keepdims=True)
        total = total + (0 if self.sink is None else np.exp(self.sink.reshape(-1, 1, 1) - top))
        return np.nan_to_num(weights / total) @ value[:, self.value_heads]

    @property
    def keys(self) -> int:
        """The number of keys, with those of the cache."""
        return self.key.shape[2] + int(self.past.max())

    def _appended(self, cache: np.ndarray, new: np.ndarray) -> np.ndarray:
        whole = np.zeros((*new.shape[:2], self.keys, new.shape[3]), np.float32)
        for item, past in enumerate(np.broadcast_to(self.past, len(new))):
            whole[item, :, :past], whole[item, :, past : past + new.shape[2]] = cache[item, :, :past], new[item]
        return whole

    def _capped(self, scores: np.ndarray) -> np.ndarray:
        return self.softcap * np.tanh(scores / self.softcap) if self.softcap else scores

    def _bias(self, queries: int, keys: int) -> np.ndarray:
        at, seen = np.arange(keys), np.ones((queries, keys), bool)
        if self.lengths is not None:
            seen = seen & (at < self.lengths.reshape(-1, 1, 1, 1))
        if self.diagonal is not None:
            last = np.arange(queries)[:, None] + self.diagonal.reshape(-1, 1, 1, 1)
            seen = seen & (at <= last) & (at > last - self.window if self.window else True)
        if self.mask is None:
            return added(seen)
        mask = added(self.mask[..., :keys])
        missing = keys - mask.shape[3] if mask.shape[3] > 1 else 0
        return added(seen) + np.pad(mask, [(0, 0)] * 3 + [(0, missing)], constant_values=-np.inf)


def added(mask: np.ndarray) -> np.ndarray:
    """Return a mask as the numbers that are added to the scores."""
    return (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask).astype(np.float32)


def _steps(
    node: NodeProto, operands: list[np.ndarray], heads: tuple[int, int], cache: list, **own: Any
) -> AttentionSteps:
    """Return the steps with what all operators have in common."""
    counts = heads[0], heads[1], heads[1]
    query, key, value = (split_heads(x, count).astype(np.float32) for x, count in zip(operands, counts, strict=True))
    pairs = np.arange(query.shape[1]) // (query.shape[1] // key.shape[1])
    past = own.pop("past", np.array([0 if cache[0] is None else cache[0].shape[2]]))
    if (mask := own.pop("mask", None)) is not None:
        mask = mask.reshape((1,) * (4 - mask.ndim) + mask.shape)
    own["diagonal"] = own.get("diagonal", past) if own.pop("is_causal") else None
    scale = ops.attribute(node, "scale") or query.shape[3] ** -0.5
    kept = None if cache[0] is None else (cache[0], cache[1])
    softcap = ops.attribute(node, "softcap", 0.0)
    return AttentionSteps(query, key, value, kept, past, scale, pairs, pairs, mask, softcap=softcap, **own)


def _standard(node: NodeProto, given: Callable) -> AttentionSteps:
    operands, lengths = [given(at) for at in range(3)], given(6)
    heads = ops.attribute(node, "q_num_heads"), ops.attribute(node, "kv_num_heads")
    own = {} if lengths is None else {"lengths": lengths, "diagonal": lengths - operands[0].shape[-2]}
    own |= {"is_causal": ops.attribute(node, "is_causal"), "window": ops.attribute(node, "left_window_size", -1) + 1}
    return _steps(node, operands, heads, [given(4), given(5)], mask=given(3), **own)


def _grouped(node: NodeProto, given: Callable) -> AttentionSteps:
    heads, operands = (ops.attribute(node, "num_heads"), ops.attribute(node, "kv_num_heads")), [*map(given, range(3))]
    if operands[1] is None:
        size = operands[0].shape[2] // (heads[0] + 2 * heads[1])
        operands = np.split(operands[0], [size * heads[0], size * sum(heads)], 2)
    lengths, tokens = given(5).ravel() + 1, operands[0].shape[1]
    past = np.maximum(lengths - tokens, 0)
    own = {"past": past, "lengths": lengths, "window": max(ops.attribute(node, "local_window_size", 0), 0)}
    if ops.attribute(node, "do_rotary"):
        positions = past[:, None] + np.arange(tokens) if given(9) is None else given(9)
        rotation = Rotation(given(7), given(8), positions, bool(ops.attribute(node, "rotary_interleaved")))
        own |= {"query_rotation": rotation, "key_rotation": rotation}
    sink = np.zeros(1) if given(11) is None and ops.attribute(node, "smooth_softmax") == 1 else given(11)
    is_causal = ops.attribute(node, "causal", 1)
    return _steps(node, operands, heads, [given(3), given(4)], mask=given(10), sink=sink, is_causal=is_causal, **own)


def _multi_head(node: NodeProto, given: Callable) -> AttentionSteps:
    operands = [given(at) for at in range(3)]
    if given(3) is not None:
        biases = np.split(given(3), [operands[0].shape[2], 2 * operands[0].shape[2]])
        operands = [x + bias if x.ndim == 3 else x for x, bias in zip(operands, biases, strict=True)]
    return _with_padding(node, operands, [given(6), given(7)], given(4), given(5))


def _projecting(node: NodeProto, given: Callable) -> AttentionSteps:
    projected = given(0).astype(np.float32) @ given(1) + (0 if given(2) is None else given(2))
    sizes = ops.attribute(node, "qkv_hidden_sizes")
    operands = np.split(projected, np.cumsum(sizes[:2]) if sizes else 3, 2)
    return _with_padding(node, operands, [None] if given(4) is None else list(given(4)), given(3), given(5))


def _with_padding(
    node: NodeProto, operands: list[np.ndarray], cache: list, padding: np.ndarray | None, bias: np.ndarray | None
) -> AttentionSteps:
    """Return the steps of an operator whose padding is given as lengths, or as 1 for each key that counts."""
    lengths, mask = padding if padding is not None and padding.ndim == 1 else None, bias
    if padding is not None and lengths is None:
        kept = padding.reshape(len(padding), 1, -1, padding.shape[-1]) > 0
        mask = kept if bias is None else added(kept) + bias
    heads, is_causal = (ops.attribute(node, "num_heads"),) * 2, ops.attribute(node, "unidirectional")
    return _steps(node, operands, heads, cache, mask=mask, lengths=lengths, is_causal=is_causal)


SPELLINGS = {"Attention": _standard, "GroupQueryAttention": _grouped, "MultiHeadAttention": _multi_head}


def spelled_out(injector: FaultInjector, node: NodeProto) -> AttentionSteps:
    """Return a node's steps. Rare options are left out, so the caller must check that they give its output."""
    is_projecting = node.op_type == "Attention" and node.domain == "com.microsoft"
    return (_projecting if is_projecting else SPELLINGS[node.op_type])(node, partial(injector.input, node))
