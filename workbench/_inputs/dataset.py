"""Inputs in any form, as a stream of checked feeds."""

import os
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any

from .._core.errors import WorkbenchError, log_ignored
from .._core.memory_budget import KEPT_BYTES, MemoryBudget
from .._core.values import Value, Values
from .._io.paths import as_path
from .._model.graph import Graph
from .feeds import Complete, feeds, is_foreign, is_in_order, may_hold_several
from .folders import read_test_data, samples_in
from .images import Preprocess, as_sample, is_picture, preprocessed
from .prompts import Prompts
from .texts import Vocabulary, is_text, is_text_file, read_text

UNPREPARED = (
    "No preprocess= was given, so pictures were stretched to the model's size and scaled to [0, 1]. "
    "If the model was trained on other values, these figures mislead."
)
UNUSED_PREPROCESS = "preprocess= was not used: it is for pictures, texts and other files than those of arrays."
LABEL_LENGTH = 80


@dataclass(frozen=True)
class InputSample:
    """One checked feed, with its position in the data set. `label` is its file's name, or the start of its text.

    `intended` holds the user's inputs in whose place `feed` has those that a log was really made from.
    `carried` names the inputs of a step that hold what the device gave in the step before.
    """

    index: int
    feed: dict[str, Value]
    label: str = ""
    intended: Values = field(default_factory=dict)
    carried: frozenset[str] = frozenset()

    @property
    def given(self) -> Values:
        """The feed that the user gave."""
        return {**self.feed, **self.intended}

    @property
    def without_carried(self) -> Values:
        """The part of the feed that is the same on each run, however the device rounds."""
        return {name: value for name, value in self.feed.items() if name not in self.carried}

    @property
    def name(self) -> str:
        return f"Sample {self.index}" + (f" ({self.label})" if self.label else "")


@contextmanager
def naming(item: InputSample) -> Iterator[None]:
    """Put the sample's name into an error, unless it is the first and has no label."""
    try:
        yield
    except WorkbenchError as error:
        if item.index or item.label:
            raise WorkbenchError(f"{item.name}: {error}") from error
        raise


