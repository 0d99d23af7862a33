"""The translation of each builtin operator into ONNX nodes. To add one, write a function and add it to its table."""

from ..builder import Translation
from . import control, elementwise, movement, products, recurrent, reductions, windows

TRANSLATIONS: dict[str, Translation] = {
    **control.TABLE,
    **elementwise.TABLE,
    **movement.TABLE,
    **products.TABLE,
    **recurrent.TABLE,
    **reductions.TABLE,
    **windows.TABLE,
}
# On quantized tensors, these pass the codes on unchanged, even if the output states another scale.
COPYING = {*movement.TABLE, "MAXIMUM", "MINIMUM", "MAX_POOL_2D", "AVERAGE_POOL_2D", "SELECT", "SELECT_V2"}
COPYING = (COPYING | {"RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"}) - {"CONCATENATION"}
TAKING_COMPLEX = {"RFFT2D", "COMPLEX_ABS", "REAL", "IMAG", "RESHAPE", "SQUEEZE"}
