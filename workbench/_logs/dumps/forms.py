"""Chooses one form of each tensor, where the dump of a QDQ model is compared with the float model.

ONNX Runtime's quantizer, and tools such as Quark that build on it, name a tensor's forms after the float tensor.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from .entry import DumpArray
from .match.by_name import SUFFIXED, Names

DEQUANTIZED, RAW, UNROUNDED = "_DequantizeLinear_Output", "_QuantizeLinear_Output", "_QuantizeLinear_Input"
# Quark turns a MatMul and its bias into a Reshape and a Gemm, and names their outputs after that of the MatMul.
GEMM_INPUT, GEMM_OUTPUT = "_pre_reshape_out", "_gemm_out"
OWN_STEP = "it is a step of the quantized model's own"


def forms_that_are_read(entries: Sequence[DumpArray], names: Names, mapped: Callable[[str], bool]) -> list[DumpArray]:
    """Give each tensor's name to the form that later layers read, and mark its other forms as unread."""
    tensors = defaultdict[tuple[int, str], dict[str, DumpArray]](dict)
    for entry in (entry for entry in entries if entry.size and not entry.unread and not mapped(entry.label)):
        form = next((form for form in (DEQUANTIZED, RAW, UNROUNDED) if entry.name.endswith(form)), "")
        if not (form and _is_known(entry, names)):
            tensors[entry.sample, entry.name.removesuffix(form)].setdefault(form, entry)
    changed: dict[DumpArray, DumpArray] = {}
    for (_, name), forms in tensors.items():
        # A graph's output keeps its name for the dequantized form. Any other tensor keeps it for the unrounded one.
        read = forms.get(DEQUANTIZED) or (forms.get("") if UNROUNDED in forms else None)
        if read:
            changed |= {entry: replace(entry, unread=f"later layers read {read.label}") for entry in forms.values()}
            changed[read] = _as_tensor(read, name, names)
    # The quantizer names its own steps after the tensor that they lead to, as in `pool_Mul`.
    rounded = {name for entry in changed.values() if (match := names.name_match(entry)) for name in match.tensors}
    for entry in (entry for forms in tensors.values() for entry in forms.values() if rounded and entry not in changed):
        if (match := names.name_match(entry)) and match.by == SUFFIXED and rounded.intersection(match.tensors):
            changed[entry] = replace(entry, unread=OWN_STEP)
    return [changed.get(entry, entry) for entry in entries]


def _as_tensor(entry: DumpArray, name: str, names: Names) -> DumpArray:
    """Return the entry with the name of the tensor that it holds."""
    entry = replace(entry, name=name)
    if not (match := names.name_match(entry)) or match.by != SUFFIXED or len(match.tensors) != 1:
        return entry
    if name.endswith(GEMM_OUTPUT):
        return replace(entry, name=names.after_bias(match.tensors[0]))
    return replace(entry, unread=OWN_STEP) if name.endswith(GEMM_INPUT) else entry


def _is_known(entry: DumpArray, names: Names) -> bool:
    """Tell whether the model has a tensor of this name, as the QDQ model itself does."""
    name_match = names.name_match(entry)
    return name_match is not None and name_match.by != SUFFIXED
