"""The data set of a live device that was given no inputs."""

from collections.abc import Iterator

from .._model.graph import Graph
from .dataset import Dataset, InputSample
from .feeds import feeds
from .prompts import Prompts
from .random_inputs import SEEDED, seeded_feed


class SeededSample(Dataset):
    """One sample of seeded random inputs."""

    is_seeded = True

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, [{}], None)
        self.notes = [SEEDED]

    def items(self) -> Iterator[InputSample]:
        graph, prompts = self._graph, Prompts(self._graph)
        if prompts.ids in graph.inputs and prompts.caches:  # random keys and values would not fit the mask
            yield InputSample(0, feeds(graph, seeded_feed(graph, prompts.filled), prompts.completed)[0])
        else:
            yield InputSample(0, seeded_feed(graph))
