"""The data set of `steps=`: each sample follows from the one before it and from that one's outputs."""

import copy
import inspect
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from .._core.errors import WorkbenchError
from .._core.values import Value, Values, same_bits
from .._model.graph import Graph
from .dataset import Dataset, InputSample
from .decoding import Greedy
from .feeds import feeds
from .images import Preprocess
from .random_inputs import SEEDED, seeded_feed
from .texts import Vocabulary

Advance: TypeAlias = Callable[..., Any]
Run: TypeAlias = Callable[[Values], Values]

ENDED = "Decoding stopped before steps= was reached, at an end-of-text token."


def check_steps(steps: Any, advance: Any) -> None:
    """Raise unless `steps=` and `advance=` are valid together."""
    if steps is None and advance is not None:
        raise WorkbenchError("advance= gives the feed of the next step. Pass the number of steps as steps= too.")
    if steps is not None and (not isinstance(steps, Integral) or isinstance(steps, bool) or int(steps) < 1):
        raise WorkbenchError(f"steps= is a count of 1 or more, not {steps!r}.")
    if advance is not None and not callable(advance):
        raise WorkbenchError(f"advance= is a function of a step's feed and outputs, not {advance!r}.")


class Steps(Dataset):
    """Up to `count` steps from each input. `following` takes them on a device's outputs.

    As a plain data set, such as for calibration, they are taken on the outputs that `on_cpu` gives. Greedy decoding
    ends when each item of the batch has given an end-of-text token.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Any,
        preprocess: Preprocess | None,
        vocabulary: Vocabulary,
        count: int,
        advance: Advance | None,
        on_cpu: Run,
    ) -> None:
        self._greedy = greedy = None if advance else Greedy(graph)
        given = inputs if inputs is not None else seeded_feed(graph, greedy.prompts.filled if greedy else ())
        start = Dataset(graph, given, preprocess, vocabulary, greedy.prompts.completed if greedy else None)
        self._starts, self._count, self._on_cpu = list(start.items()), count, on_cpu
        super().__init__(graph, [item.feed for item in self._starts], None, vocabulary)
        self._advance: Any = advance or greedy
        self._end_tokens = vocabulary.end_tokens if greedy else []
        self.is_seeded, self.notes = inputs is None, [SEEDED] if inputs is None else start.notes

    @property
    def total(self) -> int:
        """The most steps that there may be."""
        return self._count * len(self._starts)

    def items(self) -> Iterator[InputSample]:
        return self.following(self._on_cpu)

    def following(self, outputs_for: Run) -> Iterator[InputSample]:
        """Yield each step. `outputs_for` is asked for a step's outputs when the next step is wanted."""
        index = 0
        for start in self._starts:
            feed, carried, has_ended = start.feed, frozenset[str](), np.array(False)
            for step in range(self._count):
                if step:
                    outputs = outputs_for(feed)
                    feed = self._next(step, feed, outputs)
                    carried = frozenset(n for n, x in feed.items() if any(same_bits(x, y) for y in outputs.values()))
                    if self._greedy:
                        has_ended = has_ended | np.isin(self._greedy.tokens(outputs), self._end_tokens)
                if has_ended.size and has_ended.all():
                    self._note([ENDED])
                    break
                label = f"input {start.index}, step {step}" * (len(self._starts) > 1)
                yield InputSample(index, feed, label, carried=carried)
                index += 1

    def _next(self, index: int, feed: Values, outputs: Values) -> dict[str, Value]:
        is_greedy = self._greedy is not None
        source = "Greedy decoding" if is_greedy else "advance="
        way_out = "Pass advance= for this model." if is_greedy else "It returns the next feed, as a dict by name."
        try:
            wants_index = "step" in inspect.signature(self._advance).parameters
            arguments = (feed, outputs) if is_greedy else copy.deepcopy((dict(feed), dict(outputs)))  # it may edit them
            given = self._advance(*arguments, **({"step": index} if wants_index else {}))
        except Exception as error:
            raise WorkbenchError(f"{source} raised {error!r} before step {index}. {way_out}") from error
        if given is None:
            raise WorkbenchError(f"{source} returned None before step {index}. {way_out}")
        try:
            return feeds(self._graph, given)[0]
        except WorkbenchError as error:
            raise WorkbenchError(f"{source} gives no valid feed for step {index}. {error} {way_out}") from error
