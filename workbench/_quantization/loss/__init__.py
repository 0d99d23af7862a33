"""Measures quantization loss: a quantized model against its float original, both on the CPU."""
