"""The fused operators of language models, in ONNX's own domain and in ONNX Runtime's."""

from typing import Any

import numpy as np

from .. import values
from ..onnx_sketch import CONTRIB, OnnxSketch, operators
from .elementwise import HALF_AND_SINGLE

SCORES = (values.NORMAL, values.NORMAL, values.TIED)


def _heads(s: OnnxSketch, is_grouped: bool = True) -> tuple[int, ...]:
    """Choose the batch size, the numbers of heads for queries and for keys, a head's size, and the new tokens."""
    s.data(SCORES)
    shared = s.pick("the number of heads for keys", [1, 2, 3])
    heads = shared * (s.pick("the number of query heads for each", [1, 2, 4]) if is_grouped else 1)
    size = s.pick("the head size", [8, 16, 16, 32, 64, 80])
    return s.pick("the batch size", [1, 1, 2]), heads, shared, size, s.size("the number of new tokens", 33)


def attention(s: OnnxSketch) -> None:
    batch, heads, shared, size, new = _heads(s)
    past = s.size("the number of past tokens", 33) if s.given("past_key", 3) else 0
    is_causal = s.attribute("is_causal", [1])
    keys = new if is_causal or not s.flag("the keys are more than the queries", 3) else new + 3
    attributes: dict[str, Any] = {"is_causal": is_causal, "scale": s.attribute("scale", [0.125, 0.5])}
    attributes["softcap"] = s.attribute("softcap", [0.0, 1.0, 5.0])
    shapes = {"Q": [batch, heads, new, size], "K": [batch, shared, keys, size], "V": [batch, shared, keys, size]}
    if s.flag("the heads are in one axis"):
        shapes = {name: [b, t, h * d] for name, (b, h, t, d) in shapes.items()}
        attributes |= {"q_num_heads": heads, "kv_num_heads": shared}
    inputs, mask = [*map(s.input, shapes, shapes.values()), ""], s.pick("the mask", ["none", "boolean", "added"])
    if mask != "none":
        shape = [batch, 1] * s.flag("the mask is one for each item") + [new, past + keys]
        keep = s.rng("mask").random(shape) < 0.7
        keep[..., 0] = True
        inputs[-1] = s.add("attn_mask", keep if mask == "boolean" else np.where(keep, 0, -4).astype(s.dtype))
    inputs += [s.input(name, [batch, shared, past, size]) for name in ("past_key", "past_value") if past]
    s.apply(*inputs, outputs=3 if past else 1, **attributes)


