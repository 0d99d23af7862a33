"""Causes in which a device ignores an attribute, or takes another value for it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, defs, helper

from ..._model import ops
from .fault_injector import Candidate, FaultInjector

# A fitted attribute stays within this factor of the given one, or of 1: RoiAlign's work grows with its spatial_scale.
MAX_FITTED_ATTRIBUTE_RATIO = 16
# A fit measures a slope by moving an attribute: by one of these steps, or else by this share of its value.
EPSILON_FIT_STEPS, ZERO_ATTRIBUTE_FIT_STEP, ATTRIBUTE_FIT_SHARE = (1e-3, 0.1), 0.1, 1 / 4

# A schema lists a text attribute's values in prose alone. A value that an operator lacks just fails to run.
TEXTS = {
    "mode": "nearest linear cubic bilinear bicubic DCR CRD avg",  # for RoiAlign's "max", ONNX Runtime prints a warning
    "coordinate_transformation_mode": (
        "half_pixel asymmetric align_corners pytorch_half_pixel half_pixel_symmetric output_half_pixel"
    ),
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
    "approximate": "none tanh",
    "direction": "forward reverse LEFT RIGHT",
    "padding_mode": "zeros border reflection",
    "reduction": "none add mul max min sum mean",
}
NUMBERS = {"epsilon": (1e-3, 1e-5, 1e-6, 1e-12, 0.0), "cubic_coeff_a": (-0.5, -0.75), "p": (1, 2)}
# These say how the weights are stored, or belong to padding. With another value, a kernel could read out of bounds.
FIXED = [
    "group",
    "num_groups",
    "hidden_size",
    "kernel_shape",
    "to",
    "output_dtype",
    "stash_type",
    "block_size",
    "bits",
    "K",
    "N",
    "num_heads",
    "q_num_heads",
    "kv_num_heads",
    "num_outputs",
    "num_scan_inputs",
    "layout",
    "batch_dims",
    "training_mode",
    "pads",
    "auto_pad",
    "output_shape",
    "split",
]


def attribute(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which an attribute is ignored, or has another common value."""
    per_axis = [n for n in injector.nodes("QuantizeLinear", "DequantizeLinear") if injector.input(n, 1).size > 1]
    for node in [*injector.nodes(), *per_axis]:
        for name, (now, default) in _attributes(injector, node).items():
            others = [value for value in _plausible(injector, node, name, now) if value not in (now, default)]
            if now != default:
                words = f"it behaves as if {name}={_shown(now)} were ignored{injector.location_text(node)}"
                yield words, injector.with_node(node, {}, **{name: None})
                if name == "dilations" and (pads := ops.attribute(node, "pads")):  # and pads to keep the shape
                    smaller = [p // d for p, d in zip(pads, now * 2, strict=False)]
                    yield words, injector.with_node(node, dilations=None, pads=smaller)
            for value in others:
                yield _words(injector, node, name, value, now), injector.with_node(node, {}, **{name: value})


def fitted_attribute(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a float attribute has a value that is fitted to the device's output."""
    for node in injector.nodes():
        for name, (now, _) in _attributes(injector, node).items():
            if isinstance(now, float):
                replay = partial(_with, injector, node, name, MAX_FITTED_ATTRIBUTE_RATIO * max(abs(now), 1))
                own_step = abs(now) * ATTRIBUTE_FIT_SHARE or ZERO_ATTRIBUTE_FIT_STEP
                for step in EPSILON_FIT_STEPS if name == "epsilon" else (own_step,):
                    for value in injector.fit(replay, now, step):
                        yield _words(injector, node, name, float(value), now), replay(value)


def _attributes(injector: FaultInjector, node: NodeProto) -> dict[str, tuple[Any, Any]]:
    """Return each attribute's value and its default. A default of None depends on the inputs."""
    own = {found.name: _value(found) for found in node.attribute}
    version = next((o.version for o in injector.cpu.graph.program.skeleton.opset_import if o.domain == node.domain), 1)
    try:
        schema = defs.get_schema(node.op_type, version, node.domain).attributes
    except defs.SchemaError:  # a contrib operator or a function
        schema = {}
    defaults = {name: _value(found.default_value) for name, found in schema.items()}
    found = {name: (own.get(name, defaults.get(name)), defaults.get(name)) for name in defaults | own}
    return {name: pair for name, pair in found.items() if name not in FIXED and pair[0] is not None}


def _value(found: AttributeProto) -> Any:
    if found.type == AttributeProto.STRING:
        return found.s.decode(errors="replace")
    plain = (AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.INTS)
    return helper.get_attribute_value(found) if found.type in plain else None


def _plausible(injector: FaultInjector, node: NodeProto, name: str, now: Any) -> list[Any]:
    if name in ("axis", "axes"):
        return [axis if name == "axis" else [axis] for axis in range(np.ndim(injector.input(node, 0)))]
    if isinstance(now, str):
        return TEXTS.get(name, "").split()
    if isinstance(now, list):
        return [now[::-1]] if name != "perm" else []
    flags = (0, 1) if isinstance(now, int) and now in (0, 1) else ()
    return [type(now)(value) for value in NUMBERS.get(name, flags)]


def _with(injector: FaultInjector, node: NodeProto, name: str, reach: float, value: np.ndarray) -> np.ndarray | None:
    return injector.with_node(node, {}, **{name: float(value)}) if abs(value) <= reach else None


def _words(injector: FaultInjector, node: NodeProto, name: str, value: Any, now: Any) -> str:
    return f"it behaves as with {name}={_shown(value)}, not {_shown(now)}{injector.location_text(node)}"


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else repr(value)
