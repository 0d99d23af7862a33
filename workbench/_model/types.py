"""ONNX types: those of values, and those that a model implies."""

from onnx import TensorProto, TypeProto, checker, helper, shape_inference

from .._core.errors import WorkbenchError
from .._core.values import Value
from .program import Program


def type_of(value: Value, sized: bool = False) -> TypeProto:
    """Return the value's ONNX type, with its rank and, if `sized`, its dimensions."""
    if isinstance(value, list):
        kind = helper.np_dtype_to_tensor_dtype(value[0].dtype) if value else TensorProto.FLOAT
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(kind, None))
    shape = value.shape if sized else [None] * value.ndim
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def inferred_types(program: Program) -> dict[str, TypeProto]:
    """Return the types that ONNX can infer without a run. A tensor of unknown rank is left out."""
    try:
        inferred = shape_inference.infer_shapes(program.with_placeholders(), data_prop=True).graph
    except (shape_inference.InferenceError, checker.ValidationError, ValueError) as error:
        raise WorkbenchError(f"The model is invalid: {error}. Export it again.") from error
    types = {v.name: v.type for v in (*inferred.input, *inferred.value_info, *inferred.output)}
    for kind in types.values():
        for dim in kind.tensor_type.shape.dim:
            if str(dim.dim_param).startswith("unk__"):
                dim.Clear()
    return {name: kind for name, kind in types.items() if kind.tensor_type.HasField("shape") or is_container(kind)}


def is_container(kind: TypeProto) -> bool:
    """Tell whether the type is a sequence or an optional."""
    return kind.HasField("sequence_type") or kind.HasField("optional_type")


def dimensions(kind: TypeProto) -> list[int | str] | None:
    """Return the declared shape, with a name or '?' for each free dimension; None if the rank is not declared."""
    if not kind.tensor_type.HasField("shape"):
        return None
    fixed = (d.HasField("dim_value") and d.dim_value >= 0 for d in kind.tensor_type.shape.dim)
    return [d.dim_value if f else d.dim_param or "?" for d, f in zip(kind.tensor_type.shape.dim, fixed, strict=True)]


def is_sized(kind: TypeProto | None) -> bool:
    """Tell whether the type states a tensor's size along each axis."""
    dims = dimensions(kind) if kind else None
    return dims is not None and all(isinstance(size, int) for size in dims)
