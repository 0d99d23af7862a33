"""The data set of a live device that was given no inputs."""

from collections.abc import Iterator

from .._model.graph import Graph
from .dataset import Dataset, InputSample
from .random_inputs import SEEDED, seeded_feed


class SeededSample(Dataset):
    """One sample of seeded random inputs."""

    is_seeded = True

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, [{}], None)
        self.notes = [SEEDED]

    def items(self) -> Iterator[InputSample]:
        yield InputSample(0, seeded_feed(self._graph))
