"""Recognizes truncated files, and dumps of another or a quantized model, so that the device is not blamed for them."""

from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import replace

import numpy as np

from ..._core.errors import WorkbenchError, listing
from ..._core.grids import ANY_8_BITS, is_whole
from ..._core.thresholds import CLOSE_DISTANCE, UNRELATED_DISTANCE, VERY_CLOSE_DISTANCE
from ..._core.values import Values, is_float
from ..._model import op_traits
from .entry import DumpArray
from .match.by_name import SUFFIXED
from .match.choose_layout import Decoded
from .match.expected import ExpectedTensors
from .match.name_conflicts import NameResolver
from .match.state import SIMILARITY, SIZE, Pair
from .match.tensor_spec import TensorSpec

# A truncated file is recognized as the start of a tensor by at least, and at most, this many values.
MIN_HEAD_VALUES, MAX_HEAD_VALUES = 4, 256
# Up to this many wrong shapes are never taken for another model's.
FEW_WRONG_SHAPES = 2


class TruncatedFile(WorkbenchError):
    """A file holds only the start of a tensor. In a rewritten graph, it may be the tensor's first tile."""

    entry: DumpArray


def refuse_cut_files(
    model: ExpectedTensors, resolver: NameResolver, pairs: Mapping[str, Pair], expected: Values
) -> None:
    """Raise if a file is truncated. An empty file that belongs to no tensor is only left out of the `resolver`."""
    for name, (entry, _) in resolver.named.items():
        if entry.raw is not None:  # half of a float32 file has the size of a float16 one
            _refuse_cut(entry, [model.specs[name]], expected)
    sure = {name: pair.entry for name, pair in pairs.items() if pair.by not in (SIMILARITY, SIZE)}
    whole = set(sure.values())
    for entry in [entry for entry in resolver.choices if entry not in whole]:
        if not entry.size and not entry.shaped and all(spec.size for spec in model.specs.values()):
            if not _is_stray(entry, model, resolver, pairs):
                raise WorkbenchError(
                    f"{entry.label} is truncated: it is empty. Copy it again, or map it to None with mapping=."
                )
            del resolver.choices[entry]
            resolver.left_out[entry] = "it is empty"
        _refuse_cut(entry, (spec for name, spec in model.specs.items() if name not in sure), expected)


def refuse_cut_number(entries: Collection[DumpArray]) -> None:
    """Raise if one text file ends in the middle of a line, where all the others end their last one."""
    unended = [entry for entry in entries if entry.is_unended]
    if len(unended) == 1 < sum(entry.is_unended is False for entry in entries):
        raise WorkbenchError(
            f"{unended[0].label} is truncated: unlike the other files, it stops in its last number. Copy it again or, "
            "if that number is whole, add a newline."
        )


def _is_stray(empty: DumpArray, model: ExpectedTensors, resolver: NameResolver, pairs: Mapping[str, Pair]) -> bool:
    """Tell whether an empty file is an unrelated text file, such as stderr.txt.

    It may be a tensor's file if a tensor is missing, and other matched text files do not have a tensor's name either.
    """
    if not pairs or not _is_plain_text(empty):
        return False
    loose = (entry for entry, by in pairs.values() if entry in resolver.choices or by == SUFFIXED)
    return pairs.keys() >= model.position.keys() or not any(map(_is_plain_text, loose))


def _is_plain_text(entry: DumpArray) -> bool:
    return bool(entry.name) and entry.label.endswith(".txt")


def _refuse_cut(entry: DumpArray, specs: Iterable[TensorSpec], expected: Values) -> None:
    """Raise if the entry is only the start of one of these tensors."""
    for spec in (spec for spec in specs if entry.raw is not None or entry.size < spec.size):
        for head, size in _heads(entry, spec):
            if head.size >= MIN_HEAD_VALUES and size < spec.size:
                value = np.asarray(expected[spec.name])
                start = replace(spec, shape=(head.size,))
                heads = (order.flat[: head.size] for order in spec.orders(value))
                probe = [DumpArray(entry.label, values=head)]
                if any(h.min() < h.max() and start.distances(probe, h)[0] < VERY_CLOSE_DISTANCE for h in heads):
                    error = TruncatedFile(
                        f"{entry.label} is truncated: it holds the first {size:,} of the {spec.size:,} values of "
                        f"{spec.name!r}. Copy it again."
                    )
                    error.entry = entry
                    raise error


