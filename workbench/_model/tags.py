"""What a node that Workbench made records about its place in the user's model, such as its TFLite operator."""

from onnx import NodeProto

LAYER = "tflite.layer"  # the name of the operator's first output
OPERATOR = "tflite.operator"  # on the layer's main node: a name such as CONV_2D
CORE = "tflite.core"  # the node computes. The others only convert between layouts and number formats
UNKNOWN = "tflite.unknown"  # the twin cannot compute the operator, for this reason
DYNAMIC_RANGE = "tflite.dynamic_range"  # the runtime may round the node's float input to 8 bits
WEIGHT_ORDER = "tflite.weight_order"  # the axes of the node's weights, in the order of the file
ADDED = "recovery.added"  # a quantizer that the device added to a float model


def tag(node: NodeProto, key: str) -> str:
    """Return the node's value for one of these keys, or "" if it has none."""
    return next((entry.value for entry in node.metadata_props if entry.key == key), "")
