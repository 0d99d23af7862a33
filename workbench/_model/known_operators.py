"""Tells which operators ONNX defines, and for which ONNX Runtime has a CPU kernel."""

from functools import cache

from onnx import NodeProto, defs


def domain_of(name: str) -> str:
    """Return the short name of a domain. ONNX's own has two."""
    return "" if name == "ai.onnx" else name


def is_known(node: NodeProto) -> bool:
    """Tell whether ONNX or ONNX Runtime says what the node's operator computes on the CPU."""
    return defs.has(node.op_type, domain_of(node.domain)) or has_cpu_kernel(node)


def has_cpu_kernel(node: NodeProto) -> bool:
    """Tell whether ONNX Runtime has a CPU kernel for the node's operator, for any opset and type."""
    return (domain_of(node.domain), node.op_type) in _cpu_kernels()


@cache
def _cpu_kernels() -> frozenset[tuple[str, str]]:
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    return frozenset((k.domain, k.op_name) for k in get_all_opkernel_def() if k.provider == "CPUExecutionProvider")
