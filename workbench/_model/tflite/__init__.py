"""TFLite models: the flatbuffer, its edits, and the ONNX twin that gives its golden values."""
