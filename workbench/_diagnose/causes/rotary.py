"""Causes in rotary position embeddings, for which there are several conventions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from onnx import NodeProto

from ..._model import ops
from .fault_injector import Candidate, FaultInjector


@dataclass(frozen=True)
class Rotation:
    """Turns pairs of each head's values from `start` on. `positions` has a row of the tables for each token."""

    cos: np.ndarray
    sin: np.ndarray
    positions: np.ndarray
    interleaved: bool
    start: int = 0

    def applied(self, x: np.ndarray) -> np.ndarray:
        """Return the turned values of [batch, heads, tokens, size]."""
        cos, sin = (table.take(self.positions, 0, mode="clip")[:, None] for table in (self.cos, self.sin))
        turned, half = x.astype(np.float32), cos.shape[-1]
        part = turned[..., self.start :][..., : 2 * half]
        a, b = (part[..., ::2], part[..., 1::2]) if self.interleaved else (part[..., :half], part[..., half:])
        a[...], b[...] = a * cos - b * sin, a * sin + b * cos
        return turned

    def variants(self, size: int) -> Iterator[tuple[str, "Rotation"]]:
        """Yield the other conventions, for heads of this size."""
        pairs = "the two halves of a head, and not neighbours" if self.interleaved else "neighbours, and not the halves"
        yield f"pairs {pairs}", replace(self, interleaved=not self.interleaved)
        yield "turns the other way", replace(self, sin=-self.sin)
        yield "has its sine and cosine swapped", replace(self, sin=self.cos, cos=self.sin)
        yield "is left out", replace(self, sin=0 * self.sin, cos=np.ones_like(self.cos))
        at, counted = self.positions, np.arange(self.positions.shape[1])[None]
        for words, positions in {
            "counts positions from 0, and ignores the given ones": counted,
            "has the positions of the first item of the batch for all": at[:1],
            "has the first token's position for all": at[:, :1] + 0 * counted,
            "counts on from the first position": at[:, :1] + counted,
            "has positions that are 1 too high": at + 1,
            "has positions that are 1 too low": at - 1,
        }.items():
            yield words, replace(self, positions=positions)
        if (width := 2 * (half := self.cos.shape[-1])) < size:
            yield f"turns the last {width} values of a head, and not the first", replace(self, start=size - width)
        if half > 1:
            narrow = replace(self, cos=self.cos[:, : half // 2], sin=self.sin[:, : half // 2])
            yield f"turns only {half // 2 * 2} of {width} values", narrow
        for stride in dict.fromkeys((width, size // 2, half // 2)):
            cos, sin = (
                x.take(np.arange(len(x))[:, None] * stride + np.arange(half), mode="clip") for x in (self.cos, self.sin)
            )
            yield f"reads its tables with a row stride of {stride}, not {half}", replace(self, cos=cos, sin=sin)


def rotary(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a RotaryEmbedding follows another convention."""
    for node in injector.nodes("RotaryEmbedding"):
        x, where = injector.input(node, 0), injector.location_text(node)
        right = _rotation(injector, node, x.shape[-2])
        count = (
            x.shape[1] if x.ndim == 4 else ops.attribute(node, "num_heads") or x.shape[2] // (2 * right.cos.shape[1])
        )
        heads = split_heads(x, count)
        for words, other in right.variants(heads.shape[-1]):
            turned = other.applied(heads)
            wrong = turned if x.ndim == 4 else joined_heads(turned)
            yield f"the rotation {words}{where}", injector.with_tensor(node.output[0], wrong)
        other_order = x.reshape(heads.shape) if x.ndim == 3 else split_heads(x.reshape(len(x), x.shape[2], -1), count)
        wrong = right.applied(other_order) if x.ndim == 3 else joined_heads(right.applied(other_order))
        words = f"the rotation takes the axes of heads and tokens for each other{where}"
        yield words, injector.with_tensor(node.output[0], wrong.reshape(x.shape))


def split_heads(x: np.ndarray, count: int) -> np.ndarray:
    """Return [batch, tokens, heads * size] as [batch, heads, tokens, size]. That shape is kept."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], count, -1).swapaxes(1, 2)


def joined_heads(x: np.ndarray) -> np.ndarray:
    """Return [batch, heads, tokens, size] as [batch, tokens, heads * size]."""
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def _rotation(injector: FaultInjector, node: NodeProto, tokens: int) -> Rotation:
    cos, sin, positions = (injector.input(node, at) for at in ((2, 3, 1) if node.domain else (1, 2, 3)))
    if positions is None:  # the tables have a row for each token
        positions = np.arange(len(cos) * tokens).reshape(-1, tokens)
    elif positions.size == 1:
        positions = positions.reshape(1, 1) + np.arange(tokens)
    half = ops.attribute(node, "rotary_embedding_dim", 0) // 2 or cos.shape[-1]
    cos, sin = (table.reshape(-1, table.shape[-1])[:, :half].astype(np.float32) for table in (cos, sin))
    return Rotation(cos, sin, positions.reshape(-1, tokens), bool(ops.attribute(node, "interleaved")))
