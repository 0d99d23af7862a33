"""How each ONNX operator is drawn. To add one, write a function that builds its node, and add it to `SUBJECTS`."""

from . import chains, elementwise, integers, language, movement, patterns, products, reductions, sampling, windows

_PARTS = (windows, products, elementwise, reductions, movement, sampling, integers, language, patterns, chains)
SUBJECTS = [subject for part in _PARTS for subject in part.SUBJECTS]
