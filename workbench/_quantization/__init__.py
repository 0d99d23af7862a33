"""Quantizes a float model to an NPU's scheme, with ONNX Runtime's quantizer."""
