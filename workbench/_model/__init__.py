"""The ONNX graph: loading it, and its layers, regions, taps and subgraphs."""
