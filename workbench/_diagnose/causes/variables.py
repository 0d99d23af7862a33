"""Tells whether a device has lost the variables that a model keeps from step to step."""

from dataclasses import replace

from ..._core.errors import ignoring_errors
from ..._core.values import same_bits
from ..._judge.checks import Mismatch

LOST = (
    "it is what the variables' first values give, so they were not kept from the last step. Check that the program "
    "neither resets them nor makes a new interpreter between steps"
)


def has_lost_variables(mismatch: Mismatch) -> bool:
    """Tell whether the device's output is the one that the region gives with each variable at its first value."""
    replay, variables = mismatch.replay, mismatch.replay.cpu.graph.program.format.variables
    firsts = {variable.before: variable.first for variable in variables if variable.before in replay.inputs}
    if not all(same_bits(first, replay.inputs[name]) for name, first in firsts.items()):
        with ignoring_errors("A layer cannot be replayed with the first values of its variables"):
            anew = replace(replay, inputs={**replay.inputs, **firsts}).run()
            return mismatch.floor.with_expected(anew).accepts(mismatch.name, mismatch.actual)
    return False
