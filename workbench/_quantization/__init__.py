"""Quantizes a float model, recovers how a vendor's tool quantized one, and measures the loss."""