def _heads(entry: DumpArray, spec: TensorSpec) -> Iterable[tuple[np.ndarray, int]]:
    """Return the entry's first values in each type that it may have, and how many values it then holds."""
    if not spec.numeric:
        return []
    found = [] if entry.values is None or entry.shaped else [entry.values]
    if entry.raw is not None:
        types = {np.dtype("<f4"), spec.dtype} if entry.name else {np.dtype("u1")}
        found += [entry.raw[: entry.raw.size // t.itemsize * t.itemsize].view(t) for t in types]
    return [(values[:-1][:MAX_HEAD_VALUES], values.size) for values in found]


def lacks_scales(model: ExpectedTensors, entries: Collection[DumpArray]) -> bool:
    """Tell whether the model is a float one, and most entries are 8-bit integers where it computes fractions."""
    if any(spec.grid for spec in model.specs.values()):
        return False
    floats = (spec for spec in model.specs.values() if spec.numeric and is_float(spec.dtype))
    sizes = {spec.size for spec in floats if not is_whole(np.asarray(model.golden[spec.name]))}
    coded = sum(entry.size in sizes and (entry.values is None or _are_codes(entry.values)) for entry in entries)
    wide = sum(entry.values is None and not sizes.isdisjoint({entry.size / 4, entry.size / 2}) for entry in entries)
    return coded > max(len(entries) / 2, wide)


def _are_codes(values: np.ndarray) -> bool:
    return values.dtype.kind in "iuf" and is_whole(values, ANY_8_BITS) and values.min() < values.max()


def refuse_other_shapes(model: ExpectedTensors, entries: Mapping[str, DumpArray]) -> None:
    """Raise if most shapes are wrong, from the first tensor on. That is another model: a fault starts later."""
    names = [name for name in model.position if name in entries and model.specs[name].numeric]
    wrong = [name for name in names if not model.specs[name].holds(entries[name])]
    if len(wrong) > max(FEW_WRONG_SHAPES, len(names) / 2) and wrong[0] == names[0]:
        entry, spec = entries[wrong[0]], model.specs[wrong[0]]
        shape = list(np.asarray(entry.values).shape)
        raise WorkbenchError(
            f"{entry.label} is from another model or input size: it has shape {shape} where "
            f"{model.graph.name} has {list(spec.shape)}, and {len(wrong) - 1} more tensors differ. Pass the model and "
            "the inputs that the dump was made from."
        )


def first_after_weights(model: ExpectedTensors, matched: Container[str]) -> list[str]:
    """Return the first matched tensors after each layer with weights.

    These show whether the dump is from this model. A layer such as a Relu fits the dump of any model.
    """
    pending, found = set[str](), []
    for layer in model.layers:
        if layer.op in op_traits.COMPUTE_BOUND or not pending.isdisjoint(layer.inputs):
            found += [name for name in layer.outputs if name in matched]
            pending.update(name for name in layer.outputs if name not in matched)
    return found


def has_other_weights(model: ExpectedTensors, decoded: Decoded) -> bool:
    """Tell whether several tensors follow weights, and each is unrelated to its replay without being constant."""
    names = first_after_weights(model, decoded.distances)
    unrelated = len(names) > 1 and all(decoded.distances[name] > UNRELATED_DISTANCE for name in names)
    return unrelated and all(np.unique(decoded.values[name]).size > 1 for name in names)


def refuse_other_model(
    model: ExpectedTensors, resolver: NameResolver, entries: Mapping[str, DumpArray], decoded: Decoded
) -> None:
    """Raise if the dump is from another model, or if a file that must be a tensor has the size of none.

    A model with the same names and shapes cannot be told from a device on which all products are wrong.
    """
    matched = set(entries.values())
    left = [entry for entry in resolver.choices if entry not in matched]
    weighted = any(layer.op in op_traits.COMPUTE_BOUND for layer in model.layers)
    outputs = [name for name in entries if name in model.position]
    deciding = first_after_weights(model, entries) if weighted else outputs
    fits = any(decoded.distances[name] <= CLOSE_DISTANCE for name in deciding)
    strange = len(left) > max(len(outputs) / 2, 1) or (not resolver.named and has_other_weights(model, decoded))
    if not outputs or (strange and not fits and len(resolver.named) < len(resolver.choices)):
        labels = listing((entry.label for entry in (*left, *resolver.left_out, *entries.values())), 3)
        raise WorkbenchError(
            f"The dump is from another model, or holds no tensor that {model.graph.name} computes: neither the names "
            f"nor the values of {labels} fit {listing(model.position, 3)}. Pass the model and the inputs that it was "
            "made from, or name the tensors with mapping=."
        )
    for entry in left:
        if entry.complete and entry.size and not resolver.choices[entry]:
            long = all(spec.is_exceeded_by(entry) for spec in model.specs.values())
            problem = "too long" if long else "truncated"
            raise WorkbenchError(
                f"{entry.label} is {problem}, or from another model: it holds {entry.amount}, and no tensor of "
                f"{model.graph.name} has as many. Copy it again, or map it to None with mapping=."
            )
