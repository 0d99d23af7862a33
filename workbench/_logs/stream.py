"""Follows a model's variables from step to step, by what the device logged.

A variable whose new value was not logged gets the one that the CPU computes from the nearest logged tensors.
"""

from collections.abc import Callable, Container, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from .._core.errors import WorkbenchError, listing
from .._core.values import Value, Values, shape_of
from .._golden.interpreter import Interpreter, NodeHook
from .._golden.unknown_nodes import past_unknown_nodes
from .._model.layers import Layer, outputs_of
from .._model.regions import Region, Regions
from .log import DeviceInfo
from .read import cast_to_model_types, with_model_shapes


class Carried(np.ndarray):
    """A variable's value as an input of a step. It knows its stream, so that the earlier steps can be run again.

    A copy or a part of it has no stream.
    """

    stream: "Stream | None" = None
    step = 0
    is_logged = True  # whether the device gave this very value


class Step(NamedTuple):
    """The model's own inputs in one step, and the logged tensors that its variables were computed from."""

    frame: Values
    known: Values


class Stream:
    """The steps so far. `state` holds the variables for the next one, by the names of their inputs."""

    def __init__(self, cpu: Interpreter, layers: Sequence[Layer]) -> None:
        self.cpu, self.steps, self._layers = cpu, list[Step](), layers
        self._variables, self._regions = cpu.graph.program.format.variables, Regions(cpu.graph, layers)
        self._first: Values = {variable.before: variable.first for variable in self._variables}
        self._other_runs: dict[Hashable, tuple[int, Values]] = {}
        self._like: Values = {}
        self.state = self._carried(self._first, ())

    def advance(self, feed: Values, logged: Values) -> None:
        """Take in a step that had these inputs, and in which the device gave these tensors."""
        frame = {name: feed[name] for name in self.cpu.graph.inputs if name not in self.state}
        logged = self._as_in_model(frame, logged)
        missing = [variable for variable in self._variables if variable.after not in {**frame, **logged}]
        region, graph = self._region(logged), self.cpu.graph
        for variable in missing:
            readers = {node.name for layer in self._layers if variable.before in layer.inputs for node in layer.nodes}
            unknown = [node.name for node in self._regions.above([variable.after], logged).nodes]
            if graph.unknown.keys().isdisjoint(readers) and (unknown := [n for n in unknown if n in graph.unknown]):
                raise WorkbenchError(
                    f"A variable's next value depends on {listing(unknown, 3)}, which the CPU cannot compute. Log "
                    f"{variable.after!r} too."
                )
        needed = (*region.inputs, *(variable.after for variable in self._variables))
        step = Step(frame, {name: logged[name] for name in needed if name in logged})
        state = self._after(step, region, self.state, past_unknown_nodes(self.cpu))
        self.steps.append(step if missing else Step(frame, {}))
        self.state = self._carried(state, [variable.before for variable in missing])

    def other_run(self, key: Hashable, count: int, is_free: bool, hook: Callable[[Region, int], NodeHook]) -> Values:
        """Return the variables after `count` steps in which `hook(region, step)` runs the nodes.

        A free run takes nothing from the log. A later call with the same `key` goes on from this one.
        """
        done, state = self._other_runs.get(key, (0, self._first))
        done, state = (done, state) if done <= count else (0, self._first)
        for index in range(done, count):
            step = Step(self.steps[index].frame, {}) if is_free else self.steps[index]
            region = self._region(step.known)
            state = self._after(step, region, state, hook(region, index))
        self._other_runs[key] = count, state
        return state

    def _region(self, known: Container[str]) -> Region:
        return self._regions.above([v.after for v in self._variables if v.after not in known], known)

    def _after(self, step: Step, region: Region, state: Values, hook: NodeHook | None) -> Values:
        given = {**step.frame, **state, **step.known}
        values = given | self.cpu.run(region.nodes, given, region.outputs, hook)
        return {v.before: values[v.after] if v.after in values else self.cpu.constant(v.after) for v in self._variables}

    def _as_in_model(self, frame: Values, logged: Values) -> Values:
        """Return the logged tensors in the model's types. One of a wrong shape counts as not logged."""
        if not self._like or any(shape_of(x) != shape_of(self._like[name]) for name, x in frame.items()):
            nodes = self.cpu.graph.in_order(node for layer in self._layers for node in layer.nodes)
            feed, hook = {**frame, **self.state}, past_unknown_nodes(self.cpu)
            self._like = feed | self.cpu.run(nodes, feed, outputs_of(self._layers), hook)
        shaped, _ = with_model_shapes(logged, DeviceInfo("", shapes_assumed=True), self._like)
        typed = cast_to_model_types(self.cpu.graph, shaped, self._like)
        return {name: x for name, x in typed.items() if shape_of(x) == shape_of(self._like[name])}

    def _carried(self, state: Values, unlogged: Container[str]) -> dict[str, Value]:
        carried = {name: np.array(value).view(Carried) for name, value in state.items()}
        for name, value in carried.items():
            value.stream, value.step, value.is_logged = self, len(self.steps), name not in unlogged
        return dict(carried)


def carried_in(values: Values) -> dict[str, Carried]:
    """Return those of the values that are a stream's variables."""
    return {name: x for name, x in values.items() if isinstance(x, Carried) and x.stream}