class Dataset:
    """The user's inputs, as an iterable of checked feeds.

    It can be iterated more than once unless `inputs` is an iterator. `notes` says what was assumed while reading.
    `complete` may add to each sample before it is checked.
    """

    is_seeded = False  # whether Workbench made the inputs up

    def __init__(
        self,
        graph: Graph,
        inputs: Any,
        preprocess: Preprocess | None,
        vocabulary: Vocabulary | None = None,
        complete: Complete | None = None,
    ) -> None:
        if preprocess is not None and not callable(preprocess):
            raise WorkbenchError(f"preprocess= is a function from a picture or a file to an array, not {preprocess!r}.")
        whole = isinstance(inputs, Mapping | str | os.PathLike) or hasattr(inputs, "__array__") or is_picture(inputs)
        whole = whole or is_in_order(graph, inputs)
        if not (whole or isinstance(inputs, Iterable)):
            raise WorkbenchError(f"Inputs are arrays, a file or a list of samples, not {type(inputs).__name__}.")
        self._graph, self._preprocess, self.vocabulary = graph, preprocess, vocabulary or Vocabulary()
        self._prompts, self._complete = Prompts(graph), complete
        self._single, self._given = whole and not self._is_folder(inputs), [inputs] if whole else inputs
        self._listing = cache(partial(samples_in, takes_texts="input_ids" in graph.inputs, takes_any=bool(preprocess)))
        self._budget, self._has_preprocessed = MemoryBudget(), False
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[dict[str, Value]]:
        return (item.feed for item in self.items())

    def items(self) -> Iterator[InputSample]:
        """Yield each sample with its index and label, or raise an error that names the bad sample."""
        index, label = 0, ""
        try:
            for given, label in self._expanded():
                for feed in self._feeds(given):
                    yield InputSample(index, feed, label)
                    index += 1
                    self._budget.trim()
                label = ""
        except WorkbenchError as error:
            raise WorkbenchError(
                str(error) if self._single else f"{InputSample(index, {}, label).name}: {error}"
            ) from error
        if not index:
            raise WorkbenchError("The inputs hold no sample. Pass at least one.")
        self._note([UNUSED_PREPROCESS] if self._preprocess and not self._has_preprocessed else [])

    def following(self, outputs_for: Callable[[Values], Values]) -> Iterator[InputSample]:
        """Yield each sample. Only steps depend on the outputs of the sample before them."""
        return self.items()

    def at(self, index: int) -> InputSample:
        """Return one sample. Where each file is one sample, the others are not read."""
        if self.total is None:
            found = islice(self.items(), index, None)
        else:
            rest = islice(self._expanded(), index, None)
            found = islice((InputSample(index, self._feeds(given)[0], label) for given, label in rest), 1)
        if (sample := next(found, None)) is None:
            raise WorkbenchError(f"The inputs no longer hold a sample {index}.")
        return sample

    @property
    def repeatable(self) -> bool:
        """Whether the samples can be iterated more than once."""
        return not isinstance(self._given, Iterator)

    @cached_property
    def total(self) -> int | None:
        """The number of samples, or None if it cannot be known without reading them."""
        if not isinstance(self._given, list | tuple) or any(map(may_hold_several, self._given)):
            return None
        try:
            return sum(len(self._listing(as_path(given))[0]) if self._is_folder(given) else 1 for given in self._given)
        except WorkbenchError as error:
            log_ignored(error, "The samples cannot be counted before they are read")
            return None  # reading the samples will raise the error

    def keep(self) -> None:
        """Read an iterator of samples, so that it can be iterated more than once. A long one is kept on disk."""
        if not self.repeatable:
            spill = self._budget.spill(KEPT_BYTES)
            self._given = [{name: spill(value) for name, value in feed.items()} for feed in self]
            vars(self).pop("total", None)

    def _expanded(self) -> Iterator[tuple[Any, str]]:
        try:
            for given in self._given:
                if self._is_folder(given):
                    root = as_path(given)
                    paths, notes = self._listing(root)
                    self._note(notes)
                    yield from ((path, str(path.relative_to(root)).strip(".")) for path in paths)
                elif is_text(self._graph, given):
                    yield given, textwrap.shorten(given[: 4 * LABEL_LENGTH], LABEL_LENGTH, placeholder="…")
                else:
                    yield given, as_path(given).name if isinstance(given, str | os.PathLike) else ""
        except WorkbenchError:
            raise
        except Exception as error:
            raise WorkbenchError(f"Reading it from inputs= raised {error!r}.") from error

    def _note(self, notes: list[str]) -> None:
        self.notes = list(dict.fromkeys([*self.notes, *notes]))

    def _feeds(self, given: Any) -> list[dict[str, Value]]:
        graph, preprocess, complete = self._graph, self._preprocess, self._complete
        if self._is_folder(given):
            given = read_test_data(graph, given)
        elif is_text(graph, given) or is_text_file(graph, given):
            text, complete = given if is_text(graph, given) else read_text(given), complete or self._prompts.completed
            given = (
                self._preprocessed(text, f"{text!r:.60}. It gets a text")
                if preprocess
                else self.vocabulary.sample(graph, text)
            )
        elif is_picture(given):
            self._has_preprocessed = True
            self._note([UNPREPARED] if preprocess is None else [])
            given = as_sample(graph, given, preprocess)
        elif preprocess and is_foreign(given):
            given = self._preprocessed(path := as_path(given), f"{path}. It gets the file's path")
        return feeds(graph, given, complete or self._prompts.if_bare)

    def _preprocessed(self, given: Any, subject: str) -> Any:
        assert self._preprocess
        self._has_preprocessed = True
        return preprocessed(self._graph, self._preprocess, given, subject)

    def _is_folder(self, given: Any) -> bool:
        return isinstance(given, str | os.PathLike) and not is_text(self._graph, given) and as_path(given).is_dir()
