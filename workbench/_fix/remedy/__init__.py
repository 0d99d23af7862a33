"""Finds remedies for a fault or for quantization loss. A new comparison confirms each."""