def group_query_attention(s: OnnxSketch) -> None:
    batch, heads, shared, size, new = _heads(s)
    past = s.size("the number of past tokens", 33) if s.given("past_key") else 0
    batch = 1 if past and new > 1 else batch  # the operator allows no more
    attributes: dict[str, Any] = {"num_heads": heads, "kv_num_heads": shared}
    for name, options in ("scale", [0.125, 0.5]), ("softcap", [1.0, 5.0]), ("local_window_size", [-1, 2, 5]):
        attributes[name] = s.attribute(name, options)
    if s.flag("the queries, keys and values are packed", 4):
        inputs = [s.input("query", [batch, new, (heads + 2 * shared) * size]), "", ""]
    else:
        inputs = [s.input(n, [batch, new, h * size]) for n, h in (("query", heads), ("key", shared), ("value", shared))]
    inputs += [s.input(name, [batch, shared, past, size]) if past else "" for name in ("past_key", "past_value")]
    inputs += [s.add("seqlens_k", np.full(batch, past + new - 1, np.int32))]
    inputs += [s.add("total_sequence_length", np.array(past + new, np.int32))]
    if size % 16 == 0 and s.attribute("do_rotary", [1]):
        attributes |= {"do_rotary": 1, "rotary_interleaved": s.attribute("rotary_interleaved", [1])}
        inputs += _angles(s, [past + new + 2, size // 2])
    s.apply(*inputs, outputs=3, **attributes)


def multi_head_attention(s: OnnxSketch) -> None:
    batch, heads, _, size, new = _heads(s, is_grouped=False)
    is_causal = s.attribute("unidirectional", [1])
    keys = new if is_causal else s.size("the number of keys", 33)
    inputs = [s.input(n, [batch, t, heads * size]) for n, t in (("query", new), ("key", keys), ("value", keys))]
    inputs += [s.weights("bias", [3 * heads * size]) if s.given("bias") else "", ""]
    inputs += [s.input("attention_bias", [batch, heads, new, keys]) if s.given("attention_bias", 3) else ""]
    s.apply(*inputs, num_heads=heads, unidirectional=is_causal, scale=s.attribute("scale", [0.125, 0.5]))


def _angles(s: OnnxSketch, shape: list[int]) -> list[str]:
    angles = s.rng("angles").uniform(-3, 3, shape)
    return [s.constant("cos_cache", np.cos(angles)), s.constant("sin_cache", np.sin(angles))]


def rotary(s: OnnxSketch) -> None:
    batch, heads, _, size, new = _heads(s, is_grouped=False)
    is_flat, part = s.flag("the heads are in one axis"), size // 2 if s.flag("only half of a head is turned", 3) else 0
    x = s.input("X", [batch, new, heads * size] if is_flat else [batch, heads, new, size])
    attributes: dict[str, Any] = {"num_heads": heads if is_flat or part else None, "rotary_embedding_dim": part or None}
    is_contrib = s.op.startswith(CONTRIB)
    if not is_contrib and not s.given("position_ids"):
        return s.apply(x, *_angles(s, [batch, new, (part or size) // 2]), **attributes)
    positions = s.add("position_ids", s.rng("positions").integers(new + 5, size=[batch, new]))
    caches = _angles(s, [new + 5, (part or size) // 2])
    inputs = [x, positions, *caches] if is_contrib else [x, *caches, positions]
    s.apply(*inputs, interleaved=s.attribute("interleaved", [0, 1]), **attributes)


def low_bit_product(s: OnnxSketch) -> None:
    s.data(SCORES)
    block, bits = s.pick("`block_size`", [32, 16, 64, 128]), s.pick("`bits`", [4, 4, 8])
    rows, count, n = s.chooser.sizes(["the number of rows M", "the number of blocks", "`N`"], 2000)
    k = count * block - s.pick("the number of values that the last block lacks", [0, 0, 0, 8, 3])
    x = s.input("A", [*[1] * s.flag("`A` is a batch"), rows, k])
    inputs = [x, s.constant("B", s.rng("B").integers(256, size=[n, count, block * bits // 8]), np.uint8)]
    inputs.append(s.constant("scales", s.rng("scales").uniform(0.5, 2, [n, count]) / 2**bits / k**0.5))
    zeros = s.rng("zeros").integers(256, size=[n, -(-count * bits // 8)])
    inputs += [s.constant("zero_points", zeros, np.uint8) if s.given("zero_points") else "", ""]
    inputs.append(s.constant("bias", s.rng("bias").standard_normal(n)) if s.given("bias", 4) else "")
    s.apply(*inputs, K=k, N=n, bits=bits, block_size=block)


def cache_update(s: OnnxSketch) -> None:
    s.data([values.NORMAL])
    batch, heads, size = s.shape([3], 200)
    length = (new := s.size("the number of new tokens", 9)) + s.size("the room in the cache", 9)
    mode = s.attribute("mode", ["circular"])
    starts = s.rng("starts").integers(length if mode else length - new + 1, size=batch)
    inputs = s.input("past_cache", [batch, heads, length, size]), s.input("update", [batch, heads, new, size])
    s.apply(*inputs, s.add("write_indices", starts) if s.given("write_indices") else "", mode=mode)


SUBJECTS = [
    *operators("Attention", attention, 3, HALF_AND_SINGLE),
    *operators(f"{CONTRIB}.GroupQueryAttention", group_query_attention, 3, HALF_AND_SINGLE),
    *operators(f"{CONTRIB}.MultiHeadAttention", multi_head_attention, 2, HALF_AND_SINGLE),
    *operators(f"RotaryEmbedding {CONTRIB}.RotaryEmbedding", rotary, 2, HALF_AND_SINGLE),
    *operators(f"{CONTRIB}.MatMulNBits", low_bit_product, 2, HALF_AND_SINGLE),
    *operators("TensorScatter", cache_update, types=HALF_AND_SINGLE),
]
