"""How each TFLite operator is drawn. Golden values come from the ONNX twin of each case."""

from . import arithmetic, movement

SUBJECTS = [*arithmetic.SUBJECTS, *movement.SUBJECTS]
