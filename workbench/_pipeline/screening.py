"""Scores the outputs of every sample with no taps, and keeps the worst few for the judging of their layers."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from operator import itemgetter

from .._accuracy.score import SampleScore
from .._accuracy.scoreboard import Harm, Scoreboard
from .._core.errors import WorkbenchError
from .._inputs.dataset import InputSample, naming
from .._report.thumbnails import Album
from .stopped import Stop

# The layers are judged on this many samples whose answers suffer most, and on as many with the largest errors.
# For a data set of up to so many samples, one of each is judged.
WORST_SAMPLES, FEW_SAMPLES = 2, 500


@dataclass
class Screening:
    """The `worst` samples in order, and what ended the run early, if anything."""

    worst: list[InputSample] = field(default_factory=list)
    stop: Stop = None


def screen(
    tasks: Generator[tuple[InputSample, Callable[[], SampleScore]], None, None],
    board: Scoreboard,
    album: Album,
    advance: Callable[[], None],
) -> Screening:
    """Add each task's score to the board, and its picture to the album. A task is a sample, and what scores it."""
    found, by_harm, by_error = Screening(), list[tuple[Harm, InputSample]](), list[tuple[float, InputSample]]()
    try:
        with closing(tasks):
            for item, get_score in tasks:
                with naming(item):
                    harm = board.add(get_score(), item.label)
                by_harm = sorted([*by_harm, (harm, item)], key=itemgetter(0), reverse=True)[:WORST_SAMPLES]
                by_error = sorted([*by_error, (harm.error_db, item)], key=itemgetter(0), reverse=True)[:WORST_SAMPLES]
                album.add(item.index, item.feed, (False, harm) if harm.share else None)
                advance()
    except (WorkbenchError, KeyboardInterrupt) as error:
        found.stop = error
    count = WORST_SAMPLES if len(board.rows) > FEW_SAMPLES else 1
    worst = {item.index: item for _, item in (*by_harm[:count], *by_error[:count])}
    found.worst = [worst[index] for index in sorted(worst)]
    return found
