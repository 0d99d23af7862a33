"""Completes a prompt to the first feed of a language model: its mask, its positions and its empty caches."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from onnx import helper

from .._core.errors import WorkbenchError
from .._model import ops
from .._model.graph import Graph
from .._model.types import dimensions

USES_CACHE = "use_cache_branch"


class Prompts:
    """The inputs of a model with the usual names. `caches` are those that hold its keys, values and other state."""

    def __init__(self, graph: Graph) -> None:
        self._graph, prefix = graph, "decoder_" if "decoder_input_ids" in graph.inputs else ""
        self.ids, self.mask = f"{prefix}input_ids", f"{prefix}attention_mask"
        self.caches = [name for name in graph.inputs if name.startswith("past")]

    @property
    def filled(self) -> set[str]:
        """The inputs that `completed` can fill in."""
        return {self.mask, "position_ids", "cache_position", USES_CACHE, *self.caches}

    def completed(self, given: Any) -> dict[str, Any]:
        """Return the first feed. What the user left out is that of a prompt with nothing before it."""
        feed = dict(given) if isinstance(given, Mapping) else {self.ids: given}
        if len(shape := np.shape(feed.get(self.ids, ()))) != 2:
            raise WorkbenchError(
                f"The model needs its prompt as a text or as {self.ids!r}, in the shape [batch, tokens]."
            )
        mask = np.asarray(feed.get(self.mask, np.ones(shape)))
        usual = {
            self.mask: mask,
            "position_ids": np.maximum(mask.cumsum(-1) - 1, 0)[..., -shape[1] :],
            "cache_position": np.arange(mask.shape[-1])[-shape[1] :],
            USES_CACHE: np.array([False]),
            **{name: self._empty(name, shape[0]) for name in self.caches if name not in feed},
        }
        return {name: self.typed(name, x) for name, x in usual.items() if name in self._graph.inputs} | feed

    def if_bare(self, given: Any) -> Any:
        """Complete a sample of a model with caches if it has none, and return any other as it is."""
        is_bare = isinstance(given, np.ndarray) or (isinstance(given, Mapping) and given.keys().isdisjoint(self.caches))
        return self.completed(given) if is_bare and self.caches and self.ids in self._graph.inputs else given

    def typed(self, name: str, x: np.ndarray) -> np.ndarray:
        return x.astype(helper.tensor_dtype_to_np_dtype(self._graph.inputs[name].type.tensor_type.elem_type))

    def _empty(self, name: str, batch: int) -> np.ndarray:
        return np.zeros([batch if size is None else size for size in self._shapes[name]])

    @cached_property
    def _shapes(self) -> dict[str, list[int | None]]:
        """The shape of each cache before the first token, with None for the batch.

        Its free axes are the batch, the tokens and the size of a head, in that order, and it may lack any of them.
        """
        shapes, batch = {}, (dimensions(self._graph.inputs[self.ids].type) or ["?"])[0]
        for name in self.caches:
            dims: list[Any] = dimensions(self._graph.inputs[name].type) or []
            free = [axis for axis, size in enumerate(dims) if not isinstance(size, int)]
            if free and (
                free[0] == 0 or (not isinstance(batch, int) and (dims[free[0]] == batch != "?" or free[0] == 1))
            ):
                dims[free.pop(0)] = None
            sizes = {axis: self._size(name, axis) for axis in free} if len(free) > 1 else dict.fromkeys(free)
            if len(unknown := [axis for axis in free if sizes[axis] is None]) > 1:
                raise WorkbenchError(
                    f"The model does not state the size of axis {unknown[-1]} of {name!r}. Pass that input."
                )
            shapes[name] = [sizes[axis] or 0 if axis in sizes else size for axis, size in enumerate(dims)]
        return shapes

    def _size(self, cache: str, axis: int) -> int | None:
        """Return the size of a cache's axis if the new keys or values show it. The axis of the tokens has none."""
        graph, rank = self._graph, len(self._graph.inputs[cache].type.tensor_type.shape.dim)
        for node in graph.consumers[cache]:
            new = next((graph.types.get(name) for name in node.input if name != cache), None)
            dims = (dimensions(new) if new else None) or ["?"]
            if node.op_type == "Concat" and len(dims) == rank and axis != ops.attribute(node, "axis") % rank:
                return size if isinstance(size := dims[axis], int) else None
            heads = ops.attribute(node, "num_heads") or ops.attribute(node, "q_num_heads")
            if heads and axis == rank - 1 and isinstance(dims[-1], int):
                is_packed = node.op_type == "GroupQueryAttention" and not node.input[1]
                heads += 2 * ops.attribute(node, "kv_num_heads") if is_packed else 0
                return dims[-1] // heads if len(dims) == 3 else dims[-1]
        return None
