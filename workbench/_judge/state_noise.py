"""Draws the rounding noise that the earlier steps have left in a model's variables."""

from dataclasses import replace

from .._core.precision import Precision
from .._core.thresholds import SEEDS_A_STEP
from .._golden.interpreter import NodeHook
from .._logs.stream import carried_in
from .._model.regions import Region
from .noise import Noise
from .replay import Replay


def with_noisy_state(replay: Replay, device: Precision, seed: int, whole_run: bool) -> Replay:
    """Return the replay with each variable that was not logged as a noisy run of the earlier steps leaves it.

    For a whole run that is each variable, because the model as shipped keeps its own.
    """
    carried = {name: x for name, x in carried_in(replay.inputs).items() if whole_run or not x.is_logged}
    if not carried:
        return replay
    first = next(iter(carried.values()))
    stream = first.stream
    assert stream

    def noise(region: Region, step: int) -> NodeHook:
        unlogged = Replay(stream.cpu, replace(region, outputs=()), {}, {}, {}, {}, {})
        return Noise(unlogged, device, seed + SEEDS_A_STEP * (step + 1), approximate=True)

    state = stream.other_run((device.name, seed, whole_run), first.step, whole_run, noise)
    return replace(replay, inputs={**replay.inputs, **{name: state[name] for name in carried}})
