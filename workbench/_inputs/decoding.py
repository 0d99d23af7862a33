"""Greedy decoding, for a language model whose inputs and outputs have the usual names."""

from collections.abc import Iterable

import numpy as np

from .._core.errors import WorkbenchError, listing
from .._core.values import Value, Values, joined
from .._model.graph import Graph
from .._model.state_outputs import present_of
from .prompts import USES_CACHE, Prompts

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
        self.prompts = Prompts(graph)
        self._ids, self._mask, self._typed = self.prompts.ids, self.prompts.mask, self.prompts.typed
        self._logits = logits_of(graph.outputs) or ""
        self._present = {name: present_of(name, graph.outputs) for name in self.prompts.caches}
        lost = [name for name, output in self._present.items() if not output and not _is_of_encoder(name)]
        if self._ids not in graph.inputs or not self._logits or lost:
            raise WorkbenchError(
                f"{USUAL_NAMES} It takes {listing(graph.inputs, 4)}, and gives {listing(graph.outputs, 4)}. Pass "
                "advance=, a function of one step's feed and outputs that returns the next feed."
            )

    def tokens(self, outputs: Values) -> np.ndarray:
        """Return the next token of each item of the batch."""
        return last_scores(outputs[self._logits]).argmax(-1)

    def __call__(self, feed: Values, outputs: Values) -> dict[str, Value]:
        token = self.tokens(outputs)[:, None]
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


def _is_of_encoder(past: str) -> bool:
    """Tell whether these are the keys or values of an encoder's output, which only the first step computes."""
    return "encoder" in past or "cross" in past
