"""Greedy decoding, for a language model whose inputs and outputs have the usual names."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from onnx import helper

from .._core.errors import WorkbenchError, listing
from .._core.values import Value, Values, joined
from .._model.graph import Graph
from .._model.types import dimensions

USES_CACHE = "use_cache_branch"
USUAL_NAMES = (
    "Without advance=, steps= decodes greedily. For that the model needs the input 'input_ids', the output 'logits', "
    "and an output 'present…' for each input 'past_key_values…'."
)


def logits_of(outputs: Iterable[str]) -> str | None:
    """Return the name of the output that scores the next token, if there is one."""
    return min((name for name in outputs if "logits" in name.lower()), key=len, default=None)


def last_scores(logits: Value) -> np.ndarray:
    """Return the scores of the next token, as [batch, vocabulary]."""
    scores = joined(logits)
    return np.atleast_2d(scores[:, -1] if scores.ndim == 3 else scores).astype(np.float64)


class Greedy:
    """Gives each step the token with the highest score, and the keys and values of the step before."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        prefix = "decoder_" if "decoder_input_ids" in graph.inputs else ""
        self._ids, self._mask = f"{prefix}input_ids", f"{prefix}attention_mask"
        self._logits = logits_of(graph.outputs) or ""
        self._present = {name: _present(name, graph.outputs) for name in graph.inputs if name.startswith("past")}
        lost = [name for name, output in self._present.items() if not output and not _is_of_encoder(name)]
        if self._ids not in graph.inputs or not self._logits or lost:
            raise WorkbenchError(
                f"{USUAL_NAMES} It takes {listing(graph.inputs, 4)}, and gives {listing(graph.outputs, 4)}. Pass "
                "advance=, a function of one step's feed and outputs that returns the next feed."
            )

    def prompt(self, seeded: Values) -> dict[str, Value]:
        """Return the part of a made-up feed that `start` does not fill in."""
        filled = {self._mask, "position_ids", "cache_position", USES_CACHE, *self._present}
        return {name: value for name, value in seeded.items() if name not in filled}

    def start(self, given: Any) -> dict[str, Any]:
        """Return the first feed. What the user left out is that of a prompt with nothing before it."""
        feed = dict(given) if isinstance(given, Mapping) else {self._ids: given}
        if len(shape := np.shape(feed.get(self._ids, ()))) != 2:
            raise WorkbenchError(f"steps= needs the prompt as {self._ids!r}, in the shape [batch, tokens].")
        mask = np.asarray(feed.get(self._mask, np.ones(shape)))
        usual = {
            self._mask: mask,
            "position_ids": np.maximum(mask.cumsum(-1) - 1, 0)[..., -shape[1] :],
            "cache_position": np.arange(mask.shape[-1])[-shape[1] :],
            USES_CACHE: np.array([False]),
            **{name: self._empty(name, shape[0]) for name in self._present},
        }
        return {name: self._typed(name, x) for name, x in usual.items() if name in self._graph.inputs} | feed

    def __call__(self, feed: Values, outputs: Values) -> dict[str, Value]:
        token = last_scores(outputs[self._logits]).argmax(-1)[:, None]
        new = {self._ids: token, self._mask: np.ones_like(token)}
        new |= {name: joined(feed[name])[..., -1:] + 1 for name in ("position_ids", "cache_position") if name in feed}
        following = dict(feed)
        for name in new.keys() & feed.keys():  # with no keys and values, the model reads the whole text again
            grows = name == self._mask or not self._present
            following[name] = self._typed(name, np.concatenate([feed[name], new[name]], -1) if grows else new[name])
        for name, output in self._present.items():
            if output and not (_is_of_encoder(name) and joined(feed[name]).size):
                following[name] = outputs[output]
        return following | ({USES_CACHE: np.array([True])} if USES_CACHE in feed else {})

    def _typed(self, name: str, x: np.ndarray) -> np.ndarray:
        return x.astype(helper.tensor_dtype_to_np_dtype(self._graph.inputs[name].type.tensor_type.elem_type))

    def _empty(self, name: str, batch: int) -> np.ndarray:
        """Return keys or values of no token. Their last free dimension counts the tokens."""
        dims = dimensions(self._graph.inputs[name].type) or []
        free = [axis for axis, size in enumerate(dims) if not isinstance(size, int)]
        return np.zeros([size if isinstance(size, int) else batch * (at != free[-1]) for at, size in enumerate(dims)])


def _present(past: str, outputs: list[str]) -> str:
    names = (re.sub(start, "present", past) for start in ("^past_key_values", "^past"))
    return next((name for name in names if name in outputs), "")


def _is_of_encoder(past: str) -> bool:
    """Tell whether these are the keys or values of an encoder's output, which only the first step computes."""
    return "encoder" in past or "cross" in past
