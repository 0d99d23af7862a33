"""Creates ONNX Runtime sessions on the CPU that are safe to inherit through a fork.

Freeing a session waits for its threads, and a forked process does not have them. So that process never frees one.
"""

import os
import weakref

import onnxruntime as ort
from onnx import ModelProto

_alive: weakref.WeakSet[ort.InferenceSession] = weakref.WeakSet()
_inherited: list[ort.InferenceSession] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _inherited.extend(_alive))


def cpu_session(model: ModelProto, options: ort.SessionOptions) -> ort.InferenceSession:
    """Return a session on the CPU provider that a forked process will never free."""
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0)
    _alive.add(session)
    return session
