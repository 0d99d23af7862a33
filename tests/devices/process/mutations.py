"""Seeded damage to streams of frames."""

import io
import random

from workbench._devices.process.agent import write_frame

EDGES = (0, 1, 2, 7, 8, 14, 32, 33, 255, 256, 257, 4096, 4097, 65536, 2**31 - 1, 2**31, 2**32 - 1, 2**63, 2**64 - 1)


def frame(verb, values, text=""):
    stream = io.BytesIO()
    write_frame(stream, verb, text, values)
    return stream.getvalue()


def mutations(frames, count):
    """Streams of these frames, some swapped for others, with bytes overwritten, added or cut out."""
    rng = random.Random(0)
    for _ in range(count):
        stream = bytearray().join(rng.choice(frames) if rng.random() < 0.1 else own for own in frames)
        for _ in range(rng.randint(1, 3)):
            at, width = rng.randrange(len(stream)), rng.choice((1, 4, 8))
            edge = rng.choice(EDGES).to_bytes(8, "little")[:width]
            stream[at : at + width] = rng.choice((edge, edge, edge, rng.randbytes(width), b"", edge * 2))
        yield bytes(stream)
