"""Models of random sizes, each with a fault inside one operator, named `op`. The labels are model-labelled.

A case takes a seed, and returns the model, its feed and a simulated device. The device is ONNX Runtime on an edited
model, so it shares no arithmetic with the search for causes.
"""

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from tests import build, fakes
from tests.diagnose.places.moves import MOVES

MICROSOFT = {"domain": "com.microsoft"}


def pair(make, fault):
    """The case of `make(net, None)`, on a device that runs `make(net, fault)`."""

    def case(seed):
        (model, feed), (wrong, _) = (finished(make, seed, which) for which in (None, fault))

        def device(given, inputs):
            edited = type(wrong).FromString(wrong.SerializeToString())
            edited.graph.ClearField("output")
            edited.graph.output.extend(given.graph.output)
            return fakes.plain(edited, inputs)

        return model, feed, device

    return case


def finished(make, seed, fault):
    net = build.Net(seed, opset=23)
    net.Tanh("out", net.Mul("halved", make(net, fault), 0.5))
    model, feed = net.done()
    model.graph.output.append(helper.make_tensor_value_info("out", TensorProto.FLOAT, None))
    return model, feed


def size(net, *options):
    return int(net.rng.choice(options))


def fed(net, name, *shape):
    """A tensor that a layer computes, so that the operator does not read the model's input."""
    return net.Neg(name, net.input(f"{name}_in", net.normal(*shape)))


def packed(codes):
    codes = np.pad(codes, [(0, 0), (0, codes.shape[1] % 2)]).astype(np.uint8)
    return codes[:, ::2] | codes[:, 1::2] << 4


def int4(has_zeros):
    def make(net, fault):
        block, blocks, rows = size(net, 16, 32, 64), size(net, 3, 5, 7), size(net, 10, 24, 33)
        depth = block * blocks - size(net, 4, 8)
        codes, zeros = net.rng.integers(16, size=(rows, blocks * block)), net.rng.integers(5, 11, (rows, blocks))
        scales, bias = net.rng.uniform(0.005, 0.03, (rows, blocks)).astype("f"), net.normal(rows)
        parts = {"codes": codes, "zeros": zeros if has_zeros else None, "scales": scales, "bias": bias, "depth": depth}
        parts |= fault(**parts) if fault else {}
        weights, zeros = packed(parts["codes"]).reshape(rows, blocks, -1), parts["zeros"]
        operands = weights, parts["scales"], "" if zeros is None else packed(zeros), "", parts["bias"]
        x = fed(net, "x", 1, size(net, 1, 3, 6), depth)
        return net.MatMulNBits("op", x, *operands, K=depth, N=rows, bits=4, block_size=block, **MICROSOFT)

    return make


def nibbles_swapped(x):
    even = np.pad(x, [(0, 0), (0, x.shape[1] % 2)])
    return even.reshape(len(x), -1, 2)[..., ::-1].reshape(even.shape)[:, : x.shape[1]]


def unpadded(x, used, padding):
    flat = np.pad(x, [(0, 0), (0, padding)]).ravel()
    return np.stack([flat[row * used :][: x.shape[1]] for row in range(len(x))])


