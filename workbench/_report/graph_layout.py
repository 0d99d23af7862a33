"""Lays out a diagram of one layer and its nearest neighbours, from top to bottom."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from .schema import ResultData

REACH, ABREAST = 2, 2
WIDTH, HEIGHT, GAP, BOW = 150, 32, 14, 26


@dataclass(frozen=True)
class Sketch:
    """The diagram of a layer and its neighbours.

    `boxes` has the top left corner of each layer's box. `arrows` are SVG paths. `omitted` counts the neighbours that
    did not fit.
    """

    width: int
    height: int
    boxes: dict[int, tuple[int, int]]
    arrows: list[str]
    omitted: int
    box: tuple[int, int] = (WIDTH, HEIGHT)


class Wiring:
    """The connections between a result's layers. A layer is identified by the position of its row."""

    def __init__(self, verdict: ResultData) -> None:
        self._rows = verdict.rows
        self.position = {row.name: index for index, row in enumerate(verdict.rows)}
        self.sources, self.readers = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
        for source, reader in verdict.edges:
            self.sources[reader].append(source)
            self.readers[source].append(reader)

    def names(self, positions: Iterable[int]) -> list[str]:
        """Return the names of the layers at these positions."""
        return [self._rows[position].name for position in positions]

    def around(self, centre: int) -> Sketch:
        """Return the diagram of the layer at position `centre` and its neighbours."""
        shown = sorted(_near(centre, self.sources) | _near(centre, self.readers))
        edges = [(source, reader) for reader in shown for source in self.sources[reader] if source in shown]
        depth = dict.fromkeys(shown, 0)
        for source, reader in edges:
            depth[reader] = max(depth[reader], depth[source] + 1)
        for index in reversed(shown):  # a side branch sinks to just above its first reader
            depth[index] = min((depth[reader] - 1 for source, reader in edges if source == index), default=depth[index])
        levels = [[index for index in shown if depth[index] == level] for level in range(max(depth.values()) + 1)]
        width = max(map(len, levels)) * (WIDTH + GAP) + 2 * BOW
        boxes = {
            index: ((width + GAP + (2 * column - len(level)) * (WIDTH + GAP)) // 2, 1 + row * (HEIGHT + GAP))
            for row, level in enumerate(levels)
            for column, index in enumerate(level)
        }
        arrows = [_arrow(*boxes[source], *boxes[reader]) for source, reader in edges]
        omitted = len({*self.sources[centre], *self.readers[centre]}.difference(shown))
        return Sketch(width, len(levels) * (HEIGHT + GAP) - GAP + 2, boxes, arrows, omitted)


def _near(centre: int, neighbours: defaultdict[int, list[int]]) -> set[int]:
    found, front = {centre}, [centre]
    for _ in range(REACH):
        beyond = {other for index in front for other in neighbours[index]} - found
        front = sorted(beyond, key=lambda index: abs(index - centre))[:ABREAST]
        found.update(front)
    return found


def _arrow(x1: int, y1: int, x2: int, y2: int) -> str:
    """Return an arrow's SVG path: straight down to the next level, or else around the right of the boxes between."""
    if y2 - y1 == HEIGHT + GAP:
        return f"M{x1 + WIDTH // 2} {y1 + HEIGHT}L{x2 + WIDTH // 2} {y2 - 6}v6m-3 -4l3 4l3 -4"
    side, middle = max(x1, x2) + WIDTH + BOW, HEIGHT // 2
    bend = f"C{side} {y1 + middle} {side} {y2 + middle} {x2 + WIDTH} {y2 + middle}"
    return f"M{x1 + WIDTH} {y1 + middle}{bend}m4 -4l-4 4l5 2"
