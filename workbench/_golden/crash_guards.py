"""Rejects operands on which ONNX Runtime's kernels would crash the process. A device's wrong output can be one."""

import numpy as np
from onnx import NodeProto

from .._core.values import Values, joined


def check_operands(node: NodeProto, arguments: Values) -> None:
    """Raise ValueError if the node's kernel would crash on these arguments."""
    operands = [joined(arguments[name]) for name in node.input if name] if node.domain or node.op_type == "Mod" else []
    if node.domain == "com.microsoft" and operands and operands[0].shape[-1:] == (0,):  # they divide by its length
        raise ValueError("its first input has rows of no values")
    if node.op_type == "Mod" and len(operands) == 2 and operands[0].dtype in (np.int32, np.int64):
        lowest = np.iinfo(operands[0].dtype).min
        if np.any((operands[0] == lowest) & (operands[1] == -1)):
            raise ValueError(f"{lowest} modulo -1 overflows")