def blockwise(net, fault):
    depth, units = size(net, 64, 96), size(net, 8, 20)
    codes, scales = net.rng.integers(-8, 8, (depth, units)), net.rng.uniform(0.01, 0.04, (depth // 32, units))
    codes = (fault(codes) if fault else codes).astype(ml_dtypes.int4)
    weights = net.DequantizeLinear("weights", codes, scales.astype("f"), axis=0, block_size=32)
    return net.MatMul("op", fed(net, "x", size(net, 2, 5), depth), weights)


def embedding(net, fault):
    words, width = size(net, 20, 50), size(net, 64, 96)
    codes, scales = net.rng.integers(16, size=(words, width)), net.rng.uniform(0.05, 0.2, (words, width // 32))
    ids = net.Abs("ids", net.input("given", net.rng.integers(words, size=(1, 6))))
    stored = packed(fault(codes) if fault else codes)
    return net.GatherBlockQuantized("op", stored, ids, scales.astype("f"), block_size=32, **MICROSOFT)


def reshaped_weights(net, fault):
    depth, units = size(net, 12, 20), size(net, 6, 9)
    codes, zero = net.rng.integers(-100, 100, depth * units).astype("i1"), np.int8(size(net, -9, 12))
    codes, zero = fault(codes, zero) if fault else (codes, zero)
    weights = net.Reshape("weights", net.DequantizeLinear("flat", codes, 0.004, zero), [depth, units])
    return net.MatMul("op", fed(net, "x", size(net, 3, 7), depth), weights)


def attention(is_causal=0, mask=None, softcap=0.0):
    def make(net, fault):
        batch, shared, group, tokens, past = 2, size(net, 2, 3), size(net, 2, 4), size(net, 3, 5), size(net, 2, 7)
        width, keys = size(net, 8, 16), tokens + past
        q, (k, v) = (
            fed(net, "q", batch, shared * group, tokens, width),
            (fed(net, name, batch, shared, keys, width) for name in "kv"),
        )
        kept = (net.rng.random((batch, 1, tokens, keys)) < 0.6) | (np.arange(keys) == 0)
        masks = {None: "", bool: kept, float: net.normal(batch, 1, tokens, keys, scale=2)}
        parts = {"k": k, "v": v, "mask": masks[mask], "is_causal": is_causal, "softcap": softcap}
        parts |= fault(net, group=group, tokens=tokens, keys=keys, **parts) if fault else {}
        return net.Attention("op", q, parts.pop("k"), parts.pop("v"), parts.pop("mask"), **parts)

    return make


def heads_in_turn(net, k, v, group, **_):
    return {name: net.Concat(f"{name}_tiled", *[x] * group, axis=1) for name, x in {"k": k, "v": v}.items()}


def causal_from(shift):
    def fault(net, tokens, keys, **_):
        return {"is_causal": 0, "mask": np.tri(tokens, keys, keys - tokens if shift is None else shift, bool)}

    return fault


def tables(net, half):
    angles = np.arange(32)[:, None] * size(net, 100, 10000) ** -(np.arange(half) / half)
    return np.cos(angles).astype("f"), np.sin(angles).astype("f")


def grouped(net, fault):
    shared, group, tokens, past, width = size(net, 1, 2), size(net, 2, 3), size(net, 1, 4), size(net, 5, 9), 16
    q, k, v = (
        fed(net, n, 1, tokens, heads * width) for n, heads in zip("qkv", (shared * group, shared, shared), strict=True)
    )
    cache = [fed(net, name, 1, shared, past, width) for name in ("past_key", "past_value")]
    parts = dict(zip(("cos", "sin"), tables(net, width // 2), strict=True), local_window_size=size(net, 3, 4))
    parts |= fault(**parts) if fault else {}
    operands = (
        q,
        k,
        v,
        *cache,
        np.int32([past + tokens - 1]),
        np.int32(past + tokens),
        parts.pop("cos"),
        parts.pop("sin"),
    )
    heads = {"num_heads": shared * group, "kv_num_heads": shared}
    return net.GroupQueryAttention(["op", "keys", "values"], *operands, do_rotary=1, **heads, **parts, **MICROSOFT)[0]


def multi_head(is_projecting):
    def make(net, fault):
        heads, tokens = size(net, 2, 4), size(net, 6, 9)
        width, kept = heads * size(net, 4, 8), np.int32(np.arange(tokens) < np.array([[tokens - 1], [3]]))
        parts = {"mask": kept} | (fault(kept) if fault else {})
        if is_projecting:
            operands = fed(net, "x", 2, tokens, width), net.normal(width, 3 * width, scale=width**-0.5)
        else:
            operands = tuple(fed(net, name, 2, tokens, width) for name in "qkv")
        add = net.Attention if is_projecting else net.MultiHeadAttention
        return add("op", *operands, net.normal(3 * width), parts.pop("mask"), num_heads=heads, **parts, **MICROSOFT)

    return make


def rotary(is_contrib):
    def make(net, fault):
        heads, tokens, width = size(net, 2, 3), size(net, 4, 5), size(net, 8, 16)
        x = fed(net, "x", *((2, tokens, heads * width) if size(net, 0, 1) else (2, heads, tokens, width)))
        parts = dict(zip(("cos", "sin"), tables(net, width // 2), strict=True), at=np.add([[3], [7]], range(tokens)))
        parts |= fault(**parts) if fault else {}
        cos, sin, at = (parts.pop(name) for name in ("cos", "sin", "at"))
        if is_contrib:
            return net.RotaryEmbedding("op", x, at, cos, sin, **parts, **MICROSOFT)
        return net.RotaryEmbedding("op", x, cos, sin, at, num_heads=heads, **parts)

    return make


def skip_norm(net, fault):
    shape = 2, size(net, 3, 5), size(net, 24, 40)
    x, skip, gain = fed(net, "x", *shape), fed(net, "skip", *shape), 1 + net.normal(shape[2], scale=0.2)
    skip = net.Mul("none", skip, 0.0) if fault == "residual" else skip
    add = net.SkipLayerNormalization if fault == "mean" else net.SkipSimplifiedLayerNormalization
    return add("op", x, skip, gain + (fault == "gain"), epsilon=1e-6, **MICROSOFT)


def feature_map(net, name="x"):
    return fed(net, name, size(net, 1, 2), size(net, 6, 10, 12), size(net, 7, 9, 12), size(net, 6, 11, 14))


def concat(net, fault):
    parts = [fed(net, f"part{at}", 1, size(net, 2, 3, 5), 6, 6) for at in range(size(net, 2, 3, 4, 6))]
    order = net.rng.permutation(len(parts))
    order = order[::-1] if (np.diff(order) > 0).all() else order
    return net.Concat("op", *([parts[at] for at in order] if fault else parts), axis=1)


def pad(net, fault):
    before, after = [size(net, 1, 2, 3), size(net, 0, 2)], [size(net, 0, 1), size(net, 1, 3)]
    shift = np.array([-1, size(net, 0, 1)]) * bool(fault)
    return net.Pad("op", feature_map(net), [0, 0, *(before + shift), 0, 0, *(after - shift)])


def strided_conv(net, fault):
    side = size(net, 8, 12)
    x, weights = fed(net, "x", 1, 4, side, side), net.normal(size(net, 5, 8), 4, 3, 3, scale=0.2)
    if not fault:
        return net.Conv("op", x, weights, pads=[1] * 4, strides=[2, 2])
    return net.Slice("op", net.Conv("dense", x, weights, pads=[1] * 4), [0, 0], [side // 2] * 2, [2, 3])


def strided_slice(net, fault):
    count, step = size(net, 4, 7), size(net, 2, 3)
    x = fed(net, "x", 1, 3, 5, count * step)
    return net.Slice("op", x, [0], [count if fault else count * step], [3], [1 if fault else step])


def moved(change):
    def case(seed):
        net = build.Net(seed)
        x = feature_map(net)
        y = net.Relu("op", net.conv("conv", x, *[net.feed["x_in"].shape[1]] * 2))
        return *net.done(net.Tanh("out", y)), fakes.faulty({"op": lambda x: np.ascontiguousarray(change(x))})

    return case


ROTATIONS = {
    "neighbours": lambda **_: {"interleaved": 1},
    "other way": lambda sin, **_: {"sin": -sin},
    "from 0": lambda at, **_: {"at": at - at[:, :1]},
    "1 too high": lambda at, **_: {"at": at + 1},
    "first item": lambda at, **_: {"at": at[[0, 0]]},
}
# By name: the cause, some words of the evidence, and the case.
INNER_FAULTS = {
    "int4 without its default zero": (
        "zero-point",
        "taken as 0, not 8",
        pair(int4(False), lambda scales, **_: {"zeros": np.zeros(scales.shape, int)}),
    ),
    "int4 zeros ignored": ("zero-point", "taken as 8", pair(int4(True), lambda **_: {"zeros": None})),
    "int4 zeros of GPTQ": ("zero-point", "off by 1", pair(int4(True), lambda zeros, **_: {"zeros": zeros + 1})),
    "int4 nibbles": ("packing", "high bits", pair(int4(True), lambda codes, **_: {"codes": nibbles_swapped(codes)})),
    "int4 zeros' nibbles": (
        "packing",
        "zero points are",
        pair(int4(True), lambda zeros, **_: {"zeros": nibbles_swapped(zeros)}),
    ),
    "int4 signed": ("packing", "signed", pair(int4(False), lambda codes, **_: {"codes": codes ^ 8})),
    "int4 row stride": (
        "packing",
        "stride",
        pair(int4(False), lambda codes, depth, **_: {"codes": unpadded(codes, depth, 0)}),
    ),
    "int4 zeros' stride": (
        "packing",
        "stride",
        pair(int4(True), lambda zeros, **_: {"zeros": unpadded(zeros, zeros.shape[1], 1)}),
    ),
    "int4 scales transposed": (
        "packing",
        "transposed",
        pair(int4(True), lambda scales, **_: {"scales": scales.T.reshape(scales.shape)}),
    ),
    "int4 last block": (
        "tail",
        "left out",
        pair(int4(True), lambda scales, **_: {"scales": np.pad(scales[:, :-1], [(0, 0), (0, 1)])}),
    ),
    "int4 bias": ("missing-bias", "bias", pair(int4(False), lambda bias, **_: {"bias": 0 * bias})),
    "dequantized nibbles": ("packing", "high bits", pair(blockwise, nibbles_swapped)),
    "embedding's nibbles": ("packing", "high bits", pair(embedding, nibbles_swapped)),
    "weights clamped": ("activation", "weights", pair(reshaped_weights, lambda x, zero: (np.maximum(x, zero), zero))),
    "weights' zero": ("zero-point", "weights", pair(reshaped_weights, lambda x, zero: (x, 0 * zero))),
    "heads in turn": ("attention", "paired", pair(attention(), heads_in_turn)),
    "causal from the end": ("attention", "ends at the last key", pair(attention(1), causal_from(None))),
    "causal off by one": ("attention", "next one", pair(attention(1), causal_from(1))),
    "mask ignored": ("attention", "ignored", pair(attention(mask=float), lambda *_, **__: {"mask": ""})),
    "mask of the first item": (
        "attention",
        "first item",
        pair(attention(mask=bool), lambda _, mask, **__: {"mask": mask[:1]}),
    ),
    "mask as numbers": (
        "attention",
        "0 and 1",
        pair(attention(mask=bool), lambda _, mask, **__: {"mask": mask.astype("f")}),
    ),
    "scores' scale": ("attention", "scaled by 0.43", pair(attention(), lambda *_, **__: {"scale": 0.43})),
    "softcap ignored": ("attribute", "softcap", pair(attention(softcap=2.0), lambda *_, **__: {"softcap": 0.0})),
    "window too long": (
        "attention",
        "window",
        pair(grouped, lambda local_window_size, **_: {"local_window_size": local_window_size + 1}),
    ),
    "fused rotation's pairs": ("rotary", "neighbours", pair(grouped, lambda **_: {"rotary_interleaved": 1})),
    "fused rotation's sign": ("rotary", "other way", pair(grouped, ROTATIONS["other way"])),
    "padding ignored": ("attention", "ignored", pair(multi_head(False), lambda _: {"mask": ""})),
    "padding of the first item": ("attention", "first item", pair(multi_head(True), lambda x: {"mask": x[[0, 0]]})),
    "causal added": ("attention", "causal", pair(multi_head(True), lambda _: {"unidirectional": 1})),
    **{f"rotation {words}": ("rotary", words, pair(rotary(True), fault)) for words, fault in ROTATIONS.items()},
    "standard rotation": ("rotary", "from 0", pair(rotary(False), ROTATIONS["from 0"])),
    **{f"norm's {words}": ("normalization", words, pair(skip_norm, words)) for words in ("residual", "mean", "gain")},
    "concat": ("layout", "order", pair(concat, True)),
    "pad": ("padding", "pad", pair(pad, True)),
    "conv's stride": ("attribute", "strides of [1, 1]", pair(strided_conv, True)),
    "slice's step": ("attribute", "strides of [1]", pair(strided_slice, True)),
    **{name: ("layout", words, moved(change)) for name, (words, change) in MOVES.items()},
}
