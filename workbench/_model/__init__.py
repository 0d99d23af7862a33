"""Loads an ONNX or TFLite model as an ONNX graph, and gives its layers, regions, taps and subgraphs."""
