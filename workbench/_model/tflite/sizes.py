"""Refuses a flatbuffer that is past a limit, or that would unpack to far more than its size.

Tables may share their strings, their vectors and each other, so a small file could unpack to any size.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._core import limits

LEAST_TABLE_BYTES = 8  # the offset that lists it, and that of its fields
MOST_SUBGRAPHS = 100_000
# A converter may share some strings and vectors. So they may come to this many times the file, and these bytes more.
SHARING, SPARE_BYTES = 8, 1 << 20
NO_ROOM = "it lists more tensors, operators and other tables than it has room for"


class MeteredBytes(np.ndarray):
    """A view of a file, which raises ValueError once too much was copied out of it. The schema slices its strings."""

    spent = 0

    def __getitem__(self, key: Any) -> Any:
        part = self.view(np.ndarray)[key]
        self.spend(part.size)
        return part

    def spend(self, count: int) -> None:
        self.spent += count
        if self.spent > SHARING * len(self) + SPARE_BYTES:
            raise ValueError("its names and shapes come to many times its own size")


def check_tables(root: Any, size: int, subject: object) -> None:
    """Count the tables of the schema's `Model` before any is unpacked. Raise ValueError if `size` cannot hold them."""
    if root.SubgraphsLength() > size:
        raise ValueError(NO_ROOM)
    limits.require(root.SubgraphsLength(), MOST_SUBGRAPHS, subject, "subgraphs")
    graphs = [*map(root.Subgraphs, range(root.SubgraphsLength()))]
    room = size // LEAST_TABLE_BYTES
    could_be_listed = all(max(graph.OperatorsLength(), graph.TensorsLength()) <= size for graph in graphs)  # or damaged
    for unit, count in (
        ("operators", sum(graph.OperatorsLength() for graph in graphs)),
        ("tensors", sum(graph.TensorsLength() for graph in graphs)),
    ):
        limits.require(count if could_be_listed else 0, limits.NODES, subject, unit)
        room -= count
    counts = _other_tables(root, graphs)
    while room >= 0 and (count := next(counts, None)) is not None:
        room -= count
    if room < 0:
        raise ValueError(NO_ROOM)


def check_vectors(graphs: Any, content: MeteredBytes) -> None:
    """Count the numbers in the unpacked subgraphs' vectors, which so far are only views of the file."""
    pending = [graphs]
    while pending:
        found = pending.pop()
        for value in found if isinstance(found, list) else vars(found).values():
            if isinstance(value, np.ndarray):
                content.spend(value.size)
            elif isinstance(value, list) or hasattr(value, "__dict__"):
                pending.append(value)


def _other_tables(root: Any, graphs: list[Any]) -> Iterator[int]:
    """Yield the length of each other list of tables, before those of the lists inside it."""
    for name in ("OperatorCodes", "Buffers", "Metadata", "SignatureDefs", "ExternalBufferGroups", "ExternalBuffers"):
        yield getattr(root, f"{name}Length", int)()  # older packages lack the last two
    for signature in map(root.SignatureDefs, range(root.SignatureDefsLength())):
        yield signature.InputsLength() + signature.OutputsLength()
    for tensor in (graph.Tensors(at) for graph in graphs for at in range(graph.TensorsLength())):
        yield tensor.VariantTensorsLength() + (sparsity.DimMetadataLength() if (sparsity := tensor.Sparsity()) else 0)
