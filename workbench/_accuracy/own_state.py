"""Lets the original keep its own state over steps, so that an error which builds up in the device's state shows."""

from collections.abc import Callable

from .._core.values import Values, is_blank, is_float, joined, same_bits, shape_of
from .original import Truth


class OwnState:
    """Follows the steps in order. An input that is a float output of the device's last step counts as state.

    All other inputs, such as the next token, are the device's, so that both sides stay on one text.
    """

    def __init__(self) -> None:
        self._devices: Values = {}
        self._own: Values = {}
        self.fed_back = set[str]()  # the outputs that were seen to be state

    def step(self, feed: Values, outputs: Values, truth_for: Callable[[Values], Truth]) -> Truth:
        """Return the original's outputs for the step in which the device gave `outputs` for `feed`."""
        own = dict(feed)
        for name, value in feed.items():
            if is_float(joined(value).dtype) and not is_blank(value):
                carried = [key for key, x in self._devices.items() if same_bits(x, value)]
                self.fed_back.update(carried)
                own[name] = next(
                    (x for x in map(self._own.__getitem__, carried) if shape_of(x) == shape_of(value)), value
                )
        truth = truth_for(own)
        self._devices, self._own = {name: x for name, x in outputs.items() if name in truth.outputs}, truth.outputs
        return truth
