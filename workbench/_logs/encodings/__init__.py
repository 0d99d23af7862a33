"""Vendors' files of scales."""

from .encoding import Encoding
from .read import holds_encodings, read_encodings, read_scales

__all__ = ["Encoding", "holds_encodings", "read_encodings", "read_scales"]
