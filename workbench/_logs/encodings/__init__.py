"""Vendors' files of scales."""

from .encoding import Encoding
from .read import ScaleFile, holds_encodings, read_encodings, read_scales

__all__ = ["Encoding", "ScaleFile", "holds_encodings", "read_encodings", "read_scales"]
