"""The limits on what is read from files. docs/limits.md lists these figures."""

from .errors import WorkbenchError

# A full dump of ResNet-50 has 122 files and 26 million values: 0.1 GB as float32, 0.25 GB as text.
FILE_BYTES = 1 << 32
DUMP_BYTES = 1 << 34
HEADER_BYTES = 1 << 28
ELEMENTS = 1 << 30
FILES = 100_000
FOLDER_DEPTH = 16
# ImageNet's training set has 1.3 million pictures.
SAMPLE_FILES = 2_000_000
# Exported transformers have some thousands of nodes. Protobuf itself reads no more than 32 levels of subgraphs.
NODES = 1_000_000
NESTING = 24


def require(amount: int, limit: int, subject: object, unit: str) -> None:
    """Raise if `amount` is over `limit`. `subject` and `unit` go into the message."""
    if amount > limit:
        raise WorkbenchError(f"{subject} has over {limit:,} {unit}, which is the limit. Pass a smaller part of it.")
